package e2e_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/api/vpcresources/v1beta1"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

// TestPools has two stories that each change settings, and not each other's.
func TestPools(t *testing.T) {
	t.Parallel()
	c := e2e.Start(t)
	t.Run("at the short cooldown", func(t *testing.T) {
		t.Run("branch", func(t *testing.T) {
			t.Parallel()
			c.Play(t, "pools follow their settings", branchPoolsFollowTheirSettings)
			c.Play(t, "an unknown type is listed later", unknownTypeIsListedLater)
			c.Play(t, "a failed trunk steers pods away", failedTrunkSteersPodsAway)
		})
		c.PlayParallel(t, "Windows pools follow their targets", windowsPoolsFollowTheirTargets)
	})
	if err := c.Set(t.Context(), map[string]string{"cooldown": "1h"}); err != nil {
		t.Fatal(err)
	}
	setCNI(c.Scene(t), "windows-warm-ip-target", "2", "windows-minimum-ip-target", "0")
	c.PlayParallel(t, "a full node turns over while all cools", func(s *e2e.Scene) { fullNodeTurnsOver(s, false) })
	c.PlayParallel(t, "so does a full Windows node", func(s *e2e.Scene) { fullNodeTurnsOver(s, true) })
	c.PlayParallel(t, "cooling IPs are not spare", coolingIPsAreNotSpare)
	c.PlayParallel(t, "a full subnet steers Windows pods away", fullSubnetSteersWindowsPodsAway)
}

func clusterScoped(name string) client.ObjectKey { return client.ObjectKey{Name: name} }

func recordOf(s *e2e.Scene, node string) *v1alpha1.NodeRecord {
	s.Helper()
	var record v1alpha1.NodeRecord
	s.Must(s.Client.Get(s.Ctx, clusterScoped(s.Instance(node).ID), &record))
	return &record
}

func refusedWith(s *e2e.Scene, err error, text string) {
	s.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		s.Errorf("got %v, want a refusal that says %q", err, text)
	}
}

func secondWaveNeedsNoWrite(s *e2e.Scene) {
	s.Node(sandbox.Node{})
	s.Policy("web", s.Groups(0))
	s.Delete(s.Run(20, "web")...)
	s.Settles(e2e.Census{Ready: 20})
	before := s.Writes()
	servedAtBinding(s, api.PodENI, func() []*corev1.Pod { return s.Run(20, "web") })
	if after := s.Writes(); !maps.Equal(before, after) {
		s.Errorf("EC2 writes went from %v to %v", before, after)
	}
}

// spares waits until the scene has just so many Ready ENIs on nodes and in subnets, and EC2 agrees.
func spares(s *e2e.Scene, onNodes, inSubnets int) {
	s.Helper()
	s.Eventually("the spares", func() error {
		var ready, associated [2]int
		for _, slot := range s.Slots() {
			eni, _ := s.EC2.ENI(slot.Status.Interface)
			switch slot.Status.Phase {
			case v1alpha1.Held:
			case v1alpha1.Ready:
				ready[1-min(len(slot.Status.Node), 1)]++
				associated[1-min(eni.Association.VLAN, 1)]++
			default:
				return fmt.Errorf("Slot %s is %s", slot.Name, slot.Status.Phase)
			}
		}
		return e2e.Equal([2][2]int{ready, associated}, [2][2]int{{onNodes, inSubnets}, {onNodes, inSubnets}})
	})
}

func branchPoolsFollowTheirSettings(s *e2e.Scene) {
	set := func(key, value string) { s.Must(s.Set(s.Ctx, map[string]string{key: value})) }
	node := s.Node(sandbox.Node{})
	s.Node(sandbox.Node{})
	policy := s.Policy("web", s.Groups(0))

	set("warm-per-subnet", "2")
	spares(s, 0, 2)
	before := s.Branches()
	pod := s.Run(1, "web", e2e.ScheduledTo(node))[0]
	if id := s.ENI(pod).ID; id != before[0].ID && id != before[1].ID {
		s.Errorf("the pod got %s, and not one of the subnet's spares", id)
	}
	spares(s, 0, 2)

	set("warm-per-node", "1")
	spares(s, 1, 2) // only where the set has run

	annotate := client.MergeFrom(policy.DeepCopy())
	policy.Annotations = map[string]string{api.WarmPerNodeAnnotation: "3"}
	s.Must(s.Client.Patch(s.Ctx, policy, annotate))
	spares(s, 6, 2)

	set("max-idle", "3")
	spares(s, 2, 1) // each pool gets its turn
	set("max-idle", "")
	spares(s, 6, 2)

	annotate = client.MergeFrom(policy.DeepCopy())
	policy.Annotations = nil
	s.Must(s.Client.Patch(s.Ctx, policy, annotate))
	s.Throughout(e2e.Cooldown/2, "surplus spares stay until the idle timeout", func() error { return e2e.Equal(s.Census().Ready, 8) })
	set("idle-timeout", "1s")
	spares(s, 1, 2)

	set("idle-timeout", "")
	s.Must(s.Client.DeleteAllOf(s.Ctx, &v1beta1.SecurityGroupPolicy{}, client.InNamespace(s.Namespace)))
	s.Delete(pod)
	s.Settles(e2e.Census{})
	s.Must(e2e.Equal(len(s.Branches()), 0))
	set("warm-per-node", "0")
	set("warm-per-subnet", "0")
}

// fullNodeTurnsOver needs a cooldown longer than its patience. The checker sees to it that nothing is reused.
func fullNodeTurnsOver(s *e2e.Scene, windows bool) {
	node, kind, options := s.Node(sandbox.Node{InstanceType: "m5.large", Windows: windows}), api.WindowsIP, []e2e.PodOption{e2e.Windows}
	if !windows {
		kind, options = api.PodENI, nil
		s.Policy("web", s.Groups(0))
	}
	s.Advertises(node, kind, 9)
	s.Delete(s.Run(9, "web", options...)...)
	s.Run(9, "web", options...)
}
