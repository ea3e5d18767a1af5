package e2e

import (
	"fmt"
	"slices"
	"strings"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/tests/ec2sim"
	"berth.dev/berth/tests/internal/checker"
)

// owns is true of every subnet for a scene that has none of its own.
func (s *Scene) owns(subnet string) bool {
	return len(s.subnets) == 0 || slices.Contains(s.subnets, subnet)
}

// Slots lists the Slots of the scene's subnets.
func (s *Scene) Slots() []v1alpha1.Slot {
	s.Helper()
	var list v1alpha1.SlotList
	s.Must(s.Client.List(s.Ctx, &list))
	return slices.DeleteFunc(list.Items, func(slot v1alpha1.Slot) bool { return !s.owns(slot.Spec.Subnet) })
}

// Census counts Slots by phase.
type Census struct{ Provisioning, Ready, Held, Cooling, Retiring int }

// Census counts the scene's Slots.
func (s *Scene) Census() (c Census) {
	s.Helper()
	counters := map[v1alpha1.Phase]*int{
		v1alpha1.Provisioning: &c.Provisioning, v1alpha1.Ready: &c.Ready, v1alpha1.Held: &c.Held,
		v1alpha1.Cooling: &c.Cooling, v1alpha1.Retiring: &c.Retiring,
	}
	for _, slot := range s.Slots() {
		*counters[slot.Status.Phase]++
	}
	return c
}

// Settles waits until the scene's Slots are so many in each phase.
func (s *Scene) Settles(want Census) {
	s.Helper()
	s.Eventually("the Slots to settle", func() error { return Equal(s.Census(), want) })
}

// Branches returns Berth's ENIs in the scene's subnets, but for trunks.
func (s *Scene) Branches() []ec2sim.ENI {
	return slices.DeleteFunc(s.EC2.ENIs(), func(eni ec2sim.ENI) bool {
		return eni.Trunk || eni.Tags[api.ClusterTag] == "" || !s.owns(eni.SubnetID)
	})
}

// Writes counts, by action, Berth's calls so far that changed an ENI of the scene's subnets.
func (s *Scene) Writes() map[string]int {
	writes := map[string]int{}
	for _, change := range s.EC2.Changes(0) {
		eni := change.After
		if eni == nil {
			eni = change.Before
		}
		if eni != nil && change.Caller == checker.AccessKeyID && s.owns(eni.SubnetID) {
			writes[change.Action]++
		}
	}
	return writes
}

// ledger shows the scene's Slots in a failure's message.
func (s *Scene) ledger() string {
	var (
		list v1alpha1.SlotList
		text strings.Builder
	)
	if err := s.Client.List(s.Ctx, &list); err != nil {
		return ""
	}
	for _, slot := range list.Items {
		if st := slot.Status; s.owns(slot.Spec.Subnet) && text.Len() < 8000 {
			fmt.Fprintf(&text, "%s %s node=%s address=%s interface=%s vlan=%d holder=%v booking=%s singleUse=%t fault=%v\n",
				slot.Name, st.Phase, st.Node, st.Address, st.Interface, st.Branch.Association.VLAN, st.Holder, st.Booking, st.SingleUse, st.Fault)
		}
	}
	return text.String()
}
