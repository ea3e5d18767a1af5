package branch

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"berth.dev/berth/allocator/ec2"
	"berth.dev/berth/api/v1alpha1"
)

// memory is what the leader has seen of one trunk. A new leader starts afresh.
type memory struct {
	// doubted asks for a survey.
	doubted atomic.Bool

	// These belong to the node's job. shown is when EC2 last had a branch on each taken VLAN.
	surveyed time.Time
	rest     time.Duration
	shown    map[int32]time.Time

	mu sync.Mutex
	// foreign has the branches of another allocator, and arrived is when the last new one was seen.
	foreign map[string]bool
	arrived time.Time
}

// see notes foreign branches, and reports whether any is news. Those of the
// first look may be long abandoned: only later ones show an allocator at work.
func (m *memory) see(ids []string, now time.Time) (news bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	first := m.foreign == nil
	if first {
		m.foreign = map[string]bool{}
	}
	for _, id := range ids {
		news = news || !m.foreign[id]
		m.foreign[id] = true
	}
	if news && !first {
		m.arrived = now
	}
	return news
}

// lastArrival returns when a foreign branch last arrived. One that only an earlier leader saw counts from now.
func (m *memory) lastArrival(reported bool) time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	if reported && m.arrived.IsZero() {
		m.arrived = time.Now()
	}
	return m.arrived
}

// memories holds a memory for each trunk. The zero value is ready to use.
type memories struct {
	mu      sync.Mutex
	byTrunk map[string]*memory
}

func (ms *memories) of(record *v1alpha1.NodeRecord) *memory {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if ms.byTrunk == nil {
		ms.byTrunk = map[string]*memory{}
	}
	trunk := record.Status.Interface
	if ms.byTrunk[trunk] == nil {
		ms.byTrunk[trunk] = &memory{shown: map[int32]time.Time{}}
	}
	return ms.byTrunk[trunk]
}

// keep forgets the trunks that are not in the set.
func (ms *memories) keep(trunks map[string]bool) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for trunk := range ms.byTrunk {
		if !trunks[trunk] {
			delete(ms.byTrunk, trunk)
		}
	}
}

// associations shares listings between surveys. EC2 lists only the whole
// region, so a takeover of many nodes would otherwise do little else.
type associations struct {
	mu    sync.Mutex
	all   []ec2.Association
	stale time.Time
}

// recent reuses a listing for ten times as long as it took, up to a minute. Do not change it.
func (a *associations) recent(ctx context.Context, client *ec2.Client) ([]ec2.Association, error) {
	start := time.Now()
	a.mu.Lock()
	all, fresh := a.all, start.Before(a.stale)
	a.mu.Unlock()
	if fresh {
		return all, nil
	}
	all, err := client.Associations(ctx)
	if err == nil && len(all) >= worthSharing {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.all, a.stale = all, time.Now().Add(min(10*time.Since(start), time.Minute))
	}
	return all, err
}

// worthSharing is the size from which a listing takes several pages.
const worthSharing = 500
