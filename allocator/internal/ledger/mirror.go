package ledger

import (
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/allocator/internal/expect"
)

// Object is a pointer to a cluster-scoped resource.
type Object interface {
	client.Object
	comparable
}

// Index gives the keys under which an object is to be found.
type Index[T Object] func(T) []string

// mirror holds the newest known version of each object. Versions come from the
// watch and from replies to our own requests, in any order, and it never goes back.
type mirror[T Object] struct {
	store    cache.ThreadSafeStore
	onChange func(old, cur T)

	mu sync.Mutex
	// watched is the newest version that the watch has delivered.
	watched string
	// removed has the objects that we know are gone and the watch does not yet.
	removed map[types.UID]bool
}

func newMirror[T Object](indexes map[string]Index[T], onChange func(old, cur T)) *mirror[T] {
	indexers := cache.Indexers{}
	for name, index := range indexes {
		indexers[name] = func(obj any) ([]string, error) {
			typed, _ := obj.(T)
			return index(typed), nil
		}
	}
	return &mirror[T]{store: cache.NewThreadSafeStore(indexers, cache.Indices{}), onChange: onChange, removed: map[types.UID]bool{}}
}

// Get returns the object with this name, or nil. Do not change it.
func (m *mirror[T]) Get(name string) T {
	obj, _ := m.store.Get(name)
	typed, _ := obj.(T)
	return typed
}

// All returns every object, in no order.
func (m *mirror[T]) All() []T { return typed[T](m.store.List()) }

func (m *mirror[T]) by(index, key string) []T {
	objects, _ := m.store.ByIndex(index, key) // fails only for an unknown index
	return typed[T](objects)
}

func typed[T Object](objects []any) []T {
	out := make([]T, len(objects))
	for i, obj := range objects {
		out[i], _ = obj.(T)
	}
	return out
}

// put takes in a version, and reports whether it was news.
func (m *mirror[T]) put(obj T, fromWatch bool) bool {
	var none T
	m.mu.Lock()
	old, version := m.Get(obj.GetName()), obj.GetResourceVersion()
	news := !m.removed[obj.GetUID()]
	switch {
	case old != none:
		news = news && expect.Older(old.GetResourceVersion(), version)
	case !fromWatch:
		// If the watch is past this version, it has also seen the object deleted.
		news = news && expect.Older(m.watched, version)
	}
	if fromWatch {
		m.advance(version)
	}
	if news {
		m.store.Update(obj.GetName(), obj)
	}
	m.mu.Unlock()
	if news {
		m.onChange(old, obj)
	}
	return news
}

func (m *mirror[T]) remove(obj T, fromWatch bool) {
	var none T
	m.mu.Lock()
	old := m.Get(obj.GetName())
	present := old != none && old.GetUID() == obj.GetUID()
	if present {
		m.store.Delete(obj.GetName())
	}
	if fromWatch {
		m.advance(obj.GetResourceVersion())
		delete(m.removed, obj.GetUID())
	} else if present {
		m.removed[obj.GetUID()] = true
	}
	m.mu.Unlock()
	if present {
		m.onChange(old, none)
	}
}

func (m *mirror[T]) advance(version string) {
	if expect.Older(m.watched, version) {
		m.watched = version
	}
}
