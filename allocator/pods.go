package allocator

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/allocator/internal/work"
	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
)

// holdTimeout is how long a hold waits for its pod to be stored and bound. It is well above the API server's
// request timeout, so no request that carries the address can still be in progress.
const holdTimeout = 2 * time.Minute

// podJob is about one pod and all that is held for it. Key is the pod's UID,
// or the token of a hold that has no UID yet.
type podJob struct{ Namespace, Name, Key string }

func jobFor(pod *corev1.Pod) podJob { return podJob{pod.Namespace, pod.Name, string(pod.UID)} }

// reconcilePod reads the Slots before the pod, and swaps on the versions that it
// read. So a hold that is renewed, verified or bound in between is left alone.
func (a *Allocator) reconcilePod(ctx context.Context, job podJob) (time.Duration, error) {
	now := time.Now()
	held := slices.DeleteFunc(a.Slots.HeldBy(job.Key), func(s *v1alpha1.Slot) bool { return a.providers[s.Spec.Resource] == nil })
	if job.Name == "" {
		return a.reconcileTokenHolds(ctx, held, now)
	}
	pod := a.View.Pod(job.Namespace, job.Name)
	if pod == nil || string(pod.UID) != job.Key {
		return a.reconcileAbsent(ctx, job, held, now)
	}
	if wait := a.podWrites.Observe(pod.UID, pod.ResourceVersion, now); wait > 0 {
		return wait, nil
	}

	switch how := endingOn(a.View.Node, pod); {
	case how != alive && annotatedSlot(pod, held) == nil && a.keepsFinalizer(pod, now):
		a.queueCorrections(pod)
		return time.Second, nil
	case how != alive:
		return 0, a.reconcileEnded(ctx, pod, held, how)
	case pod.Spec.NodeName == "":
		return a.reconcileUnbound(ctx, pod, held, now)
	default:
		return a.reconcileBound(ctx, pod, held)
	}
}

// reconcileEnded releases what is held for a pod that has ended, and removes its finalizer.
func (a *Allocator) reconcileEnded(ctx context.Context, pod *corev1.Pod, held []*v1alpha1.Slot, how ending) error {
	// The cache may not show yet that a hold made at creation is this pod's. Once the pod is gone, that hold could only expire.
	if len(held) == 0 && slices.Contains(pod.Finalizers, api.PodFinalizer) {
		slot, err := a.heldUnderToken(ctx, pod)
		switch {
		case errors.Is(err, errNoHold):
		case err != nil:
			return err
		case a.providers[slot.Spec.Resource] != nil && (slot.Status.Holder.UID == "" || slot.Status.Holder.UID == pod.UID):
			held = append(held, slot)
		}
	}
	if len(held) == 0 && !slices.Contains(pod.Finalizers, api.PodFinalizer) {
		return nil
	}
	if err := a.Releasing(ctx, pod); err != nil {
		return err
	}
	if err := a.releaseAll(ctx, pod, held, how); err != nil {
		return err
	}
	return a.dropFinalizer(ctx, pod)
}

// expire applies end to the holds that have timed out, and returns when the next one will.
func expire(held []*v1alpha1.Slot, now time.Time, end func(*v1alpha1.Slot) error) (next time.Duration, err error) {
	for _, slot := range held {
		if left := slot.Status.Holder.Since.Add(holdTimeout).Sub(now); left > 0 {
			next = work.Sooner(next, left)
		} else {
			err = errors.Join(err, end(slot))
		}
	}
	return next, err
}

// forceRelease releases a Slot whose pod may have run, and may still be running.
func (a *Allocator) forceRelease(ctx context.Context, slot *v1alpha1.Slot) error {
	return a.release(ctx, a.providers[slot.Spec.Resource], slot, forceDeleted)
}

func (a *Allocator) reconcileTokenHolds(ctx context.Context, held []*v1alpha1.Slot, now time.Time) (time.Duration, error) {
	for _, slot := range held {
		// A pod is stored without VerifyHold only if the validating webhook has been taken out.
		pod := a.View.PodByHold(joinHold(slot.Name, slot.Status.Holder.Token))
		if pod != nil && pod.Namespace == slot.Status.Holder.Namespace {
			return 0, a.setHolder(ctx, slot, pod)
		}
	}
	return expire(held, now, func(slot *v1alpha1.Slot) error { return a.forceRelease(ctx, slot) })
}

