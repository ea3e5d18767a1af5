// Package drift finds running pods whose security groups differ from policy.
// It reports, updates or evicts them, as the setting drift says.
//
// Compare decides whether a pod has drifted, and does no I/O. An Auditor runs on
// the leader, and calls Compare for a pod whenever one of its inputs changes.
package drift

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/cluster"
	"berth.dev/berth/policy"
)

// Cause is a stable name for a kind of drift. It appears in events and metric labels.
type Cause string

const (
	// NoGroups is a selected pod that has its node's groups, because it was admitted without its own.
	NoGroups Cause = "NoGroups"
	// OffFargate is a selected Fargate pod that runs on another kind of node, and so has that node's groups.
	OffFargate Cause = "OffFargate"
	// PolicyChanged is a pod that should now have other groups, because a policy or a label has changed.
	PolicyChanged Cause = "PolicyChanged"
	// ChangedInEC2 is a pod whose ENI's groups were changed outside Berth.
	ChangedInEC2 Cause = "ChangedInEC2"
	// Unselected is a pod that got its groups from a policy, and that no policy selects any longer.
	Unselected Cause = "Unselected"
	// Forbidden is a pod that would be refused if it were created now.
	Forbidden Cause = "Forbidden"
)

// Causes lists every cause.
func Causes() []Cause {
	return []Cause{NoGroups, OffFargate, PolicyChanged, ChangedInEC2, Unselected, Forbidden}
}

// Facts are the inputs of Compare for one pod.
type Facts struct {
	Pod *corev1.Pod
	// Node is the pod's node, or nil if the node is gone.
	Node *corev1.Node
	// Grant is what the policies give the pod now, on the platform that PlatformOf returns.
	Grant policy.Grant
	// Made are the groups in the spec of the pod's Slot, if it has one.
	Made api.GroupSet
	// InEC2 are the groups that EC2 shows on the pod's ENI, if they have been read.
	InEC2 api.GroupSet
	// Unverified means that another allocator created the ENI, and that policy may have changed between the binding and then.
	Unverified bool
}

// Finding is how a pod differs from policy.
type Finding struct {
	Cause Cause
	// Want is empty if no policy selects the pod. Have is empty if the pod has its node's groups.
	Want, Have api.GroupSet
	// Message gives the difference and the fix.
	Message string
	// Unverified means that Have is only what the pod was bound with. Its ENI may have the groups in Want.
	Unverified bool
}

// PlatformOf classifies a bound pod. The node may be nil. Labels can change after
// creation, so the pod's request and its node take precedence over them.
func PlatformOf(pod *corev1.Pod, node *corev1.Node) policy.Platform {
	switch platform := policy.Classify(pod, policy.Facts{Node: node}); {
	case platform.LeftAlone():
		return platform
	case policy.IsFargateNode(node):
		return policy.Fargate
	case requestsGroups(pod):
		return policy.Linux
	default:
		return platform
	}
}

// requestsGroups reports whether a pod requests a kind of address that has security groups.
func requestsGroups(pod *corev1.Pod) bool {
	kind := api.KindRequestedBy(pod)
	return kind != nil && kind.Groups
}

// sharesENI reports whether other pods may use a pod's ENI. Only Berth allocates such an address.
func sharesENI(pod *corev1.Pod) bool { return requestsGroups(pod) && !api.KindRequestedBy(pod).OwnENI }

// Running reports whether a pod is bound, and is neither terminating nor finished. Only such a pod can drift.
func Running(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil && !cluster.Finished(pod)
}

// Compare compares a pod's groups with those that it needs. It reports no drift where it
// cannot tell, as for an ENI that is older than Berth and whose groups have not been read.
func Compare(f Facts) (finding Finding, drifted bool) {
	platform := PlatformOf(f.Pod, f.Node)
	recorded, known := recordedGroups(f, platform)
	if !Running(f.Pod) || !platform.TakesGroups() || !known {
		return Finding{}, false
	}
	need := policy.NeedOf(f.Pod, platform, f.Grant)
	want, given := need.Groups, firstOf(recorded, f.Made)
	have := firstOf(f.InEC2, given)
	unverified := f.Unverified && len(f.InEC2) == 0
	found := func(cause Cause, format string, args ...any) (Finding, bool) {
		return Finding{Cause: cause, Want: want, Have: have, Message: fmt.Sprintf(format, args...), Unverified: unverified}, true
	}
	const restore = "restore them in EC2, or create the pod again"
	switch fault := need.Violation; {
	case fault != nil && fault.Reason.Transient():
		return Finding{}, false
	case fault != nil:
		return found(Forbidden, "the pod would be refused now: %s", fault.Message)
	case !f.Grant.Selected() && len(recorded) > 0:
		return found(Unselected, "the pod has groups %s, and no policy selects it any longer; "+
			"restore the policy or the labels, or create the pod again to give it its node's groups", have)
	case !f.Grant.Selected() && len(given) > 0 && !have.Equal(given):
		return found(ChangedInEC2, "the pod's ENI was made with its node's groups %s, and EC2 shows %s; "+restore, given, have)
	case !f.Grant.Selected(), have.Equal(want):
		return Finding{}, false
	case len(have) == 0 && requestsGroups(f.Pod):
		return Finding{}, false
	case meantForFargate(f.Pod) && !policy.IsFargateNode(f.Node):
		return found(OffFargate, "the pod should have groups %s from %s, and has those of its node, which is not Fargate's; "+
			"create it again without the label %s, or let Fargate schedule it", want, f.Grant.Source(), api.FargateProfileLabel)
	case len(have) == 0:
		return found(NoGroups, "the pod should have groups %s from %s, and has its node's groups, because it was not given any when it was created; "+
			"create it again", want, f.Grant.Source())
	case given.Equal(want):
		return found(ChangedInEC2, "the pod should have groups %s from %s, and EC2 shows %s on its ENI; "+restore, want, f.Grant.Source(), have)
	case unverified:
		return found(PolicyChanged, "the pod should have groups %s from %s, and was bound with %s. Its ENI has the groups that policy gave when it was allocated, "+
			"which Berth does not know; look at the ENI in EC2, or create the pod again", want, f.Grant.Source(), have)
	default:
		return found(PolicyChanged, "the pod should have groups %s from %s, and has %s; create it again", want, f.Grant.Source(), have)
	}
}

// recordedGroups returns the groups that admission recorded on the pod, if they have taken effect.
func recordedGroups(f Facts, platform policy.Platform) (groups api.GroupSet, known bool) {
	annotations := f.Pod.Annotations
	switch {
	case requestsGroups(f.Pod):
		// A pod that still waits for its ENI will get the groups that policy gives at that time.
		return api.ParseGroupSet(annotations[api.GroupsAnnotation]), annotations[api.KindRequestedBy(f.Pod).Resource.Annotation()] != ""
	case platform == policy.Fargate && policy.IsFargateNode(f.Node):
		return api.ParseGroupSet(annotations[api.FargateGroupsAnnotation]), true
	default:
		return nil, f.Node != nil
	}
}

func meantForFargate(pod *corev1.Pod) bool {
	_, labelled := pod.Labels[api.FargateProfileLabel]
	_, annotated := pod.Annotations[api.FargateGroupsAnnotation]
	return (labelled || annotated) && !requestsGroups(pod)
}

func firstOf(a, b api.GroupSet) api.GroupSet {
	if len(a) > 0 {
		return a
	}
	return b
}
