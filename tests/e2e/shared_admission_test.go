package e2e_test

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"k8s.io/apimachinery/pkg/api/meta"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

func laneAndAddressAreProtected(s *e2e.Scene) {
	node := s.Node(sandbox.Node{})
	s.SharedPolicy("web", s.Groups(0))
	pod, plain := s.Run(1, "web")[0], s.Run(1, "plain")[0]
	unbound := s.Submit(1, "web", func(pod *corev1.Pod) { pod.Spec.SchedulerName = "none" })[0]
	address := pod.Annotations[api.SharedIP.Annotation()]
	for _, c := range []struct{ field, key, value string }{
		{"annotations", api.SharedIP.Annotation(), "{}"}, {"annotations", api.NetworkAnnotation, "none"}, {"annotations", api.NICAnnotation, "none"},
		{"labels", api.LaneLabel, "7"}, {"labels", api.GroupSetLabel, "other"},
	} {
		for _, value := range []string{fmt.Sprintf("%q", c.value), "null"} {
			patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{%q:{%q:%s}}}`, c.field, c.key, value))
			s.Must(errors.Join(failsWith(s.Client.Patch(s.Ctx, pod.DeepCopy(), patch), c.key, "protected"), failsWith(s.Client.Status().Patch(s.Ctx, pod.DeepCopy(), patch), "protected")))
		}
		binding := &corev1.Binding{ObjectMeta: s.Meta(unbound.Name), Target: corev1.ObjectReference{Kind: "Node", Name: node}}
		if binding.Annotations = map[string]string{c.key: c.value}; c.field == "labels" {
			binding.Labels, binding.Annotations = binding.Annotations, nil
		}
		s.Must(failsWith(s.Clientset.CoreV1().Pods(s.Namespace).Bind(s.Ctx, binding, metav1.CreateOptions{}), c.key, "protected"))
	}
	// A pod cannot hide from another set's anti-affinity.
	free := api.FreeLabelPrefix + s.Groups(1).ID()
	hidden, created := pod.DeepCopy(), s.NewPod("web")
	hidden.Labels[free], created.Labels[free] = "true", "true"
	s.Must(errors.Join(failsWith(s.Client.Patch(s.Ctx, hidden, client.MergeFrom(pod)), free, "protected"), failsWith(s.Client.Create(s.Ctx, created), free, "protected")))
	hiding := bindingOf(unbound, node)
	hiding.Labels = map[string]string{free: "true"}
	s.Must(failsWith(s.Clientset.CoreV1().Pods(s.Namespace).Bind(s.Ctx, hiding, metav1.CreateOptions{}), free, "protected"))

	// An ordinary pod can neither take a lane nor claim an address. Its nicConfig is its own affair.
	patch := func(text string) error {
		return s.Client.Patch(s.Ctx, plain.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(text)))
	}
	s.Must(errors.Join(failsWith(patch(`{"metadata":{"labels":{"berth.dev/lane":"0"}}}`), "protected"), patch(`{"metadata":{"annotations":{"k8s.amazonaws.com/nicConfig":"x"}}}`)))
	forged := s.NewPod("plain", e2e.OnNode(node), e2e.Annotated(api.NetworkAnnotation, "shared-eni"), e2e.Annotated(api.SharedIP.Annotation(), address))
	forged.Labels[api.LaneLabel], forged.Labels[api.GroupSetLabel] = "0", "other"
	if s.Create(forged); len(forged.Annotations) > 0 || forged.Labels[api.LaneLabel]+forged.Labels[api.GroupSetLabel] != "" {
		s.Errorf("the pod was stored with %v and %v", forged.Labels, forged.Annotations)
	}

	// Volcano copies a pod's annotations to its Binding.
	binding := &corev1.Binding{ObjectMeta: s.Meta(unbound.Name), Target: corev1.ObjectReference{Kind: "Node", Name: node}}
	binding.Annotations, binding.Labels = unbound.Annotations, unbound.Labels
	s.Must(s.Clientset.CoreV1().Pods(s.Namespace).Bind(s.Ctx, binding, metav1.CreateOptions{}))
	hasGroups(s, s.Groups(0), s.Reach(corev1.PodRunning, unbound)...)
}

func copiedPodGetsNewRules(s *e2e.Scene) {
	s.Node(sandbox.Node{})
	web := s.SharedPolicy("web", s.Groups(0))
	s.SharedPolicy("api", s.Groups(1))
	own := corev1.PodAffinityTerm{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "rival"}}}
	original := s.Run(1, "web", func(pod *corev1.Pod) {
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{own}}}
	})[0]
	copyAs := func(name, app string) *corev1.Pod {
		pod := original.DeepCopy()
		pod.ObjectMeta = metav1.ObjectMeta{Namespace: s.Namespace, Name: name, Labels: pod.Labels, Annotations: pod.Annotations}
		pod.Labels["app"], pod.Spec.NodeName, pod.Status = app, "", corev1.PodStatus{}
		s.Create(pod)
		return pod
	}
	other := s.Reach(corev1.PodRunning, copyAs("as-api", "api"))[0]
	hasGroups(s, s.Groups(1), other)
	terms := other.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	if len(terms) != 2 || terms[0].String() != own.String() || other.Labels[api.LaneLabel] == original.Labels[api.LaneLabel] ||
		!slices.ContainsFunc(terms[1].LabelSelector.MatchExpressions, func(r metav1.LabelSelectorRequirement) bool { return slices.Contains(r.Values, s.Groups(1).ID()) }) {
		s.Errorf("the copy has labels %v and terms %v", other.Labels, terms)
	}

	// A pod that is restored before its policy waits for it.
	s.Must(s.Client.Delete(s.Ctx, web))
	s.Event(original.Name, "SecurityGroupDrift", "Unselected")
	s.AwaitGroups("web", nil)
	restored := copyAs("restored", "web")
	s.Event(restored.Name, "FailedScheduling", "NoPolicy")
	s.SharedPolicy("web", s.Groups(0))
	hasGroups(s, s.Groups(0), s.Reach(corev1.PodRunning, restored)...)
}

func bothKindsOfPolicy(s *e2e.Scene) {
	s.Policy("branch", s.Groups(0))
	// AWS's controller allocates branch ENIs here, and Berth guards them.
	pod := s.NewPod("branch")
	if s.Must(s.Client.Create(s.Ctx, pod, client.DryRunAll)); !api.PodENI.RequestedBy(pod) || len(pod.Finalizers) > 0 || pod.Spec.Affinity != nil {
		s.Errorf("a SecurityGroupPolicy's pod would be stored as %+v", pod)
	}
	group := s.EC2.GroupName(s.Groups(2)[0])
	s.SharedPolicy("named", s.Groups(1), api.GroupNamesAnnotation, group)
	s.AwaitGroups("named", s.Groups(1, 2))
	s.SharedPolicy("", s.Groups(1))
	s.Must(failsWith(s.Client.Create(s.Ctx, s.NewPod("branch")), "ConflictingPolicies", "SecurityGroupPolicy branch and SharedENIPolicy"))
}

func baselineReachesOnlySharedENIs(s *e2e.Scene) {
	s.Node(sandbox.Node{})
	baseline := clusterPolicy(s, "baseline", v1alpha1.ClusterPolicySpec{BaselineGroups: s.Groups(1)})
	s.Must(e2e.Equal(meta.IsStatusConditionFalse(baseline.Status.Conditions, v1alpha1.BaselineApplies), true))
	s.SharedPolicy("web", s.Groups(0))
	hasGroups(s, s.Groups(0, 1), s.Run(1, "web")...)
	s.Policy("branch", s.Groups(0))
	pod := s.NewPod("branch")
	s.Must(errors.Join(s.Client.Create(s.Ctx, pod, client.DryRunAll), e2e.Equal(pod.Annotations[api.GroupsAnnotation], s.Groups(0).String())))
}
