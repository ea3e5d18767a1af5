package e2e_test

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	autoscaling "berth.dev/berth/api/autoscaling/v1"
	eniconfig "berth.dev/berth/api/eniconfig/v1alpha1"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/tests/ec2sim"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

// TestSharedENIs runs the overlay eks-shared in an account that may not have trunks.
func TestSharedENIs(t *testing.T) {
	t.Parallel()
	flags := filepath.Join(t.TempDir(), "flags")
	c := e2e.Start(t, func(o *sandbox.Options) {
		o.Overlay, o.Berth, o.ServeFlags = "eks-shared", withFlagsFrom(t, o.Berth, flags), append(o.ServeFlags, "--sweep-interval=3s", "--drain-delay=0s")
	})
	c.EC2.SetTrunksAllowed(false)
	t.Run("side by side", func(t *testing.T) {
		// A set's waiting pods sway its choice of lane on every node, so these scenes must not share a set.
		play := func(name string, scene func(*e2e.Scene)) {
			var ids []string
			for i := range 10 {
				group, err := c.EC2.AddGroup(fmt.Sprint(name, i))
				if err != nil {
					t.Fatal(err)
				}
				ids = append(ids, group.ID)
			}
			c.PlayParallel(t, name, func(s *e2e.Scene) {
				s.GroupIDs = ids
				scene(s)
			})
		}
		play("90 pods share one ENI", ninetyPodsShareOneENI)
		play("six sets share four nodes", sixSetsShareFourNodes)
		play("a rollout to a new group waits for a lane", rolloutWaitsForALane)
		play("an idle set gives up its position", idleSetGivesUpItsPosition)
		play("a full subnet is avoided", fullSubnetIsAvoided)
		play("a fragmented subnet gives single addresses", fragmentedSubnetGivesSingleAddresses)
		play("custom networking", sharedENIsFollowENIConfig)
		play("an unknown group is refused", unknownSharedGroupIsRefused)
		play("a pod whose groups change before binding is replaced", changedPodIsReplaced)
		play("a pod with another address is evicted", podWithAnotherAddressIsEvicted)
		play("an ENI that was changed in EC2 takes no new pod", changedENITakesNoNewPod)
		play("a booking attaches the ENI", bookingAttachesTheENI)
		play("the lane and the address are protected", laneAndAddressAreProtected)
		play("a copied pod gets new rules", copiedPodGetsNewRules)
		play("a baseline reaches only shared ENIs", baselineReachesOnlySharedENIs)
		play("both kinds of policy", bothKindsOfPolicy)
		if err := c.Replicas.Restart(t.Context()); err != nil { // The scenes start after this, with replicas that know the groups.
			t.Fatal(err)
		}
	})
	c.Play(t, "the earlier scenes' nodes are removed", func(s *e2e.Scene) {
		_, err := s.ControlPlane.Kubectl(s.Ctx, "delete", "sep,sgp,deployments,provisioningrequests,pods", "--all-namespaces", "--selector=!app.kubernetes.io/name", "--wait=false")
		var nodes corev1.NodeList
		s.Must(errors.Join(err, s.Client.List(s.Ctx, &nodes)))
		s.Eventually("the pods to be released", func() error { return e2e.Equal(s.Census().Held, 0) })
		for _, node := range nodes.Items {
			s.Must(s.RemoveNode(s.Ctx, node.Name))
		}
		s.Settles(e2e.Census{})
		s.Must(e2e.Equal(len(s.Branches()), 0))
	})
	c.Play(t, "no pod is bound before berth-node is ready", noPodIsBoundBeforeTheAgent)
	c.Play(t, "a waiting pod starts when its lane comes free", waitingPodStartsWhenItsLaneIsFree)
	c.Play(t, "the position budget", positionBudget)
	c.Play(t, "ENIs wait in the subnet, and idle ones go", sparesAndIdleENIs)
	c.Play(t, "a warm ENI serves at binding", warmENIServesAtBinding)
	c.Play(t, "an outage and a lost ledger", outageAndLostLedger)
	c.Play(t, "a restored record has given out a position that is taken", restoredRecordKeepsToTheLimit)
	c.Play(t, "a pod with no Slot has lost its IP to another ENI", lostIPIsOnAnotherENI)
	c.Play(t, "a change of mode", func(s *e2e.Scene) { sharedENIsAreOnlyReleased(s, flags) })
	c.Play(t, "the commands", sharedCommands)
}

