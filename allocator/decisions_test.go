package allocator

import (
	"context"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
)

func TestPodKeepsItsAddressUntilItStopsOrIsForceDeleted(t *testing.T) {
	collected := []corev1.PodCondition{{Type: corev1.DisruptionTarget, Reason: "DeletionByPodGC"}}
	outOfService := &corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: corev1.TaintNodeOutOfService}}}}
	for name, c := range map[string]struct {
		node       string
		phase      corev1.PodPhase
		grace      *int64
		conditions []corev1.PodCondition
		// wantOutOfService is for a node with that taint.
		want, wantOutOfService ending
	}{
		"pending":                         {"", corev1.PodPending, nil, nil, alive, alive},
		"running":                         {"n", corev1.PodRunning, nil, nil, alive, alive},
		"being deleted":                   {"n", corev1.PodRunning, new(int64(30)), nil, alive, alive},
		"deleted before it was bound":     {"", corev1.PodPending, new(int64(0)), nil, neverRan, neverRan},
		"succeeded":                       {"n", corev1.PodSucceeded, nil, nil, stopped, forceDeleted},
		"stopped, then removed":           {"n", corev1.PodFailed, new(int64(0)), nil, stopped, forceDeleted},
		"deleted with no grace":           {"n", corev1.PodRunning, new(int64(0)), nil, forceDeleted, forceDeleted},
		"failed by the garbage collector": {"n", corev1.PodFailed, nil, collected, forceDeleted, forceDeleted},
	} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: c.node}, Status: corev1.PodStatus{Phase: c.phase, Conditions: c.conditions}}
		if c.grace != nil {
			pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.Now()), c.grace
		}
		if got := endingOn(func(string) *corev1.Node { return &corev1.Node{} }, pod); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
		if got := endingOn(func(string) *corev1.Node { return outOfService }, pod); got != c.wantOutOfService {
			t.Errorf("%s, on a node that is out of service: got %d, want %d", name, got, c.wantOutOfService)
		}
	}
}

func TestCapacityDropsOnceAndNeverBelowThePods(t *testing.T) {
	status := v1alpha1.NodeRecordStatus{Limit: 9}
	full := &v1alpha1.Fault{Reason: api.SubnetFull}
	for _, step := range []struct {
		what  string
		fault *v1alpha1.Fault
		load  load
		want  int32
	}{
		{"healthy", nil, load{bound: 4, served: 4}, 9},
		{"a passing fault", &v1alpha1.Fault{Reason: api.Throttled}, load{bound: 4, served: 4}, 9},
		{"the subnet fills", full, load{bound: 4, served: 4, arriving: 1, filling: 2}, 7},
		{"those that hoped are refused", full, load{bound: 5, served: 5}, 5},
		{"pods are preempted", full, load{bound: 1, served: 1}, 5},
		{"a pod comes by node name", full, load{bound: 6, served: 5}, 6},
		{"the cause is gone", nil, load{bound: 6, served: 6}, 9},
		{"a second fault starts afresh", full, load{bound: 2, served: 2}, 2},
		{"the limit was lowered under running pods", nil, load{bound: 12, served: 12}, 12},
	} {
		var got int32
		status.Fault = step.fault
		if got, status.Reduced = capacity(status, step.load); got != step.want {
			t.Errorf("%s: advertises %d, want %d", step.what, got, step.want)
		}
	}
}

func TestOutcomes(t *testing.T) {
	plain, preemptor := &corev1.Pod{}, &corev1.Pod{Status: corev1.PodStatus{NominatedNodeName: "n"}}
	nominated := preemptor.DeepCopy()
	preemptor.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}
	for name, c := range map[string]struct {
		fault *v1alpha1.Fault
		req   Request
		want  Outcome
	}{
		"no fault":                    {nil, Request{Pod: plain}, Served},
		"EC2 is slow":                 {&v1alpha1.Fault{Reason: api.EC2Slow}, Request{Pod: plain}, Deferred},
		"the subnet is full":          {&v1alpha1.Fault{Reason: api.SubnetFull}, Request{Pod: plain}, Refused},
		"the pod preempted others":    {&v1alpha1.Fault{Reason: api.SubnetFull}, Request{Pod: preemptor}, Deferred},
		"the pod is only nominated":   {&v1alpha1.Fault{Reason: api.SubnetFull}, Request{Pod: nominated}, Refused},
		"the pod came before its CNI": {&v1alpha1.Fault{Reason: api.NodeNotOptedIn}, Request{Pod: plain, Creating: true}, Deferred},
	} {
		if got := outcomeOf(c.fault, c.req); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestOnlyPodsThatAreSureToBeReplacedAreEvicted(t *testing.T) {
	for owner, want := range map[string]bool{
		"apps/v1 ReplicaSet": true, "apps/v1 StatefulSet": true, "v1 ReplicationController": true,
		"batch/v1 Job": false, "apps/v1 DaemonSet": false, "v1 Pod": false, "argoproj.io/v1alpha1 Workflow": false, "example.com/v1 ReplicaSet": false,
	} {
		version, kind, _ := strings.Cut(owner, " ")
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{{APIVersion: version, Kind: kind, Controller: new(true)}}}}
		if got := sureToBeReplaced(pod); got != want {
			t.Errorf("%s: got %t, want %t", owner, got, want)
		}
	}
}

func TestNamespacesShareTheWaitingAdmissions(t *testing.T) {
	var s seats
	takeAll := func(namespace string) (taken []chan struct{}) {
		for seat := s.take(namespace); seat != nil; seat = s.take(namespace) {
			taken = append(taken, seat)
		}
		return taken
	}
	first, second := takeAll("first"), takeAll("second")
	lost := 0
	for _, seat := range first {
		select {
		case <-seat:
			lost++
		default:
		}
		s.leave("first", seat)
	}
	got := [4]int{len(first), len(second), lost, len(takeAll("second"))}
	if want := [4]int{maxWaiting, maxWaiting / 2, maxWaiting / 2, maxWaiting / 2}; got != want {
		t.Errorf("taken alone, taken by a second namespace, lost to it, and free afterwards: got %v, want %v", got, want)
	}
}

func TestUnknownResourceIsNamed(t *testing.T) {
	registry := Registry{"branch": func(context.Context, manager.Manager, Env) (Provider, error) { return nil, context.Canceled }}
	if _, err := registry.Select([]string{"branch", "brunch"}); err == nil || !strings.Contains(err.Error(), `"brunch": choose from branch`) {
		t.Errorf("got %v", err)
	}
}
