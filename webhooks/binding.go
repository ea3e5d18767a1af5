package webhooks

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/lanes"
	"berth.dev/berth/policy"
)

// binding has the fields of a Binding that admission reads.
type binding struct {
	Metadata struct {
		Name          string            `json:"name"`
		UID           types.UID         `json:"uid"`
		Labels        map[string]string `json:"labels"`
		Annotations   map[string]string `json:"annotations"`
		ManagedFields []managedFields   `json:"managedFields"`
	} `json:"metadata"`
	Target struct {
		Name string `json:"name"`
	} `json:"target"`
}

// managedFields lists the labels that the client sent. The API server writes it before admission starts.
type managedFields struct {
	Fields struct {
		Metadata struct {
			Labels map[string]struct{} `json:"f:labels"`
		} `json:"f:metadata"`
	} `json:"fieldsV1"`
}

func (b *binding) names() (pod, node string) { return b.Metadata.Name, b.Target.Name }

// hasProtectedKey mirrors the match condition of annotated-binding.berth.dev.
func (b *binding) hasProtectedKey() bool {
	_, annotated := firstKey(b.Metadata.Annotations, policy.ImmutableAnnotations())
	return annotated || len(b.laneLabels()) > 0 || b.replacesNIC()
}

// laneLabels returns, sorted, the Binding's labels that the lanes' affinity terms read.
func (b *binding) laneLabels() (keys []string) {
	for key := range b.Metadata.Labels {
		if slices.Contains(lanes.Labels, key) || strings.HasPrefix(key, api.FreeLabelPrefix) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// replacesNIC reports whether the Binding would let the VPC CNI start a pod that is meant for berth-cni.
func (b *binding) replacesNIC() bool {
	value, present := b.Metadata.Annotations[api.NICAnnotation]
	return present && value != api.MultiNIC
}

// withLabels returns the pod with the Binding's labels copied over its own. If that changes nothing, it returns the same pointer.
func (b *binding) withLabels(pod *corev1.Pod) *corev1.Pod {
	for key, value := range b.Metadata.Labels {
		if own, has := pod.Labels[key]; !has || own != value {
			labelled := *pod
			labelled.Labels = make(map[string]string, len(pod.Labels)+len(b.Metadata.Labels))
			maps.Copy(labelled.Labels, pod.Labels)
			maps.Copy(labelled.Labels, b.Metadata.Labels)
			return &labelled
		}
	}
	return pod
}

// labelsReachPod reports whether the API server is known to copy the Binding's labels to the pod.
// It copies all of them if the gate PodTopologyLabelsAdmission is on, and none otherwise. The same
// gate makes it add the node's zone and region before any webhook is called. So the gate is on
// if the Binding has one of those two labels and the client did not send it.
func (b *binding) labelsReachPod() bool {
	addedByServer := func(key string) bool {
		_, present := b.Metadata.Labels[key]
		return present && !slices.ContainsFunc(b.Metadata.ManagedFields, func(m managedFields) bool {
			_, sent := m.Fields.Metadata.Labels["f:"+key]
			return sent
		})
	}
	return len(b.Metadata.ManagedFields) > 0 && (addedByServer(corev1.LabelTopologyZone) || addedByServer(corev1.LabelTopologyRegion))
}
