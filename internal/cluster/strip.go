package cluster

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"

	"berth.dev/berth/api"
)

// addressResources returns the entries of a list that belong to a kind of address, or nil.
func addressResources(list corev1.ResourceList) corev1.ResourceList {
	names := make([]corev1.ResourceName, 0, 8)
	for i := range api.Kinds {
		names = append(names, api.Kinds[i].Resource.Name())
	}
	return only(list, names...)
}

func stripMeta(m *metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name:                       m.Name,
		Namespace:                  m.Namespace,
		UID:                        m.UID,
		ResourceVersion:            m.ResourceVersion,
		CreationTimestamp:          m.CreationTimestamp,
		DeletionTimestamp:          m.DeletionTimestamp,
		DeletionGracePeriodSeconds: m.DeletionGracePeriodSeconds,
		Labels:                     m.Labels,
	}
}

func stripNode(node *corev1.Node) *corev1.Node {
	out := &corev1.Node{
		ObjectMeta: stripMeta(&node.ObjectMeta),
		Spec: corev1.NodeSpec{
			ProviderID:    node.Spec.ProviderID,
			Taints:        node.Spec.Taints,
			Unschedulable: node.Spec.Unschedulable,
		},
		Status: corev1.NodeStatus{
			Capacity:    addressResources(node.Status.Capacity),
			Allocatable: addressResources(node.Status.Allocatable),
		},
	}
	if HasSharedENIs(node) {
		out.Annotations = only(node.Annotations, ENIConfigKey)
		if out.Status.Capacity == nil {
			out.Status.Capacity = corev1.ResourceList{}
		}
		out.Status.Capacity[corev1.ResourcePods] = node.Status.Capacity[corev1.ResourcePods]
	}
	return out
}

// nodeTransform strips nodes. Those of one instance type then have equal statuses, and share one.
func nodeTransform() toolscache.TransformFunc {
	statuses := new(recent[*corev1.NodeStatus])
	return transform(func(node *corev1.Node) *corev1.Node {
		out := stripNode(node)
		out.Status = *statuses.equal(new(out.Status))
		return out
	})
}

func stripServiceAccount(account *corev1.ServiceAccount) *corev1.ServiceAccount {
	return &corev1.ServiceAccount{ObjectMeta: stripMeta(&account.ObjectMeta)}
}

func stripNamespace(namespace *corev1.Namespace) *corev1.Namespace {
	out := &corev1.Namespace{ObjectMeta: stripMeta(&namespace.ObjectMeta)}
	out.Annotations = only(namespace.Annotations, api.AllowedGroupsAnnotation)
	return out
}

// only returns the entries of m that have one of the keys, or nil if there are none.
func only[M ~map[K]V, K comparable, V any](m M, keys ...K) M {
	var out M
	for _, key := range keys {
		if value, ok := m[key]; ok {
			if out == nil {
				out = M{}
			}
			out[key] = value
		}
	}
	return out
}
