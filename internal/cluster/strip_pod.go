package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/policy"
)

var (
	keptAnnotations = append(policy.ImmutableAnnotations(), api.ConsumeAnnotation, corev1.MirrorPodAnnotationKey)
	osLabels        = policy.PlatformLabels()
)

// StripPod returns the fields that Berth reads, which trimPod must keep too. It leaves its argument unchanged.
func StripPod(pod *corev1.Pod) *corev1.Pod {
	out := new(corev1.Pod)
	stripPodInto(out, pod)
	return out
}

func stripPodInto(out, pod *corev1.Pod) {
	*out = corev1.Pod{
		ObjectMeta: stripMeta(&pod.ObjectMeta),
		Spec: corev1.PodSpec{
			NodeName:           pod.Spec.NodeName,
			HostNetwork:        pod.Spec.HostNetwork,
			ServiceAccountName: pod.Spec.ServiceAccountName,
			OS:                 pod.Spec.OS,
			RuntimeClassName:   pod.Spec.RuntimeClassName,
			NodeSelector:       only(pod.Spec.NodeSelector, osLabels...),
			Affinity:           osAffinity(pod.Spec.Affinity),
		},
		Status: corev1.PodStatus{
			Phase:             pod.Status.Phase,
			Reason:            pod.Status.Reason,
			PodIP:             pod.Status.PodIP,
			NominatedNodeName: pod.Status.NominatedNodeName,
		},
	}
	out.Finalizers = pod.Finalizers
	out.Annotations = only(pod.Annotations, keptAnnotations...)
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		out.OwnerReferences = []metav1.OwnerReference{*owner}
	}
	if len(pod.Spec.Containers) > 0 {
		limits := addressResources(pod.Spec.Containers[0].Resources.Limits)
		out.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Limits: limits}}}
	}
	_, hasLane := pod.Labels[api.LaneLabel]
	if hasLane && pod.Spec.NodeName == "" { // These say which nodes it can run on.
		out.Spec.NodeSelector, out.Spec.Tolerations = pod.Spec.NodeSelector, pod.Spec.Tolerations
		if affinity := pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
			out.Spec.Affinity = &corev1.Affinity{NodeAffinity: affinity.NodeAffinity}
		}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.DisruptionTarget || condition.Type == corev1.PodReady && IsAgent(pod) ||
			condition.Type == corev1.PodScheduled && (Preempted(pod) || bindingRefused(pod) || hasLane && pod.Spec.NodeName == "") {
			out.Status.Conditions = append(out.Status.Conditions, condition)
		}
	}
}

// osAffinity keeps what the required node affinity says about the operating system. A term that
// says nothing about it is kept as an empty term, because it still allows other systems.
func osAffinity(affinity *corev1.Affinity) *corev1.Affinity {
	if affinity == nil || affinity.NodeAffinity == nil || affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return nil
	}
	terms := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	kept := make([]corev1.NodeSelectorTerm, len(terms))
	for i, term := range terms {
		for _, requirement := range term.MatchExpressions {
			if slices.Contains(osLabels, requirement.Key) {
				kept[i].MatchExpressions = append(kept[i].MatchExpressions, requirement)
			}
		}
	}
	if !slices.ContainsFunc(kept, func(term corev1.NodeSelectorTerm) bool { return term.MatchExpressions != nil }) {
		return nil
	}
	return &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: kept},
	}}
}
