package block

import (
	"slices"
	"time"
)

// Targets are the sizes that a pool is kept at.
type Targets struct {
	// Prefixes means that the pool grows by /28 prefixes, and not by single IPs.
	Prefixes bool
	// WarmIPs is how many addresses to keep free, and MinimumIPs how many to keep in all.
	WarmIPs, MinimumIPs int
	// WarmPrefixes, if set, is how many whole prefixes to keep free instead.
	WarmPrefixes int

	// Mixed means that blocks of both sizes serve pods. The fields below apply only to such a pool.
	Mixed bool
	// PreferIPs puts prefixes off until single IPs fill half of the ENI's positions.
	PreferIPs bool
	// KeepIdle is how long a block above the targets is kept after its last use.
	KeepIdle time.Duration
}

// demand is what a node's pool is measured against.
type demand struct {
	Targets
	// positions is how many blocks the ENI takes, minus the blocks on it that the ledger does not have.
	positions int
	// pods and booked count the Slots that are waiting for an address.
	pods, booked int
	// probe asks for one free address whatever the targets, to learn when a fault is over.
	probe bool
	// mayReplace allows cooling blocks to be given back for fresh ones, which needs room in the subnet.
	mayReplace bool
	// ahead is how many extra blocks to request in a call that is made anyway. While it is positive, no surplus is unassigned.
	ahead int
	// spareRoom, if set, is how many more addresses may be spares or, if negative, must be given back.
	spareRoom *int
	now       time.Time
}

// plan is what to do next on a node.
type plan struct {
	// retire lists the blocks whose free addresses are retired. revive lists the prefixes that were being retired
	// when a pod took one of their addresses.
	retire, revive []block
	// assign is the number of blocks to ask EC2 for.
	assign int
	// stuck means that a pod is waiting on a node that has no room, and that no cooldown will free any.
	stuck bool
	// shareUsed means that the pool stays below its targets, because spares have taken their share of the subnet.
	shareUsed bool
	// nextIdle is when a block above the targets will have been idle for KeepIdle.
	nextIdle time.Time
}

func (d demand) blockSize() int {
	if d.Prefixes {
		return PrefixSize
	}
	return 1
}

// next returns the steps that bring a pool towards its targets.
func next(blocks []block, d demand) (p plan) {
	var (
		kept                  []block
		taken, ready, cooling int
		vacant, vacating      = d.positions - len(blocks), 0
	)
	for _, b := range blocks {
		if !d.Mixed && b.isPrefix() != d.Prefixes || (b.retiring > 0 && b.held+b.booked == 0) {
			p.retire = append(p.retire, b)
			if taken += b.held; b.held == 0 {
				vacating++
			}
			continue
		}
		if b.retiring > 0 {
			p.revive = append(p.revive, b)
		}
		kept = append(kept, b)
		taken, ready, cooling = taken+b.held+b.booked+b.cooling, ready+b.ready, cooling+b.cooling
	}
	size := d.blockSize()
	whole := slices.DeleteFunc(slices.Clone(kept), func(b block) bool { return b.ready < b.size() })
	// Pods take free addresses themselves. A booking gets only new ones.
	forPods := ceil(d.pods-ready, size)
	change := d.change(taken, ready, len(whole))
	if d.spareRoom != nil && !d.probe {
		change, whole = p.keepToShare(change, whole, ready, &d)
	}
	switch {
	case change > 0:
		change += d.ahead
	case d.ahead > 0:
	case d.Mixed:
		p.retireIdle(whole, ready-d.pods-d.WarmIPs, d)
	default:
		p.retire = append(p.retire, whole[:min(-change, len(whole))]...)
	}
	for _, b := range kept {
		if d.mayReplace && forPods > vacant+vacating && b.cooling == len(b.slots) {
			p.retire = append(p.retire, b)
			vacating++
		}
	}
	p.assign = max(min(change, vacant), 0)
	p.stuck = forPods > 0 && vacant+vacating <= 0 && cooling == 0
	return p
}

// keepToShare returns the change without the spares that the subnet cannot afford, and lowers d.ahead likewise.
// It retires the free blocks that are over the share, and returns the others.
func (p *plan) keepToShare(change int, whole []block, ready int, d *demand) (int, []block) {
	size, room := d.blockSize(), *d.spareRoom
	affordable := max(ceil(d.pods+d.booked-ready, size), ceil(d.booked, size)) + max(room, 0)/size
	p.shareUsed, change = change > affordable, min(change, affordable)
	d.ahead = min(d.ahead, affordable-max(change, 0))
	for ; room < 0 && len(whole) > 0 && ready-whole[0].size() >= d.pods; whole = whole[1:] {
		p.retire, room, ready = append(p.retire, whole[0]), room+whole[0].size(), ready-whole[0].size()
		if change < 0 {
			change++
		}
	}
	return change, whole
}

// retireIdle retires the free blocks that have been idle long enough, up to so many addresses.
func (p *plan) retireIdle(whole []block, surplus int, d demand) {
	for _, b := range whole {
		switch until := b.idleSince().Add(d.KeepIdle); {
		case b.size() > surplus:
		case !until.After(d.now):
			p.retire, surplus = append(p.retire, b), surplus-b.size()
		case p.nextIdle.IsZero() || until.Before(p.nextIdle):
			p.nextIdle = until
		}
	}
}

// change is how many blocks a pool lacks or, if negative, has to spare. Cooling
// addresses are among the taken ones: they count towards the minimum, and are never spare.
func (d demand) change(taken, ready, whole int) int {
	size, waiting := d.blockSize(), d.pods+d.booked
	lacking := waiting + max(d.WarmIPs, d.MinimumIPs-taken-waiting) - ready
	if d.probe {
		lacking = max(lacking, waiting+1-ready)
	}
	change := ceil(lacking, size)
	if lacking < 0 {
		change = lacking / size
	}
	if d.WarmPrefixes > 0 {
		change = d.WarmPrefixes + ceil(waiting-(ready-whole*size), size) - whole
	}
	if d.booked > 0 {
		change = max(change, ceil(d.booked, size))
	}
	return change
}

// ceil is the number of blocks that n addresses need.
func ceil(n, size int) int { return (max(n, 0) + size - 1) / size }
