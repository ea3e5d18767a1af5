package e2e_test

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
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

// The scenes stop and start Berth, so they take turns.
func TestLedger(t *testing.T) {
	t.Parallel()
	flags := filepath.Join(t.TempDir(), "flags")
	r := &rig{Cluster: e2e.Start(t, func(o *sandbox.Options) {
		o.Replicas, o.InstanceType, o.Berth = 1, "m5.xlarge", withFlagsFrom(t, o.Berth, flags)
		o.ServeFlags = append(o.ServeFlags, "--sweep-interval=1s", "--drain-delay=0s")
	})}
	t.Run("an old ledger is restored", r.oldLedgerIsRestored)
	r.play(t, "a restore loses the Slots of force-deleted pods", forcedPodsLoseTheirSlots)
	r.play(t, "a Windows pool follows its subnet's free addresses", windowsPoolFollowsItsSubnet)
	r.play(t, "another cluster has the same name", anotherClusterHasTheName)
	r.play(t, "the ledger's CRDs cannot be deleted", ledgerCRDsAreKept)
	r.play(t, "audit reports a lost address", auditReportsALostAddress)
	r.play(t, "a kind that is no longer allocated is released", func(s *rigScene) { unallocatedKindsAreReleased(s, flags) })
}

// withFlagsFrom returns a program that runs berth with the flags that a file has at that moment.
func withFlagsFrom(t *testing.T, berth, file string) string {
	script := file + ".sh"
	text := fmt.Sprintf("#!/bin/sh\nread -r flags <%q\nexec %q \"$@\" $flags\n", file, berth)
	if err := errors.Join(os.WriteFile(file, []byte("\n"), 0o600), os.WriteFile(script, []byte(text), 0o700)); err != nil {
		t.Fatal(err)
	}
	return script
}

// backup is a scene's Slots at one moment, and the pods that came afterwards.
type backup struct {
	*rigScene
	slots []v1alpha1.Slot
	pods  []*corev1.Pod
	enis  []ec2sim.ENI
}

func (s *rigScene) runBothKinds(count int) []*corev1.Pod {
	s.Helper()
	return s.Reach(corev1.PodRunning, append(s.Submit(count, "web"), s.Submit(count, "iis", e2e.Windows)...)...)
}

// outdatedBackup saves the Slots, and then replaces two pods of each kind by four.
func (s *rigScene) outdatedBackup(loseASpare bool) *backup {
	s.Node(sandbox.Node{})
	s.Node(sandbox.Node{Windows: true})
	first := s.runBothKinds(3)
	s.Delete(first[0], first[3])
	s.Settles(e2e.Census{Held: 4, Ready: 4})
	b := &backup{rigScene: s, slots: s.Slots()}
	for _, slot := range b.slots {
		if loseASpare && slot.Status.Phase == v1alpha1.Ready {
			s.Must(s.Client.Delete(s.Ctx, &slot))
			s.vanishes(slot.Name, &v1alpha1.Slot{})
		}
	}
	s.Delete(first...)
	s.Eventually("the cooldown", func() error { c := s.Census(); return e2e.Equal(c.Held+c.Cooling, 0) })
	b.pods = s.runBothKinds(4)
	for _, pod := range b.pods[:4] {
		b.enis = append(b.enis, s.ENI(pod))
	}
	return b
}

// restore puts the saved Slots back, and removes all others. With inPlace, one that still exists keeps its UID.
func (b *backup) restore(inPlace bool) {
	current := map[string]v1alpha1.Slot{}
	for _, slot := range b.Slots() {
		if inPlace && slices.ContainsFunc(b.slots, func(saved v1alpha1.Slot) bool { return saved.Name == slot.Name }) {
			current[slot.Name] = slot
			continue
		}
		b.patch(&slot, `{"metadata":{"finalizers":null}}`)
		b.Must(client.IgnoreNotFound(b.Client.Delete(b.Ctx, &slot)))
	}
	for _, slot := range b.slots {
		now, exists := current[slot.Name]
		if slot.UID, slot.ResourceVersion = now.UID, now.ResourceVersion; exists {
			b.Must(b.Client.Update(b.Ctx, &slot))
		} else {
			b.Create(&slot)
		}
	}
}

