package e2e_test

import (
	"net/url"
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

// pastDoubt is longer than a sweep takes to act on what EC2 keeps saying.
const pastDoubt = 13 * time.Second

func (s *rigScene) putOnTrunk(eni ec2sim.ENI, trunk string, vlan int) ec2sim.ENI {
	s.Helper()
	eni, err := s.EC2.AssociateENI(eni.ID, trunk, vlan)
	s.Must(err)
	return eni
}

func enisWithoutASlot(s *rigScene) {
	node := s.Node(sandbox.Node{InstanceType: "m5.large"})
	trunk := s.trunkOf(s.Instance(node).ID)
	own := map[string]string{api.ClusterTag: sandbox.ClusterName, api.SlotTag: "branch-lost"}
	stubborn := s.addENI(ec2sim.ENISpec{Tags: own})
	orphans := []string{
		s.addENI(ec2sim.ENISpec{Tags: own}).ID,
		s.putOnTrunk(s.addENI(ec2sim.ENISpec{Tags: own}), trunk.ID, 1).ID,
		s.addENI(ec2sim.ENISpec{Trunk: true, Tags: map[string]string{api.ClusterTag: sandbox.ClusterName, api.InstanceTag: "i-0dead"}}).ID,
	}
	others := []ec2sim.ENI{
		trunk,
		s.addENI(ec2sim.ENISpec{Description: "berth-branch-eni"}),
		s.addENI(ec2sim.ENISpec{Tags: map[string]string{api.ClusterTag: "another", api.SlotTag: "branch-lost"}}),
	}
	stuck := s.trap(0, callFails, func(c wireCall) bool { return c.eni.ID == stubborn.ID })

	// The orphan has the VLAN that this pod is given first.
	others = append(others, s.ENI(s.Run(1, "web")[0]))
	s.deleted(orphans...)
	s.sprung(stuck, 1)
	stuck.lift()
	s.deleted(stubborn.ID)
	s.Settles(e2e.Census{Held: 1})
	s.Must(s.untouched(others...)())
	s.Advertises(node, api.PodENI, 9)
}

func enisDeletedByOthers(s *rigScene) {
	node := s.Node(sandbox.Node{})
	pod := s.Run(1, "web")[0]
	s.Must(s.EC2.RemoveENI(s.spare(node).ID))
	s.Must(s.EC2.RemoveENI(s.ENI(pod).ID))
	s.Event(pod.Name, api.EventBranchFailed, "has been deleted, and not by Berth")
	s.Settles(e2e.Census{Held: 1})
	s.Delete(pod)
	s.Settles(e2e.Census{})
	s.Run(1, "web")
}

func trunkDeletedByOthers(s *rigScene) {
	node := s.Node(sandbox.Node{})
	instance := s.Instance(node).ID
	spare := s.spare(node)
	s.Must(s.EC2.RemoveENI(s.trunkOf(instance).ID))
	s.deleted(spare.ID)
	s.Must(e2e.Equal(s.ENI(s.Run(1, "web")[0]).Association.TrunkID, s.trunkOf(instance).ID))
}

func spareAssociatedElsewhere(s *rigScene) {
	trunk := s.trunkOf(s.Instance(s.Node(sandbox.Node{})).ID)
	// As after an associate whose reply was lost, and whose replay was denied.
	moved := s.trap(1, func(x exchange) {
		if _, err := s.EC2.AssociateENI(x.request.Form.Get("BranchInterfaceId"), trunk.ID, 99); err == nil {
			x.spring()
		}
		x.pass()
	}, s.onENI("AssociateTrunkInterface"))
	s.Run(1, "web")
	s.sprung(moved, 1)
	s.Settles(e2e.Census{Held: 1})
	s.Must(e2e.Equal(len(s.Branches()), 1))
}

func ipsChangedByOthers(s *rigScene) {
	instance := s.Instance(s.Node(sandbox.Node{Windows: true}))
	pod := s.Run(1, "iis", e2e.Windows)[0]
	s.Settles(e2e.Census{Held: 1, Ready: 3})
	gone := url.Values{"NetworkInterfaceId": {instance.PrimaryENI}, "PrivateIpAddress.1": {windowsIPOf(pod)}}
	for _, slot := range s.Slots() {
		if slot.Status.Phase == v1alpha1.Ready {
			gone.Set("PrivateIpAddress.2", slot.Status.Address)
		}
	}
	s.callEC2("AssignPrivateIpAddresses", url.Values{"NetworkInterfaceId": {instance.PrimaryENI}, "SecondaryPrivateIpAddressCount": {"2"}})
	s.callEC2("UnassignPrivateIpAddresses", gone)

	s.Event(pod.Name, api.EventAllocationFailed, "has been taken off the node")
	s.Delete(pod)
	s.agreeOnWindows(instance)
	s.Settles(e2e.Census{Ready: 3})
}

func describeOmitsInstance(s *rigScene) {
	instance := s.Instance(s.Node(sandbox.Node{})).ID
	eni := s.ENI(s.Run(1, "web")[0])
	names := func(form url.Values) (key string) {
		for name := range form {
			if form.Get(name) == instance {
				key = name
			}
		}
		return key
	}
	omit := s.trap(0, func(x exchange) {
		x.request.Form.Set(names(x.request.Form), "i-0dead")
		x.spring()
		x.pass()
	}, func(c wireCall) bool { return c.action == "DescribeInstances" && names(c.form) != "" })
	s.sprung(omit, 1)
	s.Throughout(pastDoubt, "a running pod's ENI", s.untouched(eni))
	s.Run(1, "web")
}

func ledgerIsLost(s *rigScene) {
	linux := s.Node(sandbox.Node{})
	instances := []ec2sim.Instance{s.Instance(linux), s.Instance(s.Node(sandbox.Node{Windows: true}))}
	pods := append(s.Run(2, "web"), s.Run(2, "iis", e2e.Windows)...)
	s.Settles(e2e.Census{Held: 4, Ready: 3})
	spare, kept := s.spare(linux), []ec2sim.ENI{s.trunkOf(instances[0].ID), s.ENI(pods[0]), s.ENI(pods[1])}

	// Berth gets no write in until all of it is gone.
	frozen := s.trap(0, callFails, s.onSlot("POST", v1alpha1.Held))
	for _, slot := range s.Slots() {
		s.patch(&slot, `{"metadata":{"finalizers":null}}`)
		s.Must(client.IgnoreNotFound(s.Client.Delete(s.Ctx, &slot)))
	}
	for _, instance := range instances {
		s.Must(s.Client.Delete(s.Ctx, &v1alpha1.NodeRecord{ObjectMeta: metav1.ObjectMeta{Name: instance.ID}}))
	}
	frozen.lift()

	for _, pod := range pods {
		s.Must(e2e.Equal(s.slotOf(pod).Status.Address, pod.Status.PodIP))
	}
	pods = append(pods, s.Reach(corev1.PodRunning, append(s.Submit(2, "web"), s.Submit(2, "iis", e2e.Windows)...)...)...)
	s.deleted(spare.ID)
	s.agreeOnWindows(instances[1])
	s.Must(s.untouched(kept...)())
	s.Advertises(linux, api.PodENI, 54)
	s.Delete(pods...)
	s.deleted(kept[1].ID, kept[2].ID)
}
