package allocator

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/allocator/internal/ledger"
	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
)

// Reasons of the events about a ledger that did not match the pods.
const (
	eventCorrected = "LedgerCorrected"
	eventShared    = "AddressShared"
)

// correctSlot corrects one Slot to match the pods. Its writes are conditional on the version
// that it judged, so it changes nothing if its cache has yet to show another replica's hold.
func (a *Allocator) correctSlot(ctx context.Context, name string) (time.Duration, error) {
	slot := a.Slots.Get(name)
	if slot == nil {
		return 0, nil
	}
	e := a.evidenceOn(slot)
	fix := correctionFor(slot, e)
	if fix == noCorrection && e.user == nil {
		if slot.Status.Phase == v1alpha1.Ready && ledger.WrittenOnce(slot) {
			_, err := a.Slots.Swap(ctx, slot, ledger.Trust)
			return 0, err
		}
		return 0, nil
	}
	// A new leader's cache can still show a pod that has ended.
	if cached := cmp.Or(e.user, e.conflict); cached != nil {
		pod, err := a.View.LivePod(ctx, cached.Namespace, cached.Name)
		if err != nil || pod == nil || pod.UID != cached.UID || !Alive(pod) {
			return time.Second, err
		}
	}
	if e.confirmed && e.user != nil {
		a.Events.Eventf(e.user, corev1.EventTypeWarning, eventShared,
			"Another running pod has address %s too, and holds its Slot, %s. Delete both pods: their replacements get addresses of their own", slot.Status.Address, slot.Name)
	}
	switch fix {
	case removeSlot:
		return 0, a.removeSlot(ctx, slot, e)
	case stopReuse:
		return 0, a.stopReuse(ctx, slot, e)
	default:
		return 0, nil
	}
}

func (a *Allocator) removeSlot(ctx context.Context, slot *v1alpha1.Slot, e evidence) error {
	if err := a.Slots.Remove(ctx, slot); err != nil {
		return err
	}
	switch {
	case e.otherCluster:
		a.Events.Event(slot, corev1.EventTypeWarning, eventCorrected, "Removed this Slot, which was copied from another cluster. Its address is left alone")
	case e.user != nil:
		a.Events.Eventf(e.user, corev1.EventTypeWarning, eventCorrected,
			"Slot %s was out of date: it did not show that this pod has %s. The pod keeps its address, and gets a new Slot", slot.Name, slot.Status.Address)
		a.podChanged(nil, e.user)
	default:
		a.Events.Eventf(slot, corev1.EventTypeWarning, eventCorrected, "Removed this Slot, because another has address %s too", slot.Status.Address)
	}
	return nil
}

func (a *Allocator) stopReuse(ctx context.Context, slot *v1alpha1.Slot, e evidence) error {
	// An ENI's groups may have changed since the backup. An assigned IP only has to be on its node.
	reusable := !slot.Spec.Resource.Kind().OwnENI && e.conflict == nil && (e.confirmed || e.forced == nil && a.prefixInUse(slot))
	coolUntil := metav1.NewMicroTime(time.Now().Add(a.providers[slot.Spec.Resource].Cooldown()))
	_, err := a.Slots.Swap(ctx, slot, func(s *v1alpha1.Slot) {
		ledger.Trust(s)
		s.Status.SingleUse = s.Status.SingleUse || !reusable
		if s.Status.Phase == v1alpha1.Held {
			return
		}
		// A pod that the Slot does not know of may have had the address a moment ago.
		if s.Status.CoolUntil = coolUntil; s.Status.SingleUse {
			ledger.Retire(s)
		} else if s.Status.Phase == v1alpha1.Ready {
			s.Status.Phase = v1alpha1.Cooling
		}
	})
	switch {
	case err != nil, e.confirmed, reusable:
	case e.conflict != nil:
		a.Events.Eventf(slot, corev1.EventTypeWarning, eventCorrected,
			"Pod %s/%s has this Slot's IP or VLAN on another ENI, so the Slot will serve no pod", e.conflict.Namespace, e.conflict.Name)
	case e.forced != nil:
		a.Events.Eventf(slot, corev1.EventTypeWarning, eventCorrected,
			"Pod %s/%s had this Slot's address and was force-deleted, so the Slot will serve no pod", e.forced.Namespace, e.forced.Name)
	default:
		a.Events.Event(slot, corev1.EventTypeWarning, eventCorrected, "This Slot was restored from an older copy and may not match EC2, so it will serve no new pod")
	}
	return err
}

// correctRecord removes a NodeRecord that was copied from another cluster, whose instance is not this cluster's to clean up.
func (a *Allocator) correctRecord(ctx context.Context, name string) (time.Duration, error) {
	record := a.Records.Get(name)
	if record == nil || !a.Records.OfOtherCluster(record) {
		return 0, nil
	}
	if err := a.Records.Remove(ctx, record); err != nil {
		return 0, err
	}
	a.Events.Event(record, corev1.EventTypeWarning, eventCorrected, "Removed this NodeRecord, which was copied from another cluster. Its instance is left alone")
	return 0, nil
}

// queueCorrections queues a check of each Slot that has a pod's address and does not describe the pod.
func (a *Allocator) queueCorrections(pod *corev1.Pod) {
	address := api.AddressOf(pod)
	for _, slot := range a.Slots.WithAddress(address.IP) {
		if !describes(slot, pod, address) {
			a.slotCorrections.Add(slot.Name)
		}
	}
}

// Adopted tells a running pod that the ledger has a Slot for its address again, or for the first time.
func (e Env) Adopted(pod *corev1.Pod, address string) {
	e.Events.Eventf(pod, corev1.EventTypeNormal, eventCorrected, "The ledger had no Slot for this pod's address, %s. Berth has added one", address)
}
