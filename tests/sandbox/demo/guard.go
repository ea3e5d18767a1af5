package demo

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
)

func (s *stage) forgery(ctx context.Context) error {
	pod := newPod(namespace, "intruder", "linux")
	if err := s.Client.Create(ctx, pod); err != nil {
		return err
	}
	s.say("A cluster administrator annotates pod %s, which no policy selects, with a web pod's ENI:", pod.Name)
	forged := pod.DeepCopy()
	forged.Annotations = map[string]string{api.PodENI.Annotation(): api.BranchENI{ID: s.enis[0], VLAN: 1}.String()}
	if err := s.refused(s.Client.Patch(ctx, forged, client.MergeFrom(pod))); err != nil {
		return err
	}
	return s.Client.Delete(ctx, pod)
}

func (s *stage) outage(ctx context.Context) error {
	replicas := len(s.Replicas.List())
	if err := s.Replicas.Scale(ctx, 0); err != nil {
		return err
	}
	s.say("Every replica is stopped. A new pod in %s could miss its groups, so it is refused:", namespace)
	if err := s.refused(s.Client.Create(ctx, newPod(namespace, "web", "linux"))); err != nil {
		return err
	}
	pod := newPod("default", "bystander", "linux")
	if err := s.Client.Create(ctx, pod); err != nil {
		return err
	}
	if err := until(ctx, "the other pod to run", func(ctx context.Context) (bool, error) {
		err := s.Client.Get(ctx, client.ObjectKeyFromObject(pod), pod)
		return pod.Status.Phase == corev1.PodRunning, err
	}); err != nil {
		return err
	}
	s.say("A pod in default, which has no policy, runs on %s as usual.", pod.Spec.NodeName)
	if err := s.Replicas.Scale(ctx, replicas); err != nil {
		return err
	}
	s.say("Berth is back.")
	return nil
}

// refused shows the API server's refusal, and fails without one.
func (s *stage) refused(answer error) error {
	if answer == nil {
		return errors.New("the request was admitted")
	}
	if status, ok := errors.AsType[*apierrors.StatusError](answer); !ok || status.Status().Code/100 != 4 {
		return fmt.Errorf("the request failed instead of being refused: %w", answer)
	}
	s.quote(answer.Error())
	return nil
}
