package server

import (
	"context"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// Go lets the heap double between collections. Nearly all of a large replica's heap is caches, so a heap may grow
// that much only while Go uses less than muchMemory, and beyond that by minGrowth percent. Filling the caches makes
// several times as much garbage as it keeps, so fewer collections make a replica ready sooner.
const (
	muchMemory = 448 << 20

	minGrowth, usualGrowth, fillingGrowth = 25, 100, 200

	// limitStep keeps small changes in use from changing the limit, which stops every goroutine for a moment.
	limitStep = 8 << 20
)

// collectorPace has the meaning of GOGC and GOMEMLIMIT.
type collectorPace struct {
	percent int
	limit   int64
}

// paceCollector adjusts the garbage collector to the size of the heap until ctx ends, unless GOGC or GOMEMLIMIT is set.
func paceCollector(ctx context.Context, filled func() bool) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	var current collectorPace
	for ctx.Err() == nil {
		collected, full := nextCollection(), filled()
		live, overhead := memoryInUse()
		if next := paceFor(live, overhead, full); next != current {
			debug.SetMemoryLimit(next.limit)
			debug.SetGCPercent(next.percent)
			current = next
		}
		var poll <-chan time.Time
		if !full {
			poll = time.After(time.Second / 4)
		}
		select {
		case <-ctx.Done():
		case <-collected:
		case <-poll:
		}
	}
}

// nextCollection returns a channel that a garbage collection closes. Only a collection changes the size of the live heap.
func nextCollection() <-chan struct{} {
	done := make(chan struct{})
	runtime.AddCleanup(new(*byte), func(done chan struct{}) { close(done) }, done) // Go packs small objects together unless they have a pointer.
	return done
}

// memoryInUse returns the bytes of live objects, and the bytes that Go uses for anything but objects.
func memoryInUse() (live, overhead int64) {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/total:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/free:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
	}
	metrics.Read(samples)
	at := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	return at(0), at(1) - at(2) - at(3) - at(4)
}

// paceFor paces a large heap by a limit alone. With a percentage, Go would also collect an idle heap every two minutes.
func paceFor(live, overhead int64, filled bool) collectorPace {
	growth := fillingGrowth
	if filled {
		growth = usualGrowth
	}
	needed := func(growth int) int64 { return overhead + live*int64(100+growth)/100 }
	if needed(growth) < muchMemory {
		return collectorPace{growth, math.MaxInt64}
	}
	return collectorPace{-1, max(muchMemory, (needed(minGrowth)+limitStep-1)/limitStep*limitStep)}
}