func sharedENIsOn(s *e2e.Scene, node string) []ec2sim.ENI {
	instance := s.Instance(node).ID
	return slices.DeleteFunc(s.Branches(), func(eni ec2sim.ENI) bool { return eni.Attachment.InstanceID != instance })
}

func totalWrites(s *e2e.Scene) (total int) {
	for _, n := range s.Writes() {
		total += n
	}
	return total
}

func hasGroups(s *e2e.Scene, groups api.GroupSet, pods ...*corev1.Pod) {
	s.Helper()
	for _, pod := range pods {
		if eni := s.ENI(pod); !groups.Equal(eni.Groups) || pod.Status.PodIP != api.AddressOf(pod).IP {
			s.Errorf("pod %s has address %s on an ENI with groups %v, want %s", pod.Name, pod.Status.PodIP, eni.Groups, groups)
		}
	}
}

func policyIs(s *e2e.Scene, p *v1alpha1.SharedENIPolicy, reason string, pods int32) {
	s.Helper()
	s.Eventually("the policy's status", func() error {
		s.Must(s.Client.Get(s.Ctx, client.ObjectKeyFromObject(p), p))
		ready := cmp.Or(meta.FindStatusCondition(p.Status.Conditions, v1alpha1.PolicyReady), &metav1.Condition{})
		return cmp.Or(e2e.Equal(ready.Reason, reason), e2e.Equal(p.Status.Served, pods), e2e.Equal(p.Status.ObservedGeneration, p.Generation))
	})
}

func ninetyPodsShareOneENI(s *e2e.Scene) {
	node := s.Node(sandbox.Node{})
	policy := s.SharedPolicy("web", s.Groups(0, 1))
	s.Deploy("web", 90)
	hasGroups(s, s.Groups(0, 1), s.Running(90, "web")...)
	enis := sharedENIsOn(s, node)
	s.Logf("90 pods took these EC2 writes: %v", s.Writes())
	if len(enis) != 1 || enis[0].Attachment.DeviceIndex != 7 || !enis[0].Attachment.DeleteOnTermination || totalWrites(s) >= 90/5 {
		s.Errorf("the node has ENIs %+v, after the writes %v", enis, s.Writes())
	}
	policyIs(s, policy, "Valid", 90)

	s.Must(s.RemoveNode(s.Ctx, node))
	s.Settles(e2e.Census{})
	s.Must(e2e.Equal(len(s.Branches()), 0))
}

func warmENIServesAtBinding(s *e2e.Scene) {
	node := s.Node(sandbox.Node{})
	policy := s.SharedPolicy("web", s.Groups(11), api.WarmPerNodeAnnotation, "2")
	defer func() { s.Must(s.Client.Delete(s.Ctx, policy)) }() // It keeps an ENI on every scene's nodes.
	s.Settles(e2e.Census{Ready: 16})
	s.Eventually("the ENI's last call", func() error { return e2e.Equal(sharedENIsOn(s, node)[0].Attachment.DeleteOnTermination, true) })
	before := totalWrites(s)
	versions, err := s.Clientset.CoreV1().Pods(s.Namespace).Watch(s.Ctx, metav1.ListOptions{})
	s.Must(err)
	defer versions.Stop()
	s.Submit(1, "web")
	for event := range versions.ResultChan() {
		if pod, _ := event.Object.(*corev1.Pod); event.Type != watch.Error && pod.Spec.NodeName != "" {
			if api.AddressOf(pod).IP == "" {
				s.Errorf("the pod was bound without its address: %v", pod.Annotations)
			}
			break
		}
	}
	named := s.NewPod("web", e2e.OnNode(node))
	if s.Create(named); api.AddressOf(named).IP == "" {
		s.Errorf("a pod with spec.nodeName was stored without its address: %v", named.Annotations)
	}
	hasGroups(s, s.Groups(11), s.Running(2, "web")...)
	s.Must(e2e.Equal(totalWrites(s), before))
}

