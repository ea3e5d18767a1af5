package branch

import (
	"sync/atomic"
	"time"
)

// pace sets the time between passes over the pools from the cost of the last pass, which grows with the ledger.
// The passes use at most about 5% of a core while Slots change.
type pace struct {
	cost     atomic.Int64
	supplies atomic.Pointer[map[string]supply]
}

// supply is what a pass learns of a subnet from EC2's listing.
type supply struct {
	free   int
	listed bool
}

func (p *pace) passed(cost time.Duration, supplies map[string]supply) {
	p.cost.Store(int64(cost))
	p.supplies.Store(&supplies)
}

// outdated reports whether any subnet differs from what the last pass saw.
func (p *pace) outdated(current func(subnet string) supply) bool {
	seen := p.supplies.Load()
	if seen == nil {
		return true
	}
	for subnet, was := range *seen {
		if current(subnet) != was {
			return true
		}
	}
	return false
}

// delay gathers a burst of changes into one pass.
func (p *pace) delay() time.Duration {
	return min(max(20*time.Duration(p.cost.Load()), 100*time.Millisecond), 2*time.Second)
}

// idleInterval is the time between passes over so many Slots when nothing changes. Those passes notice timeouts.
func idleInterval(slots int) time.Duration {
	return min(max(time.Duration(slots)*6*time.Millisecond, 2*time.Second), 5*time.Minute)
}
