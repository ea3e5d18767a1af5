package webhooks

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"berth.dev/berth/api"
)

// eventBreach is the reason of the event about something admitted against policy.
const eventBreach = "PolicyNotEnforced"

// protected are the pod annotations that only their allocator may write. The match conditions
// in manifests/base/admission list the same keys and identities.
var protected = []string{
	api.PodENI.Annotation(),
	api.WindowsIP.Annotation(),
	api.FargateGroupsAnnotation,
	api.GroupsAnnotation,
	api.HoldAnnotation,
}

const berthUser = "system:serviceaccount:" + api.Namespace + ":" + api.Name

// awsUsers are the identities of AWS's VPC resource controller.
var awsUsers = []string{
	"eks:vpc-resource-controller",
	"system:serviceaccount:kube-system:vpc-resource-controller",
	"system:serviceaccount:kube-system:eks-vpc-resource-controller",
}

// guardAnnotations refuses a change to a protected annotation by anyone but its allocator.
// The setting enforcement has no say here.
func (h *handlers) guardAnnotations(user string, before, after map[string]string) verdict {
	for _, key := range protected {
		was, had := before[key]
		is, has := after[key]
		if (was != is || had != has) && !h.owns(user, key) {
			return denyProtected(key)
		}
	}
	return verdict{}
}

func (h *handlers) owns(user, key string) bool {
	resource := api.Resource(key)
	return user == berthUser ||
		slices.Contains(awsUsers, user) && slices.Contains(api.Resources(), resource) && !h.allocates(resource)
}

func denyProtected(key string) verdict {
	return deny("annotation %s is protected: only the allocator that owns it may set, change or remove it; "+
		"leave it as it is, and choose a pod's security groups with a SecurityGroupPolicy", key)
}

// tolerate admits a breach of policy where that is not enforced, with a warning and an event.
func (h *handlers) tolerate(object runtime.Object, breach string, dryRun bool) verdict {
	message := "admitted, because policy is not enforced here: " + breach
	if !dryRun {
		h.Events.Event(object, corev1.EventTypeWarning, eventBreach, message)
	}
	return verdict{warnings: []string{message}}
}
