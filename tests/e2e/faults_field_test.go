package e2e_test

import (
	"path"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

// These are scenes of TestFaults.

// daemonSetBeforeTrunk differs from podBeforeTrunk in that the scheduler places the pod, once the node advertises.
func daemonSetBeforeTrunk(s *rigScene) {
	attach := s.trap(0, callIsDelayed, s.onTrunk("AttachNetworkInterface"))
	s.Launch(sandbox.Node{})
	template := s.Template("web")
	s.Create(&appsv1.DaemonSet{ObjectMeta: s.Meta("web"), Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template,
	}})
	s.sprung(attach, 1)
	s.Eventually("the DaemonSet's pod", func() error { return e2e.Equal(len(s.Pods()), 1) })
	pod := s.Pods()[0]
	s.Must(e2e.Equal(pod.Status.Phase, corev1.PodPending))

	attach.lift()
	attached := time.Now()
	eni := s.ENI(s.Reach(corev1.PodRunning, pod)[0])
	s.Logf("it ran %s after the trunk could attach", time.Since(attached).Round(10*time.Millisecond))
	s.Must(e2e.Equal(s.Groups(0).Equal(eni.Groups), true))
}

// surplusIPIsTaken holds back the write that retires a Windows IP above the target, until a binding has taken that IP.
func surplusIPIsTaken(s *rigScene) {
	instance := s.Instance(s.Node(sandbox.Node{Windows: true}))
	first := s.Run(1, "iis", e2e.Windows)
	s.Settles(e2e.Census{Held: 1, Ready: 3})

	var surplus atomic.Value
	retire := s.trap(0, func(x exchange) {
		surplus.CompareAndSwap(nil, path.Base(x.request.URL.Path))
		callIsDelayed(x)
	}, s.onSlot("PUT", v1alpha1.Retiring))
	s.Delete(first...)
	s.sprung(retire, 1)
	var pods []*corev1.Pod
	for len(pods) == 0 || s.slotOf(pods[len(pods)-1]).Name != surplus.Load() {
		pods = append(pods, s.Run(1, "iis", e2e.Windows)...)
	}

	winner, seen := ipOf(s.Scene, pods[len(pods)-1]).Addr(), len(s.EC2.Changes(0))
	retire.lift()
	s.Settles(e2e.Census{Held: len(pods), Ready: 3})
	s.agreeOnWindows(instance)
	for _, change := range s.EC2.Changes(0)[seen:] {
		if eni := change.After; eni != nil && eni.ID == instance.PrimaryENI && !eni.Has(winner) {
			s.Errorf("after %s the node lacks %s, which a pod has", change.Action, winner)
		}
	}
}