func sixSetsShareFourNodes(s *e2e.Scene) {
	for range 4 {
		s.Node(sandbox.Node{})
	}
	app := func(set int) string { return fmt.Sprint("app", set) }
	for set := range 9 {
		s.SharedPolicy(app(set), s.Groups(set))
	}
	for set := range 6 {
		s.Deploy(app(set), 4)
	}
	for set := range 6 {
		hasGroups(s, s.Groups(set), s.Running(4, app(set))...)
	}
	// The four nodes have eight lanes between them. Sets take what is left, until one finds none.
	for set := 6; set < 9; set++ {
		places := map[string]bool{}
		for _, pod := range s.Pods() {
			places[pod.Spec.NodeName+" "+pod.Labels[api.LaneLabel]] = true
		}
		if len(places) < 8 {
			s.Run(1, app(set))
			continue
		}
		pod := s.Submit(1, app(set))[0]
		s.Event(pod.Name, "LanesFull", "Add a node")
		shellOf(s).says("explain -n $NS pod/"+pod.Name, 0, "LanesFull", "shared-enis-per-node")
		s.Node(sandbox.Node{}) // as an autoscaler would
		hasGroups(s, s.Groups(set), s.Reach(corev1.PodRunning, pod)...)
		return
	}
	s.Error("nine sets fitted on four nodes")
}

func rolloutWaitsForALane(s *e2e.Scene) {
	s.Node(sandbox.Node{})
	s.SharedPolicy("other", s.Groups(0))
	other := s.Run(1, "other")
	policy := s.SharedPolicy("web", s.Groups(1))
	web := s.Deploy("web", 1)
	old := s.Running(1, "web")[0]
	editGroups(s, policy, s.Groups(2))
	s.Event(old.Name, "SecurityGroupDrift", "PolicyChanged")
	changed := web.DeepCopy()
	changed.Spec.Template.Annotations = map[string]string{"restart": "1"}
	s.Must(s.Client.Patch(s.Ctx, changed, client.MergeFrom(web)))
	s.Eventually("the new pod to say LanesFull", func() error {
		var events corev1.EventList
		s.Must(s.Client.List(s.Ctx, &events, client.InNamespace(s.Namespace), client.MatchingFields{"reason": "LanesFull"}))
		return e2e.Equal(len(events.Items) > 0, true)
	})
	// Whichever lane comes free, the rollout goes on.
	s.Delete(other...)
	s.Gone(old)
	hasGroups(s, s.Groups(2), s.Running(1, "web")...)
}

// It runs alone, because a node that another scene adds also makes the scheduler try again.
func waitingPodStartsWhenItsLaneIsFree(s *e2e.Scene) {
	s.Node(sandbox.Node{})
	for i, app := range []string{"first", "second", "web"} {
		s.SharedPolicy(app, s.Groups(i))
	}
	others := append(s.Run(1, "first"), s.Run(1, "second")...)
	pod := s.Submit(1, "web")[0]
	s.Event(pod.Name, "LanesFull", "Add a node")
	s.Delete(others...)
	hasGroups(s, s.Groups(2), s.Reach(corev1.PodRunning, pod)...)
}

func editGroups(s *e2e.Scene, p *v1alpha1.SharedENIPolicy, groups api.GroupSet) {
	s.Helper()
	changed := p.DeepCopy()
	changed.Spec.SecurityGroups.GroupIDs = groups
	s.Must(s.Client.Patch(s.Ctx, changed, client.MergeFrom(p)))
	s.AwaitGroups(p.Name, groups)
}

