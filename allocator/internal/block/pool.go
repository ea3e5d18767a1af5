// Package block keeps a pool of addresses on an ENI: secondary IPs, or addresses out of /28 prefixes.
//
// Such addresses have no tags, and their calls have no client token. So one job makes all the calls
// for an ENI in turn, and a pod gets only an address that came in the reply to an assign call. An
// address that shows only in a Describe may have been unassigned since, so Berth unassigns it.
package block

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"berth.dev/berth/allocator"
	"berth.dev/berth/allocator/internal/ledger"
	"berth.dev/berth/allocator/internal/work"
	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
)

// ENI is the interface that a pool's addresses are assigned to.
type ENI struct {
	// Address is its primary IP.
	ID, Address string
	// Positions is how many blocks it takes.
	Positions int
	// SubnetBits is the prefix length of its subnet.
	SubnetBits int32
	// Route goes on each Slot of a shared ENI.
	Route *v1alpha1.Route
}

// Pool is the addresses of one ENI, for the length of one job. Drain and Compare need no ENI.
type Pool struct {
	*allocator.Base
	*History
	Node *allocator.Node
	// Spec is what the pool's Slots have in common.
	Spec     v1alpha1.SlotSpec
	ENI      ENI
	Cooldown time.Duration
	// Has picks the pool's Slots, on a node that has several pools. Nil picks all.
	Has func(*v1alpha1.Slot) bool
	// NoPrefixLeft, if set, is called when the subnet has no /28 for a Mixed pool. That is then not a fault.
	NoPrefixLeft func()
}

func (p *Pool) state() state {
	return stateOf(slices.DeleteFunc(p.SlotsOn(p.Node.Instance), func(s *v1alpha1.Slot) bool { return p.Has != nil && !p.Has(s) }))
}

// Full reports whether the ENI has no free address, and no position for another block.
func (p *Pool) Full() bool {
	blocks := p.state().blocks
	return len(blocks) >= p.ENI.Positions && !slices.ContainsFunc(blocks, func(b block) bool { return b.ready > 0 })
}

// Empty reports whether the ledger has none of the pool's addresses in EC2.
func (p *Pool) Empty() bool { return len(p.state().blocks) == 0 }

// Candidates orders spares so that pods fill the fullest prefix, and others come free. A prefix
// with an unusable address comes last, because only unassigning the prefix frees that address.
// Unless the pool is mixed, only blocks of the node's present size count.
func Candidates(slots []*v1alpha1.Slot, want allocator.Want, mixed bool) (candidates []*v1alpha1.Slot) {
	blocks := stateOf(slots).blocks
	slices.SortStableFunc(blocks, func(a, b block) int {
		return cmp.Or(cmp.Compare(a.retiring, b.retiring), cmp.Compare(b.held, a.held), cmp.Compare(a.ready, b.ready))
	})
	for _, b := range blocks {
		for _, slot := range b.slots {
			if (mixed || b.isPrefix() == want.Node.Status.Prefixes) && slot.Status.Phase == v1alpha1.Ready && slot.DeletionTimestamp == nil && want.Allows(slot) {
				candidates = append(candidates, slot)
			}
		}
	}
	slices.SortStableFunc(candidates, func(a, b *v1alpha1.Slot) int { return cmp.Compare(b.Status.Booking, a.Status.Booking) })
	return candidates
}

// Reconcile takes one step towards the targets. Its writes to Slots queue the job for the next.
func (p *Pool) Reconcile(ctx context.Context, targets Targets) (time.Duration, error) {
	st := p.state()
	d := p.demandOn(st, targets)
	todo := next(st.blocks, d)

	errs := []error{p.completePrefixes(ctx, st), p.noteHealth(ctx, st, todo, d.Mixed)}
	for _, b := range todo.retire {
		errs = append(errs, p.Slots.SwapAll(ctx, b.slots, ledger.Retire))
	}
	for _, b := range todo.revive {
		errs = append(errs, p.Slots.SwapAll(ctx, b.slots, revive))
	}
	// A spare Slot with no address stands for one requested block. Remove those that the plan no longer requests.
	spare := st.orders[d.pods+d.booked:]
	for _, slot := range spare[min(max(todo.assign-ceil(d.pods+d.booked, d.blockSize()), 0), len(spare)):] {
		errs = append(errs, p.Slots.Remove(ctx, slot))
	}

	var again time.Duration
	if todo.assign > 0 {
		var err error
		again, err = p.grow(ctx, todo.assign, d)
		errs = append(errs, err)
		if again == 0 && err == nil {
			return 0, errors.Join(errs...) // more pods may have come meanwhile, and they go before any clean-up
		}
	}
	later, err := p.unassignRetired(ctx)
	if !todo.nextIdle.IsZero() {
		again = work.Sooner(again, max(time.Until(todo.nextIdle), time.Millisecond))
	}
	if todo.shareUsed {
		// Room comes from other nodes, whose changes do not queue this job. The jitter keeps pools from all taking the same room.
		again = work.Sooner(again, wait.Jitter(p.SweepInterval, 1))
	}
	if d.ahead > 0 {
		again = work.Sooner(again, max(p.burst.left(time.Now()), backToBack))
	}
	return work.Sooner(again, later), errors.Join(append(errs, err)...)
}

