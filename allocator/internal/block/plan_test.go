package block

import (
	"flag"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"berth.dev/berth/api/v1alpha1"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a default: the command line is parsed later
	_ = flag.Set("rapid.checks", "1000")
	os.Exit(m.Run())
}

// node plays plans out, with every call and every cooldown over at once.
type node struct {
	demand
	blocks []block
	made   byte
}

// add gives the node a block, of which so many addresses are held and so many cooling.
func (n *node) add(prefix bool, held, cooling int) {
	n.made++
	b, size := block{Prefix: netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, n.made, 0}), 32)}, 1
	if prefix {
		b.Prefix, size = netip.PrefixFrom(b.Addr(), 28), PrefixSize
	}
	b.slots, b.held, b.cooling, b.ready = make([]*v1alpha1.Slot, size), held, cooling, size-held-cooling
	n.blocks = append(n.blocks, b)
}

func (n *node) count() (held, free, whole int) {
	for _, b := range n.blocks {
		if held += b.held; b.isPrefix() == n.Prefixes {
			free, whole = free+b.ready, whole+b.ready/len(b.slots)
		}
	}
	return held, free, whole
}

// step applies one plan, lets pods take what is free, and reports whether EC2 was called.
func (n *node) step(t *rapid.T) bool {
	p, before := next(n.blocks, n.demand), len(n.blocks)
	if before+p.assign > n.positions {
		t.Fatalf("asks for %d blocks beside %d", p.assign, before)
	}
	n.blocks = slices.DeleteFunc(n.blocks, func(b block) bool {
		retired := slices.ContainsFunc(p.retire, func(r block) bool { return r.Prefix == b.Prefix })
		if retired && b.held > 0 && b.isPrefix() == n.Prefixes {
			t.Fatalf("retires %+v from under a pod", b)
		}
		return retired && b.held == 0
	})
	called := p.assign > 0 || len(n.blocks) < before
	for range p.assign {
		n.add(n.Prefixes, 0, 0)
	}
	for i := range n.blocks {
		if b := &n.blocks[i]; b.isPrefix() == n.Prefixes {
			taken := min(n.pods, b.ready)
			n.pods, b.ready, b.held = n.pods-taken, b.ready-taken, b.held+taken
		}
	}
	return called
}

func (n *node) settle(t *rapid.T) {
	for steps := 0; n.step(t); steps++ {
		if steps > 5 {
			t.Fatal("the pool flaps")
		}
	}
}

func anyNode(t *rapid.T) *node {
	n := &node{demand: demand{positions: rapid.IntRange(1, 12).Draw(t, "positions"), pods: rapid.IntRange(0, 40).Draw(t, "pods"), mayReplace: true}}
	n.Prefixes = rapid.Bool().Draw(t, "prefixes")
	if n.Prefixes && rapid.Bool().Draw(t, "by prefix") {
		n.WarmPrefixes = rapid.IntRange(0, 3).Draw(t, "warm prefixes")
	} else {
		n.WarmIPs, n.MinimumIPs = rapid.IntRange(1, 20).Draw(t, "warm"), rapid.IntRange(0, 40).Draw(t, "minimum")
	}
	for range rapid.IntRange(0, n.positions).Draw(t, "blocks") {
		prefix, size := rapid.Bool().Draw(t, "prefix"), 1
		if prefix {
			size = PrefixSize
		}
		held := rapid.IntRange(0, size).Draw(t, "held")
		n.add(prefix, held, rapid.IntRange(0, size-held).Draw(t, "cooling"))
	}
	return n
}

func TestPoolSettlesAtTheLeastThatMeetsItsTargets(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := anyNode(t)
		n.settle(t)
		if n.pods > 0 && slices.ContainsFunc(n.blocks, func(b block) bool { return b.held == 0 }) {
			t.Fatalf("%d pods wait for a cooldown on %+v", n.pods, n.blocks)
		}
		for i := range n.blocks {
			b := &n.blocks[i]
			b.ready, b.cooling = b.ready+b.cooling, 0
		}
		n.settle(t)
		held, free, whole := n.count()
		meets := func(free, whole int) bool {
			return n.pods == 0 && free >= n.WarmIPs && held+free >= n.MinimumIPs && whole >= n.WarmPrefixes
		}
		if !meets(free, whole) && len(n.blocks) < n.positions {
			t.Fatalf("rests short of its targets, with %d held and %d free", held, free)
		}
		if whole > 0 && meets(free-n.blockSize(), whole-1) {
			t.Fatalf("keeps a block too many, with %d held and %d free", held, free)
		}
	})
}

