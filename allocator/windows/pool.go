package windows

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/allocator"
	"berth.dev/berth/allocator/internal/ledger"
	"berth.dev/berth/allocator/internal/work"
	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
)

// keepPool takes one step towards the targets. Its writes to Slots bring the job back for the next.
func (s *site) keepPool(ctx context.Context) (time.Duration, error) {
	pic := s.picture()
	d := s.demandOn(pic)
	todo := next(pic.blocks, d)

	errs := []error{s.completePrefixes(ctx, pic), s.noteHealth(ctx, pic, todo)}
	for _, b := range todo.retire {
		errs = append(errs, s.Slots.SwapAll(ctx, b.slots, ledger.Retire))
	}
	for _, b := range todo.revive {
		errs = append(errs, s.Slots.SwapAll(ctx, b.slots, revive))
	}
	// A spare's order stands for one block, and only for as long as that is being asked for.
	spare := pic.orders[d.pods+d.booked:]
	for _, slot := range spare[min(max(todo.assign-ceil(d.pods+d.booked, d.blockSize()), 0), len(spare)):] {
		errs = append(errs, s.Slots.Remove(ctx, slot))
	}

	var again time.Duration
	if todo.assign > 0 {
		var err error
		again, err = s.grow(ctx, todo.assign, d)
		errs = append(errs, err)
		if again == 0 && err == nil {
			return 0, errors.Join(errs...) // more pods may have come meanwhile, and they go before any clean-up
		}
	}
	later, err := s.giveBack(ctx, s.record.Name)
	if d.ahead > 0 {
		again = work.Sooner(again, max(s.burst.left(time.Now()), backToBack))
	}
	return work.Sooner(again, later), errors.Join(append(errs, err)...)
}

func (s *site) demandOn(pic picture) demand {
	d := demand{
		Windows:   s.Settings.Get().Windows,
		positions: s.positions - len(s.suspects),
		probe:     s.record.Status.Fault != nil,
		mayTrade:  s.Supply.Covers(s.record.Status.Subnet),
	}
	d.pods, d.booked = pic.waiting()
	if d.Prefixes != s.record.Status.Prefixes {
		// The instance cannot have prefixes, or the setting has only just changed.
		d.Prefixes, d.WarmIPs, d.WarmPrefixes = s.record.Status.Prefixes, max(d.WarmIPs, 1), 0
	}
	// A prefix is a batch already, and a subnet that runs low has nothing to lend.
	if subnet := s.record.Status.Subnet; !d.Prefixes && !d.probe && s.Supply.Free(subnet) > 4*(s.Supply.LowWater(subnet)+maxAhead) {
		d.ahead = s.burst.ahead(time.Now())
	}
	return d
}

// revive puts back an address that was retired only so that its prefix could go.
func revive(slot *v1alpha1.Slot) {
	if slot.Status.Phase == v1alpha1.Retiring && !slot.Status.SingleUse && slot.DeletionTimestamp == nil {
		slot.Status.Phase = v1alpha1.Cooling
	}
}

// noteHealth ends a node's fault once it has a free address, and reports a node that cannot reach its limit.
func (s *site) noteHealth(ctx context.Context, pic picture, todo plan) error {
	var held, ready int
	for _, b := range pic.blocks {
		if held += b.held; b.isPrefix() == s.record.Status.Prefixes {
			ready += b.ready
		}
	}
	switch {
	case ready > 0:
		return s.setFault(ctx, nil)
	// At the limit, a pod has only come a moment before the one that it replaces is released.
	case todo.stuck && held < int(s.record.Status.Limit) && len(s.suspects) == 0:
		return s.fail(ctx, allocator.Faultf(api.NodeFull,
			"the primary ENI of node %s has no room: its addresses are booked, or share a position with running pods. Add a Windows node", s.record.Spec.Node))
	default:
		return nil
	}
}

// fail tells those who wait why they get no address. Only a pod that is turned away lowers the node's capacity.
func (s *site) fail(ctx context.Context, fault *v1alpha1.Fault) error {
	orders := s.picture().orders
	var err error
	if fault.Reason.OfNode() && slices.ContainsFunc(orders, waits) {
		err = s.setFault(ctx, fault)
	}
	return errors.Join(err, s.Slots.SwapAll(ctx, orders, func(slot *v1alpha1.Slot) { slot.Status.Fault = fault }))
}

func (s *site) setFault(ctx context.Context, fault *v1alpha1.Fault) (err error) {
	if (s.record.Status.Fault == nil) == (fault == nil) {
		return nil
	}
	s.record, err = s.Records.SetStatus(ctx, s.record, func(status *v1alpha1.NodeRecordStatus) { status.Fault = fault })
	if node := s.View.NodeOf(s.record.Name); err == nil && node != nil && fault != nil {
		s.Events.Event(node, corev1.EventTypeWarning, api.EventAllocationFailed, fault.Error())
	}
	return err
}
