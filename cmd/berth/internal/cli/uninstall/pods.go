package uninstall

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	"berth.dev/berth/cmd/berth/internal/cli/state"
	"berth.dev/berth/internal/cluster"
)

// parallel is how many writes are in flight at once.
const parallel = 16

// each calls do for every item, and returns the first error. It ignores NotFound.
func each[T any](ctx context.Context, items []T, do func(T) error) error {
	var group errgroup.Group
	group.SetLimit(parallel)
	for _, item := range items {
		if ctx.Err() != nil {
			break
		}
		group.Go(func() error { return client.IgnoreNotFound(do(item)) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// advertising returns the nodes on which Berth advertises resources, each with those resources.
func (inv *inventory) advertising() map[*corev1.Node][]api.Resource {
	resources, nodes := map[*corev1.Node][]api.Resource{}, inv.byInstance()
	for a := range inv.managed() {
		if node := nodes[a.instance]; node != nil {
			if _, advertised := node.Status.Capacity[a.resource.Name()]; advertised {
				resources[node] = append(resources[node], a.resource)
			}
		}
	}
	return resources
}

// withdraw removes each resource instead of setting it to zero. A kubelet that restarts kills the
// pods which do not fit its node, but ignores requests for a resource that the node does not list.
func (r *Removal) withdraw(ctx context.Context) error {
	inv, err := r.read(ctx, false)
	if err != nil {
		return err
	}
	resources := inv.advertising()
	return each(ctx, slices.Collect(maps.Keys(resources)), func(node *corev1.Node) (err error) {
		for _, resource := range resources[node] {
			patch := fmt.Appendf(nil, `{"status":{"capacity":{%[1]q:null},"allocatable":{%[1]q:null}}}`, resource)
			err = cmp.Or(err, r.cluster.Status().Patch(ctx, node, client.RawPatch(types.MergePatchType, patch)))
		}
		return err
	})
}

// replaceWaiting deletes pods that never started. A pod's request cannot be removed, but its replacement will have none.
func (r *Removal) replaceWaiting(ctx context.Context) error {
	pods, err := state.List[corev1.Pod](ctx, r.cluster)
	if err != nil {
		return err
	}
	r.Outcome.Waiting = names(state.Filter(pods, waitsWithoutController))
	return each(ctx, state.Filter(pods, replaceable), func(pod *corev1.Pod) error {
		return r.cluster.Delete(ctx, pod, client.Preconditions{UID: &pod.UID})
	})
}

// removeFinalizers patches through the status subresource. That avoids webhooks that change a pod's spec on every update, which would get the update refused.
func (r *Removal) removeFinalizers(ctx context.Context) error {
	const passes = 5
	patch := client.RawPatch(types.StrategicMergePatchType, fmt.Appendf(nil, `{"metadata":{"$deleteFromPrimitiveList/finalizers":[%q]}}`, api.PodFinalizer))
	for range passes {
		pods, err := state.List[corev1.Pod](ctx, r.cluster)
		pods = state.Filter(pods, hasFinalizer)
		if err != nil || len(pods) == 0 {
			return err
		}
		if err := each(ctx, pods, func(pod *corev1.Pod) error { return r.cluster.Status().Patch(ctx, pod, patch) }); err != nil {
			return err
		}
	}
	return fmt.Errorf("pods keep getting the finalizer %s: take it out of the workload's template, or stop the replica that adds it", api.PodFinalizer)
}

func hasFinalizer(pod *corev1.Pod) bool { return slices.Contains(pod.Finalizers, api.PodFinalizer) }

// waiting reports whether a pod still expects an address from Berth. With Berth gone it would never get one.
func waiting(pod *corev1.Pod) bool {
	return hasFinalizer(pod) && api.KindRequestedBy(pod) != nil && state.AddressOf(pod) == nil && pod.DeletionTimestamp == nil && !cluster.Finished(pod)
}

func replaceable(pod *corev1.Pod) bool { return waiting(pod) && metav1.GetControllerOf(pod) != nil }

func waitsWithoutController(pod *corev1.Pod) bool { return waiting(pod) && !replaceable(pod) }