// reconcileAbsent handles a pod that the cache does not have. That proves nothing, so it asks the API server.
func (a *Allocator) reconcileAbsent(ctx context.Context, job podJob, held []*v1alpha1.Slot, now time.Time) (time.Duration, error) {
	if len(held) == 0 {
		return 0, nil
	}
	pod, err := a.View.LivePod(ctx, job.Namespace, job.Name)
	if err != nil || (pod != nil && string(pod.UID) == job.Key) {
		return time.Second, err
	}
	var unconfirmed []*v1alpha1.Slot
	for _, slot := range held {
		if slot.Status.Holder.Token != "" {
			unconfirmed = append(unconfirmed, slot) // its pod may be about to be stored
		} else if err := a.forceRelease(ctx, slot); err != nil {
			return 0, err
		}
	}
	return expire(unconfirmed, now, func(slot *v1alpha1.Slot) error { return a.forceRelease(ctx, slot) })
}

// reconcileUnbound expires the holds of bindings that did not go through.
func (a *Allocator) reconcileUnbound(ctx context.Context, cached *corev1.Pod, held []*v1alpha1.Slot, now time.Time) (time.Duration, error) {
	return expire(held, now, func(slot *v1alpha1.Slot) error {
		pod, err := a.View.LivePod(ctx, cached.Namespace, cached.Name)
		if err != nil || pod == nil || pod.UID != cached.UID || pod.Spec.NodeName != "" {
			return err // the cache is behind, and will bring this job back
		}
		return cancelHold(ctx, a.Slots, a.providers[slot.Spec.Resource], slot)
	})
}

func (a *Allocator) reconcileBound(ctx context.Context, pod *corev1.Pod, held []*v1alpha1.Slot) (time.Duration, error) {
	p := a.providerFor(pod)
	if p == nil && len(held) == 0 {
		return 0, a.dropFinalizer(ctx, pod) // Berth no longer allocates this kind, and has nothing to release.
	}
	served := slices.ContainsFunc(api.Resources(), func(r api.Resource) bool { return r.RequestedBy(pod) && pod.Annotations[r.Annotation()] != "" })
	annotated := annotatedSlot(pod, held)
	for _, slot := range held {
		owner := a.providers[slot.Spec.Resource]
		_, usable := owner.Annotation(slot)
		switch record := a.Records.For(slot.Spec.Resource, slot.Status.Instance); {
		case record != nil && record.Status.Gone && !a.NeedsCorrection(slot):
			if slot == annotated {
				if err := a.Releasing(ctx, pod); err != nil {
					return 0, err
				}
			}
			return 0, a.forceRelease(ctx, slot)
		case slot.Status.Holder.Token != "":
			return 0, a.confirm(ctx, owner, pod, slot)
		case slot != annotated && (served || slot.Status.SingleUse || p == nil && !usable):
			return 0, cancelHold(ctx, a.Slots, owner, slot) // The change brings this job back.
		}
	}
	switch {
	case p == nil:
		return 0, nil
	case !served:
		return a.serveDeferred(ctx, p, pod, held)
	// If no Slot matches the annotation, the provider adopts the address if EC2 confirms it.
	case annotated != nil && pod.DeletionTimestamp == nil && !slices.Contains(pod.Finalizers, api.PodFinalizer):
		return 0, a.annotate(ctx, pod, nil)
	default:
		return 0, nil
	}
}

// confirm notes that the pod of a hold made at creation has been stored.
func (a *Allocator) confirm(ctx context.Context, p Provider, pod *corev1.Pod, slot *v1alpha1.Slot) error {
	_, err := a.Slots.Swap(ctx, slot, func(s *v1alpha1.Slot) { s.Status.Holder.Token, s.Status.Holder.Owner = "", "" })
	if annotation := pod.Annotations[p.Resource().Annotation()]; err == nil && annotation != "" {
		a.reportServed(pod, p.Resource(), annotation)
	}
	return err
}
