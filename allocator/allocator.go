// Package allocator holds addresses for pods and takes them back.
//
// Any replica can hold an address, with one compare-and-swap on a Slot. Only the
// leader runs the workers. They release addresses, end cooldowns, advertise capacity
// and call EC2. The workers that call EC2 have their own queues, so a pod's deletion
// never waits for EC2.
//
// Each kind of address has a Provider. To write one, implement Driver and call Drive.
package allocator

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"time"

	"github.com/go-logr/logr"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"berth.dev/berth/allocator/ec2"
	"berth.dev/berth/allocator/internal/expect"
	"berth.dev/berth/allocator/internal/ledger"
	"berth.dev/berth/allocator/internal/work"
	"berth.dev/berth/api"
	"berth.dev/berth/internal/cluster"
	"berth.dev/berth/internal/policies"
	"berth.dev/berth/internal/settings"
)

// Options configure an Allocator. All but Unallocated and Releasing are required.
type Options struct {
	// Providers are the ones to run.
	Providers Registry
	// Unallocated providers serve no pod. They only release and remove what an earlier run of Berth left.
	Unallocated Registry
	View        *cluster.View
	Settings    *settings.Store
	Policies    *policies.Store
	EC2         *ec2.Client
	Directory   *ec2.Directory
	Events      record.EventRecorder
	// Releasing is called before a pod loses its address or its finalizer, perhaps more than once. An error delays both.
	Releasing func(context.Context, *corev1.Pod) error
	// Leading reports whether this replica still holds the lease.
	Leading func() bool
	// Workers is the size of each worker pool.
	Workers int
	// SweepInterval is how often the ledger is compared with EC2.
	SweepInterval time.Duration
	// LongestSweepInterval, if it is longer, lets the interval grow with the ledger: see TimeBetweenSweeps.
	LongestSweepInterval time.Duration
}

// Allocator holds and releases addresses. It is safe for concurrent use.
type Allocator struct {
	Shared

	// providers has the unallocated ones too.
	providers map[api.Resource]*running
	allocated map[api.Resource]*running
	bookings  Bookings
	log       logr.Logger

	// leadingSince is when the workers started.
	leadingSince time.Time

	waiting     seats
	changes     signals
	unconfirmed *unconfirmed
	// preemptors has the UIDs of pods that were seen to preempt others.
	preemptors *cache.Expiring

	pods       work.Pool[podJob]
	cooling    work.Pool[string]
	capacities work.Pool[string]

	slotCorrections, recordCorrections work.Pool[string]

	podWrites  expect.Store[types.UID]
	nodeWrites expect.Store[types.UID]
}

// Shared is what the allocator and its providers both work with.
type Shared struct {
	Options

	Client  client.Client
	Slots   *ledger.Slots
	Records *ledger.Records
	Supply  *Supply
	// ReleaseOnly is set for the providers in Options.Unallocated.
	ReleaseOnly bool
}

// New sets an Allocator up. It starts and stops with the manager.
func New(ctx context.Context, mgr manager.Manager, opts Options) (*Allocator, error) {
	if opts.Workers < 1 || opts.SweepInterval <= 0 {
		return nil, errors.New("the number of workers and the sweep interval must both be positive")
	}
	if opts.Releasing == nil {
		opts.Releasing = func(context.Context, *corev1.Pod) error { return nil }
	}
	a := &Allocator{
		Shared:      Shared{Options: opts, Client: mgr.GetClient(), Supply: newSupply(opts.Directory)},
		bookings:    noBookings{},
		log:         mgr.GetLogger(),
		unconfirmed: newUnconfirmed(),
		preemptors:  cache.NewExpiring(),
	}
	a.pods = work.Pool[podJob]{Name: "pods", Workers: opts.Workers, Leading: opts.Leading, Handle: a.reconcilePod}
	a.cooling = work.Pool[string]{Name: "cooling", Workers: opts.Workers, Leading: opts.Leading, Handle: a.reconcileIdle}
	a.capacities = work.Pool[string]{Name: "capacity", Workers: opts.Workers, Leading: opts.Leading, Handle: a.advertise}
	a.slotCorrections = work.Pool[string]{Name: "slot-corrections", Workers: opts.Workers, Leading: opts.Leading, Handle: a.correctSlot}
	a.recordCorrections = work.Pool[string]{Name: "record-corrections", Workers: 1, Leading: opts.Leading, Handle: a.correctRecord}

	var err error
	if a.Slots, err = ledger.NewSlots(ctx, mgr, opts.View.ClusterID, a.slotChanged); err != nil {
		return nil, err
	}
	if a.Records, err = ledger.NewRecords(ctx, mgr, opts.View.ClusterID, a.recordChanged); err != nil {
		return nil, err
	}
	if a.allocated, err = opts.Providers.start(ctx, mgr, a.Shared); err != nil {
		return nil, err
	}
	releaseOnly := a.Shared
	releaseOnly.ReleaseOnly = true
	if a.providers, err = opts.Unallocated.start(ctx, mgr, releaseOnly); err != nil {
		return nil, err
	}
	maps.Copy(a.providers, a.allocated)
	a.watch()
	return a, errors.Join(mgr.Add(leader{a}), mgr.Add(replica{a}))
}

// Allocates reports whether Berth gives pods the resource. A nil Allocator gives none.
func (a *Allocator) Allocates(resource api.Resource) bool {
	return a != nil && a.allocated[resource] != nil
}

// Ready reports whether the caches that admission reads have synced. It does not depend on EC2.
func (a *Allocator) Ready(*http.Request) error {
	if !a.Slots.Synced() || !a.Records.Synced() || !a.bookings.Synced() {
		return errors.New("the ledger has not synced")
	}
	for _, p := range a.providers {
		if !p.Synced() {
			return errors.New("the caches of the " + p.name + " provider have not synced")
		}
	}
	return nil
}

// Health returns a check for each provider, by its name.
func (a *Allocator) Health() map[string]healthz.Checker {
	checks := map[string]healthz.Checker{}
	for _, p := range a.allocated {
		checks[p.name] = func(*http.Request) error { return p.Health() }
	}
	return checks
}
