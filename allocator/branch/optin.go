package branch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"berth.dev/berth/allocator"
	"berth.dev/berth/api"
	eniconfig "berth.dev/berth/api/eniconfig/v1alpha1"
	cninode "berth.dev/berth/api/vpcresources/v1alpha1"
	"berth.dev/berth/internal/cluster"
)

// +kubebuilder:rbac:groups=vpcresources.k8s.aws,resources=cninodes,verbs=list;watch;create;patch;delete
// +kubebuilder:rbac:groups=crd.k8s.amazonaws.com,resources=eniconfigs,verbs=list;watch

// awsCleanupFinalizer is left on CNINodes by AWS's controller, which is no longer there to remove it.
const awsCleanupFinalizer = "networking.k8s.aws/resource-cleanup"

// features is what a node's CNI has asked for.
type features struct {
	optedIn   bool
	eniConfig string
}

func (p *provider) featuresOf(node *corev1.Node) features {
	_, labelled := node.Labels[api.TrunkLabel]
	f := features{optedIn: labelled, eniConfig: node.Labels[api.ENIConfigLabel]}
	cniNode := p.cniNodes.Get("", node.Name)
	if cniNode == nil || inherited(cniNode, node) {
		return f
	}
	for _, feature := range cniNode.Spec.Features {
		switch feature.Name {
		case cninode.SecurityGroupsForPods:
			f.optedIn = true
		case cninode.CustomNetworking:
			f.eniConfig = cmp.Or(feature.Value, f.eniConfig)
		}
	}
	return f
}

// inherited reports whether a CNINode was made for an earlier Node of the same name.
func inherited(cniNode *cninode.CNINode, node *corev1.Node) bool {
	return slices.ContainsFunc(cniNode.OwnerReferences, func(o metav1.OwnerReference) bool { return o.Kind == "Node" && o.UID != node.UID })
}

// ensureCNINode gives the CNI an object of this Node's own to opt in through.
func (p *provider) ensureCNINode(ctx context.Context, node *corev1.Node) error {
	if p.awsLeaseLeft() > 0 {
		return nil // they are that controller's to make and remove
	}
	existing := p.cniNodes.Get("", node.Name)
	if existing != nil && (inherited(existing, node) || existing.DeletionTimestamp != nil) {
		return p.removeCNINode(ctx, existing)
	}
	if existing != nil {
		return nil
	}
	err := p.Client.Create(ctx, &cninode.CNINode{ObjectMeta: metav1.ObjectMeta{
		Name:            node.Name,
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID, Controller: new(true)}},
	}})
	if client.IgnoreAlreadyExists(err) == nil || meta.IsNoMatchError(err) {
		return nil // with no such CRD, the CNI is one that opts in by label
	}
	return fmt.Errorf("creating CNINode %s: %w", node.Name, err)
}

// releaseCNINodes lets go the deleted CNINodes that wait for AWS's controller. No node's job sees those whose Node is gone.
func (p *provider) releaseCNINodes(ctx context.Context) (err error) {
	for _, cniNode := range p.cniNodes.List() {
		if cniNode.DeletionTimestamp != nil && controllerutil.ContainsFinalizer(cniNode, awsCleanupFinalizer) && p.awsLeaseLeft() == 0 {
			err = errors.Join(err, p.removeCNINode(ctx, cniNode))
		}
	}
	return err
}

func (p *provider) removeCNINode(ctx context.Context, cached *cninode.CNINode) error {
	cniNode := cached.DeepCopy()
	if controllerutil.RemoveFinalizer(cniNode, awsCleanupFinalizer) {
		if err := p.Client.Patch(ctx, cniNode, client.MergeFromWithOptions(cached, client.MergeFromWithOptimisticLock{})); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	return client.IgnoreNotFound(p.Client.Delete(ctx, cniNode, client.Preconditions{UID: &cached.UID}))
}

func (p *provider) cniNodeChanged(old, cur *cninode.CNINode) {
	p.queueNode(p.View.Node(cmp.Or(cur, old).Name))
}

func (p *provider) eniConfigChanged(_, _ *eniconfig.ENIConfig) { p.queueNodes() }

func (p *provider) queueNodes() {
	for _, node := range p.View.Nodes() {
		p.queueNode(node)
	}
}

func (p *provider) queueNode(node *corev1.Node) {
	if id, _, ok := cluster.InstanceOf(node); ok {
		p.Jobs.Add(allocator.Job{Kind: allocator.NodeJob, Name: id})
	}
}
