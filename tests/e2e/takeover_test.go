package e2e_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	"berth.dev/berth/tests/ec2sim"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/internal/kubelet"
	"berth.dev/berth/tests/sandbox"
)

// heirloom is a node as AWS's controller has left it. Berth first sees it at register.
type heirloom struct {
	*rigScene
	node     string
	instance ec2sim.Instance
	trunk    ec2sim.ENI
}

func (s *rigScene) heirloom(windows bool) *heirloom {
	s.Helper()
	instance, err := s.EC2.RunInstance(ec2sim.InstanceSpec{Type: "m5.large", SubnetID: s.subnet, Windows: windows})
	s.Must(err)
	h := &heirloom{rigScene: s, node: s.Namespace + "-old", instance: instance}
	if !windows {
		h.trunk = s.addENI(ec2sim.ENISpec{Trunk: true, Description: "aws-k8s-trunk-eni", Tags: map[string]string{api.InstanceTag: instance.ID}})
		s.Must(s.EC2.AttachENI(h.trunk.ID, instance.ID, 1))
		h.trunk = s.trunkOf(instance.ID)
	}
	return h
}

func (h *heirloom) register() {
	h.Helper()
	h.Must(h.Kubelet.AddNode(h.Ctx, kubelet.NodeSpec{Name: h.node, InstanceID: h.instance.ID}))
}

func (s *rigScene) awsBranch(trunk string, vlan int) ec2sim.ENI {
	s.Helper()
	return s.putOnTrunk(s.addENI(ec2sim.ENISpec{Description: "aws-k8s-branch-eni", Groups: s.Groups(0), Tags: map[string]string{
		"vpcresources.k8s.aws/trunk-eni-id": trunk, "vpcresources.k8s.aws/vlan-id": strconv.Itoa(vlan),
	}}), trunk, vlan)
}

// pod returns one with the annotation and nothing of Berth's. Only Berth's identity gets such a write past the webhook.
func (h *heirloom) pod(app string, resource api.Resource, value string, options ...e2e.PodOption) *corev1.Pod {
	h.Helper()
	pod := h.Submit(1, app, append(options, e2e.OnNode(h.node))...)[0]
	config := rest.CopyConfig(h.Config)
	config.Impersonate.UserName = "system:serviceaccount:" + api.Namespace + ":" + api.Name
	writer, err := client.New(config, client.Options{Scheme: h.Client.Scheme(), Mapper: h.Client.RESTMapper()})
	h.Must(err)
	patch := fmt.Appendf(nil, `{"metadata":{"finalizers":null,"annotations":{%q:%q,%q:null}}}`, resource.Annotation(), value, api.GroupsAnnotation)
	h.Must(writer.Status().Patch(h.Ctx, pod, client.RawPatch(types.MergePatchType, patch)))
	return pod
}

// branchPod returns a pod on a branch of AWS's. An old release of that controller wrote no association ID.
func (h *heirloom) branchPod(vlan int, withID bool) (*corev1.Pod, ec2sim.ENI) {
	h.Helper()
	eni := h.awsBranch(h.trunk.ID, vlan)
	subnet, _ := h.EC2.Subnet(h.subnet)
	value := api.BranchENI{ID: eni.ID, MAC: eni.MAC, IPv4: eni.IPs[0].String(), VLAN: int32(vlan), SubnetCIDR: subnet.CIDR.String()}
	if withID {
		value.AssociationID = eni.Association.ID
	}
	return h.pod("web", api.PodENI, value.String()), eni
}

func takeOverBranches(s *rigScene) {
	h := s.heirloom(false)
	recent, recentENI := h.branchPod(1, true)
	old, oldENI := h.branchPod(2, false)
	barred, barredENI := h.branchPod(4, true)
	abandoned := s.awsBranch(h.trunk.ID, 3)
	denied := s.trap(0, answers(http.StatusForbidden, "UnauthorizedOperation"), func(c wireCall) bool { return c.eni.ID == barredENI.ID })
	h.register()

	// One ENI that cannot be tagged holds up neither the others nor the node.
	s.Must(e2e.Equal(s.slotOf(recent).Status.Interface, recentENI.ID))
	s.Must(e2e.Equal(s.slotOf(old).Status.Interface, oldENI.ID))
	s.Event(barred.Name, api.EventBranchFailed, "ec2:CreateTags")
	s.Event(h.node, api.EventBranchFailed, abandoned.ID)
	s.Advertises(h.node, api.PodENI, 8)
	for _, pod := range s.Run(5, "web", e2e.OnNode(h.node)) {
		s.Must(e2e.Equal(s.ENI(pod).Association.TrunkID, h.trunk.ID))
	}
	denied.lift()
	s.slotOf(barred)
	s.Reach(corev1.PodRunning, recent, old, barred)
	s.Must(s.untouched(recentENI, oldENI, barredENI)())

	s.Delete(recent, old, barred)
	s.deleted(recentENI.ID, oldENI.ID, barredENI.ID)
	s.Must(s.untouched(abandoned)())
	s.Must(s.EC2.RemoveENI(abandoned.ID))
	s.Advertises(h.node, api.PodENI, 9)

	s.Delete(s.Pods()...)
	s.Must(s.Kubelet.RemoveNode(s.Ctx, h.node))
	s.Settles(e2e.Census{})
	s.Must(s.untouched(h.trunk)())
}

