package demo

import (
	"regexp"
	"strings"
	"testing"

	"berth.dev/berth/tests/sandbox"
)

func TestDemo(t *testing.T) {
	berth, err := sandbox.Build(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	if err := Run(t.Context(), berth, &out); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	for pattern, want := range map[string]int{
		`EC2 is simulated`: 1,
		`web-\S+ +linux-\d +eni-\w+ .* group-0, group-1`: 2 * webPods,
		`eni-\w+ +released and deleted`:                  webPods,
		`Running after .*\n.*writes meanwhile: none`:     1,
	} {
		if got := len(regexp.MustCompile(pattern).FindAllString(out.String(), -1)); got < want {
			t.Errorf("%d matches for %q, want %d or more, in:\n%s", got, pattern, want, &out)
		}
	}
}
