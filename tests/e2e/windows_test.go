package e2e_test

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"berth.dev/berth/api"
	"berth.dev/berth/tests/ec2sim"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

// setCNI replaces the data of the CNI's ConfigMap with keys and values.
func setCNI(s *e2e.Scene, pairs ...string) {
	s.Helper()
	config := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "amazon-vpc-cni"}}
	_, err := controllerutil.CreateOrUpdate(s.Ctx, s.Client, config, func() error {
		config.Data = map[string]string{}
		for pair := range slices.Chunk(pairs, 2) {
			config.Data[pair[0]] = pair[1]
		}
		return nil
	})
	s.Must(err)
}

// assigned waits until a node's primary ENI has so many secondary IPs and prefixes, and the ledger is at rest.
func assigned(s *e2e.Scene, node string, ips, prefixes int) {
	s.Helper()
	id := s.Instance(node).PrimaryENI
	s.Eventually("the pool to settle", func() error {
		eni, _ := s.EC2.ENI(id)
		c := s.Census()
		return cmp.Or(e2e.Equal([2]int{len(eni.IPs) - 1, len(eni.Prefixes)}, [2]int{ips, prefixes}), e2e.Equal(c.Provisioning+c.Cooling, 0))
	})
}

func ipOf(s *e2e.Scene, pod *corev1.Pod) netip.Prefix {
	s.Helper()
	cidr, err := netip.ParsePrefix(pod.Annotations[api.WindowsIP.Annotation()])
	s.Must(err)
	return cidr
}

func windowsPoolsFollowTheirTargets(s *e2e.Scene) {
	subnet := s.Subnet(ec2sim.SubnetSpec{})
	s.Must(s.EC2.FragmentSubnet(subnet))
	node := s.Node(sandbox.Node{Windows: true})
	steady := func() {
		before := s.Writes()
		s.Throughout(time.Second, "a settled pool makes no call", func() error { return e2e.Equal(maps.Equal(before, s.Writes()), true) })
	}
	s.Advertises(node, api.WindowsIP, 29)
	assigned(s, node, 3, 0)
	plain := servedAtBinding(s, api.WindowsIP, func() []*corev1.Pod { return s.Run(2, "iis", e2e.Windows) })
	s.Must(e2e.Equal(ipOf(s, plain[0]).Bits(), 22))
	assigned(s, node, 5, 0)
	setCNI(s, "warm-ip-target", "1", "minimum-ip-target", "8")
	assigned(s, node, 8, 0)
	setCNI(s, "windows-warm-ip-target", "100")
	assigned(s, node, 29, 0)
	steady()

	// The target drops while pods take the surplus. The checker sees to it that none loses its address.
	burst := s.Submit(8, "iis", e2e.Windows)
	setCNI(s, "windows-warm-ip-target", "0", "windows-minimum-ip-target", "0")
	s.Reach(corev1.PodRunning, burst...)
	assigned(s, node, 11, 0)
	s.Delete(burst...)
	assigned(s, node, 3, 0)
	steady()

	setCNI(s, "enable-windows-prefix-delegation", "true")
	s.Advertises(node, api.WindowsIP, 29*16)
	first := s.Submit(1, "iis", e2e.Windows)[0]
	s.Event(first.Name, "FailedScheduling", "fragmented")
	s.Must(s.EC2.ClearSubnet(subnet))
	first = s.Reach(corev1.PodRunning, first)[0]
	s.Must(e2e.Equal(ipOf(s, first).Bits(), 32))
	assigned(s, node, 2, 1) // the two running pods keep their IPs

	setCNI(s, "enable-windows-prefix-delegation", "true", "windows-warm-prefix-target", "1")
	assigned(s, node, 2, 2)
	packed := s.Run(15, "iis", e2e.Windows)
	block, err := ipOf(s, first).Addr().Prefix(28)
	s.Must(err)
	for _, pod := range packed {
		if !block.Contains(ipOf(s, pod).Addr()) {
			s.Errorf("pod %s got %s, outside %s, which had room", pod.Name, ipOf(s, pod), block)
		}
	}
	assigned(s, node, 2, 2)
	steady()

	// An address whose pod was forced out serves no other until its prefix has been given back.
	s.Must(s.Client.Delete(s.Ctx, first.DeepCopy(), client.GracePeriodSeconds(0)))
	s.Settles(e2e.Census{Held: 17, Ready: 16, Retiring: 1})

	setCNI(s)
	assigned(s, node, 5, 1)
	s.Must(e2e.Equal(ipOf(s, s.Run(1, "iis", e2e.Windows)[0]).Bits(), 22))
	s.Delete(s.Pods()...)
	assigned(s, node, 3, 0)
	s.Settles(e2e.Census{Ready: 3})
}

func coolingIPsAreNotSpare(s *e2e.Scene) {
	s.Node(sandbox.Node{Windows: true})
	s.Delete(s.Run(2, "iis", e2e.Windows)...)
	s.Settles(e2e.Census{Ready: 2, Cooling: 2})
	servedAtBinding(s, api.WindowsIP, func() []*corev1.Pod { return s.Run(1, "iis", e2e.Windows) })
}

func fullSubnetSteersWindowsPodsAway(s *e2e.Scene) {
	subnet := s.Subnet(ec2sim.SubnetSpec{PrefixLen: 26})
	node := s.Node(sandbox.Node{Windows: true})
	s.Settles(e2e.Census{Ready: 2})
	s.Must(s.EC2.FillSubnet(subnet, 1))
	s.Run(3, "iis", e2e.Windows)
	late := s.Submit(1, "iis", e2e.Windows)[0]
	s.Event(node, api.EventAllocationFailed, subnet)
	s.Advertises(node, api.WindowsIP, 3)
	s.Must(s.EC2.ClearSubnet(subnet))
	s.Advertises(node, api.WindowsIP, 29)
	s.Reach(corev1.PodRunning, late)
}

// Nothing happens on the node itself, so no change to its Slots queues its job.
func windowsPoolFollowsItsSubnet(s *rigScene) {
	node := s.Node(sandbox.Node{Windows: true})
	restsAt := func(ips int) {
		assigned(s.Scene, node, ips, 0)
		s.Throughout(2*time.Second, "the pool keeps its size", func() error {
			eni, _ := s.EC2.ENI(s.Instance(node).PrimaryENI)
			return e2e.Equal(len(eni.IPs)-1, ips)
		})
	}
	// A node in a new subnet makes Berth list the subnets at once.
	list := func() { s.Node(sandbox.Node{Windows: true, SubnetID: s.Subnet(ec2sim.SubnetSpec{})}) }
	restsAt(3)
	s.Must(s.EC2.FillSubnet(s.subnet, 0))
	list()
	restsAt(1)
	s.Must(s.EC2.ClearSubnet(s.subnet))
	list()
	assigned(s.Scene, node, 3, 0)
}
