package branch

import (
	"cmp"
	"context"
	"errors"
	"time"

	"berth.dev/berth/allocator"
	"berth.dev/berth/allocator/internal/faults"
	"berth.dev/berth/allocator/internal/ledger"
	"berth.dev/berth/allocator/internal/pool"
	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/policies"
)

// maxRefills bounds the spares that are on order at once.
const maxRefills = 50

func (p *provider) queuePools() {
	p.Jobs.AddAfter(allocator.Job{Kind: allocator.PoolJob}, p.poolPace.delay())
}

// subnetsListed asks for a pass only if the listing changes what the last pass went by, because a pass reads every Slot.
func (p *provider) subnetsListed() {
	if p.poolPace.outdated(p.supplyIn) {
		p.queuePools()
	}
}

func (p *provider) supplyIn(subnet string) supply {
	_, listed := p.Directory.Subnet(subnet)
	return supply{p.Supply.Free(subnet), listed}
}

// reconcilePools is one pass over all spares, as max-idle is shared by all pools.
func (p *provider) reconcilePools(ctx context.Context) error {
	var errs []error
	nodes, faulted := map[string]*v1alpha1.NodeRecord{}, map[string]*v1alpha1.NodeRecord{}
	for _, record := range p.Records.Of(api.PodENI) {
		if !record.Status.Ready {
			continue
		}
		nodes[record.Instance()] = record
		// The same node each time, since the nodes of a subnet may differ in their groups.
		if first := faulted[record.Status.Subnet]; record.Status.Fault != nil && (first == nil || record.Instance() < first.Name) {
			faulted[record.Status.Subnet] = record
		}
	}
	short := map[string]string{}
	for subnet, record := range faulted {
		name, err := p.probeSubnet(ctx, record, p.Policies.Sets(api.PodENI))
		short[subnet], errs = name, append(errs, err)
	}

	now := time.Now()
	c := p.inventory(nodes, short, now)
	plan := pool.Next(c.State)
	p.poolPace.passed(time.Since(now), c.supplies)
	errs = append(errs, p.retireProbes(ctx, c, now))
	swap := func(name string, change func(*v1alpha1.Slot)) {
		_, err := p.Slots.Swap(ctx, c.slots[name], change)
		errs = append(errs, err)
	}
	for _, name := range append(plan.Retire, c.unwanted...) {
		swap(name, ledger.Retire)
	}
	for name, key := range plan.Move {
		swap(name, func(s *v1alpha1.Slot) { moveTo(s, key.Instance, nodes[key.Instance].Spec.Node) })
	}
	for _, key := range plan.Create {
		status := v1alpha1.SlotStatus{Phase: v1alpha1.Provisioning, Instance: key.Instance}
		if key.Instance != "" {
			status.Node = nodes[key.Instance].Spec.Node
		}
		spec := v1alpha1.SlotSpec{Resource: api.PodENI, Subnet: key.Subnet, Groups: api.ParseGroupSet(key.Groups)}
		errs = append(errs, p.Slots.Create(ctx, ledger.NewSlot(spec, status)))
	}
	return errors.Join(errs...)
}

// inventory is the pools as the ledger has them.
type inventory struct {
	pool.State

	slots map[string]*v1alpha1.Slot
	// unwanted spares either wait in a full subnet, or have a group that nothing names any more and would block its deletion.
	unwanted []string
	// probes are the records of permanent errors. blocked has the groups whose pools cannot refill because of one.
	probes  []*v1alpha1.Slot
	blocked map[string]bool
	// supplies has the subnets of the nodes.
	supplies map[string]supply
}

