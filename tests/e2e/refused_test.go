package e2e_test

import (
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/controllers/outagepolicy"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

// refusedPodsOutlastAnOutage stops Berth and loses its ledger while more pods wait, with an unknown group, than the node can carry.
func refusedPodsOutlastAnOutage(s *rigScene) {
	const missing = "sg-0123456789abcdef1"
	node, replicas := s.Node(sandbox.Node{}), len(s.Replicas.List())
	other, _ := s.otherTenant()
	s.Policy("typo", api.NewGroupSet(missing))
	pods := s.Submit(60, "typo")
	s.allRefused()
	probe := s.oneProbe()
	s.bindingsFailClosed(true)

	s.Must(s.Replicas.Scale(s.Ctx, 0))
	s.Eventually("the scheduler to try a pod in the outage", func() error {
		s.allRefused()
		return e2e.Equal(slices.ContainsFunc(s.Pods(), func(pod *corev1.Pod) bool {
			return strings.Contains(pod.Status.Conditions[0].Message, outagepolicy.BindingWebhook)
		}), true)
	})
	instance := s.Instance(node).ID
	var records v1alpha1.NodeRecordList
	s.Must(s.Client.List(s.Ctx, &records))
	record := &records.Items[slices.IndexFunc(records.Items, func(r v1alpha1.NodeRecord) bool { return r.Instance() == instance })]
	for _, lost := range []client.Object{&probe, record} {
		s.patch(lost, `{"metadata":{"finalizers":null}}`)
		s.Must(client.IgnoreNotFound(s.Client.Delete(s.Ctx, lost)))
	}

	// While the node is being set up again, other pods would be deferred.
	setUp := s.trap(0, hangsUnsent, func(c wireCall) bool {
		return strings.Contains(c.action, "/noderecords") && strings.Contains(c.body, instance)
	})
	s.Must(s.Replicas.Scale(s.Ctx, replicas))
	s.admits()
	s.Eventually("a refusal for the group", func() error {
		err := s.Client.SubResource("binding").Create(s.Ctx, pods[0], bindingOf(pods[0], node))
		if s.allRefused(); err == nil || !strings.Contains(err.Error(), missing) {
			return fmt.Errorf("got %w", err)
		}
		return nil
	})
	setUp.lift()
	other.Run(10, "web", e2e.ScheduledTo(node))
	s.allRefused()

	// The way out that the docs give.
	s.deleteAllBut(pods[0])
	s.Must(s.Replicas.Scale(s.Ctx, 0))
	emptyListOf(s.Scene, outagepolicy.BindingWebhook)
	s.Eventually("the pod to be bound", func() error { return e2e.Equal(s.Pods()[0].Spec.NodeName, node) })
	s.Must(s.Replicas.Scale(s.Ctx, replicas))
	s.admits()
	s.Submit(1, "typo")
	s.bindingsFailClosed(true)
	s.deletePods("typo")
	s.bindingsFailClosed(false)
}

func (s *rigScene) deleteAllBut(kept *corev1.Pod) {
	s.Helper()
	s.Delete(slices.DeleteFunc(s.Pods(), func(pod *corev1.Pod) bool { return pod.Name == kept.Name })...)
}

// bindingsFailClosed waits until the scene's namespace is listed in that webhook, or is not.
func (s *rigScene) bindingsFailClosed(want bool) {
	s.Helper()
	s.Eventually(fmt.Sprintf("%s to list the namespace: %t", outagepolicy.BindingWebhook, want), func() error {
		var config admissionv1.MutatingWebhookConfiguration
		s.Must(s.Client.Get(s.Ctx, client.ObjectKey{Name: api.Name}, &config))
		return e2e.Equal(slices.ContainsFunc(config.Webhooks, func(w admissionv1.MutatingWebhook) bool {
			return w.Name == outagepolicy.BindingWebhook && len(w.Rules) > 0 && slices.Contains(w.NamespaceSelector.MatchExpressions[0].Values, s.Namespace)
		}), want)
	})
}
