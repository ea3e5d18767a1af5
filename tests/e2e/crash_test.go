package e2e_test

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

// TestCrashes keeps no spare ENIs, so whatever a pod leaves in EC2 is a leak.
func TestCrashes(t *testing.T) {
	t.Parallel()
	r := startRig(t, map[string]string{"max-idle": "0"})
	setCNI(r.Scene(t), "enable-windows-prefix-delegation", "true")
	r.together(t, rigScenes{
		"every step of a prefix fails once":    everyStepMeets(callFails, prefixLife),
		"every step of a prefix loses a reply": everyStepMeets(replyIsLost, prefixLife),
	})
	t.Run("at each step", func(t *testing.T) { crashAtEachStep(t, r) })
	setCNI(r.Scene(t))
	r.play(t, "with Describe lagging", crashWithDescribeLagging)
	r.play(t, "in a burst", crashInABurst)
	r.play(t, "a VLAN does not wait for the delete", vlansOutrunDeletes)
}

// lifeKind is the kind of address that a life is about.
type lifeKind int

const (
	branchLife lifeKind = iota
	ipLife
	prefixLife // needs prefix delegation
)

// lifeStage is a part of the life of a node and its one pod.
type lifeStage int

const (
	podStarts lifeStage = iota
	podEnds
	nodeLeaves
)

// lifeStep is one write in that life.
type lifeStep struct {
	name  string
	kind  lifeKind
	stage lifeStage
	match func(*rigScene) func(wireCall) bool
}

func lifeSteps() []lifeStep {
	type matcher = func(*rigScene) func(wireCall) bool
	eni := func(action string) matcher { return func(s *rigScene) func(wireCall) bool { return s.onENI(action) } }
	trunk := func(action string) matcher { return func(s *rigScene) func(wireCall) bool { return s.onTrunk(action) } }
	slot := func(method string, phase v1alpha1.Phase) matcher {
		return func(s *rigScene) func(wireCall) bool { return s.onSlot(method, phase) }
	}
	return []lifeStep{
		{"create trunk", branchLife, podStarts, trunk("CreateNetworkInterface")},
		{"permit trunk", branchLife, podStarts, trunk("CreateNetworkInterfacePermission")},
		{"attach trunk", branchLife, podStarts, trunk("AttachNetworkInterface")},
		{"tie trunk to instance", branchLife, podStarts, trunk("ModifyNetworkInterfaceAttribute")},
		{"hold", branchLife, podStarts, slot("POST", v1alpha1.Held)},
		{"create", branchLife, podStarts, eni("CreateNetworkInterface")},
		{"permit", branchLife, podStarts, eni("CreateNetworkInterfacePermission")},
		{"associate", branchLife, podStarts, eni("AssociateTrunkInterface")},
		{"release", branchLife, podEnds, slot("PUT", v1alpha1.Cooling)},
		{"drop finalizer", branchLife, podEnds, func(s *rigScene) func(wireCall) bool { return s.onPod("deleteFromPrimitiveList") }},
		{"disassociate", branchLife, nodeLeaves, eni("DisassociateTrunkInterface")},
		{"delete", branchLife, nodeLeaves, eni("DeleteNetworkInterface")},
		{"detach trunk", branchLife, nodeLeaves, trunk("DetachNetworkInterface")},
		{"delete trunk", branchLife, nodeLeaves, trunk("DeleteNetworkInterface")},
		{"assign", ipLife, podStarts, eni("AssignPrivateIpAddresses")},
		{"hold IP", ipLife, podStarts, slot("", v1alpha1.Held)},
		{"unassign", ipLife, podEnds, eni("UnassignPrivateIpAddresses")},
		{"assign prefix", prefixLife, podStarts, eni("AssignPrivateIpAddresses")},
		{"store prefix", prefixLife, podStarts, slot("POST", v1alpha1.Ready)},
		{"hold IP of prefix", prefixLife, podStarts, slot("", v1alpha1.Held)},
		{"retire prefix", prefixLife, nodeLeaves, slot("PUT", v1alpha1.Retiring)},
		{"unassign prefix", prefixLife, nodeLeaves, eni("UnassignPrivateIpAddresses")},
	}
}

// live takes a node and a pod through their lives, calls begun once each stage is under way, and wants nothing left.
func live(s *rigScene, kind lifeKind, begun func(lifeStage)) {
	spec := sandbox.Node{Windows: kind != branchLife}
	if kind == ipLife {
		spec.InstanceType = "m4.xlarge" // which cannot have prefixes
	}
	node := s.Launch(spec)
	instance := s.Instance(node)
	pod := s.NewPod("web")
	if spec.Windows {
		pod = s.NewPod("iis", e2e.Windows)
	}
	s.Create(pod)
	begun(podStarts)
	pod = s.Reach(corev1.PodRunning, pod)[0]
	s.Must(e2e.Equal(s.slotOf(pod).Status.Windows.Prefix != "", kind == prefixLife))
	if kind == branchLife {
		s.Must(e2e.Equal(s.trunkOf(instance.ID).Attachment.DeleteOnTermination, true))
	}

	if kind == ipLife {
		s.forceOut(pod) // which sends its IP back to EC2
	} else {
		s.Must(s.Client.Delete(s.Ctx, pod.DeepCopy()))
	}
	begun(podEnds)
	s.Gone(pod)
	if kind == ipLife {
		s.agreeOnWindows(instance)
	}

	s.Must(s.Kubelet.RemoveNode(s.Ctx, node))
	begun(nodeLeaves)
	s.pristine()
	s.createdOnce()
}

