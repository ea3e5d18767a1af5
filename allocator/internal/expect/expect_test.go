package expect

import (
	"slices"
	"testing"
	"time"
)

func TestWorkerWaitsForItsOwnWrite(t *testing.T) {
	start := time.Now()
	for name, c := range map[string]struct {
		cached  string
		elapsed time.Duration
		want    time.Duration
	}{
		"the cache is behind":         {"99", time.Second, Timeout - time.Second},
		"the cache shows the write":   {"100", 0, 0},
		"the cache has skipped it":    {"1000", 0, 0},
		"the expectation has run out": {"99", Timeout, 0},
	} {
		var s Store[string]
		s.Expect("pod", "100", start)
		if got := s.Observe("pod", c.cached, start.Add(c.elapsed)); got != c.want {
			t.Errorf("%s: waits %s, want %s", name, got, c.want)
		}
		if got := s.Observe("other", "1", start); got != 0 {
			t.Errorf("%s: another object waits %s", name, got)
		}
	}
}

func TestOverdueReportsEachOnce(t *testing.T) {
	var s Store[string]
	start := time.Now()
	s.Expect("early", "1", start)
	s.Expect("late", "2", start.Add(time.Second))
	for _, want := range [][]string{{"early"}, nil} {
		if got := s.Overdue(start.Add(Timeout)); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