func (p *Pool) demandOn(st state, targets Targets) demand {
	d := demand{
		Targets:    targets,
		positions:  p.ENI.Positions - len(p.unknownBlocks),
		probe:      p.Node.Record.Status.Fault != nil && !targets.Mixed,
		now:        time.Now(),
		spareRoom:  new(p.SpareRoom(p.Node.Record.Status.Subnet)),
		mayReplace: p.Supply.Covers(p.Node.Record.Status.Subnet),
	}
	d.pods, d.booked = st.waiting()
	if d.Mixed {
		// Single IPs may fill only half of the positions, or the ENI could take few pods.
		d.Prefixes = d.Prefixes && (!d.PreferIPs || 2*(len(st.blocks)+d.pods+d.booked) > d.positions)
	} else if d.Prefixes != p.Node.Record.Status.Prefixes {
		// The instance cannot have prefixes, or the setting has only just changed.
		d.Prefixes, d.WarmIPs, d.WarmPrefixes = p.Node.Record.Status.Prefixes, max(d.WarmIPs, 1), 0
	}
	// A prefix is a batch already, and a subnet that runs low has no addresses to spare.
	if subnet := p.Node.Record.Status.Subnet; !d.Prefixes && !d.probe && p.Supply.Free(subnet) > 4*(p.Supply.LowWater(subnet)+maxAhead) {
		d.ahead = p.burst.ahead(time.Now())
	}
	return d
}

// revive returns to the pool an address that was retired only so that its prefix could be unassigned.
func revive(slot *v1alpha1.Slot) {
	if slot.Status.Phase == v1alpha1.Retiring && !slot.Status.SingleUse && slot.DeletionTimestamp == nil {
		slot.Status.Phase = v1alpha1.Cooling
	}
}

// noteHealth ends a node's fault once it has a free address, and reports a node that cannot reach its limit.
// A mixed pool is one of several on its node, so its provider ends the fault.
func (p *Pool) noteHealth(ctx context.Context, st state, todo plan, mixed bool) error {
	var held, ready int
	for _, b := range st.blocks {
		if held += b.held; b.isPrefix() == p.Node.Record.Status.Prefixes {
			ready += b.ready
		}
	}
	switch {
	case ready > 0 && !mixed:
		return p.setFault(ctx, nil)
	// A node at its limit is healthy: the waiting pod replaces one that is about to be released.
	case todo.stuck && held < int(p.Node.Record.Status.Limit) && len(p.unknownBlocks) == 0:
		return p.fail(ctx, allocator.Faultf(api.NodeFull,
			"ENI %s of node %s has no room: its addresses are booked, or share a position with running pods. Add a node", p.ENI.ID, p.Node.Record.Spec.Node))
	default:
		return nil
	}
}

// fail stores the fault on the waiting Slots. The node gets it, and so lowers its capacity, only if a pod is waiting.
func (p *Pool) fail(ctx context.Context, fault *v1alpha1.Fault) error {
	orders := p.state().orders
	var err error
	if fault.Reason.OfNode() && slices.ContainsFunc(orders, allocator.Awaited) {
		err = p.setFault(ctx, fault)
	}
	return errors.Join(err, p.Slots.SwapAll(ctx, orders, func(slot *v1alpha1.Slot) { slot.Status.Fault = fault }))
}

func (p *Pool) setFault(ctx context.Context, fault *v1alpha1.Fault) (err error) {
	if (p.Node.Record.Status.Fault == nil) == (fault == nil) {
		return nil
	}
	p.Node.Record, err = p.Records.SetStatus(ctx, p.Node.Record, func(status *v1alpha1.NodeRecordStatus) { status.Fault = fault })
	if node := p.View.NodeOf(p.Node.Instance); err == nil && node != nil && fault != nil {
		p.Events.Event(node, corev1.EventTypeWarning, p.Kind.NodeEvent, fault.Error())
	}
	return err
}