// createdOnce fails if a retry made a second ENI for a Slot or a second trunk for an instance.
func (s *rigScene) createdOnce() {
	s.Helper()
	made := map[string]string{}
	for _, change := range s.EC2.Changes(0) {
		if change.Action != "CreateNetworkInterface" || change.After.SubnetID != s.subnet {
			continue
		}
		owner := change.After.Tags[api.SlotTag] + change.After.Tags[api.InstanceTag]
		if first, again := made[owner]; again {
			s.Errorf("both %s and %s were made for %s", first, change.After.ID, owner)
		}
		made[owner] = change.After.ID
	}
}

// everyStepMeets is a life in which each write meets the fate once.
func everyStepMeets(f fate, kind lifeKind) func(*rigScene) {
	return func(s *rigScene) {
		traps := map[string]*trap{}
		for _, step := range lifeSteps() {
			if step.kind == kind {
				traps[step.name] = s.trap(1, f, step.match(s))
			}
		}
		live(s, kind, func(lifeStage) {})
		for name, t := range traps {
			if t.sprung.Load() == 0 {
				s.Errorf("the step %q was never taken", name)
			}
		}
	}
}

// crashAtEachStep stops one life at each write, before and after it takes effect. One crash then ends them all.
func crashAtEachStep(t *testing.T, r *rig) {
	var (
		stopped, playing sync.WaitGroup
		mu               sync.Mutex
		traps            []*trap
	)
	back := make(chan struct{})
	for _, step := range lifeSteps() {
		for when, f := range map[string]fate{"before ": hangsUnsent, "after ": hangsApplied} {
			stopped.Add(1)
			stop := sync.OnceFunc(stopped.Done)
			playing.Go(func() {
				defer stop()
				r.play(t, when+step.name, func(s *rigScene) {
					hang := s.trap(0, f, step.match(s))
					mu.Lock()
					traps = append(traps, hang)
					mu.Unlock()
					live(s, step.kind, func(stage lifeStage) {
						if stage == step.stage {
							s.sprung(hang, 1)
							stop()
							<-back
						}
					})
				})
			})
		}
	}
	defer playing.Wait()
	defer close(back)
	stopped.Wait()
	r.crash(r.Scene(t), traps...)
}

func crashWithDescribeLagging(s *rigScene) {
	s.Node(sandbox.Node{})
	windows := s.Instance(s.Node(sandbox.Node{Windows: true}))
	retired := s.Run(1, "iis", e2e.Windows)[0]

	s.EC2.SetReadLag(time.Hour)
	defer s.EC2.SetReadLag(0)
	associate := s.trap(0, hangsApplied, s.onENI("AssociateTrunkInterface"))
	unassign := s.trap(0, hangsApplied, s.onENI("UnassignPrivateIpAddresses"))
	pods := s.Submit(1, "web")
	s.forceOut(retired)
	s.sprung(associate, 1)
	s.sprung(unassign, 1)
	s.rig.crash(s.Scene, associate, unassign)
	s.admits()

	// The CNI starts a pod only on an address that the node really has, so none was given the retired IP on Describe's word.
	pods = slices.Concat(pods, s.Submit(1, "web"), s.Submit(5, "iis", e2e.Windows))
	pods = s.Reach(corev1.PodRunning, pods...)
	if first, second := s.ENI(pods[0]).Association.VLAN, s.ENI(pods[1]).Association.VLAN; first == second {
		s.Errorf("both pods have VLAN %d", first)
	}
	s.EC2.SetReadLag(0)
	s.agreeOnWindows(windows)
}

func crashInABurst(s *rigScene) {
	const burst = 60
	s.Node(sandbox.Node{})
	s.Node(sandbox.Node{})
	before := s.enis()

	// A third of the writes lose their reply, and the crash comes with 20 creates in the air.
	var creates, writes atomic.Int32
	create := s.onENI("CreateNetworkInterface")
	inTheAir := s.trap(0, hangsApplied, func(c wireCall) bool { return create(c) && creates.Add(1) > 20 })
	lost := s.trap(0, replyIsLost, func(c wireCall) bool { return c.eni.SubnetID == s.subnet && writes.Add(1)%3 == 0 })
	pods := s.Submit(burst, "web")
	s.sprung(inTheAir, 20)
	s.rig.crash(s.Scene, inTheAir)

	pods = s.Reach(corev1.PodRunning, pods...)
	s.sprung(lost, burst/2)
	lost.lift()
	s.Settles(e2e.Census{Held: burst})
	served := map[string]bool{}
	for _, pod := range pods {
		served[s.ENI(pod).ID] = true
	}
	s.Must(e2e.Equal(len(served), burst))
	s.createdOnce()
	s.Eventually("an ENI for each pod and no more", func() error { return e2e.Equal(len(s.Branches()), burst) })

	deletes := s.trap(40, callFails, s.onENI("DeleteNetworkInterface"))
	s.Delete(pods...)
	s.Settles(e2e.Census{})
	s.sprung(deletes, 40)
	s.Must(e2e.Equal(fmt.Sprint(s.enis()), fmt.Sprint(before)))
}

func vlansOutrunDeletes(s *rigScene) {
	s.Node(sandbox.Node{})
	s.trap(0, callFails, s.onENI("DeleteNetworkInterface"))
	enis := map[string]bool{}
	for _, count := range []int{40, 41, 40} {
		// Each wave waits for the last one's ENIs to retire, so no pod can reuse one.
		s.Settles(e2e.Census{Retiring: len(enis)})
		pods := s.Run(count, "web")
		for _, pod := range pods {
			enis[s.ENI(pod).ID] = true
		}
		if len(enis) <= api.MaxVLAN {
			s.Delete(pods...)
		}
	}
	s.Must(e2e.Equal(len(enis), api.MaxVLAN+1))
	s.Must(e2e.Equal(s.Writes()["DeleteNetworkInterface"], 0))
}
