package e2e_test

import (
	"net/netip"
	"net/url"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/tests/ec2sim"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

// restoredRecordKeepsToTheLimit has a record that is older than the node's second ENI. The checker reports a third attachment.
func restoredRecordKeepsToTheLimit(s *e2e.Scene) {
	node := s.Node(sandbox.Node{})
	s.SharedPolicy("a", s.Groups(0))
	s.SharedPolicy("b", s.Groups(1))
	first := s.ENI(s.Run(1, "a")[0])
	s.Must(s.EC2.AddFault(ec2sim.Fault{Action: "AttachNetworkInterface", Code: "Unavailable"}))
	waiting, known := s.NewPod("b"), len(s.Branches())
	s.Must(s.Client.Create(s.Ctx, waiting))
	s.Eventually("the record to have an ENI to attach", func() error {
		var record v1alpha1.NodeRecord
		s.Must(s.Client.Get(s.Ctx, client.ObjectKey{Name: v1alpha1.RecordName(api.SharedIP, s.Instance(node).ID)}, &record))
		return e2e.Equal(slices.ContainsFunc(record.Status.SharedENIs, func(e v1alpha1.SharedENI) bool { return e.Phase == v1alpha1.ENIAttaching }), true)
	})
	s.Must(s.Replicas.Scale(s.Ctx, 0))
	s.EC2.ClearFaults()
	second, err := s.EC2.AddENI(ec2sim.ENISpec{SubnetID: first.SubnetID, Description: first.Description, Groups: first.Groups, Tags: first.Tags})
	s.Must(err)
	s.Must(s.EC2.AttachENI(second.ID, s.Instance(node).ID, 1))
	s.Must(s.Replicas.Scale(s.Ctx, 2))
	hasGroups(s, s.Groups(1), s.Reach(corev1.PodRunning, waiting)...)
	s.Eventually("the unused ENIs to go", func() error { return e2e.Equal(len(s.Branches()), known+1) })
}

func outageAndLostLedger(s *e2e.Scene) {
	node := s.Node(sandbox.Node{})
	s.SharedPolicy("web", s.Groups(0))
	pods := s.Run(3, "web")
	s.Must(s.Replicas.Scale(s.Ctx, 0))
	s.Must(failsWith(s.Client.Create(s.Ctx, s.NewPod("web")), "this namespace has a SharedENIPolicy"))

	lost := []client.Object{&v1alpha1.NodeRecord{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.RecordName(api.SharedIP, s.Instance(node).ID)}}}
	for _, slot := range s.Slots() {
		slot.Finalizers = nil
		s.Must(s.Client.Update(s.Ctx, &slot))
		lost = append(lost, &slot)
	}
	for _, object := range lost {
		s.Must(s.Client.Delete(s.Ctx, object))
	}
	before := totalWrites(s)
	s.Must(s.Replicas.Scale(s.Ctx, 2))
	s.Settles(e2e.Census{Held: 3, Ready: 13})
	s.Must(e2e.Equal(s.ENI(s.Run(1, "web")[0]).ID, s.ENI(pods[0]).ID))
	s.Delete(pods...)
	s.Throughout(time.Second, "the ENI stays as it was", func() error { return e2e.Equal(totalWrites(s)-before <= 1, true) })
}

// The other ENI has other groups, so its address is not the pod's. It serves no pod, and goes back to EC2 after the pod.
func lostIPIsOnAnotherENI(scene *e2e.Scene) {
	s := &rigScene{Scene: scene}
	s.Subnet(ec2sim.SubnetSpec{PrefixLen: 26}) // too small for prefixes
	s.Node(sandbox.Node{})
	s.SharedPolicy("a", s.Groups(0))
	s.SharedPolicy("b", s.Groups(1))
	pod, other := s.Run(1, "a")[0], s.ENI(s.Run(1, "b")[0]).ID
	ip, slot := pod.Status.PodIP, s.slotOf(pod)
	s.Must(s.Replicas.Scale(s.Ctx, 0))
	s.callEC2("AssignPrivateIpAddresses", url.Values{"NetworkInterfaceId": {other}, "PrivateIpAddress.1": {ip}, "AllowReassignment": {"true"}})
	lost := &v1alpha1.Slot{ObjectMeta: metav1.ObjectMeta{Name: slot.Name}}
	s.patch(lost, `{"metadata":{"finalizers":null}}`)
	s.Must(s.Client.Delete(s.Ctx, lost))
	s.Must(s.Replicas.Scale(s.Ctx, 2))
	s.Run(1, "b")
	s.Throughout(2*time.Second, "no Slot is made for the pod", func() error {
		var events corev1.EventList
		s.Must(s.Client.List(s.Ctx, &events, client.MatchingFields{"involvedObject.uid": string(pod.UID), "reason": "LedgerCorrected"}))
		return e2e.Equal(len(events.Items), 0)
	})
	s.Delete(pod)
	s.Eventually("the IP to be unassigned", func() error {
		eni, _ := s.EC2.ENI(other)
		return e2e.Equal(eni.Has(netip.MustParseAddr(ip)), false)
	})
}
