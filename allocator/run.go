package allocator

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"berth.dev/berth/allocator/internal/expect"
	"berth.dev/berth/internal/panics"
)

// leader runs the workers while this replica holds the lease.
type leader struct{ *Allocator }

func (l leader) Start(ctx context.Context) error {
	if !l.catchUp(ctx) {
		return nil
	}
	l.leadingSince = time.Now()
	pools := []func(context.Context){
		l.pods.Open(), l.cooling.Open(), l.capacities.Open(), l.bookings.Open(),
		l.slotCorrections.Open(), l.recordCorrections.Open(), l.Records.MarkAll, l.Slots.MarkAll,
	}
	for _, p := range l.providers {
		pools = append(pools, p.jobs.Open())
	}
	l.queueEverything()

	var running sync.WaitGroup
	defer running.Wait()
	for _, run := range pools {
		running.Go(func() { run(ctx) })
	}
	log.FromContext(ctx).Info("Workers started", "workers", l.Workers)
	wait.UntilWithContext(ctx, func(context.Context) {
		for _, p := range l.providers {
			p.jobs.Add(Job{Kind: SweepJob})
		}
	}, l.SweepInterval)
	return nil
}

// catchUp waits until the caches show all that the last leader did. It is false if ctx ended first.
func (l leader) catchUp(ctx context.Context) bool {
	return nil == wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		if errors.Join(l.Ready(nil), l.View.Ready(nil), l.Settings.Ready(nil), l.Policies.Ready(nil)) != nil {
			return false, nil //nolint:nilerr // not ready yet is no failure
		}
		err := errors.Join(l.Slots.CatchUp(ctx), l.Records.CatchUp(ctx))
		if err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Cannot list the ledger; trying again")
		}
		return err == nil, nil
	})
}

// replica is the upkeep that every replica does.
type replica struct{ *Allocator }

func (replica) NeedLeaderElection() bool { return false }

func (r replica) Start(ctx context.Context) error {
	if err := metrics.Registry.Register(gauges(r)); err != nil {
		return err
	}
	defer metrics.Registry.Unregister(gauges(r))
	wait.UntilWithContext(ctx, panics.Guard(func(ctx context.Context) {
		r.Slots.Verify(ctx)
		r.Records.Verify(ctx)
		r.podWrites.Overdue(time.Now())
		r.nodeWrites.Overdue(time.Now())
	}), expect.Timeout/3)
	return nil
}
