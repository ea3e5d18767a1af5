// Package expect remembers writes until a cache shows them, so that a worker
// does not act twice on what it has already changed.
package expect

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// Timeout is how long a write is waited for. A watch that is re-listed can
// skip a version, so an expectation may never be met.
const Timeout = 30 * time.Second

// Gone is the version to expect of an object that a write has deleted. No cache ever reaches it.
const Gone = "99999999999999999999"

// Store holds at most one expected version for each key. The zero value is ready to use.
type Store[K comparable] struct {
	mu      sync.Mutex
	pending map[K]expectation
}

type expectation struct {
	version  string
	deadline time.Time
}

// Expect records that the object was written and now has this resource version.
func (s *Store[K]) Expect(key K, version string, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending == nil {
		s.pending = map[K]expectation{}
	}
	s.pending[key] = expectation{version, now.Add(Timeout)}
}

// Observe reports how much longer to wait, given the version in the cache. Zero means go ahead.
func (s *Store[K]) Observe(key K, cached string, now time.Time) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e, ok := s.pending[key]; ok && Older(cached, e.version) && now.Before(e.deadline) {
		return e.deadline.Sub(now)
	}
	delete(s.pending, key)
	return 0
}

// Overdue removes the expectations that have timed out, and returns their keys.
func (s *Store[K]) Overdue(now time.Time) []K {
	s.mu.Lock()
	defer s.mu.Unlock()
	var keys []K
	for key, e := range s.pending {
		if !now.Before(e.deadline) {
			keys = append(keys, key)
			delete(s.pending, key)
		}
	}
	return keys
}

// Older reports whether resource version a came before b. No version is older than any.
func Older(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	if err != nil {
		return a == "" && b != ""
	}
	return order < 0
}