// takeOverDoubtful starts with a survey that fails, and has a pod whose ENI is another cluster's.
func takeOverDoubtful(s *rigScene) {
	h := s.heirloom(false)
	own, ownENI := h.branchPod(1, true)
	foreign, foreignENI := h.branchPod(2, true)
	s.callEC2("CreateTags", url.Values{"ResourceId.1": {foreignENI.ID}, "Tag.1.Key": {api.ClusterTag}, "Tag.1.Value": {"another"}})
	blind := s.trap(0, callFails, func(c wireCall) bool {
		return c.action == "DescribeNetworkInterfaces" && strings.Contains(c.form.Encode(), h.trunk.ID)
	})
	h.register()
	waiting := s.Submit(1, "web", e2e.OnNode(h.node))[0]
	s.sprung(blind, 5)
	s.Must(e2e.Equal(s.Writes()["AssociateTrunkInterface"], 0))
	blind.lift()

	s.slotOf(own)
	s.Event(foreign.Name, api.EventBranchFailed, `tagged for cluster "another"`)
	s.Must(e2e.Equal(s.ENI(s.Reach(corev1.PodRunning, waiting)[0]).Association.VLAN > 2, true))
	s.Delete(own, foreign)
	s.deleted(ownENI.ID)
	s.Must(s.untouched(foreignENI)())
}

func takeOverWindows(s *rigScene) {
	h := s.heirloom(true)
	s.callEC2("AssignPrivateIpAddresses", url.Values{"NetworkInterfaceId": {h.instance.PrimaryENI}, "SecondaryPrivateIpAddressCount": {"4"}})
	s.callEC2("AssignPrivateIpAddresses", url.Values{"NetworkInterfaceId": {h.instance.PrimaryENI}, "Ipv4PrefixCount": {"1"}})
	primary, _ := s.EC2.ENI(h.instance.PrimaryENI)
	pods := []*corev1.Pod{
		h.pod("iis", api.WindowsIP, primary.IPs[2].String()+"/22", e2e.Windows),
		h.pod("iis", api.WindowsIP, primary.Prefixes[0].Addr().Next().String()+"/32", e2e.Windows),
	}
	h.register()
	for _, pod := range s.Reach(corev1.PodRunning, pods...) {
		s.Must(e2e.Equal(s.slotOf(pod).Status.Address, windowsIPOf(pod)))
	}
	s.Run(4, "iis", e2e.Windows, e2e.OnNode(h.node))

	s.Delete(s.Pods()...)
	s.Settles(e2e.Census{Ready: 3})
	s.agreeOnWindows(h.instance)
	primary, _ = s.EC2.ENI(h.instance.PrimaryENI)
	s.Must(e2e.Equal(len(primary.Prefixes), 0))
}

// windowsThereAndBack takes the way back that docs/takeover.md gives, and then the way there again.
func windowsThereAndBack(s *rigScene) {
	node := s.Node(sandbox.Node{Windows: true})
	instance := s.Instance(node)
	pods := s.Run(2, "iis", e2e.Windows, e2e.ScheduledTo(node))
	s.Settles(e2e.Census{Held: 2, Ready: 3})
	before, _ := s.EC2.ENI(instance.PrimaryENI)

	setCNI(s.Scene, "enable-windows-ipam", "true")
	defer setCNI(s.Scene)
	s.Event(node, api.EventAllocationFailed, "AWS's controller allocates the IPs of node")
	s.Delete(pods[0])
	waiting := s.Submit(1, "iis", e2e.Windows, e2e.ScheduledTo(node))[0]
	s.Event(waiting.Name, api.EventAllocationFailed, string(api.OtherAllocator))
	s.Settles(e2e.Census{Held: 1})
	after, _ := s.EC2.ENI(instance.PrimaryENI)
	s.Must(e2e.Equal(fmt.Sprint(after.IPs), fmt.Sprint(before.IPs)))

	setCNI(s.Scene, "enable-windows-ipam", "false")
	s.Reach(corev1.PodRunning, waiting, pods[1])
	s.Must(e2e.Equal(s.slotOf(pods[1]).Status.Address, windowsIPOf(pods[1])))
	s.agreeOnWindows(instance)
}

