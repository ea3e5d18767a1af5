package allocator

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/api"
)

// A hold annotation gives both of its parts or neither, and only a name that is safe in a request's path.
func FuzzSplitHold(f *testing.F) {
	for _, seed := range []string{"", "branch-abc/TOKEN", "branch-abc/", "/TOKEN", "../pods/x", "a/b/c", "a?b/c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		pod := &corev1.Pod{}
		pod.Annotations = map[string]string{api.HoldAnnotation: text}
		slot, token := splitHold(pod)
		if slot == "" && token == "" {
			return
		}
		if token == "" || joinHold(slot, token) != text || strings.Trim(slot, ".") == "" || strings.Trim(slot, "abcdefghijklmnopqrstuvwxyz0123456789-.") != "" {
			t.Errorf("got Slot %q and token %q", slot, token)
		}
	})
}
