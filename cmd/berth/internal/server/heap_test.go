package server

import (
	"math"
	"runtime"
	"testing"
	"time"
)

func TestPaceFor(t *testing.T) {
	for name, c := range map[string]struct {
		live, overhead int64 // in MiB
		filled         bool
		want           collectorPace
	}{
		"a small heap doubles":               {100, 20, true, collectorPace{100, math.MaxInt64}},
		"or triples while the caches fill":   {100, 20, false, collectorPace{200, math.MaxInt64}},
		"tripling would take too much":       {150, 20, false, collectorPace{-1, 448 << 20}},
		"doubling would take too much":       {220, 20, true, collectorPace{-1, 448 << 20}},
		"a large heap grows by a quarter":    {800, 96, true, collectorPace{-1, 1096 << 20}},
		"the limit is rounded up, not down":  {800, 97, true, collectorPace{-1, 1104 << 20}},
		"overhead takes no room from a heap": {40, 600, true, collectorPace{-1, 656 << 20}},
	} {
		if got := paceFor(c.live<<20, c.overhead<<20, c.filled); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestNextCollection(t *testing.T) {
	for range 3 {
		collected := nextCollection()
		runtime.GC()
		select {
		case <-collected:
		case <-time.After(time.Minute):
			t.Fatal("a collection went unnoticed")
		}
	}
}
