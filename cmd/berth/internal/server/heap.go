package server

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Go lets the heap double between collections. Nearly all of a large replica's heap is caches,
// so a heap may double only up to largeHeap, and beyond that may grow by minGrowth percent.
const (
	largeHeap = 352 << 20
	minGrowth = 20
)

// PaceCollector adjusts the garbage collector to the size of the heap until ctx ends, unless GOGC or GOMEMLIMIT is set.
func PaceCollector(ctx context.Context) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	live, current := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, 100
	wait.UntilWithContext(ctx, func(context.Context) {
		metrics.Read(live)
		if percent := growth(live[0].Value.Uint64()); percent != current {
			debug.SetGCPercent(percent)
			current = percent
		}
	}, time.Second/4)
}

// growth is the percentage by which a heap with this many live bytes may grow.
func growth(live uint64) int {
	return max(int(100*largeHeap/max(live, largeHeap/2))-100, minGrowth)
}
