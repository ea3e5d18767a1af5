package api

import corev1 "k8s.io/api/core/v1"

// Resource is a kind of address. Its value names both the extended resource
// that a pod requests and the annotation that delivers the address.
type Resource string

const (
	// PodENI is a branch ENI for a Linux pod. The annotation is a BranchENI.
	PodENI Resource = "vpc.amazonaws.com/pod-eni"
	// WindowsIP is an IPv4 address for a Windows pod. The annotation is in CIDR
	// form: with the subnet's prefix length for a secondary IP, /32 for one out of a prefix.
	WindowsIP Resource = "vpc.amazonaws.com/PrivateIPv4Address"
)

// Resources lists every kind of address.
func Resources() []Resource { return []Resource{PodENI, WindowsIP} }

// Name returns the name of the extended resource.
func (r Resource) Name() corev1.ResourceName { return corev1.ResourceName(r) }

// Annotation returns the key of the pod annotation that carries the address.
func (r Resource) Annotation() string { return string(r) }

// RequestedBy reports whether the CNI will look for this resource's annotation
// on the pod. It looks at the limits of the first container and nowhere else.
func (r Resource) RequestedBy(pod *corev1.Pod) bool {
	if len(pod.Spec.Containers) == 0 || pod.Spec.HostNetwork {
		return false
	}
	limit := pod.Spec.Containers[0].Resources.Limits[r.Name()]
	return limit.Sign() > 0
}
