package cluster

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// absentInterval is how often an absent kind is looked for.
const absentInterval = 2 * time.Second

// WatchOptional is Watch for a custom kind whose definition may be absent, come later or be
// deleted. An absent kind has no objects, and counts as synced.
func WatchOptional[T client.Object](_ context.Context, mgr manager.Manager, obj T, onChange func(old, cur T)) (*Watched[T], error) {
	kind, err := apiutil.GVKForObject(obj, mgr.GetScheme())
	if err != nil {
		return nil, err
	}
	rest, err := apiutil.RESTClientForGVK(kind, false, false, mgr.GetConfig(), serializer.NewCodecFactory(mgr.GetScheme()), mgr.GetHTTPClient())
	if err != nil {
		return nil, fmt.Errorf("watch %s: %w", kind.Kind, err)
	}
	plural, _ := meta.UnsafeGuessKindToResource(kind) // right for each kind in api/
	o := &optional[T]{watched: newWatched(onChange), example: obj, resource: plural.Resource, rest: rest, others: mgr.GetCache()}
	o.watched.synced = o.synced.Load
	return o.watched, mgr.Add(o)
}

// optional runs an informer for as long as its kind exists. The manager's cache cannot be used:
// it waits for ever for a kind whose CRD was deleted.
type optional[T client.Object] struct {
	watched  *Watched[T]
	example  T
	resource string
	rest     rest.Interface
	others   cache.Cache
	synced   atomic.Bool
}

func (o *optional[T]) NeedLeaderElection() bool { return false }

// GetCache makes the manager start this informer with its own, and not after they have synced.
func (o *optional[T]) GetCache() cache.Cache { return o.others }

// Start learns that a kind is absent by listing it, not from discovery. An API server that is
// starting can serve a kind that its discovery does not show yet.
func (o *optional[T]) Start(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := o.follow(ctx); err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Cannot watch an optional kind; retrying", "resource", o.resource)
		}
	}, absentInterval)
	return nil
}

// empty records that the kind is absent. It must not run at the same time as follow.
func (o *optional[T]) empty() {
	var none T
	for _, obj := range o.watched.List() {
		o.watched.apply(obj, none)
	}
	o.synced.Store(true)
}

// follow returns when the kind is found absent or the context ends.
func (o *optional[T]) follow(ctx context.Context) error {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	source := toolscache.NewListWatchFromClient(o.rest, o.resource, metav1.NamespaceAll, fields.Everything())
	informer := toolscache.NewSharedInformer(source, o.example, 0)
	if err := informer.SetTransform(cache.TransformStripManagedFields()); err != nil {
		return err
	}
	if err := informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *toolscache.Reflector, err error) {
		if apierrors.IsNotFound(err) {
			stop()
			return
		}
		toolscache.DefaultWatchErrorHandler(ctx, r, err)
	}); err != nil {
		return err
	}
	registration, err := informer.AddEventHandler(handler(o.watched.apply))
	if err != nil {
		return err
	}
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(watching) })
	select {
	case <-registration.HasSyncedChecker().Done():
		o.synced.Store(true)
	case <-watching.Done():
	}
	running.Wait()
	if ctx.Err() == nil {
		o.empty()
	}
	return nil
}
