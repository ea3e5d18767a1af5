package allocator

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/allocator/internal/ledger"
	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/cluster"
)

// This file turns changes into jobs. On a replica that does not lead, the pools drop them.

func (a *Allocator) watch() {
	a.View.OnAddressedPod(a.podChanged)
	a.View.OnNode(a.nodeChanged)
	a.Settings.OnChange(a.queueNodes)
}

func (a *Allocator) slotChanged(old, cur *v1alpha1.Slot) {
	a.Supply.observe(old, cur, a.Slots.Synced())
	a.unconfirmed.observe(cur)
	p := a.providers[cmp.Or(cur, old).Spec.Resource]
	if p == nil {
		return
	}
	p.SlotChanged(old, cur)
	a.bookings.SlotChanged(old, cur)
	for _, slot := range []*v1alpha1.Slot{old, cur} {
		if slot == nil {
			continue
		}
		for _, instance := range ledger.InstancesOf(slot) {
			a.changes.fire(instance)
			a.queueInstance(p, instance)
		}
		if holder := slot.Status.Holder; holder != nil {
			a.pods.Add(podJob{holder.Namespace, holder.Name, ledger.HolderKey(holder)})
		}
	}
	if cur == nil {
		return
	}
	// Of two Slots with one address, the one that has not changed may be the one to go.
	a.slotCorrections.Add(cur.Name)
	for _, other := range a.Slots.WithAddress(cur.Status.Address) {
		if other.Name != cur.Name && inEC2(other) {
			a.slotCorrections.Add(other.Name)
		}
	}
	if cur.Status.Phase == v1alpha1.Held {
		return
	}
	if cur.Status.Phase == v1alpha1.Cooling || cur.DeletionTimestamp != nil || !a.Allocates(cur.Spec.Resource) {
		a.cooling.Add(cur.Name)
	}
	if cur.Status.Phase == v1alpha1.Ready {
		a.queueDeferred(cur.Status.Node)
	}
}

func (a *Allocator) recordChanged(old, cur *v1alpha1.NodeRecord) {
	record := cmp.Or(cur, old)
	p := a.providers[record.Spec.Resource]
	if p == nil {
		return
	}
	if a.Records.OfOtherCluster(record) {
		a.recordCorrections.Add(record.Name)
	}
	a.changes.fire(record.Instance())
	// A job that stores why it failed must not queue itself again, or it would never back off.
	if old == nil || cur == nil || old.Status.Gone != cur.Status.Gone {
		p.jobs.Add(Job{NodeJob, record.Instance()})
	}
	if old != nil && cur != nil && a.Leading() {
		a.logNodeChange(old, cur)
	}
	a.capacities.Add(record.Name)
	a.queueDeferred(record.Spec.Node)
	if record.Status.Gone {
		for _, slot := range a.Slots.Of(record.Spec.Resource, record.Instance()) {
			a.slotChanged(slot, slot)
		}
	}
}

func (a *Allocator) podChanged(old, cur *corev1.Pod) {
	pod := cmp.Or(cur, old)
	p := a.providerFor(pod)
	if p == nil && !slices.Contains(pod.Finalizers, api.PodFinalizer) && len(a.Slots.HeldBy(string(pod.UID))) == 0 {
		return
	}
	a.notePreemption(pod)
	a.pods.Add(jobFor(pod))
	if cur != nil && (old == nil || !maps.Equal(old.Annotations, cur.Annotations)) && a.Leading() {
		a.queueCorrections(cur)
	}
	if p != nil && old != nil && cur != nil && old.Spec.NodeName == "" && cur.Spec.NodeName != "" && a.Leading() {
		if annotation := cur.Annotations[p.Resource().Annotation()]; annotation != "" {
			a.reportServed(cur, p.Resource(), annotation)
		}
	}
	if _, token := splitHold(pod); token != "" && old == nil {
		a.pods.Add(podJob{Namespace: pod.Namespace, Key: token})
	}
	if id, _, ok := cluster.InstanceOf(a.View.Node(pod.Spec.NodeName)); ok && p != nil {
		a.queueInstance(p, id)
	}
}

func (a *Allocator) nodeChanged(old, cur *corev1.Node) {
	changed := old == nil || cur == nil || old.Spec.ProviderID != cur.Spec.ProviderID || !maps.Equal(old.Labels, cur.Labels) ||
		!maps.Equal(old.Annotations, cur.Annotations) || cluster.MaxPods(old) != cluster.MaxPods(cur)
	for _, node := range []*corev1.Node{old, cur} {
		id, _, ok := cluster.InstanceOf(node)
		if !ok {
			continue
		}
		for resource, p := range a.providers {
			a.capacities.Add(v1alpha1.RecordName(resource, id))
			if changed {
				p.jobs.Add(Job{NodeJob, id})
			}
		}
		if changed {
			a.queueDeferred(node.Name)
		}
	}
}

func (a *Allocator) queueInstance(p *running, instance string) {
	p.jobs.Add(Job{NodeJob, instance})
	a.capacities.Add(v1alpha1.RecordName(p.Resource(), instance))
}

// queueDeferred queues the pods on a node that are still without their address.
func (a *Allocator) queueDeferred(node string) {
	for _, pod := range a.View.PodsWithoutAddressOn(node) {
		if p := a.providerFor(pod); p != nil && pod.Annotations[p.Resource().Annotation()] == "" {
			a.pods.Add(jobFor(pod))
		}
	}
}

func (a *Allocator) queueNodes() {
	for _, node := range a.View.Nodes() {
		a.nodeChanged(nil, node)
	}
}

// queueEverything is how a new leader finds its work, from the caches alone.
func (a *Allocator) queueEverything() {
	for pod := range a.View.EachAddressedPod() {
		a.podChanged(nil, pod)
	}
	for _, slot := range a.Slots.All() {
		if p := a.providers[slot.Spec.Resource]; p != nil {
			p.SlotChanged(nil, slot)
			a.slotChanged(slot, slot)
		}
	}
	for _, record := range a.Records.All() {
		a.recordChanged(nil, record)
	}
	a.queueNodes()
}

// providerFor returns the provider of the resource that a pod requests, or nil if Berth does not allocate it.
func (a *Allocator) providerFor(pod *corev1.Pod) *running {
	for _, resource := range api.Resources() {
		if p := a.allocated[resource]; p != nil && resource.RequestedBy(pod) {
			return p
		}
	}
	return nil
}
