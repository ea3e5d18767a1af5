package allocator

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/allocator/internal/faults"
	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/cluster"
)

// This file lets admission answer from the permanent errors that the ledger remembers.

// knownFault returns the permanent error that a new Slot for the claim would meet, or nil.
func (a *Allocator) knownFault(c *claim) *v1alpha1.Fault {
	if probe := a.Supply.Faults.Blocking(faults.KeyOf(c.Spec, c.Node.Instance())); probe != nil {
		return probe.Status.Fault
	}
	if record := a.Records.Get(c.Node.Name); record != nil && Permanent(record.Status.Fault) {
		return record.Status.Fault
	}
	return nil
}

// groupsFault returns the permanent error of a set of groups, on whichever node, or nil.
func (a *Allocator) groupsFault(resource api.Resource, groups api.GroupSet) *v1alpha1.Fault {
	if probe := a.Supply.Faults.In(faults.Scope{Groups: groups.String()}); probe != nil && len(groups) > 0 {
		return probe.Status.Fault
	}
	if a.neverMade(resource, groups) {
		return a.UnlistedGroups(groups) // The probe may have been lost with the ledger.
	}
	return nil
}

// neverMade reports whether a pod needs an ENI of its own with groups that no ENI in the ledger has.
func (a *Allocator) neverMade(resource api.Resource, groups api.GroupSet) bool {
	return resource.Kind().OwnENI && len(groups) > 0 && a.Supply.Faults.UntriedAnywhere(groups)
}

// UnlistedGroups returns a fault if the last listing of the VPC lacked one of the groups, and asks for a new
// listing. Only a create call can show whether the group is usable: a group may be newer than the listing, or shared from another VPC.
func (s Shared) UnlistedGroups(groups api.GroupSet) *v1alpha1.Fault {
	absent := s.Policies.Absent(groups)
	if len(absent) == 0 {
		return nil
	}
	if s.Directory.Refresh(); s.Directory.Outdated() {
		return nil // While EC2 fails, a new group would be blamed for the outage.
	}
	return Faultf(api.UnknownGroup, "the VPC has no security group %s. Correct the policy so that it names groups of the cluster's VPC", absent)
}

// tooEarly reports whether to refuse a binding that would be deferred, because EC2 may yet reject its groups and a bound pod cannot move.
// That is so for most pods of a burst, and for groups that the VPC is not known to have.
func (a *Allocator) tooEarly(c *claim, req Request, fault *v1alpha1.Fault) bool {
	switch {
	case req.Creating || cluster.Preempted(req.Pod):
		return false
	case c != nil && fault.Reason == api.Busy && a.Supply.Faults.Untried(c.Spec):
		return true
	default:
		return a.neverMade(req.Resource, req.Groups) && (!a.Directory.Known() || len(a.Policies.Absent(req.Groups)) > 0)
	}
}

// keepAsProbe keeps a refused pod's ENI as a probe, when the error came after the ENI was created.
func (a *Allocator) keepAsProbe(ctx context.Context, c *claim) {
	s := &c.slot.Status
	scope, ok := faults.ScopeOf(c.slot, s.Fault)
	if !ok || s.Interface == "" || s.SingleUse || s.Booking != "" || a.Supply.Faults.In(scope) != nil {
		return
	}
	_, err := a.Slots.Swap(ctx, c.slot, func(slot *v1alpha1.Slot) {
		slot.Status.Phase, slot.Status.Holder, slot.Status.IdleSince = v1alpha1.Provisioning, nil, metav1.Now()
	})
	if err == nil {
		c.slot = nil
	}
}