func idleSetGivesUpItsPosition(s *e2e.Scene) {
	node := s.Node(sandbox.Node{})
	for set, app := range []string{"a", "b", "c"} {
		s.SharedPolicy(app, s.Groups(set))
	}
	// One at a time, because two replicas can give a set's first pods different lanes.
	a, b := append(s.Run(1, "a"), s.Run(1, "a")...), s.Run(1, "b")
	// A kubelet ignores anti-affinity, so Berth must refuse this one itself.
	s.Eventually("a third set to be refused", func() error {
		return failsWith(s.Client.Create(s.Ctx, s.NewPod("c", e2e.OnNode(node))), "LanesFull")
	})
	given := s.ENI(a[0])
	s.Delete(a...)
	hasGroups(s, s.Groups(2), s.Run(2, "c")...)
	if _, exists := s.EC2.ENI(given.ID); exists || len(sharedENIsOn(s, node)) != 2 || s.ENI(b[0]).Attachment.State != ec2sim.Attached {
		s.Errorf("the node has ENIs %+v", sharedENIsOn(s, node))
	}
}

func failsWith(err error, texts ...string) error {
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			return errors.Join(fmt.Errorf("want a refusal that says %q", text), err)
		}
	}
	return nil
}

func agentOn(s *e2e.Scene, node string) *corev1.Pod {
	s.Helper()
	var pods corev1.PodList
	s.Must(s.Client.List(s.Ctx, &pods, client.MatchingLabels{api.NameLabel: api.Agent}, client.MatchingFields{"spec.nodeName": node}))
	s.Must(e2e.Equal(len(pods.Items), 1))
	return &pods.Items[0]
}

func fullSubnetIsAvoided(s *e2e.Scene) {
	subnet := s.Subnet(ec2sim.SubnetSpec{PrefixLen: 26})
	full := s.Node(sandbox.Node{})
	s.Must(s.EC2.FillSubnet(subnet, 0))
	s.SharedPolicy("web", s.Groups(0))
	pods := s.Submit(3, "web")
	marked := func(want string) {
		s.Eventually("the node's mark", func() error { return e2e.Equal(agentOn(s, full).Labels[api.AvoidLabel], want) })
	}
	marked(api.AvoidRequired)
	s.Event(full, api.EventAllocationFailed, "SubnetFull")
	other := s.Node(sandbox.Node{SubnetID: s.Subnet(ec2sim.SubnetSpec{})})
	for _, pod := range s.Reach(corev1.PodRunning, pods...) {
		s.Must(e2e.Equal(pod.Spec.NodeName, other))
	}
	s.Must(s.EC2.ClearSubnet(subnet))
	marked("")
	// The subnet is small, so the ENI takes single addresses.
	if eni := s.ENI(s.Run(2, "web", e2e.ScheduledTo(full))[0]); len(eni.Prefixes) > 0 {
		s.Errorf("the ENI has prefixes %v", eni.Prefixes)
	}
}

func fragmentedSubnetGivesSingleAddresses(s *e2e.Scene) {
	subnet := s.Subnet(ec2sim.SubnetSpec{})
	s.Node(sandbox.Node{})
	s.SharedPolicy("web", s.Groups(0))
	s.SharedPolicy("api", s.Groups(1))
	s.Run(1, "web")
	s.Must(s.EC2.FragmentSubnet(subnet))
	if eni := s.ENI(s.Run(18, "web")[0]); len(eni.Prefixes) != 1 || len(eni.IPs) < 4 {
		s.Errorf("the ENI has prefixes %v and IPs %v", eni.Prefixes, eni.IPs)
	}
	hasGroups(s, s.Groups(1), s.Run(2, "api")...)
}

func sharedENIsFollowENIConfig(s *e2e.Scene) {
	s.Subnet(ec2sim.SubnetSpec{})
	pods := s.Subnet(ec2sim.SubnetSpec{CIDR: netip.MustParsePrefix("100.64.0.0/24")})
	s.Create(&eniconfig.ENIConfig{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}, Spec: eniconfig.ENIConfigSpec{Subnet: pods, SecurityGroups: s.Groups(5)}})
	s.Node(sandbox.Node{ENIConfig: s.Namespace})
	s.SharedPolicy("web", s.Groups(0))
	pod := s.Run(1, "web")[0]
	hasGroups(s, s.Groups(0), pod)
	s.Must(e2e.Equal(s.ENI(pod).SubnetID, pods))
}