func takeOverUnlisted(s *rigScene) {
	s.EC2.SetAssociationsDenied(true)
	defer s.EC2.SetAssociationsDenied(false)
	h := s.heirloom(false)
	recent, recentENI := h.branchPod(1, true)
	old, oldENI := h.branchPod(2, false)
	h.register()
	s.slotOf(recent)
	s.slotOf(old)
	s.Reach(corev1.PodRunning, recent, old)

	s.Delete(recent, old)
	s.deleted(recentENI.ID)
	s.Advertises(h.node, api.PodENI, 8)
	system := *s.Scene
	system.Namespace = metav1.NamespaceDefault
	system.Event(oldENI.ID, api.EventBranchFailed, "DescribeTrunkInterfaceAssociations")
	s.Run(2, "web", e2e.OnNode(h.node))

	s.EC2.SetAssociationsDenied(false)
	s.deleted(oldENI.ID)
	s.Advertises(h.node, api.PodENI, 9)
}

// staysOff checks that Berth has left a node to another allocator, and returns a pod that waits for the node.
func (s *rigScene) staysOff(node, cause string, spare ec2sim.ENI, inUse ...ec2sim.ENI) *corev1.Pod {
	s.Helper()
	s.Event(node, api.EventTrunkFailed, cause)
	s.deleted(spare.ID)
	creates := s.Writes()["CreateNetworkInterface"]
	pod := s.Submit(1, "web", e2e.ScheduledTo(node))[0]
	s.Event(pod.Name, api.EventAllocationFailed, string(api.OtherAllocator))
	s.Must(e2e.Equal(s.Writes()["CreateNetworkInterface"], creates))
	s.Must(s.untouched(inUse...)())
	return pod
}

func rivalMakesBranches(s *rigScene) {
	node, other := s.Node(sandbox.Node{}), s.Node(sandbox.Node{})
	trunk := s.trunkOf(s.Instance(node).ID).ID
	inUse := s.ENI(s.Run(1, "web", e2e.ScheduledTo(node))[0])
	spare := s.spare(node)

	// The rival makes a branch every two seconds, for as long as the checks take.
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			_, err := s.EC2.AddENI(ec2sim.ENISpec{SubnetID: s.subnet, Tags: map[string]string{"vpcresources.k8s.aws/trunk-eni-id": trunk}})
			if err != nil {
				s.Error(err)
			}
			select {
			case <-stop:
				return
			case <-time.After(2 * time.Second):
			}
		}
	}()
	var theirs ec2sim.ENI
	waiting := func() *corev1.Pod {
		defer func() { close(stop); <-stopped }()
		theirs = s.awsBranch(trunk, 3)
		defer s.Run(1, "web", e2e.ScheduledTo(other))
		return s.staysOff(node, "another allocator is making branch ENIs", spare, inUse, theirs)
	}()

	s.Reach(corev1.PodRunning, waiting)
	s.Advertises(node, api.PodENI, 53)
	s.Must(s.untouched(inUse, theirs)())
}

func rivalHoldsLease(s *rigScene) {
	node := s.Node(sandbox.Node{})
	inUse := s.ENI(s.Run(1, "web")[0])
	spare := s.spare(node)
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "cp-vpc-resource-controller"},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("aws"), LeaseDurationSeconds: new(int32(600)), RenewTime: new(metav1.NowMicro())},
	}
	s.Create(lease)
	waiting := s.staysOff(node, "holds Lease kube-system/cp-vpc-resource-controller", spare, inUse)

	// A controller that is killed leaves its lease to lapse.
	s.patch(lease, `{"spec":{"leaseDurationSeconds":1,"renewTime":%q}}`, time.Now().UTC().Format(metav1.RFC3339Micro))
	s.Reach(corev1.PodRunning, waiting)
}
