package work

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
)

// While a queue is long, a backlog adds only one batch in each pause. It never stops, because the queue may stay long.
const (
	longQueue, backlogBatch = 2000, 100
	backlogPause            = 50 * time.Millisecond
)

// backlog has the jobs that were added before the workers started, which for a new leader is one for every pod.
// A workqueue would keep the memory for all of them for ever, and later jobs would wait behind them.
type backlog[J comparable] struct {
	mu   sync.Mutex
	jobs []J
	// seen is nil unless the backlog is open.
	seen sets.Set[J]
}

func (b *backlog[J]) open() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.seen = sets.New[J]()
}

// add reports whether the backlog is open.
func (b *backlog[J]) add(job J) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.seen != nil && !b.seen.Has(job) {
		b.seen.Insert(job)
		b.jobs = append(b.jobs, job)
	}
	return b.seen != nil
}

// drain closes the backlog, and moves its jobs to a queue.
func (b *backlog[J]) drain(ctx context.Context, queue workqueue.TypedInterface[J]) {
	b.mu.Lock()
	jobs := b.jobs
	b.jobs, b.seen = nil, nil
	b.mu.Unlock()
	for batch := range slices.Chunk(jobs, backlogBatch) {
		if queue.Len() >= longQueue && ctx.Err() == nil {
			time.Sleep(backlogPause)
		}
		for _, job := range batch {
			queue.Add(job)
		}
	}
}
