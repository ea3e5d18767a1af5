package e2e_test

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/api/vpcresources/v1beta1"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

const createENI = "CreateNetworkInterface"

// TestTenantsAreIsolated checks that one tenant's mistake, or one pool's failure, does not slow another.
func TestTenantsAreIsolated(t *testing.T) {
	t.Parallel()
	r := startRig(t, nil)
	// This needs the only subnet with a node, as each such subnet gets spares.
	r.play(t, "unused sets leave others their spares", unusedSetsLeaveOthersTheirSpares)
	r.play(t, "IAM denies one set its spares", deniedSetPausesNoOther)
	// A binding waits only 5 s for EC2's refusal, so these do not run beside other scenes.
	r.play(t, "a missing group", missingGroupIsRefused)
	r.play(t, "refused pods stay unbound through an outage", refusedPodsOutlastAnOutage)
	r.play(t, "too many groups for the account", errorIsRemembered(createENI, "SecurityGroupsPerInterfaceLimitExceeded", 50))
	r.play(t, "IAM denies a group", errorIsRemembered(createENI, "UnauthorizedOperation", 6))
	r.play(t, "IAM denies the association", errorIsRemembered("AssociateTrunkInterface", "UnauthorizedOperation", 1))
	r.together(t, rigScenes{
		"bound pods of a deleted group give way": boundPodsGiveWay,
		"many missing groups":                    manyMissingGroups,
		"a Job's pod waits in a full subnet":     jobWaitsInAFullSubnet,
		"made-up pods hold three Slots at most":  madeUpPodsHoldThreeSlots(false),
		"so do made-up pods that are sealed":     madeUpPodsHoldThreeSlots(true),
		"a pod's bindings hold three at most":    bindingsHoldThreeSlots,
	})
	r.play(t, "the account's quota of ENIs", quotaIsRemembered)
	r.play(t, "a group is deleted while its subnet is full", groupIsDeletedInAFullSubnet)
	r.play(t, "namespaces take turns", namespacesTakeTurns)
}

// otherTenant returns a second namespace, whose app "web" has a group of its own.
func (s *rigScene) otherTenant() (*e2e.Scene, string) {
	other, group := s.Cluster.Scene(s.TB), s.newGroup("other")
	other.Policy("web", api.NewGroupSet(group))
	return other, group
}

func (s *rigScene) newGroup(name string) string {
	s.Helper()
	group, err := s.EC2.AddGroup(s.Namespace + "-" + name)
	s.Must(err)
	return group.ID
}

// withGroup matches an action on an ENI whose first group is one of these.
func withGroup(action string, groups ...string) func(wireCall) bool {
	return func(c wireCall) bool {
		return c.action == action && slices.ContainsFunc(groups, func(id string) bool {
			return c.form.Get("SecurityGroupId.1") == id || slices.Contains(c.eni.Groups, id)
		})
	}
}

func counted(x exchange) {
	x.spring()
	x.pass()
}

// allRefused waits until the scheduler has tried each pod, and fails if one is bound.
func (s *rigScene) allRefused() {
	s.Helper()
	s.Eventually("every pod to be tried", func() (untried error) {
		for _, pod := range s.Pods() {
			if pod.Spec.NodeName != "" {
				s.Fatalf("pod %s was bound", pod.Name)
			}
			if len(pod.Status.Conditions) == 0 {
				untried = fmt.Errorf("pod %s was not", pod.Name)
			}
		}
		return untried
	})
}

// oneProbe waits until a spare is the scene's only Slot with an error, and returns it.
func (s *rigScene) oneProbe() v1alpha1.Slot {
	s.Helper()
	var failed []v1alpha1.Slot
	s.Eventually("one probe", func() error {
		failed = slices.DeleteFunc(s.Slots(), func(slot v1alpha1.Slot) bool { return slot.Status.Fault == nil })
		if len(failed) != 1 {
			return fmt.Errorf("%d Slots have an error", len(failed))
		}
		return e2e.Equal(failed[0].Status.Phase, v1alpha1.Provisioning)
	})
	return failed[0]
}

