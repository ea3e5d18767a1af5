package cluster

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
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

const (
	discoveryInterval = 2 * time.Second
	discoveryTimeout  = 10 * time.Second
)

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
	o := &optional[T]{watched: newWatched(onChange), example: obj, kind: kind, rest: rest}
	o.watched.synced = o.synced.Load
	return o.watched, mgr.Add(o)
}

// optional runs an informer for as long as its kind exists. The manager's cache will not do:
// it waits for ever on a kind that has gone.
type optional[T client.Object] struct {
	watched *Watched[T]
	example T
	kind    schema.GroupVersionKind
	rest    rest.Interface
	synced  atomic.Bool
}

func (o *optional[T]) NeedLeaderElection() bool { return false }

func (o *optional[T]) Start(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		resource, err := o.discover(ctx)
		switch {
		case err != nil:
		case resource == "":
			o.empty()
		default:
			err = o.follow(ctx, resource)
		}
		if err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Cannot watch an optional kind; retrying", "kind", o.kind.Kind)
		}
	}, discoveryInterval)
	return nil
}

// discover returns the kind's resource name, or "" if the API server does not serve it.
func (o *optional[T]) discover(ctx context.Context) (string, error) {
	var list metav1.APIResourceList
	err := o.rest.Get().AbsPath("/apis", o.kind.Group, o.kind.Version).Timeout(discoveryTimeout).Do(ctx).Into(&list)
	if err != nil {
		return "", client.IgnoreNotFound(err)
	}
	for _, resource := range list.APIResources {
		if resource.Kind == o.kind.Kind && !strings.Contains(resource.Name, "/") {
			return resource.Name, nil
		}
	}
	return "", nil
}

// empty records that the kind is absent. It must not run beside follow.
func (o *optional[T]) empty() {
	var none T
	for _, obj := range o.watched.List() {
		o.watched.apply(obj, none)
	}
	o.synced.Store(true)
}

// follow returns when the kind has gone or the context ends.
func (o *optional[T]) follow(ctx context.Context, resource string) error {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	source := toolscache.NewListWatchFromClient(o.rest, resource, metav1.NamespaceAll, fields.Everything())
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