// restoreTwice creates the Slots again, and later overwrites them. That brings each to the generation that it was saved with, or one more.
func (b *backup) restoreTwice() {
	b.restore(false)
	for _, slot := range b.Slots() {
		for slot.Generation < slot.Status.WrittenGeneration {
			slot.Status.IdleSince.Time = slot.Status.IdleSince.Add(time.Second)
			b.Must(b.Client.Update(b.Ctx, &slot))
		}
	}
	b.restore(true)
}

func (b *backup) harmsNoPod() {
	all := append(b.runBothKinds(2), b.pods...)
	for _, pod := range all {
		b.Eventually("the Slot of "+pod.Name, func() error { return e2e.Equal(b.slotOf(pod).Status.Address, pod.Status.PodIP) })
	}
	b.Eventually("the Slots of pods that are gone", func() error { c := b.Census(); return e2e.Equal(c, e2e.Census{Held: len(all), Ready: c.Ready}) })
	b.Must(b.untouched(b.enis...)())
	for _, pod := range b.pods {
		b.Event(pod.Name, "LedgerCorrected", pod.Status.PodIP)
	}
	shellOf(b.Scene).withAWS().says("audit -n $NS", 0, "No findings")
	b.Delete(all...)
}

func (r *rig) oldLedgerIsRestored(t *testing.T) {
	scene := func() *rigScene {
		s := r.Scene(t)
		s.Policy("web", s.Groups(0))
		return &rigScene{s, r, s.Subnet(ec2sim.SubnetSpec{})}
	}
	anew, inPlace, twice := scene().outdatedBackup(true), scene().outdatedBackup(true), scene().outdatedBackup(true)
	// As an earlier release wrote them: only the pods show that these are out of date.
	unmarked, advised := scene().outdatedBackup(false), scene().outdatedBackup(true)
	for _, slots := range [][]v1alpha1.Slot{unmarked.slots, advised.slots} {
		for i := range slots {
			slots[i].Annotations, slots[i].Status.WrittenGeneration = nil, 0
		}
	}
	anew.Must(r.Replicas.Scale(t.Context(), 0))
	anew.restore(false)
	inPlace.restore(true)
	twice.restoreTwice()
	unmarked.restore(false)
	advised.restore(false)
	for _, slot := range advised.Slots() { // docs/restore.md advises this
		advised.Must(r.Client.Delete(t.Context(), &slot))
	}
	if _, err := shellOf(unmarked.Scene).try("audit -n $NS", 1, "LedgerOutOfDate"); err != nil {
		t.Error(err) // The later scenes need Berth back.
	}
	anew.Must(r.Replicas.Scale(t.Context(), 1))
	anew.admits()
	for _, b := range []*backup{twice, anew, inPlace, advised} {
		b.harmsNoPod()
	}
	// Nothing marks these as restored, so only the sweep can find a spare that EC2 no longer has: see docs/restore.md.
	unmarked.Eventually("the sweep to retire the spares that are gone", unmarked.sparesExist)
	unmarked.harmsNoPod()
}

// On each node, one pod keeps a prefix in use while another is force-deleted, and Berth is not running.
func forcedPodsLoseTheirSlots(s *rigScene) {
	setCNI(s.Scene, "enable-windows-prefix-delegation", "true")
	defer setCNI(s.Scene)
	var (
		saved  []v1alpha1.Slot
		forced []*corev1.Pod
	)
	for _, restored := range []func(slot *v1alpha1.Slot, forced bool) bool{
		func(*v1alpha1.Slot, bool) bool { return false },
		func(_ *v1alpha1.Slot, forced bool) bool { return !forced },
		func(slot *v1alpha1.Slot, forced bool) bool {
			if forced { // as it was before the pod came
				slot.Status.Phase, slot.Status.Holder = v1alpha1.Ready, nil
			}
			return true
		},
	} {
		node := s.Node(sandbox.Node{Windows: true})
		assigned(s.Scene, node, 0, 1)
		pod := s.Run(2, "iis", e2e.Windows, e2e.OnNode(node))[0]
		for _, slot := range s.Slots() {
			if slot.Status.Node == node && restored(&slot, slot.Status.Address == pod.Status.PodIP) {
				saved = append(saved, slot)
			}
		}
		forced = append(forced, pod)
	}
	s.Must(s.Replicas.Scale(s.Ctx, 0))
	for _, pod := range forced {
		s.forceOut(pod)
	}
	(&backup{rigScene: s, slots: saved}).restore(false)
	s.Must(s.Replicas.Scale(s.Ctx, 1))
	s.admits()
	s.Gone(forced...)
	s.Settles(e2e.Census{Held: 3, Ready: 3 * 14, Retiring: 3})
	s.Delete(s.Pods()...)
}