// atMostCalls bounds a trap's calls by a number at once and one in each interval since the start. A slow machine only loosens it.
func (s *rigScene) atMostCalls(t *trap, atOnce int, start time.Time, interval time.Duration) {
	s.Helper()
	if got, most := int(t.sprung.Load()), atOnce+int(time.Since(start)/interval); got > most {
		s.Errorf("%d calls that could not succeed were made in %s, want %d at most", got, time.Since(start), most)
	}
}

func (s *rigScene) deletePods(app string) {
	s.Helper()
	s.Must(s.Client.DeleteAllOf(s.Ctx, &corev1.Pod{}, client.InNamespace(s.Namespace), client.MatchingLabels{"app": app}))
}

func missingGroupIsRefused(s *rigScene) {
	const missing = "sg-0123456789abcdef0"
	node := s.Node(sandbox.Node{})
	other, _ := s.otherTenant()
	policy := s.Policy("", api.NewGroupSet(missing))
	s.Must(s.Client.Delete(s.Ctx, s.NewPolicy("web", nil)))
	creates, start := s.trap(0, counted, withGroup(createENI, missing)), time.Now()
	kept := s.Submit(3, "kept")
	s.Submit(197, "typo")
	other.Run(10, "web", e2e.ScheduledTo(node))
	s.allRefused()
	probe := s.oneProbe()
	s.atMostCalls(creates, 2, start, 2*time.Second)
	s.deletePods("typo")

	// Replicas that never saw the call fail answer from the ledger.
	s.rig.crash(s.Scene)
	s.admits()
	refusedWith(s.Scene, s.Client.Create(s.Ctx, s.NewPod("direct", e2e.OnNode(node))), missing)
	s.Must(s.Client.Get(s.Ctx, clusterScoped(probe.Name), &probe))

	s.patch(policy, `{"spec":{"securityGroups":{"groupIds":[%q]}}}`, s.Groups(1))
	s.Reach(corev1.PodRunning, kept...)
}

// errorIsRemembered has EC2 refuse an action for one group, which the listing of the VPC gives no warning of.
func errorIsRemembered(action, code string, burst int) func(*rigScene) {
	return func(s *rigScene) {
		node, group := s.Node(sandbox.Node{}), s.newGroup("denied")
		other, _ := s.otherTenant()
		s.Policy("denied", api.NewGroupSet(group))
		denial, start := s.trap(0, answers(http.StatusBadRequest, code), withGroup(action, group)), time.Now()
		kept := s.Submit(1, "denied", func(pod *corev1.Pod) { pod.Labels["kept"] = "true" })
		s.Submit(burst-1, "denied", func(pod *corev1.Pod) { pod.Labels["kept"] = "false" })
		s.allRefused()
		s.oneProbe()
		for range 10 {
			refusedWith(s.Scene, s.Client.Create(s.Ctx, s.NewPod("denied", e2e.OnNode(node))), code)
		}
		other.Run(2, "web", e2e.ScheduledTo(node))
		s.atMostCalls(denial, min(burst, 8)+3, start, 2*time.Second)

		s.Must(s.Client.DeleteAllOf(s.Ctx, &corev1.Pod{}, client.InNamespace(s.Namespace), client.MatchingLabels{"kept": "false"}))
		denial.lift()
		s.Reach(corev1.PodRunning, kept...)
	}
}

func deniedSetPausesNoOther(s *rigScene) {
	s.Node(sandbox.Node{})
	warm := func(app, group, count string) {
		policy := s.NewPolicy(app, api.NewGroupSet(group))
		policy.Annotations = map[string]string{api.WarmPerNodeAnnotation: count}
		s.Create(policy)
	}
	denied, allowed := s.Info.SecurityGroups[3], s.Info.SecurityGroups[4]
	denial := s.trap(0, answers(http.StatusForbidden, "UnauthorizedOperation"), withGroup(createENI, denied))
	warm("denied", denied, "2")
	s.sprung(denial, 1)
	warm("allowed", allowed, "2")
	s.Settles(e2e.Census{Provisioning: 1, Ready: 2})
	denial.lift()
	s.Settles(e2e.Census{Ready: 4})
	s.Must(s.Client.DeleteAllOf(s.Ctx, &v1beta1.SecurityGroupPolicy{}, client.InNamespace(s.Namespace)))
	s.Settles(e2e.Census{})
}

