package windows

import (
	"net/netip"
	"sync/atomic"
	"time"
)

// memory is what a node's job carries from one run to the next. A new leader does without it.
type memory struct {
	// doubted asks for the node's ENI to be described. The sweep sets it too.
	doubted atomic.Bool
	// described is when that was last done.
	described time.Time
	// asked is when the last assign call ended. An earlier leader's may have ended just now.
	asked time.Time
	// suspects are blocks that EC2 showed and the ledger does not have, with when each was first seen.
	suspects map[netip.Prefix]time.Time

	assign, unassign pause
	burst            burst
}

func (p *provider) memoryOf(instance string) *memory {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.memories[instance] == nil {
		p.memories[instance] = &memory{asked: time.Now()}
	}
	return p.memories[instance]
}

func (p *provider) forget(instance string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.memories, instance)
}

// pause backs one action off. The queue's back-off cannot: every change to a Slot runs the job again.
type pause struct {
	until    time.Time
	failures int
}

func (p *pause) left() time.Duration { return max(time.Until(p.until), 0) }

// extend returns the new length of the pause, which grows to 6.4 seconds.
func (p *pause) extend() time.Duration {
	length := 200 * time.Millisecond << min(p.failures, 5)
	p.until, p.failures = time.Now().Add(length), p.failures+1
	return length
}
