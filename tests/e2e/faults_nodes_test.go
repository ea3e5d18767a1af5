package e2e_test

import (
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
	cninode "berth.dev/berth/api/vpcresources/v1alpha1"
	"berth.dev/berth/tests/ec2sim"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

// vanishes waits until a cluster-scoped object is gone.
func (s *rigScene) vanishes(name string, obj client.Object) {
	s.Helper()
	s.Eventually(name+" to go", func() error {
		err := s.Client.Get(s.Ctx, client.ObjectKey{Name: name}, obj)
		if err == nil {
			return e2e.Equal(obj.GetName(), "")
		}
		return client.IgnoreNotFound(err)
	})
}

// awsFinalizer gives a CNINode the finalizer that AWS's controller leaves behind.
func (s *rigScene) awsFinalizer(node string) *cninode.CNINode {
	s.Helper()
	cniNode := &cninode.CNINode{ObjectMeta: metav1.ObjectMeta{Name: node}}
	s.patch(cniNode, `{"metadata":{"finalizers":["networking.k8s.aws/resource-cleanup"]}}`)
	return cniNode
}

func instanceIsTerminated(s *rigScene) {
	linux, windows := s.Node(sandbox.Node{}), s.Node(sandbox.Node{Windows: true})
	instances := []string{s.Instance(linux).ID, s.Instance(windows).ID}
	pods := s.Run(3, "web")
	s.Run(1, "iis", e2e.Windows)
	s.Delete(pods[0])
	s.Settles(e2e.Census{Held: 3, Ready: 4})
	s.trap(0, callFails, s.onSlot("PUT", v1alpha1.Ready)) // so that the next one stays Cooling
	s.Delete(pods[1])
	s.Settles(e2e.Census{Held: 2, Ready: 4, Cooling: 1})

	// Nobody tells the cluster.
	for _, id := range instances {
		s.Must(s.EC2.TerminateInstance(id))
	}
	s.pristine()
	s.Must(e2e.Equal(len(s.enis()), 0))

	s.awsFinalizer(linux)
	s.Must(s.RemoveNode(s.Ctx, linux))
	s.Must(s.RemoveNode(s.Ctx, windows))
	for _, id := range instances {
		s.vanishes(id, &v1alpha1.NodeRecord{})
	}
	s.Must(client.IgnoreNotFound(s.Client.Delete(s.Ctx, &cninode.CNINode{ObjectMeta: metav1.ObjectMeta{Name: linux}})))
	s.vanishes(linux, &cninode.CNINode{})
}

func nodeNameIsReused(s *rigScene) {
	node := s.Node(sandbox.Node{InstanceType: "m5.large"})
	old := s.Run(1, "web")[0]
	leftovers := []string{s.ENI(old).ID, s.spare(node).ID, s.trunkOf(s.Instance(node).ID).ID}
	cniNode := s.awsFinalizer(node)
	s.Must(s.RemoveNode(s.Ctx, node))

	s.Node(sandbox.Node{Name: node})
	s.Advertises(node, api.PodENI, 54)
	eni := s.ENI(s.Run(1, "web")[0])
	s.Must(e2e.Equal(eni.Association.TrunkID, s.trunkOf(s.Instance(node).ID).ID))
	s.deleted(leftovers...)
	s.Settles(e2e.Census{Held: 1})

	var current cninode.CNINode
	s.Must(s.Client.Get(s.Ctx, client.ObjectKey{Name: node}, &current))
	if current.UID == cniNode.UID {
		s.Error("the new node has the old one's CNINode")
	}
}

func nodeIsDeletedUnderAPod(s *rigScene) {
	node := s.Node(sandbox.Node{})
	instance := s.Instance(node).ID
	pod := s.Run(1, "web")[0]
	spare, inUse := s.spare(node), []ec2sim.ENI{s.ENI(pod), s.trunkOf(instance)}
	s.Must(s.Kubelet.RemoveNode(s.Ctx, node))
	s.deleted(spare.ID)
	s.Must(s.untouched(inUse...)())

	s.Delete(pod)
	s.pristine()
	s.vanishes(instance, &v1alpha1.NodeRecord{})
}

func nodeIsDeletedAsAReplyIsLost(s *rigScene) {
	assign := s.trap(1, hangsApplied, s.onENI("AssignPrivateIpAddresses"))
	s.trap(0, callFails, s.onENI("AssignPrivateIpAddresses"))
	node := s.Launch(sandbox.Node{Windows: true})
	instance := s.Instance(node).ID
	s.sprung(assign, 1)
	s.Must(s.Kubelet.RemoveNode(s.Ctx, node))
	assign.lift()
	s.pristine()
	s.vanishes(instance, &v1alpha1.NodeRecord{})
}

func kubeletRestarts(s *rigScene) {
	linux, windows := s.Node(sandbox.Node{}), s.Node(sandbox.Node{Windows: true})
	eni := s.ENI(s.Run(1, "web")[0])
	s.Must(s.Kubelet.RestartNode(s.Ctx, linux))
	s.Must(s.Kubelet.RestartNode(s.Ctx, windows))
	s.Advertises(linux, api.PodENI, 54)
	s.Advertises(windows, api.WindowsIP, 29)
	s.Must(s.untouched(eni)())
}

func deviceIndexIsTaken(s *rigScene) {
	cni := s.addENI(ec2sim.ENISpec{Description: "aws-K8S-i-0"})
	race := s.trap(1, func(x exchange) {
		index, _ := strconv.Atoi(x.request.Form.Get("DeviceIndex"))
		if s.EC2.AttachENI(cni.ID, x.request.Form.Get("InstanceId"), index) == nil {
			x.spring()
		}
		x.pass()
	}, s.onTrunk("AttachNetworkInterface"))
	s.Node(sandbox.Node{})
	s.sprung(race, 1)
	s.Run(1, "web")
	s.createdOnce()
}