func manyMissingGroups(s *rigScene) {
	s.Node(sandbox.Node{})
	groups := make([]string, 30)
	for i := range groups {
		groups[i] = fmt.Sprintf("sg-%017x", 0xbad00+i)
		s.Create(s.NewPolicy(fmt.Sprint("typo", i), api.NewGroupSet(groups[i])))
	}
	s.Policy("last", s.Groups(0))
	creates, start := s.trap(0, counted, withGroup(createENI, groups...)), time.Now()
	for i := range groups {
		s.Submit(1, fmt.Sprint("typo", i))
	}
	s.allRefused()
	s.Run(2, "web")
	s.atMostCalls(creates, 7, start, time.Second/2) // first tries and probes have one call a second each
	s.Delete(s.Pods()...)
	s.Settles(e2e.Census{Ready: 2})
}

// boundPodsGiveWay has a node filled with deferred pods, whose group is then deleted.
func boundPodsGiveWay(s *rigScene) {
	s.Node(sandbox.Node{InstanceType: "m6g.medium"})
	group := s.newGroup("team")
	s.Policy("team", api.NewGroupSet(group))
	create := s.trap(0, callIsDelayed, withGroup(createENI, group))
	s.Deploy("team", 4)
	s.Eventually("the pods to be deferred", func() error {
		return e2e.Equal(len(slices.DeleteFunc(s.Pods(), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" })), 4)
	})
	s.callEC2("DeleteSecurityGroup", url.Values{"GroupId": {group}})
	create.lift()
	s.Run(4, "web")
}

func quotaIsRemembered(s *rigScene) {
	node := s.Node(sandbox.Node{})
	other, _ := s.otherTenant()
	spare := s.spare(node)
	quota, start := s.trap(0, answers(http.StatusBadRequest, "NetworkInterfaceLimitExceeded"), s.onENI(createENI)), time.Now()
	waiting := other.Submit(1, "web", e2e.ScheduledTo(node))
	s.oneProbe()
	s.Must(e2e.Equal(s.ENI(s.Run(1, "web")[0]).ID, spare.ID))
	for range 10 {
		refusedWith(s.Scene, s.Client.Create(s.Ctx, s.NewPod("web", e2e.OnNode(node))), "QuotaExceeded")
	}
	s.atMostCalls(quota, 2, start, 2*time.Second)
	quota.lift()
	other.Reach(corev1.PodRunning, waiting...)
}

func groupIsDeletedInAFullSubnet(s *rigScene) {
	node, group := s.Node(sandbox.Node{}), s.newGroup("team")
	policy := s.Policy("team", api.NewGroupSet(group))
	s.Must(s.EC2.FillSubnet(s.subnet, 0))
	pod := s.Submit(1, "web")[0]
	s.Advertises(node, api.PodENI, 0)

	// A refill of the team's is the only spare in the making, as when it is the one that finds the subnet full.
	s.Eventually("a spare to find the subnet full", func() error {
		return e2e.Equal(slices.ContainsFunc(s.Slots(), func(slot v1alpha1.Slot) bool {
			return slot.Status.Phase == v1alpha1.Provisioning && slot.Status.Fault != nil
		}), true)
	})
	others := s.Slots()
	s.Create(manifest[v1alpha1.Slot]("metadata: {name: %s}, spec: {resource: %s, subnet: %s, groups: [%s]}, status: {phase: Provisioning}",
		s.Namespace, api.PodENI, s.subnet, group))
	for _, slot := range others {
		if slot.Status.Phase == v1alpha1.Provisioning {
			s.patch(&slot, `{"status":{"phase":"Retiring"}}`)
		}
	}

	s.Must(s.Client.Delete(s.Ctx, policy))
	s.callEC2("DeleteSecurityGroup", url.Values{"GroupId": {group}})
	s.rig.crash(s.Scene)
	s.admits()
	s.Must(s.EC2.ClearSubnet(s.subnet))
	s.Reach(corev1.PodRunning, pod)
}

func unusedSetsLeaveOthersTheirSpares(s *rigScene) {
	const maxIdle, warm = 20, 5
	s.Node(sandbox.Node{})
	groups := make([]string, 26)
	for i := range groups {
		groups[i] = s.newGroup(fmt.Sprint(i))
	}
	slices.Sort(groups)
	used := api.NewGroupSet(groups[25])
	// The pod comes first. If it raced with the spares, it could order an ENI and then take one of them.
	policy := s.Policy("used", used)
	pod := s.Run(1, "used")[0]
	s.patch(policy, `{"metadata":{"annotations":{%q:"%d"}}}`, api.WarmPerNodeAnnotation, warm)

	other := s.Cluster.Scene(s.TB)
	for i := range 25 {
		for j := range i {
			other.Create(other.NewPolicy(fmt.Sprintf("unused-%d-%d", i, j), api.NewGroupSet(groups[i], groups[j])))
		}
	}
	s.Must(s.Set(s.Ctx, map[string]string{"max-idle": fmt.Sprint(maxIdle), "warm-per-subnet": "1"}))
	s.Settles(e2e.Census{Held: 1, Ready: maxIdle})
	spares := slices.DeleteFunc(s.Slots(), func(slot v1alpha1.Slot) bool { return slot.Status.Holder != nil || !slot.Spec.Groups.Equal(used) })
	if len(spares) != warm+1 {
		s.Errorf("the set in use has %d spares, want %d on its node and 1 in the subnet", len(spares), warm)
	}

	s.Must(s.Set(s.Ctx, map[string]string{"max-idle": "", "warm-per-subnet": "0"}))
	for _, namespace := range []string{other.Namespace, s.Namespace} {
		s.Must(s.Client.DeleteAllOf(s.Ctx, &v1beta1.SecurityGroupPolicy{}, client.InNamespace(namespace)))
	}
	s.Delete(pod)
}

// namespacesTakeTurns stops every worker in a create for one namespace, and then lets some of those through.
func namespacesTakeTurns(s *rigScene) {
	const busy, modest, workers = 125, 10, 64
	nodes := []string{s.Launch(sandbox.Node{}), s.Launch(sandbox.Node{}), s.Launch(sandbox.Node{}), s.Launch(sandbox.Node{})}
	s.Must(s.AwaitNodes(s.Ctx, nodes...))
	otherNode := e2e.ScheduledTo(nodes[0])
	other, group := s.otherTenant()
	s.Run(1, "web")
	other.Run(1, "web", otherNode)

	passes := make(chan struct{}, busy)
	s.trap(0, func(x exchange) {
		select {
		case <-passes:
		case <-x.trap.lifted:
		}
		x.pass()
	}, func(c wireCall) bool { return s.onENI(createENI)(c) && c.form.Get("SecurityGroupId.1") != group })
	s.Submit(busy, "web")
	s.Eventually("the first namespace's Slots", func() error { return e2e.Equal(s.Census().Held, 2+busy) })
	pods := other.Submit(modest, "web", otherNode)
	s.Eventually("the second namespace's Slots", func() error { return e2e.Equal(s.Census().Held, 2+busy+modest) })

	// In one line, the second namespace would wait for busy-workers of them.
	for range (busy - workers) / 2 {
		passes <- struct{}{}
	}
	s.Eventually("the second namespace's ENIs", func() error {
		return e2e.Equal(len(slices.DeleteFunc(s.Slots(), func(slot v1alpha1.Slot) bool {
			return slot.Status.Interface == "" || slot.Spec.Groups[0] != group
		})), 1+len(pods))
	})
}

func jobWaitsInAFullSubnet(s *rigScene) {
	s.Node(sandbox.Node{})
	create := s.trap(0, callIsDelayed, s.onENI(createENI))
	job := &batchv1.Job{ObjectMeta: s.Meta("once"), Spec: batchv1.JobSpec{BackoffLimit: new(int32(0)), Template: s.Template("web", e2e.RunFor("100ms"))}}
	job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	s.Create(job)
	var pods []*corev1.Pod
	s.Eventually("the pod to be deferred", func() error {
		pods = s.Pods()
		return e2e.Equal(len(pods) == 1 && pods[0].Spec.NodeName != "", true)
	})
	s.Must(s.EC2.FillSubnet(s.subnet, 0))
	create.lift()
	s.Event(pods[0].Name, api.EventBranchFailed, string(api.SubnetFull))
	s.Must(s.EC2.ClearSubnet(s.subnet))
	s.Reach(corev1.PodSucceeded, pods...)
}
