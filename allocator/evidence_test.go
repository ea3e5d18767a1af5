package allocator

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
)

func TestCorrectionFor(t *testing.T) {
	pod := &corev1.Pod{}
	ready, held, cooling := v1alpha1.SlotStatus{Phase: v1alpha1.Ready}, v1alpha1.SlotStatus{Phase: v1alpha1.Held}, v1alpha1.SlotStatus{Phase: v1alpha1.Cooling}
	for name, c := range map[string]struct {
		status v1alpha1.SlotStatus
		evidence
		want correction
	}{
		"a spare that no pod names":             {ready, evidence{}, noCorrection},
		"held by the pod that has it":           {held, evidence{confirmed: true}, noCorrection},
		"shared, and held by one of the two":    {held, evidence{confirmed: true, user: pod}, noCorrection},
		"a spare that a pod has":                {ready, evidence{user: pod}, removeSlot},
		"held for one pod, and used by another": {held, evidence{user: pod}, removeSlot},
		"retiring, and used by a pod":           {v1alpha1.SlotStatus{Phase: v1alpha1.Retiring}, evidence{user: pod}, removeSlot},
		"restored, and used by a pod":           {ready, evidence{restored: true, user: pod}, removeSlot},
		"the second Slot of an address":         {ready, evidence{duplicate: true}, removeSlot},
		"another cluster's":                     {held, evidence{otherCluster: true, confirmed: true}, removeSlot},
		"a restored spare":                      {ready, evidence{restored: true}, stopReuse},
		"restored, and held by its pod":         {held, evidence{restored: true, confirmed: true}, stopReuse},
		"a spare on a running pod's VLAN":       {ready, evidence{conflict: pod}, stopReuse},
		"already kept from reuse":               {v1alpha1.SlotStatus{Phase: v1alpha1.Held, SingleUse: true}, evidence{conflict: pod}, noCorrection},
		"cooling, so that EC2 cannot offer it":  {cooling, evidence{conflict: pod}, noCorrection},
		"cooling, after a force-deleted pod":    {cooling, evidence{forced: pod}, stopReuse},
		"retired for a force-deleted pod":       {v1alpha1.SlotStatus{Phase: v1alpha1.Retiring, SingleUse: true}, evidence{forced: pod}, noCorrection},
		"held by its pod, whose IP another has": {held, evidence{confirmed: true, conflict: pod}, noCorrection},
	} {
		if got := correctionFor(&v1alpha1.Slot{Status: c.status}, c.evidence); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestSlotDescribesPod(t *testing.T) {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{UID: "pod", Annotations: map[string]string{api.HoldAnnotation: "slot/token"}},
		Spec:       corev1.PodSpec{NodeName: "node"},
	}
	address := api.Address{IP: "10.0.0.5", ENI: "eni-1", VLAN: 3, Association: "assoc-1"}
	for name, c := range map[string]struct {
		change func(*v1alpha1.SlotStatus)
		want   bool
	}{
		"as the pod has it":      {func(*v1alpha1.SlotStatus) {}, true},
		"held under its token":   {func(s *v1alpha1.SlotStatus) { s.Holder = &v1alpha1.Holder{Token: "token"} }, true},
		"found in place":         {func(s *v1alpha1.SlotStatus) { s.Branch.Association.Attempt, s.Branch.Association.ID = 0, "" }, true},
		"not held":               {func(s *v1alpha1.SlotStatus) { s.Holder = nil }, false},
		"held for another pod":   {func(s *v1alpha1.SlotStatus) { s.Holder.UID = "other" }, false},
		"under another token":    {func(s *v1alpha1.SlotStatus) { s.Holder = &v1alpha1.Holder{Token: "other"} }, false},
		"another ENI, same IP":   {func(s *v1alpha1.SlotStatus) { s.Interface = "eni-2" }, false},
		"on another node":        {func(s *v1alpha1.SlotStatus) { s.Node = "other" }, false},
		"on another VLAN":        {func(s *v1alpha1.SlotStatus) { s.Branch.Association.VLAN = 4 }, false},
		"an earlier association": {func(s *v1alpha1.SlotStatus) { s.Branch.Association.ID = "assoc-0" }, false},
		"leaving its trunk":      {func(s *v1alpha1.SlotStatus) { s.Branch.Association.Leaving = true }, false},
	} {
		slot := &v1alpha1.Slot{ObjectMeta: metav1.ObjectMeta{Name: "slot"}, Status: v1alpha1.SlotStatus{
			Phase: v1alpha1.Held, Holder: &v1alpha1.Holder{UID: "pod"}, Instance: "i-1", Node: "node", Interface: "eni-1", Address: "10.0.0.5",
			Branch: v1alpha1.Branch{Association: v1alpha1.Association{Position: v1alpha1.Position{Instance: "i-1", VLAN: 3}, Attempt: 2, ID: "assoc-1"}},
		}}
		if c.change(&slot.Status); describes(slot, pod, address) != c.want {
			t.Errorf("%s: want %t", name, c.want)
		}
	}
}
