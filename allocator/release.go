package allocator

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/allocator/internal/ledger"
	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/cluster"
)

// ending says whether, and how, a pod has stopped needing its address.
type ending int

const (
	// alive covers a pod that is being deleted too: it runs until its kubelet says otherwise.
	alive ending = iota
	// neverRan is a pod that ended without a node.
	neverRan
	// stopped is a pod that its kubelet saw stop.
	stopped
	// forceDeleted is a pod that was deleted without its kubelet's confirmation. It may still be running.
	forceDeleted
)

func endingOf(pod *corev1.Pod) ending {
	terminal := cluster.Finished(pod)
	deleted := pod.DeletionTimestamp != nil
	switch {
	case pod.Spec.NodeName == "" && (terminal || deleted):
		return neverRan
	case terminal && failedByCollector(pod):
		return forceDeleted
	case terminal:
		return stopped
	case deleted && pod.DeletionGracePeriodSeconds != nil && *pod.DeletionGracePeriodSeconds == 0:
		return forceDeleted
	default:
		return alive
	}
}

// endingOn is endingOf for a pod on a node. The collector fails the pods of a node that is out of service without leaving a condition.
func endingOn(nodeNamed func(string) *corev1.Node, pod *corev1.Pod) ending {
	how := endingOf(pod)
	if how == stopped && outOfService(nodeNamed(pod.Spec.NodeName)) {
		return forceDeleted
	}
	return how
}

// failedByCollector reports whether the terminal phase was set by pod garbage collection, and not by the kubelet.
func failedByCollector(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Reason == "DeletionByPodGC"
	})
}

func outOfService(node *corev1.Node) bool {
	return node != nil && slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService })
}

// Alive reports whether a pod may still be using its address.
func Alive(pod *corev1.Pod) bool { return endingOf(pod) == alive }

// release ends a hold on an address that a pod may have used.
func (a *Allocator) release(ctx context.Context, p Provider, slot *v1alpha1.Slot, how ending) error {
	now := time.Now()
	_, err := a.Slots.Swap(ctx, slot, func(s *v1alpha1.Slot) {
		s.Status.Phase, s.Status.Holder, s.Status.Booking = v1alpha1.Cooling, nil, ""
		s.Status.IdleSince, s.Status.CoolUntil = metav1.NewTime(now), metav1.NewMicroTime(now.Add(p.Cooldown()))
		s.Status.SingleUse = s.Status.SingleUse || how == forceDeleted
		if s.Status.SingleUse || s.Status.Interface == "" {
			ledger.Retire(s)
		}
	})
	if err == nil {
		a.logRelease(slot, how)
	}
	return err
}

// cancelHold ends a hold on an address that no pod was given, so it needs no cooldown.
func cancelHold(ctx context.Context, slots *ledger.Slots, p Provider, slot *v1alpha1.Slot) error {
	_, err := slots.Swap(ctx, slot, func(s *v1alpha1.Slot) { makeSpare(p, s) })
	return err
}

func makeSpare(p Provider, s *v1alpha1.Slot) {
	s.Status.Phase, s.Status.Holder = v1alpha1.Provisioning, nil
	if _, usable := p.Annotation(s); usable {
		s.Status.Phase = v1alpha1.Ready
	}
	if s.Status.SingleUse || s.DeletionTimestamp != nil || Permanent(s.Status.Fault) {
		ledger.Retire(s)
	}
}

// reconcileIdle ends a Slot's cooldown. It retires one that somebody has deleted, or whose kind Berth no longer allocates.
func (a *Allocator) reconcileIdle(ctx context.Context, name string) (time.Duration, error) {
	slot := a.Slots.Get(name)
	if slot == nil || slot.Status.Phase == v1alpha1.Held {
		return 0, nil
	}
	change := ledger.Retire
	if slot.DeletionTimestamp == nil && a.Allocates(slot.Spec.Resource) {
		if slot.Status.Phase != v1alpha1.Cooling {
			return 0, nil
		}
		if left := ledger.Cooling(slot, time.Now()); left > 0 {
			return left, nil
		}
		change = func(s *v1alpha1.Slot) { makeSpare(a.providers[s.Spec.Resource], s) }
	}
	_, err := a.Slots.Swap(ctx, slot, change)
	return 0, err
}

// releaseAll ends every hold of a pod that has ended.
func (a *Allocator) releaseAll(ctx context.Context, pod *corev1.Pod, held []*v1alpha1.Slot, how ending) error {
	annotated := annotatedSlot(pod, held)
	var errs []error
	for _, slot := range held {
		p := a.providers[slot.Spec.Resource]
		// If no Slot matches the annotation, any address on the pod's node may have reached it.
		_, usable := p.Annotation(slot)
		if slot == annotated || (annotated == nil && usable && slot.Status.Node == pod.Spec.NodeName) {
			errs = append(errs, a.release(ctx, p, slot, how))
		} else {
			errs = append(errs, cancelHold(ctx, a.Slots, p, slot))
		}
	}
	return errors.Join(errs...)
}

// annotatedSlot returns the one of a pod's Slots that its annotation names, or nil.
func annotatedSlot(pod *corev1.Pod, held []*v1alpha1.Slot) *v1alpha1.Slot {
	address := api.AddressOf(pod)
	for _, slot := range held {
		if isEntryFor(slot, pod, address) {
			return slot
		}
	}
	return nil
}
