package allocator

import "sync"

// signals wakes the admissions that wait on an instance. The zero value is ready to use.
type signals struct {
	mu      sync.Mutex
	waiting map[string]chan struct{}
}

// next returns a channel that is closed at the next change. Get it before looking at the state.
func (s *signals) next(instance string) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == nil {
		s.waiting = map[string]chan struct{}{}
	}
	if s.waiting[instance] == nil {
		s.waiting[instance] = make(chan struct{})
	}
	return s.waiting[instance]
}

func (s *signals) fire(instance string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if changed := s.waiting[instance]; changed != nil {
		close(changed)
		delete(s.waiting, instance)
	}
}
