package e2e_test

import (
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

// podBeforeTrunk has a pod deferred, and then fails the first write of its annotation.
func podBeforeTrunk(s *rigScene) {
	attach := s.trap(0, callIsDelayed, s.onTrunk("AttachNetworkInterface"))
	annotate := s.trap(1, callFails, s.onPod(api.PodENI.Annotation()))
	node := s.Launch(sandbox.Node{})
	s.sprung(attach, 1)
	pod := s.Submit(1, "web", e2e.OnNode(node))[0]
	s.Must(e2e.Equal(pod.Annotations[api.PodENI.Annotation()], ""))

	attach.lift()
	s.sprung(annotate, 1)
	first := s.slotOf(pod).Status.Interface
	s.Must(e2e.Equal(s.ENI(s.Reach(corev1.PodRunning, pod)[0]).ID, first))
	s.Must(e2e.Equal(len(s.Branches()), 1))
}

// staleHold turns a spare into a hold that is past its time. The holder's fields are JSON.
func (s *rigScene) staleHold(slot *v1alpha1.Slot, holder string) {
	s.Helper()
	s.patch(slot, `{"status":{"phase":"Held","holder":{"namespace":%q,"since":%q,%s}}}`,
		s.Namespace, time.Now().Add(-time.Hour).UTC().Format(metav1.RFC3339Micro), holder)
}

// boundDuringExpiry binds a pod while the worker that expires its hold is reading it.
func boundDuringExpiry(delay fate) func(*rigScene) {
	return func(s *rigScene) {
		node := s.Node(sandbox.Node{})
		eni := s.spare(node)
		pod := s.Submit(1, "web", func(p *corev1.Pod) { p.Spec.SchedulerName = "nobody" })[0]
		read := s.trap(1, delay, anyCall("GET /api/v1/namespaces/"+s.Namespace+"/pods/"+pod.Name))
		slot := &s.Slots()[0]
		s.staleHold(slot, `"name":"`+pod.Name+`","uid":"`+string(pod.UID)+`"`)
		s.sprung(read, 1)

		s.Must(s.Clientset.CoreV1().Pods(s.Namespace).Bind(s.Ctx, &corev1.Binding{
			ObjectMeta: s.Meta(pod.Name), Target: corev1.ObjectReference{Kind: "Node", Name: node},
		}, metav1.CreateOptions{}))
		read.lift()
		s.Must(e2e.Equal(s.ENI(s.Reach(corev1.PodRunning, pod)[0]).ID, eni.ID))
		s.Throughout(2*time.Second, "the hold", func() error { return e2e.Equal(s.Census(), e2e.Census{Held: 1}) })
		s.Must(e2e.Equal(s.slotOf(pod).Name, slot.Name))
	}
}

func holdsWithoutAPod(s *rigScene) {
	s.Node(sandbox.Node{})
	s.Delete(s.Run(3, "web")...)
	s.Settles(e2e.Census{Ready: 3})
	slots := s.Slots()
	for i, holder := range []string{`"token":"unsealed"`, `"token":"sealed","name":"blocked","uid":"1"`, `"name":"gone","uid":"2"`} {
		s.staleHold(&slots[i], holder)
	}
	// Nothing shows that these pods never ran, so their ENIs are not reused.
	s.Settles(e2e.Census{})
	s.Must(e2e.Equal(len(s.Branches()), 0))
}

func podReturnsUnderItsName(s *rigScene) {
	here, there := s.Node(sandbox.Node{}), s.Node(sandbox.Node{})
	old := s.Run(1, "web", e2e.Named("web-0"), e2e.ScheduledTo(here))[0]
	oldENI := s.ENI(old)
	release := s.trap(0, callFails, s.onSlot("PUT", v1alpha1.Retiring))
	s.forceOut(old)
	s.patch(old.DeepCopy(), `{"metadata":{"finalizers":null}}`)
	s.Gone(old)

	returned := s.Run(1, "web", e2e.Named("web-0"), e2e.ScheduledTo(there))[0]
	eni := s.ENI(returned)
	s.Settles(e2e.Census{Held: 2})
	release.lift()
	s.deleted(oldENI.ID)
	s.Settles(e2e.Census{Held: 1})
	s.Must(e2e.Equal(s.slotOf(returned).Status.Interface, eni.ID))
	s.Must(s.untouched(eni)())
}

// releaseMeetsANamesake holds back the patch that drops a pod's finalizer, until another pod has its name.
func releaseMeetsANamesake(s *rigScene) {
	s.Node(sandbox.Node{})
	old := s.Run(1, "web", e2e.Named("web-0"))[0]
	drop := s.trap(1, func(x exchange) {
		callIsDelayed(x)
		x.spring()
	}, s.onPod("$deleteFromPrimitiveList/finalizers"))
	s.forceOut(old)
	s.sprung(drop, 1)
	s.patch(old.DeepCopy(), `{"metadata":{"finalizers":null}}`)
	s.Gone(old)
	s.Run(1, "web", e2e.Named("web-0"))

	drop.lift()
	s.sprung(drop, 2)
	s.Throughout(time.Second, "the new pod's finalizer, and no error", func() error {
		for _, replica := range s.Replicas.List() {
			log, err := os.ReadFile(replica.Log)
			s.Must(err)
			for line := range strings.Lines(string(log)) {
				if strings.Contains(line, "Job failed") && strings.Contains(line, string(old.UID)) {
					return errors.New(line)
				}
			}
		}
		return e2e.Equal(slices.Contains(s.Pods()[0].Finalizers, api.PodFinalizer), true)
	})
	s.Settles(e2e.Census{Held: 1})
}
