// Package ledger stores Slots and NodeRecords in the API server. Every change
// is a compare-and-swap, and reads come from memory that already shows this
// replica's own writes.
package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"berth.dev/berth/allocator/internal/expect"
	"berth.dev/berth/allocator/internal/work"
	"berth.dev/berth/internal/cluster"
)

// ErrChanged means that the object is no longer as the caller saw it.
var ErrChanged = fmt.Errorf("changed in the meantime: %w", work.ErrRetry)

const (
	listPage   = 1000
	maxUpdates = 8
)

// Table holds every object of one kind.
type Table[T Object] struct {
	*mirror[T]

	writer   client.Writer
	live     client.Reader
	blank    T
	list     client.ObjectList
	expected expect.Store[string]
	synced   func() bool
	// clusterID and beforeWrite, which may be nil, mark what is written: see origin.go.
	clusterID   func() string
	beforeWrite func(from, next T)
	// atStart, which may be nil, gets each object of the first list, and returns what to keep.
	atStart func(T) T
}

func newTable[T Object](ctx context.Context, mgr manager.Manager, blank T, list client.ObjectList,
	indexes map[string]Index[T], shrink func(T), clusterID func() string, onChange func(old, cur T),
) (*Table[T], error) {
	t := &Table[T]{mirror: newMirror(indexes, onChange), writer: mgr.GetClient(), live: mgr.GetAPIReader(), blank: blank, list: list, clusterID: clusterID}
	synced, err := cluster.Follow(ctx, mgr, blank, t.Get, shrink, t.watch)
	if err != nil {
		return nil, fmt.Errorf("watching %T, whose CRD is in Berth's manifests: %w", blank, err)
	}
	t.synced = synced
	return t, nil
}

func (t *Table[T]) watch(old, cur T) {
	var none T
	if cur == none {
		t.remove(old, true)
		return
	}
	if t.atStart != nil && !t.synced() {
		cur = t.atStart(cur)
	}
	t.put(cur, true)
	t.expected.Observe(cur.GetName(), cur.GetResourceVersion(), time.Now())
}

// Synced reports whether the first list has arrived.
func (t *Table[T]) Synced() bool { return t.synced() }

// learn takes in a reply, and expects the watch to confirm it.
func (t *Table[T]) learn(obj T) {
	if obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0 {
		t.remove(obj, false)
		return
	}
	obj.SetManagedFields(nil)
	obj.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{}) // So that a sharer leaves it alone.
	if t.put(obj, false) {
		t.expected.Expect(obj.GetName(), obj.GetResourceVersion(), time.Now())
	}
}

func (t *Table[T]) mark(from, next T) {
	t.recordCluster(next)
	if t.beforeWrite != nil {
		t.beforeWrite(from, next)
	}
}

// Create stores a new object, which must not be changed afterwards.
func (t *Table[T]) Create(ctx context.Context, obj T) error {
	var none T
	t.mark(none, obj)
	err := t.writer.Create(ctx, obj)
	if err == nil {
		t.learn(obj)
	} else if _, readErr := t.Reread(ctx, obj.GetName()); readErr == nil && apierrors.IsAlreadyExists(err) {
		return ErrChanged
	}
	return err
}

// Swap applies change to a copy of from, and stores it only if from is still the current version.
func (t *Table[T]) Swap(ctx context.Context, from T, change func(T)) (T, error) {
	next := clone(from)
	change(next)
	if equality.Semantic.DeepEqual(from, next) {
		return from, nil
	}
	t.mark(from, next)
	// One empty entry turns field tracking off. Nobody applies these objects, and it nearly doubles their size.
	next.SetManagedFields([]metav1.ManagedFieldsEntry{{}})
	if err := t.writer.Update(ctx, next); err != nil {
		return from, t.failed(ctx, from, err)
	}
	t.learn(next)
	return next, nil
}

// Update applies change to the current version of obj, again if another writer
// gets there first. It is for changes that hold whatever else has happened.
func (t *Table[T]) Update(ctx context.Context, obj T, change func(T)) (T, error) {
	var none T
	for range maxUpdates {
		current := t.Get(obj.GetName())
		if current == none || current.GetUID() != obj.GetUID() {
			break
		}
		if next, err := t.Swap(ctx, current, change); !errors.Is(err, ErrChanged) {
			return next, err
		}
	}
	return obj, ErrChanged
}

// CreateAll is Create for each of the objects.
func (t *Table[T]) CreateAll(ctx context.Context, objs []T) error {
	return work.All(objs, func(obj T) error { return t.Create(ctx, obj) })
}

// SwapAll is Swap for each of the objects. It is not atomic.
func (t *Table[T]) SwapAll(ctx context.Context, objs []T, change func(T)) error {
	return work.All(objs, func(obj T) error {
		_, err := t.Swap(ctx, obj, change)
		return err
	})
}

// Remove drops the object's finalizers and deletes it, if obj is still the current version.
func (t *Table[T]) Remove(ctx context.Context, obj T) error {
	obj, err := t.Swap(ctx, obj, func(o T) { o.SetFinalizers(nil) })
	if err != nil || obj.GetDeletionTimestamp() != nil {
		return err
	}
	exactly := client.Preconditions{UID: new(obj.GetUID()), ResourceVersion: new(obj.GetResourceVersion())}
	if err := t.writer.Delete(ctx, clone(obj), exactly); client.IgnoreNotFound(err) != nil {
		return t.failed(ctx, obj, err)
	}
	t.remove(obj, false)
	return nil
}

// failed reads the object again, since a write that failed may have lost a race or only its reply.
func (t *Table[T]) failed(ctx context.Context, obj T, err error) error {
	if _, readErr := t.Reread(ctx, obj.GetName()); readErr == nil && (apierrors.IsConflict(err) || apierrors.IsNotFound(err)) {
		return ErrChanged
	}
	return err
}

// Reread returns the object as the API server has it now, or nil.
func (t *Table[T]) Reread(ctx context.Context, name string) (T, error) {
	var none T
	known, obj := t.Get(name), clone(t.blank)
	switch err := t.live.Get(ctx, client.ObjectKey{Name: name}, obj); {
	case err == nil:
		t.learn(obj)
		return obj, nil
	case !apierrors.IsNotFound(err):
		return none, err
	case known != none:
		t.remove(known, false)
	}
	return none, nil
}

// CatchUp lists every object from the API server. A new leader needs its
// predecessor's last writes, and its own watch may be behind them.
func (t *Table[T]) CatchUp(ctx context.Context) error {
	for next := ""; ; {
		page, _ := t.list.DeepCopyObject().(client.ObjectList)
		if err := t.live.List(ctx, page, client.Limit(listPage), client.Continue(next)); err != nil {
			return err
		}
		err := meta.EachListItem(page, func(item runtime.Object) error {
			obj, _ := item.(T)
			t.learn(obj)
			return nil
		})
		if next = page.GetContinue(); next == "" || err != nil {
			return err
		}
	}
}

// Verify reads again the objects whose writes the watch has not confirmed in
// time. A watch that is re-listed never mentions one that came and went in the gap.
func (t *Table[T]) Verify(ctx context.Context) {
	var none T
	for _, name := range t.expected.Overdue(time.Now()) {
		obj := t.Get(name)
		if obj == none {
			continue
		}
		if _, err := t.Reread(ctx, name); err != nil {
			t.expected.Expect(name, obj.GetResourceVersion(), time.Now())
		}
	}
}

func clone[T Object](obj T) T {
	out, _ := obj.DeepCopyObject().(T)
	return out
}