func (b *backup) sparesExist() error {
	for _, slot := range b.Slots() {
		if s := slot.Status; s.Address != "" && s.Phase != v1alpha1.Retiring && !s.SingleUse {
			if eni, _ := b.EC2.ENI(s.Interface); !eni.Has(netip.MustParseAddr(s.Address)) {
				return fmt.Errorf("EC2 does not have %s, the address of Slot %s", s.Address, slot.Name)
			}
		}
	}
	return nil
}

// otherCluster makes a node's worth of ENIs with these tags: a trunk, a branch on it and a spare.
func (s *rigScene) otherCluster(tags map[string]string) (instance ec2sim.Instance, enis []ec2sim.ENI) {
	instance, err := s.EC2.RunInstance(ec2sim.InstanceSpec{Type: "m5.large", SubnetID: s.subnet})
	s.Must(err)
	with := func(key, value string) map[string]string {
		all := map[string]string{api.ClusterTag: sandbox.ClusterName, key: value}
		maps.Copy(all, tags)
		return all
	}
	trunk := s.addENI(ec2sim.ENISpec{Trunk: true, Tags: with(api.InstanceTag, instance.ID)})
	s.Must(s.EC2.AttachENI(trunk.ID, instance.ID, 1))
	branch := s.putOnTrunk(s.addENI(ec2sim.ENISpec{Tags: with(api.SlotTag, "branch-in-use")}), trunk.ID, 1)
	return instance, []ec2sim.ENI{s.trunkOf(instance.ID), branch, s.addENI(ec2sim.ENISpec{Tags: with(api.SlotTag, "branch-spare")})}
}

func anotherClusterHasTheName(s *rigScene) {
	trunk := s.trunkOf(s.Instance(s.Node(sandbox.Node{})).ID)
	id := map[string]string{api.ClusterIDTag: "another"}
	instance, current := s.otherCluster(id)
	_, earlier := s.otherCluster(nil)

	// That cluster's backup is restored here, too.
	s.Create(&v1alpha1.Slot{
		ObjectMeta: metav1.ObjectMeta{Name: "branch-in-use-there", Annotations: id, Finalizers: []string{api.SlotFinalizer}},
		Spec:       v1alpha1.SlotSpec{Resource: api.PodENI, Subnet: s.subnet},
		Status: v1alpha1.SlotStatus{
			Phase: v1alpha1.Held, Instance: instance.ID, Node: "there", Interface: current[1].ID, Address: current[1].IPs[0].String(),
			Holder: &v1alpha1.Holder{Namespace: "there", Name: "web", UID: "there", Since: metav1.NowMicro()},
			Branch: v1alpha1.Branch{Permitted: true, Association: v1alpha1.Association{
				Position: v1alpha1.Position{Instance: instance.ID, Trunk: current[0].ID, VLAN: 1}, ID: current[1].Association.ID,
			}},
		},
	}, &v1alpha1.NodeRecord{
		ObjectMeta: metav1.ObjectMeta{Name: instance.ID, Annotations: id},
		Spec:       v1alpha1.NodeRecordSpec{Resource: api.PodENI, Node: "there"},
		Status:     v1alpha1.NodeRecordStatus{Ready: true, Interface: current[0].ID, Trunk: v1alpha1.Trunk{Attachment: current[0].Attachment.ID}},
	})

	// This cluster's own leftovers are newer, so the sweep has had its chance at the others once they are gone.
	withoutID := s.putOnTrunk(s.addENI(ec2sim.ENISpec{Tags: map[string]string{api.ClusterTag: sandbox.ClusterName}}), trunk.ID, 100)
	s.deleted(withoutID.ID, s.addENI(ec2sim.ENISpec{Tags: trunk.Tags}).ID)
	s.Must(s.untouched(slices.Concat(current, earlier)...)())
	s.vanishes(instance.ID, &v1alpha1.NodeRecord{})
	s.Settles(e2e.Census{})

	sh := shellOf(s.Scene).withAWS()
	sh.says("doctor", 1, "another cluster", `has the same --cluster-name, "sandbox"`)
	sh.says("audit -A", 1, "SelectsNothing", "!Leaked")
	for _, eni := range slices.Concat(current, earlier) {
		s.Must(s.EC2.RemoveENI(eni.ID))
	}
	sh.comesToSay("doctor", 0, "no other cluster")
}

