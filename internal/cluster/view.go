// Package cluster is Berth's cached view of Kubernetes.
//
// Objects are stripped to the fields that Berth reads and are handed out
// without a copy. Never change one, decode into one (as a client's Patch does)
// or send one back in an Update.
//
// Change callbacks get a nil old for an object that was added and a nil cur for
// one that was deleted. An object replaced under its name is a deletion and an
// addition. Each callback runs on a goroutine of its own, one change at a time,
// and starts with an addition for everything that exists.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"berth.dev/berth/api"
)

const (
	byNode     = "berth:node"
	byHold     = "berth:hold"
	byAgent    = "berth:agent"
	byIP       = "berth:ip"
	byRefusal  = "berth:refusal"
	byInstance = "berth:instance"
)

// View reads the built-in kinds. It is safe for concurrent use.
type View struct {
	live       client.Reader
	packer     Packer
	pods       table[*corev1.Pod]
	nodes      table[*corev1.Node]
	accounts   table[*corev1.ServiceAccount]
	namespaces table[*corev1.Namespace]
	runtimes   table[*nodev1.RuntimeClass]
}

// New returns the view of a manager made with CacheOptions. It fills once the manager starts.
func New(ctx context.Context, mgr manager.Manager) (*View, error) {
	v := &View{live: mgr.GetAPIReader()}
	var errs [5]error
	v.pods, errs[0] = newTable(ctx, mgr, &corev1.Pod{}, toolscache.Indexers{
		byNode: index(nodeOfRequester), byAgent: index(nodeOfAgent), byIP: index(ipGroupOf), byRefusal: index(namespaceIfRefused),
		byHold: index(func(pod *PackedPod) string { return pod.annotation(api.HoldAnnotation) }),
	})
	v.nodes, errs[1] = newTable(ctx, mgr, &corev1.Node{}, toolscache.Indexers{
		byInstance: index(func(node *corev1.Node) string { id, _, _ := InstanceOf(node); return id }),
	})
	v.accounts, errs[2] = newTable(ctx, mgr, &corev1.ServiceAccount{}, nil)
	v.namespaces, errs[3] = newTable(ctx, mgr, &corev1.Namespace{}, nil)
	v.runtimes, errs[4] = newTable(ctx, mgr, &nodev1.RuntimeClass{}, nil)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	return v, nil
}

func nodeOfRequester(pod *PackedPod) string {
	// A kind without an extended resource is requested by an annotation.
	if api.KindRequestedBy(pod.rest) != nil || pod.annotation(api.NetworkAnnotation) != "" && api.KindRequestedBy(pod.Pod()) != nil {
		return pod.node.Value()
	}
	return ""
}

// Ready fails until every kind has been listed.
func (v *View) Ready(*http.Request) error {
	var waiting string
	switch {
	case !v.pods.informer.HasSynced():
		waiting = "pods"
	case !v.nodes.informer.HasSynced():
		waiting = "nodes"
	case !v.accounts.informer.HasSynced():
		waiting = "service accounts"
	case !v.namespaces.informer.HasSynced():
		waiting = "namespaces"
	case !v.runtimes.informer.HasSynced():
		waiting = "runtime classes"
	default:
		return nil
	}
	return fmt.Errorf("waiting for the first list of %s", waiting)
}

// ClusterID returns the UID of Namespace kube-system, which no other cluster has. It is empty until Ready.
func (v *View) ClusterID() string {
	if namespace := v.namespaces.get("", metav1.NamespaceSystem); namespace != nil {
		return string(namespace.UID)
	}
	return ""
}

// Pod returns nil on a miss, which does not prove that the pod is gone: see LivePod.
func (v *View) Pod(namespace, name string) *corev1.Pod { return v.pods.get(namespace, name) }

// Pack returns a pod in little memory, and in none of its own if the cache has this version.
func (v *View) Pack(pod *corev1.Pod) *PackedPod {
	found, _, _ := v.pods.informer.GetStore().GetByKey(toolscache.MetaObjectToName(pod).String()) // In memory: cannot fail.
	if cached, ok := found.(*PackedPod); ok && cached.uid == pod.UID && cached.version == pod.ResourceVersion {
		return cached
	}
	return v.packer.Pack(pod)
}

