package allocator

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"berth.dev/berth/allocator/internal/ledger"
	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
)

// maxUnconfirmed bounds the holds, for one owner on one node, whose pods have
// not been seen stored. Quota is checked after admission, so a controller that
// is over it can ask again and again for pods that never come to be.
const maxUnconfirmed = 3

func joinHold(slot, token string) string { return slot + "/" + token }

// splitHold reads a pod's hold annotation. Both parts are empty unless it is well formed.
func splitHold(pod *corev1.Pod) (slot, token string) {
	slot, token, _ = strings.Cut(pod.Annotations[api.HoldAnnotation], "/")
	if token == "" || len(validation.IsDNS1123Subdomain(slot)) > 0 {
		return "", ""
	}
	return slot, token
}

// holdUnderToken holds a Slot for a pod that has no UID yet.
func (a *Allocator) holdUnderToken(ctx context.Context, c *claim, pod *corev1.Pod) *v1alpha1.Fault {
	c.holder = v1alpha1.Holder{Namespace: pod.Namespace, Token: rand.Text(), Owner: pod.Namespace}
	if controller := metav1.GetControllerOf(pod); controller != nil {
		c.holder.Owner = string(controller.UID)
	}

	// On reinvocation the pod carries the first call's token. Another webhook may have changed its groups since.
	if earlier, err := a.heldUnderToken(ctx, pod); err == nil && earlier.Status.Holder.UID == "" {
		if earlier.Status.Instance == c.Node.Name && c.matches(earlier) {
			c.holder.Token = earlier.Status.Holder.Token
			return a.holdSlot(ctx, c, false)
		}
		if p := a.providers[earlier.Spec.Resource]; p != nil {
			_ = giveBack(ctx, a.Slots, p, earlier) // or else it expires
		}
	}

	if load := a.loadOf(c.Node); load.bound >= c.Node.Status.Limit {
		return Faultf(api.NodeFull, "node %s already has the %d pods with %s that it can carry. Choose another node, or leave spec.nodeName to the scheduler",
			c.Node.Spec.Node, c.Node.Status.Limit, c.Spec.Resource)
	}
	key := c.Node.Name + "/" + c.holder.Owner
	defer a.unconfirmed.add(key, -1)
	if a.unconfirmed.add(key, 1)+a.countUnconfirmed(c) > maxUnconfirmed {
		return Faultf(api.Busy, "%d pods of the same owner have addresses held on node %s and are not stored yet", maxUnconfirmed, c.Node.Spec.Node)
	}
	return a.holdSlot(ctx, c, false)
}

func (a *Allocator) countUnconfirmed(c *claim) (n int) {
	for _, slot := range a.Slots.On(c.Node.Name) {
		if h := slot.Status.Holder; h != nil && h.Token != "" && h.Owner == c.holder.Owner && a.View.PodByHold(joinHold(slot.Name, h.Token)) == nil {
			n++
		}
	}
	return n
}

var errNoHold = errors.New("no address is held for this pod: remove the address annotation and " + api.HoldAnnotation + ", and create the pod again")

// heldUnderToken returns the Slot that the pod's hold annotation names. It reads live, as another replica may have just written it.
func (a *Allocator) heldUnderToken(ctx context.Context, pod *corev1.Pod) (*v1alpha1.Slot, error) {
	name, token := splitHold(pod)
	if name == "" {
		return nil, errNoHold
	}
	slot, err := a.Slots.Reread(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("cannot read Slot %s, so try again: %w", name, err)
	}
	if slot == nil || slot.Status.Holder == nil || slot.Status.Holder.Token != token || slot.Status.Holder.Namespace != pod.Namespace {
		return nil, errNoHold
	}
	return slot, nil
}

// Seal ties the hold that a new pod carries to its UID. An error means that the
// pod's annotations are not backed by a hold for this pod, node and groups.
func (a *Allocator) Seal(ctx context.Context, pod *corev1.Pod, resource api.Resource, groups api.GroupSet, dryRun bool) error {
	p := a.providers[resource]
	if p == nil || dryRun {
		return errNoHold
	}
	for {
		slot, err := a.heldUnderToken(ctx, pod)
		if err != nil {
			return err
		}
		if err := backs(p, slot, pod, groups); err != nil {
			return err
		}
		if err := a.seal(ctx, slot, pod); !errors.Is(err, ledger.ErrChanged) {
			return err
		}
	}
}

func backs(p Provider, slot *v1alpha1.Slot, pod *corev1.Pod, groups api.GroupSet) error {
	held, _ := p.Annotation(slot)
	carried, has := pod.Annotations[p.Resource().Annotation()]
	switch uid := slot.Status.Holder.UID; {
	case slot.Spec.Resource != p.Resource(), uid != "" && uid != pod.UID, has && carried != held:
		return errNoHold
	case slot.Status.Node != pod.Spec.NodeName:
		return fmt.Errorf("the address was held on node %s, and spec.nodeName changed afterwards: create the pod again", slot.Status.Node)
	case len(groups) > 0 && len(slot.Spec.Groups) > 0 && !slot.Spec.Groups.Equal(groups):
		return fmt.Errorf("the ENI was held with groups %s, and policy now gives %s: create the pod again", slot.Spec.Groups, groups)
	}
	return nil
}

func (a *Allocator) seal(ctx context.Context, slot *v1alpha1.Slot, pod *corev1.Pod) error {
	_, err := a.Slots.Swap(ctx, slot, func(s *v1alpha1.Slot) {
		s.Status.Holder.Name, s.Status.Holder.UID, s.Status.Holder.Since = pod.Name, pod.UID, metav1.NowMicro()
	})
	return err
}

// inFlight counts the holds that are being written, which the ledger does not show yet. The zero value is ready to use.
type inFlight struct {
	mu     sync.Mutex
	counts map[string]int
}

func (f *inFlight) add(key string, delta int) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.counts == nil {
		f.counts = map[string]int{}
	}
	n := f.counts[key] + delta
	if f.counts[key] = n; n == 0 {
		delete(f.counts, key)
	}
	return n
}