func unknownSharedGroupIsRefused(s *e2e.Scene) {
	s.Node(sandbox.Node{})
	policy := s.SharedPolicy("web", api.NewGroupSet("sg-0123456789abcdef0"))
	s.Deploy("web", 2)
	policyIs(s, policy, "UnknownGroup", 0)
	s.Eventually("the pods", func() error { return e2e.Equal(len(s.Pods()), 2) })
	s.Event(s.Pods()[0].Name, api.EventAllocationFailed, "UnknownGroup")
	shellOf(s).withAWS().says("explain -n $NS pod/"+s.Pods()[0].Name, 0, "UnknownGroup", "edit sharedenipolicy web")
	s.Must(e2e.Equal(totalWrites(s), 0))
	editGroups(s, policy, s.Groups(3))
	hasGroups(s, s.Groups(3), s.Running(2, "web")...)
}

func changedPodIsReplaced(s *e2e.Scene) {
	s.Node(sandbox.Node{})
	policy := s.SharedPolicy("web", s.Groups(0))
	later := func(pod *corev1.Pod) { pod.Spec.NodeSelector["pool"] = "later" }
	s.Deploy("web", 1, later)
	bare := s.Submit(1, "web", later)[0]
	s.Eventually("the pods", func() error { return e2e.Equal(len(s.Pods()), 2) })
	editGroups(s, policy, s.Groups(1))
	s.Event(bare.Name, "GroupsChanged", "create the pod again")
	for range 2 { // The two pods may have the same lane.
		s.Node(sandbox.Node{Labels: map[string]string{"pool": "later"}})
	}
	hasGroups(s, s.Groups(1), s.Running(1, "web")...)
	s.Event(bare.Name, "FailedScheduling", "GroupsChanged")
	shellOf(s).says("explain -n $NS pod/"+bare.Name, 0, "GroupsChanged")
}

func podWithAnotherAddressIsEvicted(s *e2e.Scene) {
	s.Node(sandbox.Node{})
	s.SharedPolicy("web", s.Groups(0))
	pod := s.Run(1, "web")[0]
	changed := pod.DeepCopy()
	changed.Status.PodIP, changed.Status.PodIPs = "198.18.0.9", []corev1.PodIP{{IP: "198.18.0.9"}}
	s.Must(s.Client.Status().Patch(s.Ctx, changed, client.MergeFrom(pod)))
	s.Event(pod.Name, "WrongAddress", "Evicted")
	// The simulated kubelet cannot report over the false address.
	changed.ResourceVersion = pod.ResourceVersion
	s.Must(client.IgnoreNotFound(s.Client.Status().Patch(s.Ctx, pod.DeepCopy(), client.MergeFrom(changed))))
	s.Gone(pod)
}

func changedENITakesNoNewPod(s *e2e.Scene) {
	node := s.Node(sandbox.Node{})
	s.SharedPolicy("web", s.Groups(0))
	old := s.Run(1, "web")[0]
	s.Must(s.EC2.SetENIGroups(s.ENI(old).ID, s.Groups(1)...))
	s.Event(node, api.EventAllocationFailed, "takes no new pod")
	s.Event(old.Name, "SecurityGroupDrift", "ChangedInEC2")
	hasGroups(s, s.Groups(0), s.Run(1, "web")...)
	s.Must(e2e.Equal(len(sharedENIsOn(s, node)), 2))
	s.Delete(old)
	s.Eventually("the changed ENI to go", func() error { return e2e.Equal(len(s.Branches()), 1) })
}

