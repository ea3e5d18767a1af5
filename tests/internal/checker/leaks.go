package checker

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"berth.dev/berth/tests/ec2sim"
)

// leakAfter is how long Berth gets to clean up, counting only time in which EC2 let it.
const leakAfter = 5 * time.Minute

func (t *trial) overdue(since time.Time) bool {
	return t.unhindered.To.Sub(since) > leakAfter && t.unhindered.To.Sub(t.unhindered.From) > leakAfter
}

// berthsENIs returns those that exist now, by ID.
func (t *trial) berthsENIs() []*ec2sim.ENI {
	var enis []*ec2sim.ENI
	for _, id := range slices.Sorted(maps.Keys(t.enis)) {
		if e := t.enis[id].current(); e != nil && t.berths(e) {
			enis = append(enis, e)
		}
	}
	return enis
}

func (t *trial) judgeLeaks() {
	enis := t.berthsENIs()
	bySlot := map[string]string{}
	for _, e := range enis {
		history := t.enis[e.ID]
		if _, tagged := history[0].After.Tags[clusterTag]; byBerth(history[0]) && !tagged {
			t.report(Leak, "ENI %s was created without the tag %s, so a crash would lose it", e.ID, clusterTag)
		}
		if slot := e.Tags[slotTag]; slot != "" && t.overdue(history[0].At) {
			if twin := bySlot[slot]; twin != "" {
				t.report(Leak, "ENIs %s and %s both belong to slot %s", twin, e.ID, slot)
			}
			bySlot[slot] = e.ID
		}
		if e.Trunk && e.Attachment.ID == "" {
			t.judgeLooseTrunk(e)
		}
	}
	t.judgeIdle(enis)
}

func (t *trial) judgeLooseTrunk(trunk *ec2sim.ENI) {
	for _, change := range slices.Backward(t.enis[trunk.ID]) {
		if id := change.After.Attachment.InstanceID; id != "" {
			if at, ok := t.terminated[id]; ok && t.overdue(at) {
				t.report(Leak, "trunk %s has outlived instance %s", trunk.ID, id)
			}
			return
		}
	}
}

// allowance is the most that recent settings have let Berth keep idle.
type allowance struct {
	perNode, perSubnet, total int
	timeout                   time.Duration
}

func (t *trial) allowance() allowance {
	var a allowance
	recent := t.around(t.unhindered.To.Add(-leakAfter), t.now)
	for _, s := range t.settings.during(recent) {
		a.perNode, a.perSubnet = max(a.perNode, valueOr(s.warmPerNode, 1)), max(a.perSubnet, valueOr(s.warmPerSubnet, 2))
		a.total, a.timeout = max(a.total, valueOr(s.maxIdle, 500)), max(a.timeout, valueOr(s.idleTimeout, 10*time.Minute))
	}
	_, cooldown := t.cooldowns(window{to: t.now}, false)
	a.timeout += cooldown
	recent.from = recent.from.Add(-a.timeout)
	for _, byName := range t.policies {
		for _, versions := range byName {
			for _, p := range versions.during(recent) {
				a.perNode = max(a.perNode, valueOr(p, policy{}).warmPerNode)
			}
		}
	}
	for _, booking := range t.bookings {
		if slices.Contains(booking.during(recent), true) {
			a.perSubnet = a.total
		}
	}
	return a
}

// judgeIdle counts, for each pool, the ENIs that nothing has touched or named for too long.
func (t *trial) judgeIdle(enis []*ec2sim.ENI) {
	allowed, waiting := t.allowance(), 0
	busy := map[string]bool{}
	for _, p := range t.pods {
		if p.finishSeen.IsZero() || !t.overdue(p.finishSeen.Add(allowed.timeout)) {
			busy[p.address.eni] = true
			if p.wantsENI && p.address.eni == "" {
				waiting++ // an ENI may be held for it
			}
		}
	}
	pools, total := map[string]int{}, 0
	for _, e := range enis {
		if history := t.enis[e.ID]; !e.Trunk && !busy[e.ID] && t.overdue(history[len(history)-1].At.Add(allowed.timeout)) {
			pools[e.SubnetID+" with groups "+strings.Join(e.Groups, ",")]++
			total++
		}
	}
	if total > allowed.total+waiting {
		t.report(Leak, "%d ENIs have long been idle, and max-idle is %d", total, allowed.total)
	}
	limit := allowed.perSubnet + allowed.perNode*len(t.instances) + waiting
	for pool, idle := range pools {
		if idle > limit {
			t.report(Leak, "%d ENIs have long been idle in %s, and the settings allow at most %d", idle, pool, limit)
		}
	}
}

func (t *trial) unclaimed() []string {
	enis := map[string]bool{}
	var ips []netip.Addr
	for _, p := range t.pods {
		if p.finishSeen.IsZero() {
			enis[p.address.eni] = true
			ips = append(ips, p.address.ips...)
		}
	}
	left := []string{}
	for _, e := range t.berthsENIs() {
		if !e.Trunk && !enis[e.ID] {
			left = append(left, e.ID)
		}
	}
	for _, inst := range t.instances {
		primary := t.enis[inst.PrimaryENI].current()
		if !inst.Windows || primary == nil || len(primary.IPs) == 0 {
			continue
		}
		for _, ip := range primary.IPs[1:] {
			if !slices.Contains(ips, ip) {
				left = append(left, ip.String())
			}
		}
		for _, prefix := range primary.Prefixes {
			if !slices.ContainsFunc(ips, prefix.Contains) {
				left = append(left, prefix.String())
			}
		}
	}
	slices.Sort(left)
	return left
}
