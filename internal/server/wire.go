package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"berth.dev/berth/allocator"
	"berth.dev/berth/allocator/booking"
	"berth.dev/berth/allocator/ec2"
	"berth.dev/berth/internal/cluster"
	"berth.dev/berth/internal/policies"
	"berth.dev/berth/internal/settings"
	"berth.dev/berth/webhooks"
)

// wire makes the components and connects them. None of them runs until serve.
func (r *replica) wire(ctx context.Context) error {
	view, err := cluster.New(ctx, r.mgr)
	if err != nil {
		return err
	}
	config, err := settings.New(ctx, r.mgr)
	if err != nil {
		return err
	}
	parts := allocator.Options{View: view, Settings: config}
	allocates := len(r.opts.Allocate) > 0
	if allocates {
		if parts.EC2, parts.Directory, err = r.wireEC2(ctx, view); err != nil {
			return err
		}
	} else {
		log.FromContext(ctx).Info("Guard mode: with no access to EC2, Berth cannot check that groups exist, resolve their names or see the groups that an ENI has")
	}
	var groups policies.GroupDirectory
	if slices.Contains(r.opts.Allocate, branchProvider) {
		groups = parts.Directory
	}
	if parts.Policies, err = policies.New(r.mgr, view, config, groups); err != nil {
		return err
	}
	hooks := webhooks.Options{View: view, Policies: parts.Policies, Events: r.mgr.events, Ready: r.webhooks.canAnswer}
	if allocates {
		if hooks.Allocator, err = r.wireAllocator(ctx, parts); err != nil {
			return err
		}
	}
	webhooks.Register(r.webhooks, hooks)
	return errors.Join(
		r.awaitCache("cluster", view.Ready),
		r.awaitCache("settings", config.Ready),
		r.awaitCache("policies", parts.Policies.Ready),
	)
}

func (r *replica) wireEC2(ctx context.Context, view *cluster.View) (*ec2.Client, *ec2.Directory, error) {
	client, err := ec2.New(ctx, ec2.Options{
		Region:      r.opts.Region,
		VPCID:       r.opts.VPCID,
		RoleARN:     r.opts.RoleARN,
		ClusterName: r.opts.ClusterName,
		Share:       r.opts.EC2Share,
		Nodes:       view,
		Leading:     r.mgr.election.fence.leading,
	})
	if err != nil {
		return nil, nil, err
	}
	directory := ec2.NewDirectory(client)
	return client, directory, r.mgr.Add(directory)
}

func (r *replica) wireAllocator(ctx context.Context, opts allocator.Options) (_ *allocator.Allocator, err error) {
	if opts.Providers, err = providers.Select(r.opts.Allocate); err != nil {
		return nil, err
	}
	opts.Events, opts.Leading = r.mgr.events, r.mgr.election.fence.leading
	opts.Workers, opts.SweepInterval = r.opts.Workers, r.opts.SweepInterval
	a, err := allocator.New(ctx, r.mgr, opts)
	if err != nil {
		return nil, err
	}
	errs := []error{booking.Register(ctx, r.mgr, a), r.awaitCache("ledger", a.Ready)}
	// Providers' health is for people and alerts. In a probe, an EC2 outage would take the webhooks down.
	for name, check := range a.Health() {
		errs = append(errs, r.mgr.AddMetricsServerExtraHandler("/health/"+name, healthPage(check)))
	}
	for path, handler := range a.Introspection() {
		errs = append(errs, r.mgr.AddMetricsServerExtraHandler(path, handler))
	}
	return a, errors.Join(errs...)
}

func healthPage(check healthz.Checker) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := check(r); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
}