func bookingAttachesTheENI(s *e2e.Scene) {
	node := s.Node(sandbox.Node{})
	for set, app := range []string{"train", "other", "third"} {
		s.SharedPolicy(app, s.Groups(set))
	}
	r := book(s, newBooking(s, "train", 20))
	s.Eventually("the ENI's last call", func() error { return e2e.Equal(sharedENIsOn(s, node)[0].Attachment.DeleteOnTermination, true) })
	before := totalWrites(s)
	// One goes first, because a set's first pods can take two lanes if they come at once: see docs/shared-enis.md.
	hasGroups(s, s.Groups(0), s.Run(1, "train", consuming(r))...)
	hasGroups(s, s.Groups(0), s.Run(19, "train", consuming(r))...)
	s.Must(e2e.Equal(totalWrites(s), before))

	s.Run(1, "other")
	third := newBooking(s, "third", 1)
	s.Create(third)
	becomes(s, third, autoscaling.Failed, "lane")
}

func noPodIsBoundBeforeTheAgent(s *e2e.Scene) {
	// Without the label for its operating system, the node gets no pod of berth-node.
	node := s.Launch(sandbox.Node{Labels: map[string]string{corev1.LabelOSStable: "none"}})
	s.SharedPolicy("web", s.Groups(0))
	pod := s.Submit(1, "web", func(pod *corev1.Pod) { delete(pod.Spec.NodeSelector, corev1.LabelOSStable) })[0]
	s.Event(pod.Name, "FailedScheduling", "AgentNotReady")
	shellOf(s).says("doctor", 1, "berth-node is not ready on "+node)
	current := s.GetNode(node)
	changed := current.DeepCopy()
	changed.Labels[corev1.LabelOSStable] = "linux"
	s.Must(s.Client.Patch(s.Ctx, changed, client.MergeFrom(current)))
	hasGroups(s, s.Groups(0), s.Reach(corev1.PodRunning, pod)...)
}

// awsNode is the VPC CNI's DaemonSet, for no node.
func awsNode() *appsv1.DaemonSet {
	labels := map[string]string{"k8s-app": "aws-node"}
	return &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "aws-node"}, Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{
			NodeSelector: labels, Containers: []corev1.Container{{Name: "aws-node", Image: "amazon-k8s-cni:v1.23.1-eksbuild.1"}},
		}},
	}}
}

func positionBudget(s *e2e.Scene) {
	s.Create(awsNode())
	setEnv := func(setting string) {
		_, err := s.ControlPlane.Kubectl(s.Ctx, strings.Fields("-n kube-system set env daemonset aws-node "+setting)...)
		s.Must(err)
	}
	node := s.Node(sandbox.Node{InstanceType: "t3.large"})
	s.SharedPolicy("web", s.Groups(0))
	pods := s.Submit(12, "web")
	const fix = "kubectl -n kube-system set env daemonset aws-node ENABLE_PREFIX_DELEGATION=true"
	s.Event(pods[0].Name, "FailedScheduling", fix)
	shellOf(s).says("doctor", 1, "t3.large with max-pods 110 can spare 0", "ENABLE_PREFIX_DELEGATION=true")
	s.Must(e2e.Equal(len(sharedENIsOn(s, node)), 0))
	setEnv("ENABLE_PREFIX_DELEGATION=true")
	hasGroups(s, s.Groups(0), s.Reach(corev1.PodRunning, pods...)...)

	setEnv("ENABLE_MULTI_NIC=true")
	shellOf(s).says("doctor", 1, "ENABLE_MULTI_NIC=false")
	s.Eventually("a pod to be refused", func() error {
		return failsWith(s.Client.Create(s.Ctx, s.NewPod("web", e2e.OnNode(node))), "CNIUnsupported")
	})
	setEnv("ENABLE_MULTI_NIC=false ENABLE_IPv6=true")
	shellOf(s).withAWS().says("serve --allocate=shared --cluster-name=ipv6 --tls-host=127.0.0.1 --webhook-address=127.0.0.1:9443 --health-address=0 --metrics-address=0",
		1, "this is an IPv6 cluster")
	setEnv("ENABLE_IPv6-")
	s.Run(1, "web")
}

