package e2e_test

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/tests/ec2sim"
	"berth.dev/berth/tests/internal/e2e"
)

// rigScene is a scene on a rig. It has one subnet, and a policy for the app "web".
type rigScene struct {
	*e2e.Scene
	rig    *rig
	subnet string
}

type rigScenes map[string]func(*rigScene)

func (r *rig) play(t *testing.T, name string, play func(*rigScene)) {
	r.Play(t, name, func(s *e2e.Scene) {
		s.Policy("web", s.Groups(0))
		play(&rigScene{s, r, s.Subnet(ec2sim.SubnetSpec{})})
	})
}

// together plays scenes side by side, and returns when all have ended.
func (r *rig) together(t *testing.T, scenes rigScenes) {
	var playing sync.WaitGroup
	for _, name := range slices.Sorted(maps.Keys(scenes)) {
		leave := r.Seat()
		playing.Go(func() {
			defer leave()
			r.play(t, name, scenes[name])
		})
	}
	playing.Wait()
}

func (s *rigScene) trap(times int32, f fate, match func(wireCall) bool) *trap {
	s.Helper()
	return s.rig.set(s.TB, times, f, match)
}

func (s *rigScene) sprung(t *trap, times int32) {
	s.Helper()
	s.Eventually("a trap to spring", func() error { return atLeastTimes(int(t.sprung.Load()), int(times)) })
}

func atLeastTimes(got, want int) error { return e2e.Equal(min(got, want), want) }

// onENI matches an EC2 action on a branch or a primary ENI of the scene.
func (s *rigScene) onENI(action string) func(wireCall) bool {
	return func(c wireCall) bool { return c.action == action && c.eni.SubnetID == s.subnet && !c.eni.Trunk }
}

func (s *rigScene) onTrunk(action string) func(wireCall) bool {
	return func(c wireCall) bool { return c.action == action && c.eni.SubnetID == s.subnet && c.eni.Trunk }
}

// onSlot matches the writes that leave a Slot of the scene in a phase. An empty method is any.
func (s *rigScene) onSlot(method string, phase v1alpha1.Phase) func(wireCall) bool {
	return func(c wireCall) bool {
		return strings.HasPrefix(c.action, method) && strings.Contains(c.action, "/slots") &&
			strings.Contains(c.body, s.subnet) && strings.Contains(c.body, fmt.Sprintf(`"phase":%q`, phase))
	}
}

// onPod matches the patches of the scene's pods that contain the text.
func (s *rigScene) onPod(text string) func(wireCall) bool {
	return func(c wireCall) bool {
		return strings.HasPrefix(c.action, "PATCH /api/v1/namespaces/"+s.Namespace+"/pods/") && strings.Contains(c.body, text)
	}
}

func (s *rigScene) patch(obj client.Object, format string, args ...any) {
	s.Helper()
	s.Must(client.IgnoreNotFound(s.Client.Patch(s.Ctx, obj, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...)))))
}

