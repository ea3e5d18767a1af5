// Package state reads what the commands need from a cluster, into plain values. The commands then decide without I/O.
package state

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/internal/cluster"
	"berth.dev/berth/internal/scheme"
)

const (
	pageSize       = 500
	connectTimeout = 10 * time.Second
)

// Cluster is a connection to an API server.
type Cluster struct {
	client.Client

	Config  *rest.Config
	Version *version.Info
	// watched, if set, answers lists.
	watched client.Reader
}

// Connect fails quickly if the API server does not answer.
func Connect(ctx context.Context, config *rest.Config) (*Cluster, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.WarningHandlerWithContext = -1, rest.NoWarnings{}
	discoverer, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	c := &Cluster{Config: config}
	if c.Version, err = discoverer.ServerVersionWithContext(ctx); err != nil {
		if request, ok := errors.AsType[*url.Error](err); ok {
			err = request.Err
		}
		return nil, fmt.Errorf("cannot reach the cluster at %s: %w; check --kubeconfig and --context, and that kubectl version works", config.Host, err)
	}
	c.Client, err = client.New(config, client.Options{Scheme: scheme.New()})
	return c, err
}

// Watch makes lists come from watches until ctx ends, so that repeating them costs the API server nothing.
func (c *Cluster) Watch(ctx context.Context) error {
	config := rest.CopyConfig(c.Config)
	config.Timeout = 0
	options := cluster.ReaderCacheOptions()
	options.Scheme, options.Mapper = c.Scheme(), c.RESTMapper()
	watched, err := cache.New(config, options)
	if err != nil {
		return err
	}
	go func() { _ = watched.Start(ctx) }() // It fails only if started twice.
	watched.WaitForCacheSync(ctx)
	c.watched = watched
	return nil
}

// Unwatched returns the cluster without its watches. A watch would hang on a kind that the user may not list.
func (c *Cluster) Unwatched() *Cluster {
	return &Cluster{Client: c.Client, Config: c.Config, Version: c.Version}
}

// Absent reports whether an error means that an object, or its whole kind, is not there.
func Absent(err error) bool { return apierrors.IsNotFound(err) || meta.IsNoMatchError(err) }

// pointer is satisfied by *T where that is a Kubernetes object.
type pointer[T any] interface {
	*T
	client.Object
}

// Find reads each object by its name, and returns those that exist.
func Find[O client.Object](ctx context.Context, c *Cluster, objects ...O) (found []O, err error) {
	for _, object := range objects {
		if err := c.Get(ctx, client.ObjectKeyFromObject(object), object); err == nil {
			found = append(found, object)
		} else if !Absent(err) {
			return nil, err
		}
	}
	return found, nil
}

// Get returns nil, nil for an object that is absent.
func Get[T any, P pointer[T]](ctx context.Context, c *Cluster, namespace, name string) (*T, error) {
	object := new(T)
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, P(object)); Absent(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return object, nil
}

// CheckNamespace fails for a namespace that is known not to exist. "" stands for all.
func CheckNamespace(ctx context.Context, c *Cluster, namespace string) error {
	if namespace == "" {
		return nil
	}
	if found, err := Get[corev1.Namespace](ctx, c, "", namespace); found == nil && err == nil {
		return errors.New("there is no namespace " + namespace + ": correct -n, or leave it out for all")
	}
	return nil
}

// List pages through the objects of a kind. A kind that the cluster lacks has none.
func List[T any, P pointer[T]](ctx context.Context, c *Cluster, options ...client.ListOption) ([]*T, error) {
	return listAs[T, P](ctx, c, func(item *T) *T {
		object := P(new(*item))
		object.SetManagedFields(nil)
		return object
	}, options...)
}

// StrippedPods is List for the pods that keep, if set, accepts, with only the fields that a replica caches. It needs far less memory.
func StrippedPods(ctx context.Context, c *Cluster, keep func(*corev1.Pod) bool, options ...client.ListOption) ([]*corev1.Pod, error) {
	return listAs(ctx, c, func(item *corev1.Pod) *corev1.Pod {
		if keep != nil && !keep(item) {
			return nil
		}
		return cluster.StripPod(item)
	}, options...)
}

// listAs keeps what copyOf returns for each object, unless that is nil. A pointer to the object itself would keep its whole page.
func listAs[T any, P pointer[T]](ctx context.Context, c *Cluster, copyOf func(*T) *T, options ...client.ListOption) ([]*T, error) {
	kind, err := c.GroupVersionKindFor(P(new(T)))
	if err != nil {
		return nil, err
	}
	var all []*T
	for next := ""; ; {
		empty, err := c.Scheme().New(kind.GroupVersion().WithKind(kind.Kind + "List"))
		if err != nil {
			return nil, err
		}
		page := empty.(client.ObjectList)
		if c.watched != nil {
			err = c.watched.List(ctx, page, options...)
		} else {
			err = c.List(ctx, page, append(options, client.Limit(pageSize), client.Continue(next))...)
		}
		if Absent(err) {
			return nil, nil
		}
		if err == nil {
			err = meta.EachListItem(page, func(item runtime.Object) error {
				if object := copyOf(item.(P)); object != nil {
					all = append(all, object)
				}
				return nil
			})
		}
		if err != nil {
			return nil, fmt.Errorf("list each %s: %w", kind.Kind, err)
		}
		if next = page.GetContinue(); next == "" || c.watched != nil {
			return all, nil
		}
	}
}

// Notes are what a command could not see. With them it still works for a user who may read only part of a cluster.
type Notes []string

// Add adds a note.
func (n *Notes) Add(format string, args ...any) { *n = append(*n, fmt.Sprintf(format, args...)) }

// Tolerate turns a Forbidden error into a note, and returns any other error.
func (n *Notes) Tolerate(what string, err error) error {
	const hidden = "The results are incomplete, because you may not read: "
	if apierrors.IsForbidden(err) {
		if i := slices.IndexFunc(*n, func(note string) bool { return strings.HasPrefix(note, hidden) }); i < 0 {
			n.Add("%s%s.", hidden, what)
		} else if !strings.HasSuffix((*n)[i], what+".") {
			(*n)[i] = strings.TrimSuffix((*n)[i], ".") + ", " + what + "."
		}
		return nil
	}
	return err
}

// Filter returns the items that keep accepts, in a new slice.
func Filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}

// Pause waits, unless the context ends first.
func Pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
