package report

import (
	"encoding/xml"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
)

const ms = time.Millisecond

func TestQuantile(t *testing.T) {
	sample := Sample{4 * ms, 1 * ms, 5 * ms, 2 * ms, 3 * ms}
	for share, want := range map[float64]time.Duration{0: 1 * ms, 0.2: 1 * ms, 0.5: 3 * ms, 0.99: 5 * ms, 1: 5 * ms} {
		if got := sample.Quantile(share); got != want {
			t.Errorf("Quantile(%v) = %v, want %v", share, got, want)
		}
	}
	if got := (Sample{}).Median(); got != 0 {
		t.Errorf("the median of nothing is %v", got)
	}
}

func TestAgainst(t *testing.T) {
	for want, got := range map[string]string{
		"**1.05×** (31.5 s against 30.0 s)":  Against(31500*ms, 30*time.Second),
		"**0.50×** (600 µs against 1.20 ms)": Against(600*time.Microsecond, 1200*time.Microsecond),
		"**183×** (915 ms against 5.00 ms)":  Against(915*ms, 5*ms),
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestMarkdown(t *testing.T) {
	var table Table
	table.Add("b", Row{Work: "missed", Target: "1", Measured: "2"})
	table.Add("a", Row{Work: "met", Target: "1", Measured: "1", Met: true})
	table.Add("b", Row{Work: "compared", Measured: "3"})
	const want = "| `a` | met | 1 | 1 | yes |\n| `b` | missed | 1 | 2 | **no** |\n| `b` | compared |  | 3 |  |\n"
	if got := table.Markdown([]string{"a", "b", "c"}); !strings.HasSuffix(got, "|---|\n"+want) {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
}

func TestChoose(t *testing.T) {
	known := []string{"bind", "cold", "idle"}
	for list, want := range map[string][]string{"": known, "idle": {"idle"}, "cold , bind": {"cold", "bind"}} {
		if got, err := Choose(list, known); err != nil || !slices.Equal(got, want) {
			t.Errorf("Choose(%q) = %q, %v; want %q", list, got, err, want)
		}
	}
	if _, err := Choose("bind,hot", known); err == nil || !strings.Contains(err.Error(), `"hot": choose from bind, cold, idle`) {
		t.Errorf("an unknown row gave %v", err)
	}
}

func TestSum(t *testing.T) {
	const metrics = Metrics(`# HELP calls Calls.
calls{resource="pods",subresource=""} 1
calls{resource="nodes",subresource="pods"} 20
calls{resource="pods",subresource="status"} 3e2
calls_sum{resource="pods"} 4000
`)
	if got := metrics.Sum("calls", `resource="pods"`); got != 301 {
		t.Errorf("Sum = %v, want 301", got)
	}
	if got := (metrics + metrics).Since(metrics, "calls"); got != 321 {
		t.Errorf("Since = %v, want 321", got)
	}
}

func TestParseProcess(t *testing.T) {
	const status, stat = "VmHWM:\t  2000 kB\nVmRSS:\t  1000 kB\n", "7 (a b) c) S 1 7 7 0 -1 4194560 9 0 0 0 120 30 0 0 20"
	got, err := ParseProcess(status, stat)
	if err != nil || math.Abs(got.ResidentMB-1.024) > 1e-9 || math.Abs(got.PeakMB-2.048) > 1e-9 || got.CPU != 1500*ms {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, bad := range [][2]string{{"Name: berth", stat}, {status, "7 (berth) S"}} {
		if _, err := ParseProcess(bad[0], bad[1]); err == nil {
			t.Errorf("%q gave no error", bad)
		}
	}
}

func TestPlot(t *testing.T) {
	var svg struct {
		Texts []string `xml:"text"`
		Dots  []struct {
			X float64 `xml:"cx,attr"`
		} `xml:"circle"`
	}
	plot := Plot("Time", "", []Series{{"<fast> & near", Sample{ms / 2, 5 * ms}}, {"slow", Sample{50 * ms, 5 * time.Second}}})
	if err := xml.Unmarshal(plot, &svg); err != nil || len(svg.Dots) != 4 || !slices.Contains(svg.Texts, "<fast> & near") {
		t.Fatalf("%v in:\n%s", err, plot)
	}
	a, b, c, d := svg.Dots[0].X, svg.Dots[1].X, svg.Dots[2].X, svg.Dots[3].X
	if decade := b - a; a < left || d > right || decade <= 0 || math.Abs(c-b-decade) > 0.5 || math.Abs(d-c-2*decade) > 0.5 {
		t.Errorf("the dots are at %v: want them within the axis, and equal steps for each factor of ten", svg.Dots)
	}
}
