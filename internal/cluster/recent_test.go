package cluster

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestRecentSharesOnlyEqualValues(t *testing.T) {
	var statuses recent[*corev1.PodStatus]
	// There are more values than entries, so some collide.
	for i := range 2 * len(statuses) {
		first := &corev1.PodStatus{Reason: fmt.Sprint(i)}
		if got := statuses.equal(first); got != first {
			t.Fatalf("the new value %q became %q", first.Reason, got.Reason)
		}
		if statuses.equal(first.DeepCopy()) != first {
			t.Fatalf("a copy of %q is not shared", first.Reason)
		}
	}
}
