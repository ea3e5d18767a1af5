package server

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Go lets the heap double between collections. Nearly all of a large replica's heap is caches, so a heap
// may grow that much only up to largeHeap, and beyond that by minGrowth percent. Filling the caches makes
// several times as much garbage as it keeps, so fewer collections make a replica ready sooner.
const (
	largeHeap = 400 << 20

	minGrowth, usualGrowth, fillingGrowth = 20, 100, 200
)

// paceCollector adjusts the garbage collector to the size of the heap until ctx ends, unless GOGC or GOMEMLIMIT is set.
func paceCollector(ctx context.Context, filled func() bool) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	live, current := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, usualGrowth
	wait.UntilWithContext(ctx, func(context.Context) {
		metrics.Read(live)
		if percent := growth(live[0].Value.Uint64(), filled()); percent != current {
			debug.SetGCPercent(percent)
			current = percent
		}
	}, time.Second/4)
}

// growth is the percentage by which a heap with this many live bytes may grow.
func growth(live uint64, filled bool) int {
	limit := fillingGrowth
	if filled {
		limit = usualGrowth
	}
	return min(max(int(100*largeHeap/max(live, 1))-100, minGrowth), limit)
}
