package branch

import (
	"sync/atomic"
	"time"
)

// pace sets the time between passes over the pools from the cost of the last pass, which grows with the ledger.
// The passes use at most about 5% of a core while Slots change.
type pace struct{ cost atomic.Int64 }

func (p *pace) took(d time.Duration) { p.cost.Store(int64(d)) }

// delay gathers a burst of changes into one pass.
func (p *pace) delay() time.Duration {
	return min(max(20*time.Duration(p.cost.Load()), 100*time.Millisecond), 2*time.Second)
}

// idleInterval is the time between passes over so many Slots when nothing changes. Those passes notice timeouts.
func idleInterval(slots int) time.Duration {
	return min(max(time.Duration(slots)*6*time.Millisecond, 2*time.Second), 5*time.Minute)
}
