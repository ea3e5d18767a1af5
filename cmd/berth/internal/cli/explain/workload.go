package explain

import (
	"cmp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	"berth.dev/berth/cmd/berth/internal/cli/manifest"
	"berth.dev/berth/cmd/berth/internal/cli/state"
	"berth.dev/berth/internal/cluster"
	"berth.dev/berth/policy"
)

// PodCounts are those of a workload's pods that have not finished.
type PodCounts struct {
	Total   int `json:"total"`
	Running int `json:"running"`
}

// workload explains a workload by its pods, by its failed creates, and by what would stop a new pod.
func (e *Explainer) workload(w *manifest.Workload, pods []*corev1.Pod, creators []client.Object) Item {
	item, decision := e.predict(w)
	e.nameGroups(&item)
	item.Pods = &PodCounts{}
	for _, pod := range pods {
		if !cluster.Finished(pod) {
			item.Pods.Total++
		}
		if state.PhaseOf(pod) == string(corev1.PodRunning) {
			item.Pods.Running++
		}
	}
	predicted := item.Problems
	if quota := e.warnOfLanes(&item); len(predicted) == 0 {
		predicted = uncounted(e.ofNewPod(w, item, decision, quota, item.Pods.Running > 0))
	}
	item.Problems = e.Causes(pods, creators...)
	for _, cause := range predicted {
		if !slices.ContainsFunc(item.Problems, func(c Cause) bool { return c.Reason == cause.Reason }) {
			item.Problems = append(item.Problems, cause)
		}
	}
	if e.Berth.Installed() && e.Berth.Down() && e.Index(w.Namespace) != nil && len(item.Problems) == 0 {
		item.warn("no replica of Berth runs, so a new pod would be refused: see berth doctor")
	}
	item.settle()
	return item
}

// ofNewPod returns what would keep a workload's next pod from running. If pods run, their groups' rules are judged with them.
func (e *Explainer) ofNewPod(w *manifest.Workload, item Item, decision state.Decision, quota *state.Problem, running bool) []state.Problem {
	switch absent := e.VPC.Lacks(decision.Groups); {
	case quota != nil:
		return []state.Problem{*quota}
	case len(absent) > 0:
		return e.unknownGroups(w.Pod, decision.Grant, absent)
	case item.Resource != "" && e.Basics != nil && !running:
		return slices.Concat(e.placement(w.Pod, item.Resource), e.Basics.OfFuture(&w.Pod.Spec, item.Resource, decision.Groups))
	case item.Resource != "":
		return e.placement(w.Pod, item.Resource)
	case item.Platform == policy.Linux && (e.Berth.AllocatesAny(func(kind api.Kind) bool { return kind.Required }) || state.AWSAllocates(e.Settings) != ""):
		return e.onlyWindowsNodes(w.Pod)
	default:
		return nil
	}
}

// lacksPods reports whether a controller has created fewer pods than it should. Only then do its failed creates still matter.
func lacksPods(object client.Object) bool {
	one := new(int32(1))
	switch o := object.(type) {
	case *appsv1.ReplicaSet:
		return o.Status.Replicas < *cmp.Or(o.Spec.Replicas, one)
	case *corev1.ReplicationController:
		return o.Status.Replicas < *cmp.Or(o.Spec.Replicas, one)
	case *appsv1.StatefulSet:
		return o.Status.Replicas < *cmp.Or(o.Spec.Replicas, one)
	case *appsv1.DaemonSet:
		return o.Status.CurrentNumberScheduled < o.Status.DesiredNumberScheduled
	case *batchv1.Job:
		wanted := *cmp.Or(o.Spec.Parallelism, one)
		if o.Spec.Completions != nil {
			wanted = min(wanted, *o.Spec.Completions-o.Status.Succeeded)
		}
		return o.Status.Active < wanted && !slices.ContainsFunc(o.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Status == corev1.ConditionTrue })
	default:
		return false
	}
}

// addFailedCreates counts the failures that have the cause of the latest one. Earlier causes may be gone.
func (e *Explainer) addFailedCreates(t *tally, creator client.Object) {
	const reason = "FailedCreate"
	last := e.latest(creator, reason)
	// An event lasts an hour. A ReplicaSet's only condition has the same message, and stays.
	if set, ok := creator.(*appsv1.ReplicaSet); ok && last == nil && len(set.Status.Conditions) > 0 {
		last = &corev1.Event{Message: set.Status.Conditions[0].Message}
	}
	if last == nil {
		return
	}
	cause, count := t.add(e.failedCreate(creator.GetNamespace(), last.Message)), 0
	for _, event := range e.events[creator.GetUID()] {
		if event.Reason == reason && e.failedCreate(creator.GetNamespace(), event.Message).Reason == cause.Reason {
			count += int(max(event.Count, 1))
		}
	}
	cause.FailedCreates, cause.Creators = cause.FailedCreates+max(count, 1), append(cause.Creators, creator.GetNamespace()+"/"+creator.GetName())
}

const controllerRetries = "Its controller tries again, at intervals that grow to some minutes"

func (e *Explainer) failedCreate(namespace, message string) state.Problem {
	if _, rest, found := strings.Cut(message, "Error creating: "); found {
		message = rest
	}
	_, refusal, byBerth := strings.Cut(message, denied)
	switch {
	case unanswered(message) && e.Berth.Down():
		return state.Problem{Reason: state.BerthDown, Cause: "its pods are refused, because no replica of Berth runs to check them", Fix: "Bring Berth back: berth doctor says what is wrong. " + controllerRetries}
	case unanswered(message):
		return state.Problem{Reason: WebhookFailed, Cause: "Berth did not check its last pod: " + message, Fix: "Run berth doctor. If that passes, the cause is gone. " + controllerRetries}
	case byBerth:
		return *cmp.Or(state.ReasonIn(refusal), new(state.ProblemOf(CreateFailed, refusal)))
	case strings.Contains(message, "exceeded quota") || strings.Contains(message, "failed quota") || strings.Contains(message, "insufficient quota"):
		return state.Problem{Reason: resourceQuota, Cause: message, Fix: "Raise the quota, or run fewer pods: kubectl -n " + namespace + " describe resourcequota. " + controllerRetries}
	default:
		return state.Problem{Reason: CreateFailed, Cause: message, Fix: "Fix what the message names. Berth did not refuse the pod"}
	}
}

// unanswered reports whether the API server refused a request because Berth did not check it.
func unanswered(message string) bool {
	return strings.Contains(message, "Berth has not checked") || strings.Contains(message, "failed calling webhook") && strings.Contains(message, `berth.dev"`)
}
