// Package server is one replica of Berth: it wires the components together,
// and starts and stops them in an order that fails no admission.
package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"berth.dev/berth/certs"
	"berth.dev/berth/internal/cluster"
	"berth.dev/berth/internal/controllers/recorder"
	"berth.dev/berth/internal/scheme"
)

// stopTimeout bounds each wait for work that has been told to stop.
const stopTimeout = 10 * time.Second

// replica has the parts that every mode of Berth needs.
type replica struct {
	opts     Options
	mgr      berthManager
	keeper   *certs.Keeper
	webhooks *webhookServer
	recorder *recorder.Recorder
	// timeBetweenSweeps is set unless the replica only guards.
	timeBetweenSweeps func() time.Duration
	// caches must all pass before the replica admits or campaigns.
	caches     []healthz.Checker
	stopEvents func()
}

// Run serves until the context ends or the lease is lost, then drains and returns nil. After a
// lost lease the process should exit, so that it restarts as a follower with no stale state.
func Run(ctx context.Context, config *rest.Config, opts Options) error {
	if err := opts.Validate(); err != nil {
		return err
	}
	ctx = log.IntoContext(ctx, log.FromContext(ctx)) // Package ec2 logs only to a logger in the context.
	r, err := newReplica(ctx, unthrottled(config), opts)
	if err == nil {
		defer r.stopEvents()
		err = r.wire(ctx)
	}
	if err == nil && opts.Profiling {
		err = r.addProfiling()
	}
	switch {
	case ctx.Err() != nil:
		return nil // Told to stop while starting.
	case err != nil:
		return err
	default:
		go paceCollector(ctx, r.webhooks.synced.Load)
		return r.serve(ctx)
	}
}

func newReplica(ctx context.Context, config *rest.Config, opts Options) (*replica, error) {
	client, err := kubernetes.NewForConfig(protobuf(config))
	if err != nil {
		return nil, err
	}
	if err := awaitAPIServer(ctx, client, config.Host); err != nil {
		return nil, err
	}
	r := &replica{opts: opts}
	if r.keeper, err = certs.New(client, opts.TLS); err != nil {
		return nil, err
	}
	if r.mgr.election, err = newElection(protobuf(config), opts.LeaseDuration, opts.Allocate); err != nil {
		return nil, err
	}
	kinds := scheme.New()
	caches, err := cluster.TrimmingCacheOptions(config, kinds)
	if err != nil {
		return nil, err
	}
	r.mgr.Manager, err = manager.New(config, manager.Options{
		Scheme:                  kinds,
		Cache:                   caches,
		Logger:                  log.FromContext(ctx),
		BaseContext:             func() context.Context { return context.WithoutCancel(ctx) },
		Metrics:                 metricsOptions(opts, client, r.keeper),
		HealthProbeBindAddress:  opts.HealthAddress,
		GracefulShutdownTimeout: new(stopTimeout),
	})
	if err != nil {
		return nil, fmt.Errorf("start: %w", err)
	}
	if r.webhooks, err = newWebhookServer(opts, r.keeper); err != nil {
		return nil, err
	}
	if err := errors.Join(
		registerProcessMetrics(),
		r.mgr.AddHealthzCheck("ping", healthz.Ping),
		r.addReadiness("certificate", r.keeper.Ready),
		r.addReadiness("webhooks", r.webhooks.ready()),
	); err != nil {
		return nil, err
	}
	r.mgr.events, r.stopEvents = newRecorder(ctx, client, r.mgr.GetScheme())
	return r, nil
}

// awaitCache makes a component's cache a condition of readiness, at /readyz/NAME.
func (r *replica) awaitCache(name string, ready healthz.Checker) error {
	r.caches = append(r.caches, ready)
	return r.addReadiness(name, ready)
}