// inventory counts the pools. short maps each full subnet to the spare that tests whether it has room again.
func (p *provider) inventory(nodes map[string]*v1alpha1.NodeRecord, short map[string]string, now time.Time) inventory {
	config, sets := p.Settings.Get(), p.Policies.Sets(api.PodENI)
	c := inventory{slots: map[string]*v1alpha1.Slot{}, blocked: map[string]bool{}, supplies: map[string]supply{}, State: pool.State{
		Budget: config.MaxIdle, MaxCreate: maxRefills, Expiry: now.Add(-config.IdleTimeout),
		Vacant: map[string]int{}, Headroom: map[string]int{},
	}}
	named := namedBy(sets, nodes)
	room := map[string]int{}
	for id, node := range nodes {
		room[id] = int(node.Status.Limit) - len(node.Status.Trunk.Taken)
	}
	onNode, ordered, leaving := map[string]int{}, map[string]int{}, map[string]int{}
	paused, namespaces := map[string]bool{}, map[string]string{}
	cooling := map[pool.Key]int{}

	for _, slot := range p.Slots.All() {
		s, subnet := &slot.Status, slot.Spec.Subnet
		if slot.Spec.Resource != api.PodENI {
			continue
		}
		p.noteUse(slot, now)
		p.noteChurn(slot, now, cooling)
		if h := s.Holder; h != nil {
			if groups := slot.Spec.Groups.String(); namespaces[groups] == "" || h.Namespace < namespaces[groups] {
				namespaces[groups] = h.Namespace
			}
		}
		switch {
		case faults.IsProbe(slot):
			if c.probes = append(c.probes, slot); s.Interface != "" {
				c.Budget--
			}
			continue
		case s.Phase == v1alpha1.Retiring:
			if s.Interface != "" {
				leaving[subnet]++
			}
		case !ledger.Spare(slot):
			room[s.Instance]--
		case s.Booking != "":
			room[s.Instance]--
			c.Budget--
		case short[subnet] == slot.Name:
			// probeSubnet looks after it
		case !named(slot.Spec.Groups, s.Instance), hasKey(short, subnet) && s.Interface == "":
			c.slots[slot.Name], c.unwanted = slot, append(c.unwanted, slot.Name)
		default:
			c.slots[slot.Name], c.Spares = slot, append(c.Spares, pool.Spare{Name: slot.Name, Pool: keyOf(slot), Stage: stageOf(slot), Since: s.IdleSince.Time})
			onNode[s.Instance]++
		}
		if s.Phase == v1alpha1.Provisioning && s.Interface == "" {
			ordered[subnet]++
			if foundFull(slot) {
				paused[subnet] = true // one create that keeps failing is enough to learn when there is room
			} else {
				c.MaxCreate--
			}
		}
	}

	p.followChurn(cooling, now)
	c.Budget = max(c.Budget, 0)
	stillIdle := 0
	for _, n := range leaving {
		stillIdle += n
	}
	c.MaxCreate = min(c.MaxCreate, c.Budget-len(c.Spares)-len(c.unwanted)-stillIdle)
	for id, node := range nodes {
		c.Vacant[id] = room[id] - onNode[id]
		if subnet := node.Status.Subnet; !hasKey(c.Headroom, subnet) {
			c.supplies[subnet] = p.supplyIn(subnet)
			c.Headroom[subnet] = p.headroom(subnet, ordered[subnet], leaving[subnet], paused[subnet] || hasKey(short, subnet))
		}
	}
	c.Targets = pool.Targets(p.demand(c, p.wants(sets, nodes, named, c.Expiry), sets, namespaces, room), c.Budget)
	return c
}

// demand assigns each set of groups to a namespace: its policy's, or else its pods'. A pool with a permanent
// error asks for no more than it has, and is marked as blocked.
func (p *provider) demand(c inventory, wants map[pool.Key]int, sets []policies.Set, namespaces map[string]string, room map[string]int) pool.Demand {
	d := pool.Demand{Wants: wants, Have: map[pool.Key]int{}, Sets: map[string]pool.Set{}, Room: room}
	for _, spare := range c.Spares {
		d.Have[spare.Pool]++
	}
	for key, want := range wants {
		if want > d.Have[key] && p.Supply.Faults.Blocking(key) != nil {
			wants[key], c.blocked[key.Groups] = d.Have[key], true
		}
	}
	for _, set := range sets {
		d.Sets[set.Groups.String()] = pool.Set{Namespace: set.Namespace}
	}
	for key := range p.lastRan {
		d.Sets[key.Groups] = pool.Set{Namespace: cmp.Or(d.Sets[key.Groups].Namespace, namespaces[key.Groups]), InUse: true}
	}
	return d
}

func hasKey[V any](m map[string]V, key string) bool {
	_, ok := m[key]
	return ok
}

// headroom stops refills well above the level at which spares are deleted, so that creating and deleting do not alternate.
func (p *provider) headroom(subnet string, ordered, leaving int, paused bool) int {
	free, low := p.Supply.Free(subnet), p.Supply.LowWater(subnet)
	if _, listed := p.Directory.Subnet(subnet); !listed {
		return 0
	}
	if free < 2*low {
		p.Directory.Refresh()
	}
	share := p.SpareRoom(subnet)
	if paused || free < low || share < 0 {
		return min(free+leaving-low, share, 0)
	}
	return max(min(free-2*low, share)-ordered, 0)
}

func keyOf(slot *v1alpha1.Slot) pool.Key {
	return faults.KeyOf(slot.Spec, slot.Status.Instance)
}

func stageOf(slot *v1alpha1.Slot) pool.Stage {
	switch {
	case slot.Status.Phase == v1alpha1.Ready:
		return pool.Ready
	case slot.Status.Interface != "" || slot.Status.Branch.Creating != 0:
		return pool.Started
	default:
		return pool.Ordered
	}
}
