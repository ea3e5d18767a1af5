package outagepolicy

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/cluster"
	"berth.dev/berth/internal/policies"
	"berth.dev/berth/internal/settings"
	"berth.dev/berth/policy"
)

// +kubebuilder:rbac:groups=admissionregistration.k8s.io,resources=mutatingwebhookconfigurations;validatingwebhookconfigurations,verbs=list;watch;patch,resourceNames=berth

const (
	// writeInterval limits writes, because each makes every API server reload the configuration.
	writeInterval = time.Second
	writeTimeout  = 10 * time.Second
)

// Keeper writes each entry's rules and namespaceSelector. The manifests leave both out, so
// applying them again changes nothing.
type Keeper struct {
	client   client.Client
	view     *cluster.View
	policies *policies.Store
	settings *settings.Store
	leading  func() bool
	webhooks *cluster.Watched[*admissionv1.ValidatingWebhookConfiguration]
	mutating *cluster.Watched[*admissionv1.MutatingWebhookConfiguration]
	changed  chan struct{}
	listener atomic.Pointer[func()]
}

// New returns a Keeper, which must be started on the leader after the policies have been listed.
func New(ctx context.Context, mgr manager.Manager, view *cluster.View, store *policies.Store, config *settings.Store, leading func() bool) (_ *Keeper, err error) {
	k := &Keeper{
		client: client.WithFieldOwner(mgr.GetClient(), api.Name), view: view, policies: store, settings: config, leading: leading,
		changed: make(chan struct{}, 1),
	}
	store.OnChange(func(string) { k.wake() })
	store.OnClusterChange(k.wake)
	config.OnChange(k.wake)
	k.mutating, err = cluster.Watch(ctx, mgr, &admissionv1.MutatingWebhookConfiguration{}, func(_, _ *admissionv1.MutatingWebhookConfiguration) { k.wake() })
	if err != nil {
		return nil, err
	}
	k.webhooks, err = cluster.Watch(ctx, mgr, &admissionv1.ValidatingWebhookConfiguration{}, func(_, _ *admissionv1.ValidatingWebhookConfiguration) {
		k.wake()
		if listener := k.listener.Load(); listener != nil {
			(*listener)()
		}
	})
	return k, err
}

// InEffect reports whether the stored configuration has the entries that a cluster policy needs.
func (k *Keeper) InEffect(c *policy.ClusterPolicy) bool {
	return InEffect(k.webhooks.Get("", api.Name), c, k.policies.ClusterPolicies(), k.settings.Get().Enforcement)
}

// OnChange sets the one function that is called when the configuration has changed. It must not block.
func (k *Keeper) OnChange(listener func()) { k.listener.Store(&listener) }

func (k *Keeper) wake() {
	select {
	case k.changed <- struct{}{}:
	default:
	}
}

// Start works until the context ends.
func (k *Keeper) Start(ctx context.Context) error {
	writes := rate.NewLimiter(rate.Every(writeInterval), 1)
	// Reading an index each second costs less than a callback for every change to a pod.
	poll := time.Tick(writeInterval)
	var refused []string
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-k.changed:
		case <-poll:
			if slices.Equal(refused, k.view.NamespacesWithRefusedPods()) {
				continue
			}
		}
		refused = k.view.NamespacesWithRefusedPods()
		if k.patch(refused) == nil || writes.Wait(ctx) != nil {
			continue
		}
		if err := k.write(ctx, refused); client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Cannot update the webhook entries that fail closed; trying again")
		}
		k.wake() // Check again until the watch shows that the entry is up to date.
	}
}

func (k *Keeper) write(ctx context.Context, refused []string) error {
	change := k.patch(refused)
	if change == nil || !k.leading() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	// A strategic patch names only the fields that change, so it keeps fields that a newer API server has added.
	return k.client.Patch(ctx, change.to, client.StrategicMergeFrom(change.from, client.MergeFromWithOptimisticLock{}))
}

type patch struct{ from, to client.Object }

// patch returns the next change to make, or nil. It leaves out an entry that an overlay has removed.
func (k *Keeper) patch(refused []string) *patch {
	from := k.webhooks.Get("", api.Name)
	to := from.DeepCopy()
	if entry := Find(to); entry != nil {
		listed := scopeOf(Wanted(k.policies.Namespaces(), k.policies.Enforces), "pods").apply(&entry.Rules, &entry.NamespaceSelector)
		if require(to, k.policies.ClusterPolicies(), k.settings.Get().Enforcement) || listed {
			return &patch{from, to}
		}
	}
	mutating := k.mutating.Get("", api.Name)
	if to := mutating.DeepCopy(); coverBindings(to, Wanted(refused, k.policies.Enforces)) {
		return &patch{mutating, to}
	}
	return nil
}
