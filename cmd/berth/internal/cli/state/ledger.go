package state

import (
	"cmp"
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/cluster"
)

// Ledger is Berth's stored state. It is empty where Berth allocates nothing.
type Ledger struct {
	Slots   []*v1alpha1.Slot
	Records []*v1alpha1.NodeRecord

	byName   map[string]*v1alpha1.NodeRecord
	byHolder map[types.UID][]*v1alpha1.Slot
	// spares has, by subnet, the Slots that take up an address and serve no pod.
	spares map[string][]*v1alpha1.Slot
}

// NewLedger indexes Slots and NodeRecords.
func NewLedger(slots []*v1alpha1.Slot, records []*v1alpha1.NodeRecord) Ledger {
	l := Ledger{Slots: slots, Records: records, byName: map[string]*v1alpha1.NodeRecord{}, byHolder: map[types.UID][]*v1alpha1.Slot{}, spares: map[string][]*v1alpha1.Slot{}}
	for _, slot := range slots {
		if holder := slot.Status.Holder; holder != nil {
			l.byHolder[holder.UID] = append(l.byHolder[holder.UID], slot)
		} else if slot.Status.Interface != "" && slot.Status.Phase != v1alpha1.Retiring {
			l.spares[slot.Spec.Subnet] = append(l.spares[slot.Spec.Subnet], slot)
		}
	}
	for _, record := range records {
		l.byName[record.Name] = record
	}
	return l
}

// ReadLedger lists the Slots and NodeRecords.
func ReadLedger(ctx context.Context, c *Cluster) (Ledger, error) {
	slots, slotsErr := List[v1alpha1.Slot](ctx, c)
	records, recordsErr := List[v1alpha1.NodeRecord](ctx, c)
	return NewLedger(slots, records), errors.Join(slotsErr, recordsErr)
}

// HeldBy returns the Slots that are held for a pod.
func (l Ledger) HeldBy(pod *corev1.Pod) []*v1alpha1.Slot { return l.byHolder[pod.UID] }

// ENIs returns the trunks, branches and shared ENIs that the ledger names.
func (l Ledger) ENIs() (ids []string) {
	for _, record := range l.Records {
		if record.Spec.Resource.Kind().OwnENI && record.Status.Interface != "" {
			ids = append(ids, record.Status.Interface)
		}
		for _, shared := range record.Status.SharedENIs {
			if shared.ID != "" {
				ids = append(ids, shared.ID)
			}
		}
	}
	for _, slot := range l.Slots {
		if slot.Spec.Resource.Kind().OwnENI && slot.Status.Interface != "" {
			ids = append(ids, slot.Status.Interface)
		}
	}
	return ids
}

// RecordOf returns a node's record for a kind of address, or nil.
func (l Ledger) RecordOf(node *corev1.Node, resource api.Resource) *v1alpha1.NodeRecord {
	id, _, _ := cluster.InstanceOf(node)
	if record := l.byName[v1alpha1.RecordName(resource, id)]; record != nil && record.Spec.Resource == resource {
		return record
	}
	return nil
}

// GroupsOf returns the groups that Berth last gave a Slot's ENI.
func GroupsOf(slot *v1alpha1.Slot) api.GroupSet {
	if regrouped := slot.Status.Branch.Regrouped; len(regrouped) > 0 {
		return regrouped
	}
	return slot.Spec.Groups
}

// Address is what a pod's annotation gives it.
type Address struct {
	Resource api.Resource `json:"resource"`
	IP       string       `json:"ip"`
	// ENI is the branch or shared ENI that has the pod's groups. Only a branch has a VLAN.
	ENI  string `json:"eni,omitempty"`
	VLAN int32  `json:"vlan,omitempty"`
}

// AddressOf returns nil for a pod with no annotation that the CNI could read. Unlike api.AddressOf it
// ignores what the pod requests, so that uninstall never removes an address that a pod names.
func AddressOf(pod *corev1.Pod) *Address {
	for _, kind := range api.Kinds {
		if value := pod.Annotations[kind.Resource.Annotation()]; value != "" {
			if a := kind.Parse(value); a != (api.Address{}) && kind.OwnENI {
				return &Address{kind.Resource, a.IP, a.ENI, a.VLAN}
			} else if a.IP != "" {
				return &Address{Resource: kind.Resource, IP: a.IP, ENI: a.SharedENI}
			}
		}
	}
	return nil
}

// ENIOf returns the ID of a pod's branch or shared ENI, or "".
func ENIOf(pod *corev1.Pod) string { return cmp.Or(AddressOf(pod), &Address{}).ENI }

// AddressInUse is AddressOf, but returns nil for a pod that has Ended.
func AddressInUse(pod *corev1.Pod) *Address {
	if Ended(pod) {
		return nil
	}
	return AddressOf(pod)
}

// Ended reports whether a pod has stopped or been force-deleted, and so no longer needs an address.
func Ended(pod *corev1.Pod) bool {
	forced := pod.DeletionGracePeriodSeconds != nil && *pod.DeletionGracePeriodSeconds == 0
	return cluster.Finished(pod) || pod.DeletionTimestamp != nil && (forced || pod.Spec.NodeName == "")
}
