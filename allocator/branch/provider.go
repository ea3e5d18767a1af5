// Package branch provides branch ENIs: a trunk on each node that has opted in,
// and on it an ENI for each pod, made with the pod's security groups.
//
// Three jobs divide the work. A node's job sets its trunk up and alone hands
// out its positions and VLANs. A Slot's job makes the EC2 calls that bring the
// ENI to where the Slot says it should be. The pool job decides on spares.
package branch

import (
	"context"
	"errors"
	"slices"
	"time"

	"berth.dev/berth/allocator/internal/eni"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"berth.dev/berth/allocator"
	"berth.dev/berth/allocator/ec2"
	"berth.dev/berth/allocator/internal/faults"
	"berth.dev/berth/allocator/internal/pool"
	"berth.dev/berth/allocator/internal/work"
	"berth.dev/berth/api"
	eniconfig "berth.dev/berth/api/eniconfig/v1alpha1"
	"berth.dev/berth/api/v1alpha1"
	cninode "berth.dev/berth/api/vpcresources/v1alpha1"
	"berth.dev/berth/internal/cluster"
)

// +kubebuilder:rbac:groups=crd.k8s.amazonaws.com,resources=eniconfigs,verbs=list;watch,roleName=berth-branch
// +kubebuilder:rbac:groups="",resources=nodes/status,verbs=patch,roleName=berth-branch

// Actions lists the EC2 calls that this provider makes.
func Actions() []ec2.Action {
	return []ec2.Action{
		ec2.AssociateTrunk, ec2.AttachInterface, ec2.CreateInterface, ec2.CreatePermission, ec2.CreateTags, ec2.DeleteInterface,
		ec2.DescribeAssociations, ec2.DescribeGroups, ec2.DescribeInstances, ec2.DescribeInterfaces, ec2.DescribeSubnets,
		ec2.DetachInterface, ec2.DisassociateTrunk, ec2.GetVPCGroups, ec2.ModifyInterface,
	}
}

type provider struct {
	*allocator.Base
	enis eni.Manager

	cniNodes   *cluster.Watched[*cninode.CNINode]
	eniConfigs *cluster.Watched[*eniconfig.ENIConfig]
	awsLeases  *cluster.Watched[*coordinationv1.Lease]

	histories    histories
	associations associations

	probing  probing
	poolPace pace
	// lastRan and churn belong to the pool job.
	lastRan map[pool.Key]time.Time
	churn   map[pool.Key]pool.Churn
}

// New is the provider's allocator.Factory.
func New(ctx context.Context, mgr manager.Manager, env allocator.Env) (allocator.Provider, error) {
	base := allocator.NewBase(env, api.PodENI)
	p := &provider{Base: base, enis: eni.Manager{Base: base}, lastRan: map[pool.Key]time.Time{}, churn: map[pool.Key]pool.Churn{}}
	var cniErr, configErr, leaseErr error
	p.cniNodes, cniErr = cluster.WatchOptional(ctx, mgr, &cninode.CNINode{}, p.cniNodeChanged)
	p.eniConfigs, configErr = cluster.WatchOptional(ctx, mgr, &eniconfig.ENIConfig{}, p.eniConfigChanged)
	p.awsLeases, leaseErr = cluster.Watch(ctx, mgr, &coordinationv1.Lease{}, p.awsLeaseChanged)
	env.Policies.OnChange(func(string) { p.queuePools() })
	env.Settings.OnChange(p.queuePools)
	env.Directory.OnChange(p.queuePools)
	env.Directory.OnSubnets(p.subnetsListed)
	return allocator.Drive(env, p), errors.Join(cniErr, configErr, leaseErr)
}

func (p *provider) Cooldown() time.Duration { return p.Settings.Get().ENICooldown }

func (p *provider) Synced() bool {
	return p.cniNodes.Synced() && p.eniConfigs.Synced() && p.awsLeases.Synced()
}

func (p *provider) Health() error {
	// The provider gets by without the list of associations, which not every account may read.
	return p.EC2.Health(slices.DeleteFunc(Actions(), func(a ec2.Action) bool { return a == ec2.DescribeAssociations })...)
}

