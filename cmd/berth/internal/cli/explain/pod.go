package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/cmd/berth/internal/cli/reach"
	"berth.dev/berth/cmd/berth/internal/cli/state"
	"berth.dev/berth/cmd/berth/internal/cli/term"
	"berth.dev/berth/internal/cluster"
	"berth.dev/berth/internal/controllers/drift"
	"berth.dev/berth/internal/controllers/placement"
	"berth.dev/berth/policy"
)

// Reasons that only the commands give.
const (
	NotScheduled  api.Reason = "NotScheduled"
	NoNodes       api.Reason = "NoNodes"
	NoAllocator   api.Reason = "NoAllocator"
	NetworkFailed api.Reason = "NetworkSetUpFailed"
	ENIGone       api.Reason = "ENIGone"
	Stopping      api.Reason = "Stopping"
	WebhookFailed api.Reason = "WebhookFailed"
	CreateFailed  api.Reason = "CreateFailed"

	bindingRefused   api.Reason = "BindingRefused"
	resourceQuota    api.Reason = "ResourceQuota"
	slotCRDDeleting  api.Reason = "SlotCRDDeleting"
	controllerGaveUp api.Reason = "AWSControllerGaveUp"
	releaseFailing   api.Reason = "ReleaseFailing"
	policyRefused    api.Reason = "InvalidPolicy"
)

func (e *Explainer) pod(pod *corev1.Pod) Item {
	item, decision := e.match("Pod", pod, pod)
	item.Phase, item.Node = state.PhaseOf(pod), pod.Spec.NodeName
	// A stored pod's request cannot change, whatever it would need now.
	item.Resource, item.Address = requestOf(pod), state.AddressOf(pod)
	if recorded := api.ParseGroupSet(pod.Annotations[api.GroupsAnnotation]); !decision.Grant.Selected() && len(recorded) > 0 {
		item.Groups = recorded
	}
	e.nameGroups(&item)
	e.warnOfLanes(&item)
	if cluster.Finished(pod) && pod.DeletionTimestamp == nil && item.Address != nil {
		item.warn("the pod has ended, so another pod may have its address by now")
	}
	item.Problems = uncounted(e.problemsOf(pod, decision))
	item.settle()
	return item
}

func requestOf(pod *corev1.Pod) api.Resource {
	return cmp.Or(api.KindRequestedBy(pod), &api.Kind{}).Resource
}

func (e *Explainer) problemsOf(pod *corev1.Pod, decision state.Decision) []state.Problem {
	switch resource := requestOf(pod); {
	case pod.DeletionTimestamp != nil:
		return e.terminating(pod)
	case cluster.Finished(pod):
		return nil
	case resource != "" && state.AddressOf(pod) == nil:
		return e.waiting(pod, decision, resource)
	case pod.Spec.NodeName == "":
		return e.unscheduled(pod)
	default:
		return e.placed(pod, decision)
	}
}

// settle sets Drifted, and turns the problems that do not stop a pod into warnings.
func (item *Item) settle() {
	item.Problems = slices.DeleteFunc(item.Problems, func(c Cause) bool {
		if item.Drifted = item.Drifted || slices.Contains(drift.Causes(), drift.Cause(c.Reason)); c.Reason == reach.DNSOverTCPBlocked {
			item.warn("%s. Run: %s", c.Cause, c.Fix)
		}
		return c.Reason == reach.DNSOverTCPBlocked
	})
}

// warnOfLanes adds the warnings that apply to a pod on a shared ENI. It returns the problem of a quota that allows no such pod.
func (e *Explainer) warnOfLanes(item *Item) (blocking *state.Problem) {
	if !item.Resource.Kind().Lanes {
		return nil
	}
	quota, blocks := e.AffinityQuota(item.Namespace)
	for _, problem := range []*state.Problem{quota, e.VPC.LoadBalancerGroups(item.Groups)} {
		if problem != nil {
			item.warn("%s. %s", problem.Cause, problem.Fix)
		}
	}
	if blocks {
		return quota
	}
	return nil
}

func (e *Explainer) nameGroups(item *Item) {
	if e.VPC == nil {
		return
	}
	item.GroupNames = map[string]string{}
	for _, id := range item.Groups {
		if name := e.VPC.Groups[id]; name != "" {
			item.GroupNames[id] = name
		}
	}
}

