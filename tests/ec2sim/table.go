package ec2sim

import (
	"iter"
	"slices"
	"sort"
	"time"
)

// table keeps immutable versions of each resource, so that reads can lag writes and
// replies can be rendered without the lock.
type table[T any] struct {
	byID map[string]*row[T]
	rows []*row[T] // in order of creation, which keeps page tokens valid across writes
	next int
	live int
}

type row[T any] struct {
	id       string
	seq      int
	versions []version[T]
}

type version[T any] struct {
	value *T // nil once deleted
	at    time.Time
	lag   time.Duration
}

// visible uses the smaller lag: raising it never hides what was seen, and lowering it acts at once.
func (v version[T]) visible(to actor) bool {
	return to.now.Sub(v.at) >= min(v.lag, to.lag)
}

func (r *row[T]) latest() *T { return r.versions[len(r.versions)-1].value }

func (r *row[T]) seenBy(a actor) *T {
	for _, v := range slices.Backward(r.versions) {
		if v.visible(a) {
			return v.value
		}
	}
	return nil
}

// put stores a new version. A nil value deletes.
func (t *table[T]) put(a actor, id string, value *T) {
	r := t.byID[id]
	if r == nil {
		if t.byID == nil {
			t.byID = map[string]*row[T]{}
		}
		t.next++
		t.live++
		r = &row[T]{id: id, seq: t.next}
		t.byID[id], t.rows = r, append(t.rows, r)
	}
	r.versions = append(r.versions, version[T]{value, a.now, a.lag})
	for len(r.versions) > 1 && a.now.Sub(r.versions[1].at) >= r.versions[1].lag {
		r.versions = r.versions[1:]
	}
	if value == nil {
		t.live--
		t.compact(a.now)
	}
}

// compact forgets deleted rows that no reader can see, once in a while.
func (t *table[T]) compact(now time.Time) {
	if dead := len(t.rows) - t.live; dead%1024 != 0 {
		return
	}
	t.rows = slices.DeleteFunc(t.rows, func(r *row[T]) bool {
		last := r.versions[len(r.versions)-1]
		gone := last.value == nil && now.Sub(last.at) >= last.lag
		if gone {
			delete(t.byID, r.id)
		}
		return gone
	})
}

// get returns the true value, or nil.
func (t *table[T]) get(id string) *T {
	if r := t.byID[id]; r != nil {
		return r.latest()
	}
	return nil
}

// seen returns the value as a lagging reader finds it, or nil.
func (t *table[T]) seen(a actor, id string) *T {
	if r := t.byID[id]; r != nil {
		return r.seenBy(a)
	}
	return nil
}

// seenAfter yields what a lagging reader finds past a sequence number.
func (t *table[T]) seenAfter(a actor, seq int) iter.Seq2[int, *T] {
	return func(yield func(int, *T) bool) {
		first := sort.Search(len(t.rows), func(i int) bool { return t.rows[i].seq > seq })
		for _, r := range t.rows[first:] {
			if v := r.seenBy(a); v != nil && !yield(r.seq, v) {
				return
			}
		}
	}
}

// all yields the true values.
func (t *table[T]) all() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for _, r := range t.rows {
			if v := r.latest(); v != nil && !yield(v) {
				return
			}
		}
	}
}

func (t *table[T]) copyOf(id string) (value T, ok bool) {
	if v := t.get(id); v != nil {
		return *v, true
	}
	return value, false
}

func (t *table[T]) copies() []T {
	out := make([]T, 0, t.live)
	for v := range t.all() {
		out = append(out, *v)
	}
	return out
}
