package block

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"berth.dev/berth/allocator"
	"berth.dev/berth/api/v1alpha1"
)

const (
	// recheckAfter is how long a block without a Slot is left before EC2 is asked about it again.
	recheckAfter = 2 * time.Second
	// describeLag is how long Describe gets to show what an assign call did.
	describeLag = 10 * time.Second
)

var errNotShown = errors.New("EC2 does not show the node's ENI")

// Survey describes the node's ENI when there is a reason to, and handles the
// blocks that the ledger lacks. One that a running pod names gets Slots, which
// is both takeover and recovery from a lost ledger. Any other retires.
func (p *Pool) Survey(ctx context.Context) (again time.Duration, err error) {
	unknownPods, since := p.unknownPods(), time.Since(p.described)
	switch {
	case !p.Node.Record.Status.Ready, p.surveyWanted.Load(), len(unknownPods) > 0 && since > p.SweepInterval:
	case len(p.unknownBlocks) == 0:
		return 0, nil
	case since < recheckAfter:
		return recheckAfter - since, nil
	}
	p.surveyWanted.Store(false)
	enis, err := p.EC2.Interfaces(ctx, p.ENI.ID)
	p.described = time.Now()
	switch {
	case p.Node.Record.Status.Ready && len(enis) == 0 && len(unknownPods) == 0:
		return recheckAfter, nil // waiting pods are still served, and the sweep asks again
	case err != nil:
		return 0, err
	case len(enis) == 0:
		return 0, fmt.Errorf("%w, %s", errNotShown, p.ENI.ID)
	}

	st, unknownBlocks := p.state(), map[netip.Prefix]time.Time{}
	for _, key := range Of(enis[0].Secondary, enis[0].Prefixes) {
		if _, known := st.find(key); known {
			continue
		}
		first, seen := p.unknownBlocks[key]
		switch {
		case slices.ContainsFunc(unknownPods, func(o allocator.UnknownPod) bool { return slices.Contains(addressesOf(key), o.Address) }):
			err = errors.Join(err, p.addSlots(ctx, block{Prefix: key}, v1alpha1.Cooling))
		case !seen:
			unknownBlocks[key] = p.described
		case p.described.Sub(first) < recheckAfter:
			unknownBlocks[key] = first
		default:
			err = errors.Join(err, p.addSlots(ctx, block{Prefix: key}, v1alpha1.Retiring))
		}
	}
	if p.unknownBlocks = unknownBlocks; err != nil {
		p.surveyWanted.Store(true)
	} else if len(unknownBlocks) > 0 {
		again = recheckAfter
	}
	return again, err
}

// unknownPods leaves out the pods of the node's other shared ENIs. If one has lost its IP, EC2 may have assigned that to this ENI.
func (p *Pool) unknownPods() []allocator.UnknownPod {
	return slices.DeleteFunc(p.UnknownPods(p.Resource(), p.Node.Record.Spec.Node), func(pod allocator.UnknownPod) bool {
		eni := p.Kind.Parse(pod.Annotation).SharedENI
		return eni != "" && eni != p.ENI.ID
	})
}

// FinalSurvey looks for blocks whose assign reply was lost, on the instance of a deleted Node. No sweep checks
// such an instance. It returns how long to wait before the next try, or 0 when it is done.
func (p *Pool) FinalSurvey(ctx context.Context) (again time.Duration, err error) {
	if left := time.Until(p.asked.Add(describeLag)); left > 0 {
		return left, nil
	}
	if again, err = p.Survey(ctx); errors.Is(err, errNotShown) {
		return 0, nil // The ENI was deleted with its instance.
	}
	return again, err
}

// completePrefixes adds the missing Slots of a prefix. They may have been lost, or a crash may have kept them from being written.
func (p *Pool) completePrefixes(ctx context.Context, st state) (err error) {
	for _, b := range st.blocks {
		if b.isPrefix() && len(b.slots) < PrefixSize && !b.leaving() && !slices.ContainsFunc(b.slots, p.NeedsCorrection) {
			err = errors.Join(err, p.addSlots(ctx, b, v1alpha1.Cooling))
		}
	}
	return err
}

// addSlots makes a Slot for each address of a block that has none: held, if a
// running pod names it, and else in the given phase. Nothing is known of such
// an address's past, so it cools.
func (p *Pool) addSlots(ctx context.Context, b block, phase v1alpha1.Phase) error {
	unknownPods := p.unknownPods()
	named := p.named()
	var (
		slots   []*v1alpha1.Slot
		adopted []allocator.UnknownPod
	)
	for _, address := range addressesOf(b.Prefix) {
		status := p.statusOf(b.Prefix, address)
		i := slices.IndexFunc(unknownPods, func(o allocator.UnknownPod) bool { return o.Address == address })
		switch {
		case slices.ContainsFunc(b.slots, func(slot *v1alpha1.Slot) bool { return slot.Status.Address == address }):
			continue
		case i >= 0:
			status.Phase, status.Holder = v1alpha1.Held, unknownPods[i].Held(p.Node.Record).Holder
			adopted = append(adopted, unknownPods[i])
		case named[address]:
			continue
		default:
			status.Phase, status.CoolUntil, status.SingleUse = phase, p.coolsAt(), phase == v1alpha1.Retiring
		}
		slots = append(slots, p.newSlot(status))
	}
	if err := p.Slots.CreateAll(ctx, slots); err != nil {
		return err
	}
	for _, pod := range adopted {
		p.Adopted(pod.Pod, pod.Address)
	}
	return nil
}