func (p *provider) Supports(node *corev1.Node) *v1alpha1.Fault {
	if cluster.IsWindows(node) {
		return allocator.Faultf(api.NodeUnsupported, "node %s runs Windows, which has no branch ENIs. Run the pod on Linux", node.Name)
	}
	if fault := allocator.OnEC2(node); fault != nil {
		return fault
	}
	if !p.featuresOf(node).optedIn {
		return allocator.Faultf(api.NodeNotOptedIn, "the CNI on node %s has not asked for a trunk. Set ENABLE_POD_ENI=true on the aws-node DaemonSet", node.Name)
	}
	return nil
}

func (*provider) Annotation(slot *v1alpha1.Slot) (string, bool) {
	if !onTrunk(slot) {
		return "", false
	}
	b := &slot.Status.Branch
	return api.BranchENI{
		ID: slot.Status.Interface, MAC: b.MAC, IPv4: b.IPv4, IPv6: b.IPv6, VLAN: b.Association.VLAN,
		SubnetCIDR: b.SubnetCIDR, SubnetV6CIDR: b.SubnetV6CIDR, AssociationID: b.Association.ID,
	}.String(), true
}

// onTrunk reports whether a Slot's ENI is associated where it is wanted.
func onTrunk(slot *v1alpha1.Slot) bool {
	a := &slot.Status.Branch.Association
	return slot.Status.Interface != "" && a.ID != "" && !a.Leaving && a.Instance == slot.Status.Instance
}

func (p *provider) SlotChanged(old, cur *v1alpha1.Slot) {
	p.queuePools()
	if old != nil && faults.IsProbe(old) && (cur == nil || !faults.IsProbe(cur)) {
		p.probing.forget(old.Name)
	}
	// Only a new goal queues a Slot's job. Its own progress and failures must not reset its back-off.
	if cur != nil && (old == nil || goalOf(old) != goalOf(cur)) && nextStep(cur) != stepNone {
		p.Jobs.Add(allocator.Job{Kind: allocator.SlotJob, Name: cur.Name})
	}
}

type goal struct {
	phase    v1alpha1.Phase
	instance string
	vlan     int32
}

func goalOf(s *v1alpha1.Slot) goal {
	return goal{s.Status.Phase, s.Status.Instance, s.Status.Branch.Association.VLAN}
}

func (p *provider) Priority(job allocator.Job) work.Priority {
	switch job.Kind {
	case allocator.SlotJob:
		if slot := p.Slots.Get(job.Name); slot != nil && p.awaited(slot) {
			return work.Urgent
		}
	case allocator.NodeJob:
		// The job hands out VLANs. If it queued behind a burst of Slots, EC2's rate limit for associations would go unused.
		if record := p.RecordOf(job.Name); record != nil && record.Status.Ready {
			return work.Unblocking
		}
		return work.Urgent
	case allocator.PoolJob:
		return work.Urgent // it decides, and does not call EC2
	case allocator.SweepJob:
	}
	return work.Routine
}

// awaited reports whether a pod is waiting for this Slot, for the position or address that
// it is giving up, or for the end of the error that it probes.
func (p *provider) awaited(slot *v1alpha1.Slot) bool {
	switch step := nextStep(slot); {
	case slot.Status.Phase == v1alpha1.Held, faults.IsProbe(slot), testsShortage(slot):
		return true
	case misplaced(slot):
		return slices.ContainsFunc(p.SlotsOn(slot.Status.Branch.Association.Instance), func(s *v1alpha1.Slot) bool {
			return s.Status.Phase == v1alpha1.Held && s.Status.Branch.Association.VLAN == 0
		})
	default:
		return step == stepDelete && p.Supply.Awaited(slot.Spec.Subnet) && !p.Supply.Covers(slot.Spec.Subnet)
	}
}

func (p *provider) Work(ctx context.Context, job allocator.Job) (time.Duration, error) {
	switch {
	case job.Kind == allocator.SlotJob:
		return p.reconcileSlot(ctx, job.Name)
	case p.ReleaseOnly:
		return 0, nil
	}
	err := p.reconcilePools(ctx)
	return idleInterval(p.Slots.Len()), err
}
