package cluster

import (
	"context"
	"fmt"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// table reads one kind straight from its informer. The manager's client would copy each
// object's struct by reflection, which is too slow for a lookup made on every binding.
type table[T client.Object] struct {
	informer toolscache.SharedIndexInformer
}

// index makes an indexer from a function that gives the value under which an object is found. Empty leaves it out.
func index[T any](valueOf func(T) string) toolscache.IndexFunc {
	return func(obj any) ([]string, error) {
		if typed, ok := obj.(T); ok {
			if value := valueOf(typed); value != "" {
				return []string{value}, nil
			}
		}
		return nil, nil
	}
}

func newTable[T client.Object](ctx context.Context, mgr manager.Manager, obj T, indexers toolscache.Indexers) (table[T], error) {
	informer, err := mgr.GetCache().GetInformer(ctx, obj, cache.BlockUntilSynced(false))
	if err != nil {
		return table[T]{}, fmt.Errorf("watch %T: %w", obj, err)
	}
	shared, ok := informer.(toolscache.SharedIndexInformer)
	if !ok {
		return table[T]{}, fmt.Errorf("watch %T: the manager's cache must cover all namespaces", obj)
	}
	return table[T]{shared}, shared.AddIndexers(indexers)
}

func (t table[T]) get(namespace, name string) T {
	return lookUp[T](t.informer.GetStore(), namespace, name)
}

func (t table[T]) by(index, value string) []T {
	found, _ := t.informer.GetIndexer().ByIndex(index, value) // Fails only for an unknown index.
	return typed[T](found)
}

func (t table[T]) on(onChange func(old, cur T)) (synced func() bool) {
	return t.handle(handler(onChange))
}

func (t table[T]) handle(events toolscache.ResourceEventHandler) (synced func() bool) {
	registration, err := t.informer.AddEventHandler(events)
	if err != nil { // The manager has stopped.
		return func() bool { return false }
	}
	return registration.HasSynced
}

func lookUp[T client.Object](store toolscache.Store, namespace, name string) T {
	found, _, _ := store.GetByKey(toolscache.NewObjectName(namespace, name).String()) // In memory: cannot fail.
	return as[T](found)
}

func typed[T client.Object](objects []any) []T {
	out := make([]T, len(objects))
	for i, obj := range objects {
		out[i] = as[T](obj)
	}
	return out
}

// handler turns an informer's events into changes of one object, identified by its UID.
func handler[T client.Object](onChange func(old, cur T)) toolscache.ResourceEventHandlerFuncs {
	var none T
	return toolscache.ResourceEventHandlerFuncs{
		AddFunc: func(obj any) { onChange(none, as[T](obj)) },
		UpdateFunc: func(before, after any) {
			old, cur := as[T](before), as[T](after)
			switch {
			case old.GetUID() != cur.GetUID(): // Replaced while the watch was down.
				onChange(old, none)
				onChange(none, cur)
			case old.GetResourceVersion() != cur.GetResourceVersion():
				onChange(old, cur)
			}
		},
		DeleteFunc: func(obj any) {
			if missed, ok := obj.(toolscache.DeletedFinalStateUnknown); ok {
				obj = missed.Obj
			}
			if obj != nil {
				onChange(as[T](obj), none)
			}
		},
	}
}