func TestCoolingAddressesStayWhenTheSubnetHasNoOthers(t *testing.T) {
	n := &node{demand: demand{Targets: Targets{WarmIPs: 1}, positions: 1, pods: 1}}
	n.add(false, 0, 1)
	if p := next(n.blocks, n.demand); len(p.retire) > 0 || p.assign > 0 || p.stuck {
		t.Errorf("got %+v, want the pod to wait for the cooldown", p)
	}
}

func TestPrefixThatAPodGotIntoIsRevived(t *testing.T) {
	n := &node{demand: demand{Targets: Targets{Prefixes: true}, positions: 2}}
	n.add(true, 1, 0)
	n.blocks[0].ready, n.blocks[0].retiring = 0, PrefixSize-1
	if p := next(n.blocks, n.demand); len(p.retire) > 0 || len(p.revive) != 1 || n.blocks[0].leaving() {
		t.Errorf("got %+v", p)
	}
}

func TestMixedPoolKeepsBothSizesUntilTheyAreLongIdle(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		idle                    time.Duration
		pods, warm              int
		wantRetired, wantAssign int
	}{
		"lately used":              {idle: time.Second},
		"long idle":                {idle: time.Hour, wantRetired: 2},
		"long idle, and kept warm": {idle: time.Hour, warm: 2, wantRetired: 1},
		"both sizes serve pods":    {idle: time.Hour, pods: 17},
		"one pod more":             {idle: time.Hour, pods: 18, wantAssign: 1},
	} {
		n := &node{demand: demand{Targets: Targets{Mixed: true, Prefixes: true, WarmIPs: c.warm, KeepIdle: time.Minute}, positions: 9, pods: c.pods, now: now}}
		n.add(false, 0, 0)
		n.add(true, 0, 0)
		for _, b := range n.blocks {
			for i := range b.slots {
				b.slots[i] = &v1alpha1.Slot{Status: v1alpha1.SlotStatus{IdleSince: metav1.NewTime(now.Add(-c.idle))}}
			}
		}
		if p := next(n.blocks, n.demand); len(p.retire) != c.wantRetired || p.assign != c.wantAssign || p.nextIdle.IsZero() != (c.idle > time.Minute) {
			t.Errorf("%s: retires %d blocks, assigns %d, and looks again at %s", name, len(p.retire), p.assign, p.nextIdle)
		}
	}
}

func TestSparesKeepToTheirShare(t *testing.T) {
	for name, c := range map[string]struct {
		free, pods, room        int
		wantAssign, wantRetired int
		wantShareUsed           bool
	}{
		"there is room":               {room: 99, wantAssign: 5},
		"there is room for some":      {room: 2, wantAssign: 2, wantShareUsed: true},
		"pods are served without any": {pods: 3, room: -9, wantAssign: 3, wantShareUsed: true},
		"the excess is given back":    {free: 5, room: -2, wantRetired: 2},
		"but not what pods wait for":  {free: 5, pods: 4, room: -9, wantRetired: 1, wantShareUsed: true},
	} {
		n := &node{demand: demand{Targets: Targets{WarmIPs: 5}, positions: 20, pods: c.pods, spareRoom: &c.room}}
		for range c.free {
			n.add(false, 0, 0)
		}
		if p := next(n.blocks, n.demand); p.assign != c.wantAssign || len(p.retire) != c.wantRetired || p.shareUsed != c.wantShareUsed {
			t.Errorf("%s: assigns %d, retires %d, and shareUsed is %t", name, p.assign, len(p.retire), p.shareUsed)
		}
	}
}