func sparesAndIdleENIs(s *e2e.Scene) {
	// Spares are made for every policy in every subnet, so the other scenes' policies go first.
	_, err := s.ControlPlane.Kubectl(s.Ctx, "delete", "sep", "--all", "--all-namespaces")
	s.Must(err)
	node := s.Node(sandbox.Node{})
	policy := s.SharedPolicy("web", s.Groups(10))
	s.Must(s.Set(s.Ctx, map[string]string{"warm-per-subnet": "1", "idle-timeout": "2s"}))
	s.Settles(e2e.Census{Ready: 1})
	spare := s.Branches()[0]
	pod := s.Run(1, "web")[0]
	s.Must(e2e.Equal(s.ENI(pod).ID, spare.ID))
	s.Delete(pod)
	s.Eventually("the idle ENI to go", func() error { return e2e.Equal(len(sharedENIsOn(s, node)), 0) })
	s.Must(s.Client.Delete(s.Ctx, policy))
	s.Settles(e2e.Census{})
	s.Eventually("the spare to go", func() error { return e2e.Equal(len(s.Branches()), 0) })
	s.Must(s.Set(s.Ctx, map[string]string{"warm-per-subnet": "0", "idle-timeout": ""}))
}

func sharedENIsAreOnlyReleased(s *e2e.Scene, flags string) {
	restartWith := func(flag string) {
		s.Must(errors.Join(s.Replicas.Scale(s.Ctx, 0), os.WriteFile(flags, []byte(flag+"\n"), 0o600), s.Replicas.Scale(s.Ctx, 2)))
	}
	node := s.Node(sandbox.Node{})
	policy := s.SharedPolicy("web", s.Groups(0))
	pod := s.Run(1, "web")[0]
	restartWith("--allocate=")
	s.Must(failsWith(s.Client.Create(s.Ctx, s.NewPod("web")), "NotAllocated"))
	policyIs(s, policy, "NotAllocated", 1)
	s.Must(e2e.Equal(len(sharedENIsOn(s, node)), 1))
	s.Delete(pod)
	s.Eventually("the ENI to go", func() error { return e2e.Equal(len(s.Branches()), 0) })
	restartWith("")
	s.Run(1, "web")
}

func sharedCommands(s *e2e.Scene) {
	node := s.Node(sandbox.Node{})
	s.SharedPolicy("web", s.Groups(0, 1))
	s.SharedPolicy("idle", s.Groups(2), api.WarmPerNodeAnnotation, "1")
	pod := s.Run(1, "web")[0]
	s.Eventually("the warm ENI", func() error { return e2e.Equal(len(sharedENIsOn(s, node)), 2) })
	s.Create(&corev1.ResourceQuota{ObjectMeta: s.Meta("no-affinity"), Spec: corev1.ResourceQuotaSpec{
		Hard:   corev1.ResourceList{corev1.ResourcePods: {}},
		Scopes: []corev1.ResourceQuotaScope{corev1.ResourceQuotaScopeCrossNamespacePodAffinity},
	}})
	sh := shellOf(s).withAWS()
	sh.says("explain -n $NS pod/"+pod.Name, 0, api.AddressOf(pod).IP, s.ENI(pod).ID, "no-affinity", "AWS Load Balancer Controller")
	sh.says("status", 0, "shared ENI address", s.Namespace+"/web")
	sh.says("audit", 1, "SharedENIPolicy", "!Leaked", "!AddressShared", "!AddressLost")
	sh.says("doctor", 1, "no-affinity", "AWS Load Balancer Controller", "!denied")

	s.Replicas.StopRestarting()
	sh.says("uninstall --yes", 0, "Remove berth-cni", "SharedENIPolicies")
	if enis := sharedENIsOn(s, node); len(enis) != 1 || enis[0].ID != s.ENI(pod).ID {
		s.Errorf("after uninstall the node has ENIs %+v", enis)
	}
	s.Must(failsWith(s.Client.Get(s.Ctx, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: api.Agent}, &appsv1.DaemonSet{}), "not found"))
	s.Run(1, "plain")
	s.Delete(pod)
	sh.says("uninstall --yes --cluster-name "+sandbox.ClusterName, 0)
	s.Must(e2e.Equal(len(s.Branches()), 0))
}
