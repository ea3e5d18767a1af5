package cluster

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/api"
)

// bindingRefused reports whether the scheduler's last try to bind a pod failed at one of Berth's webhooks.
// A refusal for Busy does not count, because it says nothing about the pod.
func bindingRefused(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse &&
			strings.Contains(c.Message, `binding.berth.dev"`) && !strings.Contains(c.Message, ": "+string(api.Busy)+": ")
	})
}

func namespaceIfRefused(pod *PackedPod) string {
	if bindingRefused(pod.rest) {
		return pod.rest.Namespace
	}
	return ""
}

// NamespacesWithRefusedPods returns, sorted, the namespaces in which a pod waits because Berth refused its binding.
func (v *View) NamespacesWithRefusedPods() []string {
	return slices.Sorted(slices.Values(v.pods.informer.GetIndexer().ListIndexFuncValues(byRefusal)))
}
