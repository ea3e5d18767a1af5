package eni

import (
	"cmp"
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/allocator/ec2"
	"berth.dev/berth/api/v1alpha1"
)

// A pod's ENI gets the connection tracking timeouts of its node's primary ENI, as from AWS's controller.
// EC2 cannot reset a timeout to its default, so an ENI with other timeouts than its node's is replaced.

// trackingAnnotation has the timeouts of a NodeRecord's primary ENI, or those that a Slot's ENI was created with.
// It is not a field, because older replicas drop the fields that they do not know.
// Without it, a NodeRecord's timeouts are unknown and a Slot's are the defaults.
const trackingAnnotation = "berth.dev/connection-tracking"

var defaultTracking = ec2.ConnectionTracking{}.String()

// StoredTracking returns the timeouts that are recorded on a Slot or NodeRecord.
func StoredTracking(meta *metav1.ObjectMeta) (_ ec2.ConnectionTracking, stored bool) {
	return ec2.ParseConnectionTracking(meta.Annotations[trackingAnnotation])
}

// SetSlotTracking records the timeouts that a Slot's ENI is created with.
func SetSlotTracking(slot *v1alpha1.Slot, tracking ec2.ConnectionTracking) {
	if tracking == (ec2.ConnectionTracking{}) {
		delete(slot.Annotations, trackingAnnotation)
	} else {
		metav1.SetMetaDataAnnotation(&slot.ObjectMeta, trackingAnnotation, tracking.String())
	}
}

// SetNodeTracking records the timeouts of an instance's primary ENI.
func SetNodeTracking(record *v1alpha1.NodeRecord, instance ec2.Instance) {
	metav1.SetMetaDataAnnotation(&record.ObjectMeta, trackingAnnotation, instance.ConnectionTracking.String())
}

// TrackingDiffers reports whether a Slot's ENI is known to have other timeouts than a node.
func TrackingDiffers(slot *v1alpha1.Slot, record *v1alpha1.NodeRecord) bool {
	// Each change to a node checks all its Slots, so the usual case is decided without parsing.
	if cmp.Or(slot.Annotations[trackingAnnotation], defaultTracking) == record.Annotations[trackingAnnotation] {
		return false
	}
	have, _ := StoredTracking(&slot.ObjectMeta)
	want, known := StoredTracking(&record.ObjectMeta)
	return slot.Status.Interface != "" && known && have != want
}

// TrackingFor returns the timeouts that a Slot's ENI should have: its node's, or else those of most nodes in its subnet.
func (m *Manager) TrackingFor(ctx context.Context, slot *v1alpha1.Slot) (ec2.ConnectionTracking, error) {
	record := m.RecordOf(slot.Status.Instance)
	if record == nil || !record.Status.Ready {
		return commonTracking(m.Records.Of(m.Resource()), slot.Spec.Subnet), nil
	}
	if tracking, known := StoredTracking(&record.ObjectMeta); known {
		return tracking, nil
	}
	instance, err := m.Describe(ctx, record.Instance())
	if err == nil {
		_, err = m.Records.Update(ctx, record, func(r *v1alpha1.NodeRecord) { SetNodeTracking(r, instance) })
	}
	return instance.ConnectionTracking, err
}

func commonTracking(records []*v1alpha1.NodeRecord, subnet string) (common ec2.ConnectionTracking) {
	counts := map[ec2.ConnectionTracking]int{}
	for _, record := range records {
		if tracking, known := StoredTracking(&record.ObjectMeta); known && record.Status.Ready && record.Status.Subnet == subnet {
			if counts[tracking]++; counts[tracking] > counts[common] {
				common = tracking
			}
		}
	}
	return common
}
