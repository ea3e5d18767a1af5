package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"path"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	"berth.dev/berth/tests/ec2sim"
	"berth.dev/berth/tests/sandbox"
)

// sceneLabel keeps each scene's pods to its own nodes.
const sceneLabel = "sandbox.berth.dev/scene"

// Subnet adds a subnet to the scene, and returns its ID. It is a /22 unless the spec says otherwise.
func (s *Scene) Subnet(spec ec2sim.SubnetSpec) string {
	s.Helper()
	spec.PrefixLen = cmp.Or(spec.PrefixLen, 22)
	subnet, err := s.EC2.AddSubnet(spec)
	s.Must(err)
	s.subnets = append(s.subnets, subnet.ID)
	return subnet.ID
}

// Launch adds a node to the scene and returns its name, without waiting for Berth.
func (s *Scene) Launch(n sandbox.Node) string {
	s.Helper()
	if n.SubnetID == "" && len(s.subnets) == 0 {
		s.Subnet(ec2sim.SubnetSpec{})
	}
	if n.SubnetID == "" {
		n.SubnetID = s.subnets[0]
	}
	s.nodes++
	labels := map[string]string{sceneLabel: s.Namespace}
	maps.Copy(labels, n.Labels)
	n.Name, n.Labels = cmp.Or(n.Name, fmt.Sprintf("%s-node%d", s.Namespace, s.nodes)), labels
	_, err := s.AddNode(s.Ctx, n)
	s.Must(err)
	return n.Name
}

// Node is Launch, and waits until the node takes pods and advertises.
func (s *Scene) Node(n sandbox.Node) string {
	s.Helper()
	name := s.Launch(n)
	s.Must(s.AwaitNodes(s.Ctx, name))
	return name
}

// GetNode reads a node.
func (s *Scene) GetNode(name string) *corev1.Node {
	s.Helper()
	var node corev1.Node
	s.Must(s.Client.Get(s.Ctx, client.ObjectKey{Name: name}, &node))
	return &node
}

// Instance returns a node's instance as EC2 has it.
func (s *Scene) Instance(node string) ec2sim.Instance {
	s.Helper()
	instance, ok := s.EC2.Instance(path.Base(s.GetNode(node).Spec.ProviderID))
	if !ok {
		s.Fatalf("node %s has no instance", node)
	}
	return instance
}

// Advertises waits until a node's capacity and allocatable are both so many.
func (s *Scene) Advertises(node string, resource api.Resource, want int64) {
	s.Helper()
	s.Eventually(fmt.Sprintf("node %s to advertise %d", node, want), func() error {
		status := s.GetNode(node).Status
		capacity, allocatable := status.Capacity[resource.Name()], status.Allocatable[resource.Name()]
		return cmp.Or(Equal(capacity.Value(), want), Equal(allocatable.Value(), want))
	})
}