// crash kills every replica, lifts the traps, and returns when the replicas are
// back. It frees the dead leader's lease, which would take 15 s to lapse.
func (r *rig) crash(s *e2e.Scene, traps ...*trap) {
	s.Helper()
	r.Replicas.Kill()
	for _, t := range traps {
		t.lift()
	}
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: api.Namespace, Name: api.Name}}
	s.Must(s.Client.Patch(s.Ctx, lease, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"holderIdentity":""}}`))))
	s.Must(r.Replicas.Await(s.Ctx))
}

// admits waits until the API server has found a replica again.
func (s *rigScene) admits() {
	s.Helper()
	s.Eventually("admission", func() error { return s.Client.Create(s.Ctx, s.NewPod("web"), client.DryRunAll) })
}

func (s *rigScene) forceOut(pod *corev1.Pod) {
	s.Helper()
	s.Must(s.Client.Delete(s.Ctx, pod.DeepCopy(), client.GracePeriodSeconds(0)))
}

func (s *rigScene) enis() []ec2sim.ENI {
	return slices.DeleteFunc(s.EC2.ENIs(), func(eni ec2sim.ENI) bool { return eni.SubnetID != s.subnet })
}

func (s *rigScene) trunkOf(instance string) (trunk ec2sim.ENI) {
	s.Helper()
	s.Eventually("a trunk", func() error {
		for _, trunk = range s.EC2.ENIs() {
			if trunk.Trunk && trunk.Attachment.InstanceID == instance {
				return nil
			}
		}
		return fmt.Errorf("instance %s has none", instance)
	})
	return trunk
}

func (s *rigScene) addENI(spec ec2sim.ENISpec) ec2sim.ENI {
	s.Helper()
	spec.SubnetID = s.subnet
	eni, err := s.EC2.AddENI(spec)
	s.Must(err)
	return eni
}

// callEC2 makes a call as somebody other than Berth.
func (s *rigScene) callEC2(action string, form url.Values) {
	s.Helper()
	form.Set("Action", action)
	s.Eventually(action, func() error {
		if status, body := s.fetch(s.Info.EC2 + "/?" + form.Encode()); status != http.StatusOK {
			return fmt.Errorf("%d: %s", status, body)
		}
		return nil
	})
}

func (s *rigScene) fetch(address string) (status int, body string) {
	s.Helper()
	req, err := http.NewRequestWithContext(s.Ctx, http.MethodGet, address, nil)
	s.Must(err)
	resp, err := http.DefaultClient.Do(req)
	s.Must(err)
	defer resp.Body.Close() //nolint:errcheck // read only
	text, err := io.ReadAll(resp.Body)
	s.Must(err)
	return resp.StatusCode, string(text)
}

func (s *rigScene) deleted(ids ...string) {
	s.Helper()
	s.Eventually("ENIs to be deleted", func() error {
		for _, id := range ids {
			if eni, ok := s.EC2.ENI(id); ok {
				return fmt.Errorf("there is still %+v", eni)
			}
		}
		return nil
	})
}

// pristine waits until the subnet has nothing but instances' own addresses, and the ledger nothing about it.
func (s *rigScene) pristine() {
	s.Helper()
	s.Eventually("nothing to be left in EC2", func() error {
		for _, eni := range s.enis() {
			if eni.Attachment.ID == "" || eni.Attachment.DeviceIndex != 0 || len(eni.IPs)+len(eni.Prefixes) > 1 {
				return fmt.Errorf("there is still %+v", eni)
			}
		}
		return nil
	})
	s.Settles(e2e.Census{})
}

// agreeOnWindows waits until a node's secondary IPs are exactly those that its Slots have.
func (s *rigScene) agreeOnWindows(instance ec2sim.Instance) {
	s.Helper()
	s.Eventually("the ledger and EC2 to agree", func() error {
		var inLedger, inEC2 []string
		for _, slot := range s.Slots() {
			if slot.Status.Interface == instance.PrimaryENI {
				inLedger = append(inLedger, slot.Status.Address)
			}
		}
		eni, _ := s.EC2.ENI(instance.PrimaryENI)
		for _, ip := range eni.IPs[1:] {
			inEC2 = append(inEC2, ip.String())
		}
		slices.Sort(inLedger)
		slices.Sort(inEC2)
		return e2e.Equal(strings.Join(inEC2, " "), strings.Join(inLedger, " "))
	})
}

// slotOf waits until a pod holds exactly one Slot.
func (s *rigScene) slotOf(pod *corev1.Pod) *v1alpha1.Slot {
	s.Helper()
	var held []v1alpha1.Slot
	s.Eventually("one Slot to be held for "+pod.Name, func() error {
		held = slices.DeleteFunc(s.Slots(), func(slot v1alpha1.Slot) bool { return slot.Status.Holder == nil || slot.Status.Holder.UID != pod.UID })
		return e2e.Equal(len(held), 1)
	})
	return &held[0]
}

// untouched returns a check that objects once an ENI has left its position.
func (s *rigScene) untouched(enis ...ec2sim.ENI) func() error {
	return func() error {
		for _, was := range enis {
			if now, ok := s.EC2.ENI(was.ID); !ok || now.Association != was.Association || now.Attachment.ID != was.Attachment.ID {
				return fmt.Errorf("%+v has become %+v", was, now)
			}
		}
		return nil
	}
}

// spare leaves a Ready Slot on a node, and returns its ENI.
func (s *rigScene) spare(node string) ec2sim.ENI {
	s.Helper()
	pod := s.Run(1, "web", e2e.ScheduledTo(node))[0]
	eni := s.ENI(pod)
	s.Delete(pod)
	s.Eventually(eni.ID+" to be Ready", func() error {
		return e2e.Equal(slices.ContainsFunc(s.Slots(), func(slot v1alpha1.Slot) bool {
			return slot.Status.Interface == eni.ID && slot.Status.Phase == v1alpha1.Ready
		}), true)
	})
	return eni
}

func windowsIPOf(pod *corev1.Pod) string {
	ip, _, _ := strings.Cut(pod.Annotations[api.WindowsIP.Annotation()], "/")
	return ip
}
