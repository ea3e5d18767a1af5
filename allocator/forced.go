package allocator

import (
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
)

// A force-deleted pod may still be running, so its address must return to EC2 before another pod gets it.
// If the pod's Slot was lost, only the pod shows that. So the pod stays until a Slot shows it too.

// longestCorrection bounds that wait, because making a lost prefix's Slots needs EC2.
const longestCorrection = 2 * time.Minute

// awaitsForcedRelease reports whether a pod may still be running although it has ended, and still has Berth's finalizer.
func (s Shared) awaitsForcedRelease(pod *corev1.Pod) bool {
	return endingOn(s.View.Node, pod) == forceDeleted && slices.Contains(pod.Finalizers, api.PodFinalizer)
}

// keepsFinalizer reports whether a pod that holds no Slot for its address must stay until the ledger is corrected.
func (a *Allocator) keepsFinalizer(pod *corev1.Pod, now time.Time) bool {
	if !a.awaitsForcedRelease(pod) {
		return false
	}
	since, address := a.leadingSince, api.AddressOf(pod)
	if deleted := pod.DeletionTimestamp; deleted != nil && deleted.After(since) {
		since = deleted.Time
	}
	if now.Sub(since) > longestCorrection || !a.Allocates(address.Resource) {
		return false
	}
	entries := slices.DeleteFunc(a.Slots.WithAddress(address.IP), func(s *v1alpha1.Slot) bool { return !inEC2(s) || !isEntryFor(s, pod, address) })
	if len(entries) > 0 {
		return slices.ContainsFunc(entries, a.NeedsCorrection)
	}
	return address.ENI == "" && a.getsSpareSlot(address, pod.Spec.NodeName)
}

// getsSpareSlot reports whether an IP that has no Slot may get one that serves pods, because its prefix stays on the node.
func (s Shared) getsSpareSlot(address api.Address, node string) bool {
	ip, err := netip.ParseAddr(address.IP)
	if err != nil {
		return false
	}
	prefix := netip.PrefixFrom(ip, 28).Masked()
	for other := prefix.Addr(); prefix.Contains(other); other = other.Next() {
		if slices.ContainsFunc(s.Slots.WithAddress(other.String()), func(slot *v1alpha1.Slot) bool {
			return inEC2(slot) && slot.Status.Node == node && slot.Status.Windows.Prefix != "" && slot.Status.Phase != v1alpha1.Retiring
		}) {
			return true
		}
	}
	return slices.ContainsFunc(s.UnknownPods(address.Resource, node), func(other UnknownPod) bool {
		ip, _ := netip.ParseAddr(other.Address)
		return prefix.Contains(ip)
	})
}
