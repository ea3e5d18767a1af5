package allocator

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/cluster"
)

// maxWait is how long an admission waits for EC2. It includes the admission's own writes, so that a slow API
// server does not delay the answer past the webhook's timeout.
const maxWait = 5 * time.Second

// Hold reserves an address for a pod on a node. Asking again for the same pod
// renews the hold. Never call it for a dry run.
func (a *Allocator) Hold(ctx context.Context, req Request) Answer {
	p := a.providers[req.Resource]
	c, fault := a.newClaim(p, req.Pod, req.Node, req.Groups)
	if fault == nil {
		fault = a.obtain(ctx, c, req)
	} else if !Permanent(fault) {
		fault = cmp.Or(a.groupsFault(req.Resource, req.Groups), fault)
	}

	answer := Answer{Outcome: outcomeOf(fault, req), Fault: fault, Annotations: map[string]string{}}
	if answer.Outcome == Deferred && a.tooEarly(c, req, fault) {
		answer.Outcome = Refused
		answer.Fault = Faultf(fault.Reason, "%s, and EC2 has not yet made an ENI with the pod's groups. The scheduler tries again", fault.Message)
	}
	if c != nil && c.slot != nil {
		answer.Source = c.source
		if answer.Outcome == Refused {
			a.keepAsProbe(ctx, c)
			c.withdraw(ctx)
		} else if req.Creating {
			answer.Annotations[api.HoldAnnotation] = joinHold(c.slot.Name, c.holder.Token)
		}
	}
	if answer.Outcome == Served {
		answer.Annotations[req.Resource.Annotation()], _ = c.annotation()
		answer.Annotations[api.SinceAnnotation] = timestamp()
	}
	a.report(req, answer)
	return answer
}

// obtain returns nil once the claim holds a usable Slot, and else why it does not.
func (a *Allocator) obtain(ctx context.Context, c *claim, req Request) *v1alpha1.Fault {
	timeout := time.After(maxWait)
	var fault *v1alpha1.Fault
	if req.Creating {
		fault = a.holdUnderToken(ctx, c, req.Pod)
	} else {
		fault = a.holdForBinding(ctx, c, req.Pod)
	}
	if _, served := c.annotation(); served && fault == nil {
		return nil
	}
	if fault == nil {
		fault = a.await(ctx, c, timeout)
	}
	// A bound pod cannot move, so it is deferred only if the subnet has an address for it.
	if fault == nil || Permanent(fault) || (c.slot != nil && c.slot.Status.Interface != "") {
		return fault
	}
	if known := a.knownFault(c); known != nil {
		return known // EC2 has said so already, and the count of free addresses may be stale
	}
	if a.Supply.Faults.Untried(c.Spec) {
		if unlisted := a.UnlistedGroups(c.Spec.Groups); unlisted != nil {
			return unlisted
		}
	}
	if !a.Supply.Covers(c.Spec.Subnet) {
		a.Directory.Refresh()
		return Faultf(api.SubnetFull, "subnet %s has fewer free addresses than pods are waiting for. Free some addresses in the subnet, or add nodes in another", c.Spec.Subnet)
	}
	return fault
}

// holdForBinding holds a Slot for a stored pod, unless it has too many from bindings that did not go through.
func (a *Allocator) holdForBinding(ctx context.Context, c *claim, pod *corev1.Pod) *v1alpha1.Fault {
	uid := string(pod.UID)
	defer a.unconfirmed.countWriting(uid, -1)
	holds := a.unconfirmed.countWriting(uid, 1) + len(a.Slots.HeldBy(uid))
	if c.resume(); c.slot == nil && holds > maxUnconfirmed {
		return Faultf(api.Busy, "the pod has addresses held on %d other nodes, from bindings that were not stored", maxUnconfirmed)
	}
	if c.slot != nil {
		// A hold that is renewed for ever could never be revoked for a pod that is on the node.
		if fault := a.overcommitted(c, 0); fault != nil {
			c.slot = nil
			return fault
		}
	}
	return a.holdSlot(ctx, c, cluster.Preempted(pod))
}

// holdSlot gets the claim a Slot, usable or not. Where a permanent error is known, it orders a new one only with evenIfFailing.
func (a *Allocator) holdSlot(ctx context.Context, c *claim, evenIfFailing bool) *v1alpha1.Fault {
	c.resume()
	err := c.renew(ctx)
	if err == nil {
		err = c.takeSpare(ctx)
	}
	if err == nil && c.slot == nil {
		if fault := a.knownFault(c); fault != nil && !evenIfFailing {
			return fault
		}
		// Allow a few extra holds, because the scheduler may know of deleted pods that this replica has not seen go.
		if fault := a.overcommitted(c, maxUnconfirmed); fault != nil {
			return fault
		}
		err = c.order(ctx)
	}
	if err != nil {
		return Faultf(api.LedgerUnavailable, "cannot write a Slot: %v", err)
	}
	return nil
}

// await waits until the claim's Slot is usable.
func (a *Allocator) await(ctx context.Context, c *claim, timeout <-chan time.Time) *v1alpha1.Fault {
	busy := Faultf(api.Busy, "%d admissions are already waiting for EC2", maxWaiting)
	seat := a.waiting.take(c.holder.Namespace)
	if seat == nil {
		return busy
	}
	defer a.waiting.leave(c.holder.Namespace, seat)
	for {
		changed := a.changes.next(c.Node.Instance())
		if c.refresh(); c.slot == nil {
			return Faultf(api.LedgerUnavailable, "the Slot was lost while it was being filled")
		}
		if err := c.takeSpare(ctx); err != nil {
			return Faultf(api.LedgerUnavailable, "cannot write a Slot: %v", err)
		}
		if _, served := c.annotation(); served {
			return nil
		}
		fault := c.slot.Status.Fault
		if Permanent(fault) {
			return fault
		}
		select {
		case <-changed:
			continue
		case <-seat:
			return busy
		case <-timeout:
		case <-ctx.Done():
		}
		if fault == nil {
			fault = Faultf(api.EC2Slow, "the address was not ready within %s", maxWait)
		}
		return fault
	}
}

func outcomeOf(fault *v1alpha1.Fault, req Request) Outcome {
	switch {
	case fault == nil:
		return Served
	case fault.Reason.Transient():
		return Deferred
	case cluster.Preempted(req.Pod):
		// Others were preempted to make room for it, and a refusal would have more preempted.
		return Deferred
	case req.Creating && awaitsCNI(fault.Reason):
		// On a new node, such a pod may well come before the CNI.
		return Deferred
	default:
		return Refused
	}
}
