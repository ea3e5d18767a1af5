package allocator

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/allocator/internal/ledger"
	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
)

// The ledger can be out of date, after a restore for instance. A running pod's annotation cannot:
// it is what the CNI set up. So where the two differ, the pod is right.

// evidence is what the cluster shows about one Slot.
type evidence struct {
	// otherCluster and restored say where the Slot came from.
	otherCluster, restored bool
	// confirmed means that the Slot's holder runs with this address, exactly as the Slot has it.
	confirmed bool
	// user is a running pod that has the Slot's ENI or assigned IP, and that the Slot does not describe.
	user *corev1.Pod
	// conflict is a running pod that has the Slot's IP or VLAN on another ENI.
	conflict *corev1.Pod
	// forced is a force-deleted pod that has the Slot's ENI or assigned IP, and that the Slot does not describe.
	forced *corev1.Pod
	// duplicate means that another Slot, which is more likely to be right, has the same address.
	duplicate bool
}

// correction is what a Slot needs before Berth may act on it.
type correction int

const (
	noCorrection correction = iota
	// removeSlot takes it out of the ledger and leaves EC2 alone. A pod that has the address gets a new Slot.
	removeSlot
	// stopReuse keeps the address from every pod that does not have it already.
	stopReuse
)

func correctionFor(slot *v1alpha1.Slot, e evidence) correction {
	s := &slot.Status
	mayServe := !s.SingleUse && s.Phase != v1alpha1.Cooling && s.Phase != v1alpha1.Retiring
	switch {
	case e.otherCluster, !e.confirmed && (e.user != nil || e.duplicate):
		return removeSlot
	case e.restored, !e.confirmed && e.conflict != nil && mayServe, !e.confirmed && e.forced != nil && !s.SingleUse:
		return stopReuse
	default:
		return noCorrection
	}
}

// NeedsCorrection reports whether the pods' annotations, or the Slot's origin, show that a Slot may be wrong. Until the
// leader has corrected such a Slot, its address must not be handed out, detached or deleted. It does no I/O.
func (s Shared) NeedsCorrection(slot *v1alpha1.Slot) bool {
	return correctionFor(slot, s.evidenceOn(slot)) != noCorrection
}

func (s Shared) evidenceOn(slot *v1alpha1.Slot) evidence {
	e := evidence{otherCluster: s.Slots.OfOtherCluster(slot), restored: ledger.Restored(slot)}
	if !inEC2(slot) {
		return e
	}
	for _, pod := range s.podsThatMayUse(slot) {
		switch address := api.AddressOf(pod); {
		case s.awaitsForcedRelease(pod) && isEntryFor(slot, pod, address) && !describes(slot, pod, address):
			e.forced = pod
		case !Alive(pod), s.releasedFrom(slot, pod):
		case describes(slot, pod, address):
			e.confirmed = true
		case isEntryFor(slot, pod, address):
			e.user = pod
		case address.IP != "" && address.IP == slot.Status.Address:
			e.conflict = pod
		}
	}
	if e.confirmed {
		return e
	}
	e.conflict = cmp.Or(e.conflict, s.podOnVLAN(slot))
	e.duplicate = slices.ContainsFunc(s.Slots.WithAddress(slot.Status.Address), func(other *v1alpha1.Slot) bool {
		return other.Name != slot.Name && other.Status.Interface == slot.Status.Interface && byCredibility(other, slot) < 0
	})
	return e
}

func (s Shared) podsThatMayUse(slot *v1alpha1.Slot) []*corev1.Pod {
	if slot.Status.Address == "" {
		return s.View.AddressedPods() // Rare: a Slot that only deletes an ENI which Berth could not use.
	}
	return s.View.PodsWithIP(slot.Status.Address)
}

