// Package work runs typed jobs on a fixed number of workers. A job is never
// run twice at once, and one that fails or panics is retried with back-off for ever.
package work

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"
	_ "sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue" // Importing it registers the workqueue_* metrics.
	"sigs.k8s.io/controller-runtime/pkg/log"

	"berth.dev/berth/internal/panics"
)

const (
	firstBackoff = 100 * time.Millisecond
	maxBackoff   = 10 * time.Second
)

// ErrRetry asks for the job to be run again with back-off, and logs nothing.
var ErrRetry = errors.New("try again")

// Priority orders the jobs that are waiting. The highest goes first.
type Priority int

const (
	// Routine jobs keep no pod waiting.
	Routine Priority = iota
	// Urgent jobs may.
	Urgent
	// Unblocking jobs are quick, and urgent ones may be waiting for them.
	Unblocking
)

// Handler does a job. A positive duration asks for it to be run again that much later.
type Handler[J comparable] func(context.Context, J) (again time.Duration, err error)

// Pool is a queue with its workers. Jobs added while it is not running are
// dropped: only the leader works, and it starts by looking at everything.
type Pool[J comparable] struct {
	// Name labels the pool's logs and metrics.
	Name    string
	Workers int
	Handle  Handler[J]
	// Priority, if set, says which jobs go ahead of the others. It must not do I/O.
	Priority func(J) Priority
	// Tenant, if set, says whose job it is. Among jobs of one priority, tenants take turns. It must not do I/O.
	Tenant func(J) string
	// Leading, if set, is asked before each job.
	Leading func() bool

	queue   atomic.Pointer[workqueue.TypedRateLimitingInterface[J]]
	backlog backlog[J]
}

type tenantKey struct{}

// WithTenant marks the work done under ctx as a tenant's.
func WithTenant(ctx context.Context, tenant string) context.Context {
	return context.WithValue(ctx, tenantKey{}, tenant)
}

// TenantOf returns the tenant whose job runs under ctx. Work that is no tenant's has "".
func TenantOf(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

// Add queues a job, unless it is already waiting.
func (p *Pool[J]) Add(job J) {
	if queue := p.queue.Load(); queue != nil && !p.backlog.add(job) {
		(*queue).Add(job)
	}
}

// AddAfter queues a job for later. Of several times for one job, the earliest counts.
func (p *Pool[J]) AddAfter(job J, delay time.Duration) {
	if queue := p.queue.Load(); queue != nil {
		(*queue).AddAfter(job, delay)
	}
}

func (p *Pool[J]) newQueue() workqueue.TypedRateLimitingInterface[J] {
	ready := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[J]{Name: p.Name, Queue: &order[J]{pool: p, waiting: map[J]*entry[J]{}}})
	delayed := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[J]{Name: p.Name, Queue: ready})
	return workqueue.NewTypedRateLimitingQueueWithConfig(workqueue.NewTypedItemExponentialFailureRateLimiter[J](firstBackoff, maxBackoff),
		workqueue.TypedRateLimitingQueueConfig[J]{DelayingQueue: delayed})
}

// Open makes the pool accept jobs, and returns the function that works on them until its context ends.
func (p *Pool[J]) Open() (run func(context.Context)) {
	queue := p.newQueue()
	if p.Priority == nil && p.Tenant == nil { // Otherwise the queue must have every job, to order them.
		p.backlog.open()
	}
	p.queue.Store(&queue)
	return func(ctx context.Context) {
		var workers sync.WaitGroup
		for range p.Workers {
			workers.Go(func() {
				for {
					job, stopped := queue.Get()
					if stopped || ctx.Err() != nil {
						return
					}
					p.do(ctx, queue, job)
				}
			})
		}
		p.backlog.drain(ctx, queue)
		<-ctx.Done()
		p.queue.Store(nil)
		queue.ShutDown()
		workers.Wait()
	}
}

func (p *Pool[J]) do(ctx context.Context, queue workqueue.TypedRateLimitingInterface[J], job J) {
	defer queue.Done(job)
	again, err := time.Duration(0), ErrRetry
	if p.Leading == nil || p.Leading() {
		err = panics.Catch(func() (err error) {
			again, err = p.Handle(WithTenant(ctx, ask(p.Tenant, job)), job)
			return err
		})
	}
	if err == nil {
		queue.Forget(job)
	} else {
		if ctx.Err() == nil && !errors.Is(err, ErrRetry) {
			log.FromContext(ctx).Error(err, "Job failed; trying again", "queue", p.Name, "job", job, "retries", queue.NumRequeues(job))
		}
		queue.AddRateLimited(job)
	}
	if again > 0 {
		p.AddAfter(job, again)
	}
}

// Sooner returns the earlier of two delays, where zero means never.
func Sooner(a, b time.Duration) time.Duration {
	if a <= 0 || (b > 0 && b < a) {
		return max(b, 0)
	}
	return a
}
