package ledger

import (
	"hash/maphash"
	"maps"
	"slices"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api/v1alpha1"
)

var shareSeed = maphash.MakeSeed()

// sharer lets the Slots of one instance share the memory of their equal fields, which is a third of a Slot's.
// It remembers one Slot for each hash of an instance, so a collision costs only the saving.
type sharer [8192]atomic.Pointer[v1alpha1.Slot]

// share changes a newly decoded Slot in place, because a copy would leave a gap of the same size in the heap.
// An informer transforms its first list twice, and others may be reading a Slot by then. Only a new one names its kind.
func (h *sharer) share(slot *v1alpha1.Slot) {
	if slot.Kind == "" {
		return
	}
	slot.TypeMeta = metav1.TypeMeta{}
	recent := &h[maphash.String(shareSeed, slot.Status.Instance)%uint64(len(h))]
	if other := recent.Load(); other != nil {
		shareFields(slot, other)
	}
	recent.Store(slot)
}

func shareFields(slot, other *v1alpha1.Slot) {
	if maps.Equal(slot.Annotations, other.Annotations) {
		slot.Annotations = other.Annotations
	}
	if slices.Equal(slot.Finalizers, other.Finalizers) {
		slot.Finalizers = other.Finalizers
	}
	if slices.Equal(slot.Spec.Groups, other.Spec.Groups) {
		slot.Spec.Groups = other.Spec.Groups
	}
	s, o := &slot.Status, &other.Status
	if s.Route != nil && o.Route != nil && *s.Route == *o.Route {
		s.Route = o.Route
	}
	same(&slot.Spec.Resource, other.Spec.Resource)
	same(&slot.Spec.Subnet, other.Spec.Subnet)
	same(&s.WrittenUID, slot.UID)
	same(&s.Instance, o.Instance)
	same(&s.Node, o.Node)
	same(&s.Interface, o.Interface)
	same(&s.Branch.IPv4, s.Address)
	same(&s.Branch.SubnetCIDR, o.Branch.SubnetCIDR)
	same(&s.Branch.Association.Instance, s.Instance)
	same(&s.Branch.Association.Trunk, o.Branch.Association.Trunk)
}

// same makes a field refer to the memory of an equal value.
func same[T comparable](field *T, value T) {
	if *field == value {
		*field = value
	}
}
