package booking

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"berth.dev/berth/allocator/internal/ledger"
	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
)

// place is a node, or a subnet, where addresses can be prepared.
type place struct {
	// record is the node's or, for a subnet, that of any node in it.
	record *v1alpha1.NodeRecord
	onNode bool
	room   int
}

// order writes Slots for the needs, or none if any of them cannot be met.
func (a *addresses) order(ctx context.Context, r *request, needs []need) error {
	wanted, idle := 0, 0
	for _, n := range needs {
		wanted += n.count
	}
	if wanted == 0 {
		return nil
	}
	free := map[string]int{}
	for _, record := range a.Records.All() {
		free[record.Status.Subnet] = a.Supply.Free(record.Status.Subnet)
	}
	for _, uid := range a.Slots.Bookings() {
		for _, slot := range unused(a.Slots.Booked(uid)) {
			if idle++; slot.Status.Interface == "" {
				free[slot.Spec.Subnet]--
			}
		}
	}
	if limit := a.Settings.Get().MaxIdle; idle+wanted > limit {
		return failf("MaxIdleExceeded", "%d more addresses and the %d that are booked already would pass max-idle, which is %d. Book fewer, or raise it in ConfigMap %s/%s",
			wanted, idle, limit, api.Namespace, api.Name)
	}

	var slots []*v1alpha1.Slot
	placed := map[string]int{}
	for _, n := range needs {
		nodes, subnets := a.placesFor(n, placed)
		picked := spread(nodes, n.count, free)
		if n.resource == api.PodENI {
			picked = append(picked, spread(subnets, n.count-len(picked), free)...)
		}
		if len(picked) < n.count {
			return shortfall(n, len(picked), nodes, subnets)
		}
		for _, p := range picked {
			slot := slotAt(p, n, r)
			slots = append(slots, slot)
			placed[slot.Status.Instance]++
		}
	}
	return a.Slots.CreateAll(ctx, slots)
}

func shortfall(n need, found int, nodes, subnets []place) *failure {
	switch {
	case n.resource == api.WindowsIP:
		return failf(api.NodeFull, "the %d Windows nodes that PodTemplate %s can run on, and their subnets, have room for %d of its %d IPs. Add nodes, or book fewer",
			len(nodes), n.pod.Name, found, n.count)
	case len(subnets) == 0:
		return failf(api.NoTrunk, "no node with a trunk is in a zone that PodTemplate %s allows, so its subnet is unknown. Add one, or correct the template", n.pod.Name)
	default:
		return failf(api.SubnetFull, "the subnets that PodTemplate %s can run in have addresses for %d of its %d pods. Free some, or book fewer", n.pod.Name, found, n.count)
	}
}

func slotAt(p place, n need, r *request) *v1alpha1.Slot {
	spec := v1alpha1.SlotSpec{Resource: n.resource, Subnet: p.record.Status.Subnet, Groups: n.groups}
	if len(n.groups) == 0 {
		spec.Groups = p.record.Status.Groups
	}
	status := v1alpha1.SlotStatus{Phase: v1alpha1.Provisioning, Booking: r.UID}
	if p.onNode {
		status.Instance, status.Node = p.record.Name, p.record.Spec.Node
	}
	return ledger.NewSlot(spec, status)
}

// spread picks up to count places in turn, as the scheduler spreads pods, and takes each pick off its subnet's free addresses.
func spread(places []place, count int, free map[string]int) (picked []place) {
	for queue := slices.Clone(places); len(queue) > 0 && len(picked) < count; queue = queue[1:] {
		if p := queue[0]; p.room > 0 && free[p.record.Status.Subnet] > 0 {
			p.room--
			free[p.record.Status.Subnet]--
			picked, queue = append(picked, p), append(queue, p)
		}
	}
	return picked
}

// placesFor returns the nodes that a need's pods can run on, the roomiest first, and
// those nodes' subnets. With no such node yet, any subnet in an allowed zone will do.
func (a *addresses) placesFor(n need, placed map[string]int) (nodes, subnets []place) {
	records := a.Records.Of(n.resource)
	slices.SortFunc(records, func(a, b *v1alpha1.NodeRecord) int { return cmp.Compare(a.Name, b.Name) })
	var inZone []*v1alpha1.NodeRecord
	for _, record := range records {
		node := a.View.NodeOf(record.Name)
		if node == nil || !record.Status.Ready {
			continue
		}
		if zoneAllows(n.pod, node.Labels[corev1.LabelTopologyZone]) {
			inZone = append(inZone, record)
		}
		if runsOn(n.pod, node) {
			nodes = append(nodes, place{record, true, a.roomOn(record) - placed[record.Name]})
		}
	}
	slices.SortStableFunc(nodes, func(a, b place) int { return cmp.Compare(b.room, a.room) })
	if len(nodes) > 0 {
		inZone = inZone[:0]
		for _, p := range nodes {
			inZone = append(inZone, p.record)
		}
	}
	for _, record := range inZone {
		if !slices.ContainsFunc(subnets, func(p place) bool { return p.record.Status.Subnet == record.Status.Subnet }) {
			subnets = append(subnets, place{record: record, room: n.count})
		}
	}
	return nodes, subnets
}

func (a *addresses) roomOn(record *v1alpha1.NodeRecord) int {
	room := int(record.Status.Limit) - len(record.Status.Trunk.Taken)
	for _, slot := range a.Slots.On(record.Name) {
		if slot.Status.Instance == record.Name && (slot.Status.Phase == v1alpha1.Held || slot.Status.Booking != "") {
			room--
		}
	}
	return room
}

// runsOn goes by node name, selector, required affinity and taints. CPU and memory are the scheduler's affair.
func runsOn(pod *corev1.Pod, node *corev1.Node) bool {
	if pod.Spec.NodeName != "" {
		return pod.Spec.NodeName == node.Name
	}
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	_, repelled := scheduling.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations,
		func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }, false)
	return matches && !repelled && !node.Spec.Unschedulable
}

// zoneAllows reports whether a pod's selector and required affinity allow a zone, whatever else they ask of a node.
func zoneAllows(pod *corev1.Pod, zone string) bool {
	if wanted, ok := pod.Spec.NodeSelector[corev1.LabelTopologyZone]; ok && wanted != zone {
		return false
	}
	affinity := pod.Spec.Affinity
	if affinity == nil || affinity.NodeAffinity == nil || affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return true
	}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{corev1.LabelTopologyZone: zone}}}
	return slices.ContainsFunc(affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		onZone := slices.DeleteFunc(slices.Clone(term.MatchExpressions), func(r corev1.NodeSelectorRequirement) bool { return r.Key != corev1.LabelTopologyZone })
		matches, _ := scheduling.MatchNodeSelectorTerms(node, &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: onZone}}})
		return len(onZone) == 0 || matches
	})
}
