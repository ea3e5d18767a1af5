package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
)

// IsAgent reports whether a pod is one of berth-node's. Only an administrator can create one, because it is in kube-system.
func IsAgent(pod *corev1.Pod) bool {
	return pod.Namespace == metav1.NamespaceSystem && pod.Labels[api.NameLabel] == api.Agent
}

// AgentReady reports whether a pod of berth-node shows that berth-cni is installed.
func AgentReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func nodeOfAgent(pod *PackedPod) string {
	if pod.rest.Namespace == metav1.NamespaceSystem && IsAgent(pod.Pod()) {
		return pod.node.Value()
	}
	return ""
}

// AgentsOn returns a node's pods of berth-node, in no order.
func (v *View) AgentsOn(node string) []*corev1.Pod { return v.pods.by(byAgent, node) }
