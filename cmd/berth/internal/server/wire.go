package server

import (
	"context"
	"errors"
	"maps"
	"os"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"berth.dev/berth/allocator"
	"berth.dev/berth/allocator/booking"
	"berth.dev/berth/allocator/ec2"
	"berth.dev/berth/api"
	"berth.dev/berth/internal/cluster"
	"berth.dev/berth/internal/controllers/drift"
	"berth.dev/berth/internal/controllers/outagepolicy"
	"berth.dev/berth/internal/controllers/placement"
	"berth.dev/berth/internal/controllers/policystatus"
	"berth.dev/berth/internal/controllers/recorder"
	"berth.dev/berth/internal/policies"
	"berth.dev/berth/internal/settings"
	"berth.dev/berth/policy"
	"berth.dev/berth/webhooks"
)

// eventDenied is recorded on Berth's Deployment, because the call may not be for a pod or a node.
const eventDenied = "EC2Unauthorized"

var deployment = corev1.ObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Namespace: api.Namespace, Name: api.Name}

// wire creates the components and connects them. None of them runs until serve.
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
	audit := drift.Options{
		View: view, Settings: config, Client: r.mgr.GetClient(), Events: r.mgr.events,
		Leading: r.mgr.election.fence.leading, Interval: r.opts.SweepInterval,
	}
	if err := r.wireEC2(ctx, &parts, &audit); err != nil {
		return err
	}
	vpc := policies.VPC{Groups: parts.Directory, ByName: r.opts.allocatesGroups()}
	if kind := policy.KindForGroups(); !r.opts.allocates(*kind) {
		vpc.IDsOnly = kind.Resource
	}
	if parts.Policies, err = policies.New(r.mgr, view, config, vpc); err != nil {
		return err
	}
	audit.Policies = parts.Policies
	keeper, err := outagepolicy.New(ctx, r.mgr, view, parts.Policies, config, r.mgr.election.fence.leading)
	if err != nil {
		return err
	}
	hooks := webhooks.Options{View: view, Policies: parts.Policies, Events: r.mgr.events, Ready: r.webhooks.canAnswer}
	r.recorder = &recorder.Recorder{Out: os.Stdout, Pods: view, Grant: parts.Policies.Grant, Failover: 2 * r.opts.LeaseDuration}
	parts.Releasing = r.recorder.Release
	a, err := r.wireAllocator(ctx, parts)
	if err != nil {
		return err
	}
	if a != nil {
		hooks.Allocator, audit.Allocator, r.recorder.ENIOf = a, a, a.ENIOf
	}
	webhooks.Register(r.webhooks, hooks)
	auditor, hasLanes := drift.New(audit), r.opts.allocates(*policy.KindWithLanes())
	if hasLanes {
		err = r.mgr.Add(&placement.Controller{View: view, Policies: parts.Policies, Client: audit.Client, Events: r.mgr.events, Leading: audit.Leading})
	}
	return errors.Join(
		err,
		r.mgr.Add(&policystatus.Controller{View: view, Policies: parts.Policies, Client: audit.Client, Drift: auditor, Outage: keeper, Allocated: hasLanes}),
		r.mgr.Add(auditor),
		r.mgr.Add(r.recorder),
		r.mgr.Add(keeper),
		config.RestoreOnDeletion(r.mgr),
		r.awaitCache("cluster", view.Ready),
		r.awaitCache("settings", config.Ready),
		r.awaitCache("policies", parts.Policies.Ready),
	)
}

func (r *replica) wireEC2(ctx context.Context, parts *allocator.Options, audit *drift.Options) (err error) {
	guard := r.opts.guardMode()
	parts.EC2, err = ec2.New(ctx, ec2.Options{
		Region:      r.opts.Region,
		VPCID:       r.opts.VPCID,
		RoleARN:     r.opts.RoleARN,
		ClusterName: r.opts.ClusterName,
		ClusterID:   parts.View.ClusterID,
		Share:       r.opts.EC2Share,
		Nodes:       parts.View,
		Leading:     r.mgr.election.fence.leading,
		Denied: func(failure *ec2.Error) {
			if !guard { // Guard mode may run without credentials.
				r.mgr.events.Event(&deployment, corev1.EventTypeWarning, eventDenied, ec2.FaultOf(failure).Message)
			}
		},
	})
	if err != nil {
		return err
	}
	client := parts.EC2
	parts.Directory = ec2.NewDirectory(client)
	if guard {
		reader := &guardReader{client: client, directory: parts.Directory}
		audit.ListENIs = reader.branchGroups
		return r.mgr.Add(reader)
	}
	r.mgr.election.ec2Fault = client.Fault
	audit.ListENIs = client.AWSBranchGroups
	if r.opts.allocatesGroups() {
		// The provider's sweep lists the same ENIs.
		audit.ListENIs = func(ctx context.Context) (map[string]api.GroupSet, error) {
			groups, err := client.OwnGroups(ctx, 2*r.timeBetweenSweeps())
			if err != nil || r.opts.allocates(*policy.KindForGroups()) {
				return groups, err
			}
			ofAWS, err := client.AWSBranchGroups(ctx)
			maps.Copy(groups, ofAWS)
			return groups, err
		}
	}
	return r.mgr.Add(parts.Directory)
}

// wireAllocator returns nil in guard mode. If they have the rights, its workers run there too, to release addresses left by another mode.
func (r *replica) wireAllocator(ctx context.Context, opts allocator.Options) (*allocator.Allocator, error) {
	ledger, mayRelease, err := releasable(ctx, r.mgr.GetClient())
	if err != nil || !ledger && r.opts.guardMode() {
		return nil, err
	}
	opts.Providers = providersOf(r.opts.allocates)
	opts.Unallocated = providersOf(func(kind api.Kind) bool { return !r.opts.allocates(kind) && mayRelease(kind) })
	opts.Events, opts.Leading = r.mgr.events, r.mgr.election.fence.leading
	opts.Workers, opts.SweepInterval, opts.LongestSweepInterval = r.opts.Workers, r.opts.SweepInterval, r.opts.LongestSweepInterval
	a, err := allocator.New(ctx, r.mgr, opts)
	switch guard := r.opts.guardMode(); {
	case guard && meta.IsNoMatchError(err):
		return nil, nil // Guard mode does not need the ledger's CRDs.
	case guard, err != nil:
		return nil, err
	}
	r.timeBetweenSweeps = a.TimeBetweenSweeps
	errs := []error{booking.Register(ctx, r.mgr, a), r.awaitCache("ledger", a.Ready), r.publishHealth(a.Health())}
	for path, handler := range a.Introspection() {
		errs = append(errs, r.mgr.AddMetricsServerExtraHandler(path, handler))
	}
	return a, errors.Join(errs...)
}
