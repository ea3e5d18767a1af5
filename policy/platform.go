package policy

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"

	"berth.dev/berth/api"
)

// Platform is where and how a pod runs. It decides which kinds of address the pod can have.
type Platform string

const (
	// Linux pods can have security groups, on an ENI.
	Linux Platform = "Linux"
	// Windows pods get one of their node's IPs, and cannot have groups of their own.
	Windows Platform = "Windows"
	// Fargate pods get their groups through an annotation.
	Fargate Platform = "Fargate"
	// HostNetwork pods share their node's address. Berth ignores them.
	HostNetwork Platform = "hostNetwork"
	// Mirror pods only reflect what a kubelet already runs. Berth ignores them.
	Mirror Platform = "mirror"
)

// TakesGroups reports whether policies can give such a pod security groups.
func (p Platform) TakesGroups() bool { return p == Linux || p == Fargate }

// LeftAlone reports whether Berth ignores such a pod, because it has no address to manage.
func (p Platform) LeftAlone() bool { return p == HostNetwork || p == Mirror }

// os returns the operating system of the EC2 nodes on which such a pod can get an address, if any.
func (p Platform) os() corev1.OSName {
	switch p {
	case Linux:
		return corev1.Linux
	case Windows:
		return corev1.Windows
	default:
		return ""
	}
}

// Facts are the objects that a pod refers to. Either may be nil.
type Facts struct {
	// RuntimeClass is the one in spec.runtimeClassName.
	RuntimeClass *nodev1.RuntimeClass
	// Node is the one in spec.nodeName.
	Node *corev1.Node
}

var osLabels = []string{corev1.LabelOSStable, api.BetaOSLabel}

// PlatformLabels returns the node labels from which Classify tells an operating system.
func PlatformLabels() []string { return append(slices.Clone(osLabels), corev1.LabelWindowsBuild) }

// Classify returns the platform of a pod.
func Classify(pod *corev1.Pod, facts Facts) Platform {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	_, fargate := pod.Labels[api.FargateProfileLabel]
	switch {
	case mirror:
		return Mirror
	case pod.Spec.HostNetwork:
		return HostNetwork
	case isWindows(&pod.Spec, facts):
		return Windows
	case fargate:
		return Fargate
	default:
		return Linux
	}
}

// IsFargateNode reports whether the node, which may be nil, is one of Fargate's.
func IsFargateNode(node *corev1.Node) bool {
	return node != nil && node.Labels[api.ComputeTypeLabel] == "fargate"
}

// AccountName returns the name of the pod's service account.
func AccountName(spec *corev1.PodSpec) string {
	switch {
	case spec.ServiceAccountName != "":
		return spec.ServiceAccountName
	case spec.DeprecatedServiceAccount != "":
		return spec.DeprecatedServiceAccount
	default:
		return "default"
	}
}

func isWindows(spec *corev1.PodSpec, facts Facts) bool {
	if spec.OS != nil {
		return spec.OS.Name == corev1.Windows
	}
	class := facts.RuntimeClass
	return labelledWindows(spec.NodeSelector) ||
		class != nil && class.Scheduling != nil && labelledWindows(class.Scheduling.NodeSelector) ||
		facts.Node != nil && labelledWindows(facts.Node.Labels) ||
		affinityRequiresWindows(spec.Affinity)
}

func labelledWindows(labels map[string]string) bool {
	return labels[corev1.LabelWindowsBuild] != "" ||
		slices.ContainsFunc(osLabels, func(key string) bool { return labels[key] == string(corev1.Windows) })
}

// A node needs to match only one term, so every term must require Windows.
func affinityRequiresWindows(affinity *corev1.Affinity) bool {
	if affinity == nil || affinity.NodeAffinity == nil || affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return false
	}
	terms := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	for _, term := range terms {
		if !slices.ContainsFunc(term.MatchExpressions, requiresWindows) {
			return false
		}
	}
	return len(terms) > 0
}

func requiresWindows(r corev1.NodeSelectorRequirement) bool {
	switch {
	case r.Key == corev1.LabelWindowsBuild:
		return r.Operator == corev1.NodeSelectorOpIn || r.Operator == corev1.NodeSelectorOpExists
	case r.Operator == corev1.NodeSelectorOpNotIn:
		// NotIn also matches a node without the label, and a Linux node may lack the beta one.
		return r.Key == corev1.LabelOSStable && slices.Contains(r.Values, string(corev1.Linux))
	default:
		return slices.Contains(osLabels, r.Key) && r.Operator == corev1.NodeSelectorOpIn && len(r.Values) > 0 &&
			!slices.ContainsFunc(r.Values, func(os string) bool { return os != string(corev1.Windows) })
	}
}