func ledgerCRDsAreKept(s *rigScene) {
	s.Node(sandbox.Node{})
	pod := s.Run(1, "web")[0]
	for _, crd := range []string{"slots.berth.dev", "noderecords.berth.dev"} {
		if _, err := s.ControlPlane.Kubectl(s.Ctx, "delete", "crd", crd, "--wait=false"); err == nil || !strings.Contains(err.Error(), "berth uninstall") {
			s.Fatalf("deleting %s: got %v, want a refusal", crd, err)
		}
	}
	// Deleting what is in them harms no pod either.
	eni := s.ENI(pod)
	_, err := s.ControlPlane.Kubectl(s.Ctx, "delete", "slots,noderecords", "--all", "--wait=false")
	s.Must(err)
	s.Run(1, "web")
	s.Must(errors.Join(e2e.Equal(s.slotOf(pod).Status.Interface, eni.ID), s.untouched(eni)()))
	s.Delete(s.Pods()...)
	s.deleted(eni.ID)
}

func auditReportsALostAddress(s *rigScene) {
	s.Node(sandbox.Node{})
	primary := s.Instance(s.Node(sandbox.Node{Windows: true})).PrimaryENI
	pods := s.runBothKinds(1)
	s.Must(s.EC2.RemoveENI(s.ENI(pods[0]).ID))
	s.callEC2("UnassignPrivateIpAddresses", url.Values{"NetworkInterfaceId": {primary}, "PrivateIpAddress.1": {windowsIPOf(pods[1])}})
	shellOf(s.Scene).withAWS().says("audit -n $NS", 1, "2 findings", "AddressLost", pods[0].Name, pods[1].Name)
	s.Delete(pods...)
}

// unallocatedKindsAreReleased takes the way back to AWS's controller, and drops branch ENIs too.
func unallocatedKindsAreReleased(s *rigScene, flags string) {
	linux, windows := s.Instance(s.Node(sandbox.Node{})), s.Instance(s.Node(sandbox.Node{Windows: true}))
	pods := s.runBothKinds(2)
	unscheduled := s.Submit(1, "iis", e2e.Windows, e2e.ScheduledTo("nowhere"))[0]
	inUse := []ec2sim.ENI{s.ENI(pods[1]), s.trunkOf(linux.ID)}

	setCNI(s.Scene, "enable-windows-ipam", "true")
	s.healthSays("windows", http.StatusServiceUnavailable, "AWS's controller allocates them too")
	before, _ := s.EC2.ENI(windows.PrimaryENI)
	s.Must(errors.Join(os.WriteFile(flags, []byte("--allocate=\n"), 0o600), s.Replicas.Restart(s.Ctx)))

	released := s.ENI(pods[0]).ID
	s.Delete(pods[0], pods[2], unscheduled)
	s.deleted(released)
	s.vanishes(windows.ID, &v1alpha1.NodeRecord{})
	s.Settles(e2e.Census{Held: 1})
	after, _ := s.EC2.ENI(windows.PrimaryENI)
	s.Must(errors.Join(e2e.Equal(fmt.Sprint(after.IPs), fmt.Sprint(before.IPs)), s.untouched(inUse...)()))
	shellOf(s.Scene).comesToSay("doctor", 0, "in mode guard")

	s.Delete(pods...)
	s.deleted(inUse[0].ID, inUse[1].ID)
	s.vanishes(linux.ID, &v1alpha1.NodeRecord{})
	s.Settles(e2e.Census{})
}