// EachAddressedPod yields the pods that request an address, or have Berth's finalizer or an annotation that it reads, in no order.
func (v *View) EachAddressedPod() iter.Seq[*corev1.Pod] {
	return func(yield func(*corev1.Pod) bool) {
		for _, obj := range v.pods.informer.GetStore().List() {
			if pod, ok := obj.(*PackedPod); ok && pod.concernsBerth() && !yield(pod.Pod()) {
				return
			}
		}
	}
}

// AddressedPods collects EachAddressedPod, which takes much memory in a large cluster.
func (v *View) AddressedPods() []*corev1.Pod { return slices.Collect(v.EachAddressedPod()) }

// PodsOn returns the node's pods that request an address, finished ones too, in no order.
func (v *View) PodsOn(node string) []*corev1.Pod { return v.pods.by(byNode, node) }

// EachPodIn yields all of a namespace's pods, in no order.
func (v *View) EachPodIn(namespace string) iter.Seq[*corev1.Pod] {
	return func(yield func(*corev1.Pod) bool) {
		found, _ := v.pods.informer.GetIndexer().ByIndex(toolscache.NamespaceIndex, namespace) // Fails only for an unknown index.
		for _, obj := range found {
			if !yield(as[*corev1.Pod](obj)) {
				return
			}
		}
	}
}

// PodsIn collects EachPodIn.
func (v *View) PodsIn(namespace string) []*corev1.Pod { return slices.Collect(v.EachPodIn(namespace)) }

// PodByHold returns the pod with this value of api.HoldAnnotation, or nil. If a copy of the pod
// has the value too, it returns the older pod.
func (v *View) PodByHold(value string) *corev1.Pod {
	var oldest *corev1.Pod
	for _, pod := range v.pods.by(byHold, value) {
		if oldest == nil || pod.CreationTimestamp.Before(&oldest.CreationTimestamp) {
			oldest = pod
		}
	}
	return oldest
}

// Node returns nil on a miss.
func (v *View) Node(name string) *corev1.Node { return v.nodes.get("", name) }

// Nodes returns every node, in no order.
func (v *View) Nodes() []*corev1.Node { return typed[*corev1.Node](v.nodes.informer.GetStore().List()) }

// Namespaces returns every namespace, in no order.
func (v *View) Namespaces() []*corev1.Namespace {
	return typed[*corev1.Namespace](v.namespaces.informer.GetStore().List())
}

// NodeOf returns the node of an instance, or nil. If the instance has registered again under
// another name, it returns the newer node.
func (v *View) NodeOf(instanceID string) *corev1.Node {
	nodes := v.nodes.by(byInstance, instanceID)
	if len(nodes) == 0 {
		return nil
	}
	return slices.MaxFunc(nodes, func(a, b *corev1.Node) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
}

// OnPod adds a change callback. The result reports whether it has seen the first list.
func (v *View) OnPod(onChange func(old, cur *corev1.Pod)) (synced func() bool) {
	return v.pods.on(onChange)
}

// OnAddressedPod is OnPod, but reports the arrival only of pods that EachAddressedPod yields. That spares unpacking the others.
func (v *View) OnAddressedPod(onChange func(old, cur *corev1.Pod)) (synced func() bool) {
	events := handler(onChange)
	events.AddFunc = func(obj any) {
		if pod, ok := obj.(*PackedPod); ok && pod.concernsBerth() {
			onChange(nil, pod.Pod())
		}
	}
	return v.pods.handle(events)
}

// OnNode is OnPod for nodes.
func (v *View) OnNode(onChange func(old, cur *corev1.Node)) (synced func() bool) {
	return v.nodes.on(onChange)
}

// OnServiceAccount is OnPod for service accounts.
func (v *View) OnServiceAccount(onChange func(old, cur *corev1.ServiceAccount)) (synced func() bool) {
	return v.accounts.on(onChange)
}

// OnNamespace is OnPod for namespaces.
func (v *View) OnNamespace(onChange func(old, cur *corev1.Namespace)) (synced func() bool) {
	return v.namespaces.on(onChange)
}
