package cluster

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestNominationAloneIsNotPreemption(t *testing.T) {
	const full = "0/1 nodes are available: 1 Insufficient cpu."
	for name, c := range map[string]struct {
		node, reason, message string
		want                  bool
	}{
		"it has preempted":              {"n", corev1.PodReasonUnschedulable, full, true},
		"its victims are stopping":      {"n", corev1.PodReasonUnschedulable, full + " preemption: not eligible due to a terminating pod on the nominated node.", true},
		"it is not nominated":           {"", corev1.PodReasonUnschedulable, full, false},
		"its volume binds at once":      {"n", "", "", false},
		"an earlier binding failed":     {"n", corev1.PodReasonSchedulerError, "denied the request", false},
		"it once found nobody to evict": {"n", corev1.PodReasonUnschedulable, full + " preemption: 0/1 nodes are available: 1 No preemption victims found for incoming pod.", false},
		"it may not preempt":            {"n", corev1.PodReasonUnschedulable, full + " preemption: not eligible due to preemptionPolicy=Never.", false},
		"it came before any node":       {"n", corev1.PodReasonUnschedulable, "no nodes available to schedule pods", false},
	} {
		pod := &corev1.Pod{Status: corev1.PodStatus{NominatedNodeName: c.node}}
		if c.reason != "" {
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: c.reason, Message: c.message}}
		}
		if live, cached := Preempted(pod), Preempted(StripPod(pod)); live != c.want || cached != c.want {
			t.Errorf("%s: got %t, and %t from the cache, want %t", name, live, cached, c.want)
		}
	}
}