func (e *Explainer) terminating(pod *corev1.Pod) []state.Problem {
	const waits = "it has stopped, and still has the finalizer " + api.PodFinalizer
	letGo := fmt.Sprintf(`kubectl -n %s patch pod %s --subresource=status -p '{"metadata":{"$deleteFromPrimitiveList/finalizers":[%q]}}'`, pod.Namespace, pod.Name, api.PodFinalizer)
	switch ours, resource := slices.Contains(pod.Finalizers, api.PodFinalizer), requestOf(pod); {
	case !state.Ended(pod):
		return one(Stopping, "its kubelet has not reported it stopped, and it keeps its address until then",
			"Wait out its grace period. If node "+pod.Spec.NodeName+" is lost, delete that Node")
	case ours && e.Berth.Down():
		return one(state.BerthDown, waits+", because no replica of Berth runs",
			"Bring Berth back (see berth doctor), or let the pod go now, and Berth reclaims the address later: "+letGo)
	case ours && resource != "" && e.Berth.Omits(resource):
		return one(policy.NotAllocated, fmt.Sprintf("%s from when Berth allocated %ss. Berth runs in mode %s now, and removes it only while it has the earlier mode's roles", waits, resource.Kind().Noun, e.Berth.Mode()),
			"Apply the earlier mode's overlay, and then this mode's without pruning. Or let the pod go now, and its address stays in EC2 until berth uninstall: "+letGo)
	case ours && time.Since(pod.DeletionTimestamp.Time) > time.Minute && e.Berth == nil:
		return one(releaseFailing, waits+" after a minute. You may not read whether Berth runs", "Ask an administrator to run berth doctor")
	case ours && time.Since(pod.DeletionTimestamp.Time) > time.Minute:
		return one(releaseFailing, waits+" after a minute, although a replica of Berth leads", "See why in Berth's log: "+state.Logs+". Or let the pod go now: "+letGo)
	case ours:
		return one(Stopping, waits, "Berth removes it within seconds. If it lasts, run berth doctor")
	case len(pod.Finalizers) > 0:
		return one(Stopping, "it waits for finalizers that are not Berth's: "+strings.Join(pod.Finalizers, ", "), "Check the controllers that own those finalizers")
	default:
		return nil
	}
}

// placed looks at a pod that is on its node, with its address if it asked for one.
func (e *Explainer) placed(pod *corev1.Pod, decision state.Decision) (problems []state.Problem) {
	if id := state.ENIOf(pod); id != "" && e.Basics != nil && e.eni(pod) == nil {
		return one(ENIGone, "EC2 shows no ENI "+id, "Unless the pod is only seconds old, delete it to get a new one")
	}
	if fault := placement.AddressFault(pod); fault != nil {
		return fromFault(fault)
	}
	if event := e.latest(pod, "FailedCreatePodSandBox"); event != nil && pod.Status.Phase == corev1.PodPending && pod.Status.PodIP == "" {
		agent := cluster.CNIDaemonSet.Name
		if requestOf(pod).Kind().Lanes {
			agent = api.Agent
		}
		problems = one(NetworkFailed, "the CNI's last try failed: "+event.Message, "The kubelet tries again. If this lasts, see the log of "+agent+" on node "+pod.Spec.NodeName)
	}
	if finding, _ := e.Drift(decision, e.DriftFacts(pod, e.eni(pod))); finding != nil {
		return append(problems, state.ProblemOf(api.Reason(finding.Cause), finding.Message)) // Rules for the wrong groups would not help.
	}
	if e.Basics != nil {
		problems = append(problems, e.Basics.OfPod(pod)...)
	}
	return problems
}

// unknownGroups names the policies to correct.
func (e *Explainer) unknownGroups(pod *corev1.Pod, grant policy.Grant, absent api.GroupSet) []state.Problem {
	names := func(groups api.GroupSet) bool {
		return slices.ContainsFunc(absent, func(id string) bool { return slices.Contains(groups, id) })
	}
	kind := grant.Kind()
	var sources []string
	var edit string
	for _, c := range slices.Backward(grant.Baselines) {
		if names(c.Baseline) {
			sources, edit = append(sources, "cluster policy "+c.Name), "kubectl edit csgp "+c.Name
		}
	}
	for _, p := range slices.Backward(grant.Policies) {
		if groups, _ := e.Resolve(p); names(groups) {
			sources, edit = append(sources, "policy "+p.Name), state.EditCommand(p)
		}
	}
	slices.Reverse(sources)
	fix := "Correct the ID, or create the group, and the pod starts by itself: " + edit
	if kind.Lanes {
		fix = "Create the group. Or correct the ID, and then create again any pod that has no controller or is a Job's: " + edit
	} else if e.byAWS(pod, kind.Resource) {
		fix = "Correct the ID, or create the group: " + edit + ". " + touch(pod)
	}
	return one(api.UnknownGroup, fmt.Sprintf("security group %s, from %s, does not exist in the cluster's VPC", strings.Join(absent, ", "), term.Some(sources)), fix)
}

func one(reason api.Reason, cause, fix string) []state.Problem {
	return []state.Problem{{Reason: reason, Cause: cause, Fix: fix}}
}

func fromFault(fault *v1alpha1.Fault) []state.Problem {
	return []state.Problem{state.ProblemOf(fault.Reason, fault.Message)}
}
