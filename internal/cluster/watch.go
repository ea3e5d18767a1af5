package cluster

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// Watched holds the objects of one kind. While its callback runs, it shows the change
// that the callback was called for, and no later change.
type Watched[T client.Object] struct {
	store    toolscache.Store
	onChange func(old, cur T)
	synced   func() bool
}

// Watch follows a kind that must be installed, on every replica, from when the manager starts.
// The callback may be nil.
func Watch[T client.Object](ctx context.Context, mgr manager.Manager, obj T, onChange func(old, cur T)) (*Watched[T], error) {
	w := newWatched(onChange)
	var err error
	w.synced, err = Follow(ctx, mgr, obj, nil, nil, w.apply)
	return w, err
}

// Follow is Watch for a caller that keeps the objects itself, and may have a version before the
// watch delivers it. If known is set and returns that version, the informer stores it instead of a second copy.
// Any other version first goes through shrink, if that is set. The result reports whether the callback has seen the first list.
func Follow[T client.Object](ctx context.Context, mgr manager.Manager, obj T, known func(name string) T, shrink func(T), onChange func(old, cur T)) (synced func() bool, err error) {
	informer, err := mgr.GetCache().GetInformer(ctx, obj, cache.BlockUntilSynced(false))
	if meta.IsNoMatchError(err) {
		return nil, fmt.Errorf("%w: install its CustomResourceDefinition by applying Berth's manifests", err)
	}
	if err != nil {
		return nil, fmt.Errorf("watch %T: %w", obj, err)
	}
	if shared, ok := informer.(toolscache.SharedIndexInformer); ok && known != nil {
		err = shared.SetTransform(transform(func(obj T) T {
			if own := known(obj.GetName()); client.Object(own) != client.Object(*new(T)) && own.GetUID() == obj.GetUID() && own.GetResourceVersion() == obj.GetResourceVersion() {
				return own
			}
			if obj.GetManagedFields() != nil {
				obj.SetManagedFields(nil)
			}
			if shrink != nil {
				shrink(obj)
			}
			return obj
		}))
	}
	registration, addErr := informer.AddEventHandler(handler(onChange))
	if err = errors.Join(err, addErr); err != nil {
		return nil, fmt.Errorf("watch %T: %w", obj, err)
	}
	return registration.HasSynced, nil
}

func newWatched[T client.Object](onChange func(old, cur T)) *Watched[T] {
	return &Watched[T]{store: toolscache.NewStore(toolscache.MetaNamespaceKeyFunc), onChange: onChange}
}

func (w *Watched[T]) apply(old, cur T) {
	// The store fails only on an object without metadata.
	if none := *new(T); client.Object(cur) == client.Object(none) {
		_ = w.store.Delete(old)
	} else {
		_ = w.store.Update(cur)
	}
	if w.onChange != nil {
		w.onChange(old, cur)
	}
}

// Get returns nil on a miss. The namespace is empty for a cluster-scoped kind.
func (w *Watched[T]) Get(namespace, name string) T { return lookUp[T](w.store, namespace, name) }

// List returns every object, in no order.
func (w *Watched[T]) List() []T { return typed[T](w.store.List()) }

// Synced reports whether the callback has seen the first list. Once true it stays true.
func (w *Watched[T]) Synced() bool { return w.synced() }
