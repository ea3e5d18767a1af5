package kubelet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// leaseInterval is twice a real kubelet's, to spare a small control plane.
// The node controller waits at least 40 seconds.
const leaseInterval = 20 * time.Second

var cniNodes = schema.GroupVersionResource{Group: "vpcresources.k8s.aws", Version: "v1alpha1", Resource: "cninodes"}

// nodeHandler serves Nodes and CNINodes, which share names.
func (k *Kubelet) nodeHandler() cache.ResourceEventHandler {
	enqueue := func(obj any) { k.nodeQueue.Add(obj.(metav1.Object).GetName()) }
	return cache.ResourceEventHandlerFuncs{AddFunc: enqueue, UpdateFunc: func(_, obj any) { enqueue(obj) }}
}

func (k *Kubelet) syncNode(ctx context.Context, name string) error {
	n := k.node(name)
	if n == nil || n.removed.Load() || !k.running(n.InstanceID) {
		return nil
	}
	obj, _, _ := k.nodeInformer.GetStore().GetByKey(name)
	current, ok := obj.(*corev1.Node)
	if !ok || current.UID != n.uid {
		return nil
	}
	return errors.Join(k.optIn(ctx, n), k.keepLease(ctx, n), k.keepReady(ctx, current))
}

func (k *Kubelet) keepLease(ctx context.Context, n *node) error {
	if time.Now().After(n.renewAt) {
		if err := k.renewLease(ctx, n); err != nil {
			return err
		}
		n.renewAt = time.Now().Add(leaseInterval)
	}
	k.nodeQueue.AddAfter(n.Name, time.Until(n.renewAt))
	return nil
}

func (k *Kubelet) renewLease(ctx context.Context, n *node) error {
	leases, now := k.client.CoordinationV1().Leases(corev1.NamespaceNodeLease), metav1.NowMicro()
	patch := fmt.Appendf(nil, `{"spec":{"renewTime":%q}}`, now.UTC().Format(metav1.RFC3339Micro))
	_, err := leases.Patch(ctx, n.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if !apierrors.IsNotFound(err) {
		return err
	}
	_, err = leases.Create(ctx, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Name:            n.Name,
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: n.Name, UID: n.uid}},
		},
		Spec: coordinationv1.LeaseSpec{HolderIdentity: &n.Name, LeaseDurationSeconds: new(int32(40)), RenewTime: &now},
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// keepReady undoes the node controller's verdict after an outage.
func (k *Kubelet) keepReady(ctx context.Context, current *corev1.Node) error {
	if !slices.ContainsFunc(current.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
	}) {
		return nil
	}
	return ignoreGone(k.patchNodeStatus(ctx, current.Name, nodeStatus{Conditions: readyConditions()}))
}

// optIn adds the node's features to its CNINode. Like the CNI, it never creates one.
func (k *Kubelet) optIn(ctx context.Context, n *node) error {
	obj, _, _ := k.cniNodeInformer.GetStore().GetByKey(n.Name)
	cniNode, ok := obj.(*unstructured.Unstructured)
	if !ok || n.windows {
		return nil
	}
	features, _, _ := unstructured.NestedSlice(cniNode.Object, "spec", "features")
	had := len(features)
	if n.ENIConfig != "" {
		features = withFeature(features, "CustomNetworking", n.ENIConfig)
	}
	if !n.NoOptIn {
		features = withFeature(features, "SecurityGroupsForPods", "")
	}
	if len(features) == had {
		return nil
	}
	patch := unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"features": features}}}
	patch.SetResourceVersion(cniNode.GetResourceVersion())
	body, err := patch.MarshalJSON()
	if err != nil {
		return err
	}
	_, err = k.dynamic.Resource(cniNodes).Patch(ctx, n.Name, types.MergePatchType, body, metav1.PatchOptions{})
	return ignoreGone(err)
}

func withFeature(features []any, name, value string) []any {
	if slices.ContainsFunc(features, func(f any) bool {
		feature, _ := f.(map[string]any)
		return feature["name"] == name
	}) {
		return features
	}
	feature := map[string]any{"name": name}
	if value != "" {
		feature["value"] = value
	}
	return append(features, feature)
}

func ignoreGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