// releasedFrom reports whether Berth released the Slot of a pod whose instance was terminated and that still exists.
func (s Shared) releasedFrom(slot *v1alpha1.Slot, pod *corev1.Pod) bool {
	if slot.Status.Phase != v1alpha1.Retiring || !slot.Status.SingleUse || slot.Status.Node != pod.Spec.NodeName {
		return false
	}
	if record := s.Records.For(slot.Spec.Resource, slot.Status.Instance); record != nil {
		return record.Status.Gone
	}
	return s.View.NodeOf(slot.Status.Instance) == nil && s.View.Node(slot.Status.Node) != nil
}

func (s Shared) podOnVLAN(slot *v1alpha1.Slot) *corev1.Pod {
	association := &slot.Status.Branch.Association
	if association.VLAN == 0 || association.Instance != slot.Status.Instance {
		return nil
	}
	for _, pod := range s.View.PodsOnVLAN(slot.Status.Node, association.VLAN) {
		address := api.AddressOf(pod)
		// A new instance can take over a Node's name, while pods of the old one are still bound to that name.
		onOldInstance := slices.ContainsFunc(s.Slots.WithInterface(address.ENI), func(own *v1alpha1.Slot) bool {
			return own.Status.Node == slot.Status.Node && own.Status.Instance != slot.Status.Instance
		})
		if Alive(pod) && address.ENI != slot.Status.Interface && !onOldInstance {
			return pod
		}
	}
	return nil
}

// isEntryFor reports whether a Slot is the ledger's entry for a pod's ENI or assigned IP.
func isEntryFor(slot *v1alpha1.Slot, pod *corev1.Pod, address api.Address) bool {
	if address.ENI != "" {
		return address.ENI == slot.Status.Interface
	}
	return address.IP != "" && address.IP == slot.Status.Address && slot.Status.Node == pod.Spec.NodeName && slot.Spec.Resource == address.Resource
}

// describes reports whether a Slot is held for a pod, with its address where the pod has it.
func describes(slot *v1alpha1.Slot, pod *corev1.Pod, address api.Address) bool {
	s, association := &slot.Status, &slot.Status.Branch.Association
	if s.Holder == nil || s.Node != pod.Spec.NodeName || !isEntryFor(slot, pod, address) {
		return false
	}
	held := s.Holder.UID == pod.UID || s.Holder.UID == "" && pod.Annotations[api.HoldAnnotation] == joinHold(slot.Name, s.Holder.Token)
	if !held || address.ENI == "" {
		return held && onSameENI(slot, address)
	}
	// For an association that Berth found in place, the annotation may have no ID.
	return association.Instance == s.Instance && association.VLAN == address.VLAN && !association.Leaving &&
		(association.Attempt == 0 || association.ID == address.Association)
}

// onSameENI is false if a pod has its address on another shared ENI than the Slot's, and so perhaps with other groups.
func onSameENI(slot *v1alpha1.Slot, address api.Address) bool {
	return address.SharedENI == "" || address.SharedENI == slot.Status.Interface
}

// byCredibility orders Slots that have the same address. The first is the one to keep.
func byCredibility(a, b *v1alpha1.Slot) int {
	rank := func(s *v1alpha1.Slot) int {
		switch {
		case ledger.Restored(s):
			return 2
		case s.Status.Phase != v1alpha1.Held:
			return 1
		default:
			return 0
		}
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
}

// usedByPod reports whether a running pod's annotation names an IP.
func (s Shared) usedByPod(ip string) bool { return slices.ContainsFunc(s.View.PodsWithIP(ip), Alive) }

// prefixInUse reports whether a running pod on a Slot's node has an address out of its prefix, which EC2 therefore has.
func (s Shared) prefixInUse(slot *v1alpha1.Slot) bool {
	prefix, err := netip.ParsePrefix(slot.Status.Windows.Prefix)
	return err == nil && slices.ContainsFunc(s.View.PodsOn(slot.Status.Node), func(pod *corev1.Pod) bool {
		address := api.AddressOf(pod)
		ip, _ := netip.ParseAddr(address.IP)
		return Alive(pod) && prefix.Contains(ip) && onSameENI(slot, address)
	})
}
