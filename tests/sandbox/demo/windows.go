package demo

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
)

func (s *stage) windowsPod(ctx context.Context) error {
	if err := until(ctx, "a warm Windows IP", func(ctx context.Context) (bool, error) {
		slots, err := s.slots(ctx, api.WindowsIP)
		return slices.ContainsFunc(slots, func(slot v1alpha1.Slot) bool { return slot.Status.Phase == v1alpha1.Ready }), err
	}); err != nil {
		return err
	}
	const row = "%-6s %-10s %s"
	s.say(row, "POD", "NODE", "ADDRESS")
	pod := newPod(namespace, "iis", "windows")
	err := s.arrivals(ctx, pod.Name, api.WindowsIP, 1, func() error { return s.Client.Create(ctx, pod) }, func(pod *corev1.Pod) error {
		s.say(row, pod.Name, pod.Spec.NodeName, pod.Annotations[api.WindowsIP.Annotation()])
		return nil
	})
	if err != nil {
		return err
	}
	s.say("Its IP was assigned before the pod existed, so a write here only refills the pool.")
	return s.Client.Delete(ctx, pod)
}
