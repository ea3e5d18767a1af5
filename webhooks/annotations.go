package webhooks

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/policy"
)

// The match conditions in manifests/base/admission name the same users.
const berthUser = "system:serviceaccount:" + api.Namespace + ":" + api.Name

// awsUsers are the identities of AWS's VPC resource controller.
var awsUsers = []string{
	"eks:vpc-resource-controller",
	"system:serviceaccount:kube-system:vpc-resource-controller",
	"system:serviceaccount:kube-system:eks-vpc-resource-controller",
}

// checkAnnotationUpdate refuses a change to an immutable annotation by anyone but its allocator.
// The setting enforcement does not apply.
func (h *handlers) checkAnnotationUpdate(user string, before, after map[string]string) verdict {
	for _, key := range policy.ImmutableAnnotations() {
		if changes(before, after, key) && !h.mayWrite(user, key) {
			return denyProtected(key)
		}
	}
	return verdict{}
}

// checkBindingAnnotations handles a Binding that arrives with immutable annotations or labels. The pod may be nil.
//
// Some schedulers, such as Volcano, copy the pod's annotations to its Binding. The pod already has
// those values, so they are removed, and the next webhook entry serves the Binding like any other.
// Any other value is forged, unless it comes from an allocator that binds pods with their addresses.
func (h *handlers) checkBindingAnnotations(req *request[binding], pod *corev1.Pod) verdict {
	pod = cmp.Or(pod, &corev1.Pod{})
	var v verdict
	b := req.Object
	for _, key := range b.laneLabels() {
		if changes(pod.Labels, b.Metadata.Labels, key) {
			return denyProtectedLabel(key)
		}
		v.patch.remove(member("/metadata/labels", key))
	}
	if b.replacesNIC() {
		if policy.RecordedKind(pod.Annotations) != nil {
			return denyProtected(api.NICAnnotation)
		}
		v.patch.remove(member("/metadata/annotations", api.NICAnnotation)) // The VPC CNI ignores such a value.
	}
	for _, key := range policy.ImmutableAnnotations() {
		value, present := b.Metadata.Annotations[key]
		switch current, has := pod.Annotations[key]; {
		case !present:
		case has && current == value:
			v.patch.remove(member("/metadata/annotations", key))
		case !h.mayWrite(req.UserInfo.Username, key):
			return denyProtected(key)
		}
	}
	return v
}

// mayWrite lets Berth write every annotation. AWS's controller may write the addresses that Berth does not allocate.
func (h *handlers) mayWrite(user, key string) bool {
	kind := api.Resource(key).Kind()
	return user == berthUser ||
		slices.Contains(awsUsers, user) && kind.Resource != "" && kind.Extended() && !h.allocates(kind.Resource)
}

func denyProtected(key string) verdict {
	if key == api.NetworkAnnotation {
		return deny(protectedAnnotation, "annotation %s is protected once the pod exists, and only a policy can give it the value %s; to change it, create the pod again", key, policy.KindWithLanes().Network)
	}
	return deny(protectedAnnotation, "annotation %s is protected: only the allocator that owns it may set, change or remove it; "+
		"leave it as it is, and choose a pod's security groups with a SecurityGroupPolicy or a SharedENIPolicy", key)
}
