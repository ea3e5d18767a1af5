package cluster

import (
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
)

// +kubebuilder:rbac:groups="",resources=pods;nodes;serviceaccounts;namespaces,verbs=get;list;watch
// +kubebuilder:rbac:groups=node.k8s.io,resources=runtimeclasses,verbs=get;list;watch

// The only ConfigMaps in the cache.
var (
	// BerthConfigMap holds Berth's own settings.
	BerthConfigMap = types.NamespacedName{Namespace: api.Namespace, Name: api.Name}
	// CNIConfigMap holds the settings that Berth shares with AWS's controller.
	CNIConfigMap = types.NamespacedName{Namespace: "kube-system", Name: "amazon-vpc-cni"}
)

// AWSLease is held by the leader of AWS's controller. It is the only Lease in the cache.
var AWSLease = types.NamespacedName{Namespace: "kube-system", Name: "cp-vpc-resource-controller"}

// CNIDaemonSet runs the VPC CNI. It is the only DaemonSet in the cache.
var CNIDaemonSet = types.NamespacedName{Namespace: "kube-system", Name: "aws-node"}

// CacheOptions returns the options for the manager that New and Watch are given.
// Such a cache does not copy the objects that it returns, even through the manager's client.
func CacheOptions() cache.Options { return cacheOptions(podTransform()) }

// ReaderCacheOptions is CacheOptions for a cache that is read with Get and List, which cannot read a PackedPod.
func ReaderCacheOptions() cache.Options { return cacheOptions(transform(StripPod)) }

func cacheOptions(pods toolscache.TransformFunc) cache.Options {
	return cache.Options{
		SyncPeriod:                   new(time.Duration(0)),
		DefaultUnsafeDisableDeepCopy: new(true),
		DefaultTransform:             cache.TransformStripManagedFields(),
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Pod{}:                                 {Transform: pods},
			&corev1.Node{}:                                {Transform: nodeTransform()},
			&corev1.ServiceAccount{}:                      {Transform: transform(stripServiceAccount)},
			&corev1.Namespace{}:                           {Transform: transform(stripNamespace)},
			&appsv1.DaemonSet{}:                           {Namespaces: map[string]cache.Config{CNIDaemonSet.Namespace: named(CNIDaemonSet.Name)}},
			&coordinationv1.Lease{}:                       {Namespaces: map[string]cache.Config{AWSLease.Namespace: named(AWSLease.Name)}},
			&admissionv1.MutatingWebhookConfiguration{}:   {Field: named(api.Name).FieldSelector},
			&admissionv1.ValidatingWebhookConfiguration{}: {Field: named(api.Name).FieldSelector},
			&corev1.ConfigMap{}: {Namespaces: map[string]cache.Config{
				BerthConfigMap.Namespace: named(BerthConfigMap.Name),
				CNIConfigMap.Namespace:   named(CNIConfigMap.Name),
			}},
		},
	}
}

// named selects one object by field, so that RBAC can allow list and watch for that name alone.
func named(name string) cache.Config {
	return cache.Config{FieldSelector: fields.OneTermEqualSelector("metadata.name", name)}
}

func transform[T client.Object](strip func(T) T) toolscache.TransformFunc {
	return func(in any) (any, error) {
		if obj, ok := in.(T); ok {
			return strip(obj), nil
		}
		return in, nil
	}
}
