// Package faults remembers EC2's permanent errors for the kinds that create an ENI for each pod, each with what caused it:
// a set of groups, one set in one subnet or on one node, or the account.
//
// The record of an error is a probe: a spare Slot whose own call failed with it. Because that
// is in the ledger, every replica and each new leader knows the error. The leader retries only
// the probe, and the error is forgotten when the probe succeeds or is retired.
package faults

import (
	"cmp"
	"strings"
	"sync"

	"berth.dev/berth/allocator/internal/pool"
	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
)

// Scope is the pools that an error applies to. An empty field matches any value.
type Scope pool.Key

// ScopeOf returns what a Slot's error applies to. It is false for a transient error, for one
// that a NodeRecord remembers, and for one that says nothing about other Slots.
func ScopeOf(slot *v1alpha1.Slot, fault *v1alpha1.Fault) (Scope, bool) {
	if !slot.Spec.Resource.Kind().OwnENI || fault == nil || fault.Reason.Transient() || fault.Reason.OfNode() {
		return Scope{}, false
	}
	s, scope := &slot.Status, Scope{Subnet: slot.Spec.Subnet, Groups: slot.Spec.Groups.String()}
	switch reason := fault.Reason; {
	case s.Interface != "" && (reason != api.Unauthorized || s.Branch.Association.ID != ""):
		return Scope{}, false
	case s.Interface != "" && s.Branch.Permitted:
		scope.Instance = s.Instance // IAM may deny only this node's trunk
		return scope, s.Instance != ""
	case reason == api.UnknownGroup, reason == api.TooManyGroups:
		return Scope{Groups: scope.Groups}, true
	case reason == api.QuotaExceeded, reason == api.Unauthorized && !strings.Contains(fault.Message, "UnauthorizedOperation"):
		return Scope{}, true
	default:
		// An IAM denial does not say whether it is about the action, the subnet or a group.
		return scope, true
	}
}

// IsProbe reports whether a Slot is the record of an error.
func IsProbe(slot *v1alpha1.Slot) bool {
	_, ok := ScopeOf(slot, slot.Status.Fault)
	return ok && slot.Status.Phase == v1alpha1.Provisioning && slot.Status.Booking == "" && slot.DeletionTimestamp == nil
}

// Memory indexes the ledger's probes, and counts each pool's ENIs. The zero value is ready to use.
type Memory struct {
	mu sync.RWMutex
	// Changes can be observed out of order, so a count may be negative for a moment.
	probes map[Scope]map[*v1alpha1.Slot]int
	made   map[pool.Key]int
}

// Observe takes in a change to the ledger. Either Slot may be nil.
func (m *Memory) Observe(old, cur *v1alpha1.Slot) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.probes == nil {
		m.probes, m.made = map[Scope]map[*v1alpha1.Slot]int{}, map[pool.Key]int{}
	}
	m.count(old, -1)
	m.count(cur, 1)
}

func (m *Memory) count(slot *v1alpha1.Slot, delta int) {
	if slot == nil || !slot.Spec.Resource.Kind().OwnENI {
		return
	}
	if slot.Status.Interface != "" {
		key := KeyOf(slot.Spec, "")
		add(m.made, key, delta)
		add(m.made, pool.Key{Groups: key.Groups}, delta)
	}
	if !IsProbe(slot) {
		return
	}
	scope, _ := ScopeOf(slot, slot.Status.Fault)
	if m.probes[scope] == nil {
		m.probes[scope] = map[*v1alpha1.Slot]int{}
	}
	if add(m.probes[scope], slot, delta); len(m.probes[scope]) == 0 {
		delete(m.probes, scope)
	}
}

func add[K comparable](counts map[K]int, key K, delta int) {
	if counts[key] += delta; counts[key] == 0 {
		delete(counts, key)
	}
}

// KeyOf names the pool of a Slot that is on an instance or, with none, in its subnet.
func KeyOf(spec v1alpha1.SlotSpec, instance string) pool.Key {
	return pool.Key{Subnet: spec.Subnet, Groups: spec.Groups.String(), Instance: instance}
}

// In returns the probe of exactly this scope, or nil. Of several, it returns the oldest.
func (m *Memory) In(scope Scope) (oldest *v1alpha1.Slot) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for slot, n := range m.probes[scope] {
		if n > 0 && (oldest == nil || cmp.Or(slot.CreationTimestamp.Compare(oldest.CreationTimestamp.Time), cmp.Compare(slot.Name, oldest.Name)) < 0) {
			oldest = slot
		}
	}
	return oldest
}

// Blocking returns the probe of an error that a new ENI for a pool would meet, or nil.
func (m *Memory) Blocking(key pool.Key) *v1alpha1.Slot {
	if key.Groups == "" {
		return nil // the kind has no groups
	}
	return cmp.Or(m.In(Scope{Groups: key.Groups}), m.In(Scope(key)), m.In(Scope{Subnet: key.Subnet, Groups: key.Groups}), m.In(Scope{}))
}

// Untried reports whether the ledger has no ENI to show that EC2 accepts these groups in this subnet.
func (m *Memory) Untried(spec v1alpha1.SlotSpec) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return spec.Resource.Kind().OwnENI && m.made[KeyOf(spec, "")] <= 0
}

// UntriedAnywhere is Untried for all subnets at once.
func (m *Memory) UntriedAnywhere(groups api.GroupSet) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.made[pool.Key{Groups: groups.String()}] <= 0
}
