package cluster

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWhichPodsCountAsRefused(t *testing.T) {
	const denied = `running Bind plugin "DefaultBinder": admission webhook "binding.berth.dev" denied the request: no pod-eni for the pod on node a: `
	for name, c := range map[string]struct {
		message       string
		deleted, want bool
	}{
		"an unknown group":      {message: denied + "UnknownGroup: the VPC has no such group", want: true},
		"refused in an outage":  {message: `Internal error occurred: failed calling webhook "refused-binding.berth.dev": no endpoints`, want: true},
		"too many were waiting": {message: denied + "Busy: 32 admissions are already waiting"},
		"being deleted":         {message: denied + "UnknownGroup: the VPC has no such group", deleted: true},
		"another webhook":       {message: `admission webhook "binding.example.com" denied the request`},
		"no node fits":          {message: "0/3 nodes are available"},
	} {
		pod := &corev1.Pod{Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: c.message}}}}
		if pod.Namespace = "team"; c.deleted {
			pod.DeletionTimestamp = new(metav1.Now())
		}
		if listed := namespaceIfRefused(new(Packer).Pack(pod)); (listed != "") != c.want {
			t.Errorf("%s: listed under %q, want listed: %t", name, listed, c.want)
		}
	}
}
