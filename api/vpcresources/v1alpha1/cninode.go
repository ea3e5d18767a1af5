package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// FeatureName names something that the CNI has turned on for a node.
type FeatureName string

const (
	// SecurityGroupsForPods asks for a trunk and branch ENIs.
	SecurityGroupsForPods FeatureName = "SecurityGroupsForPods"
	// CustomNetworking names the node's ENIConfig in its value.
	CustomNetworking FeatureName = "CustomNetworking"
)

// CNINode is where the VPC CNI says what it wants for the node of the same
// name. Berth creates it, and the CNI patches it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=cnd
// +kubebuilder:printcolumn:name="Features",type=string,JSONPath=`.spec.features`
type CNINode struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec CNINodeSpec `json:"spec,omitempty"`
}

// CNINodeSpec lists a node's features.
type CNINodeSpec struct {
	Features []Feature         `json:"features,omitempty"`
	Tags     map[string]string `json:"tags,omitempty"`
}

// Feature is one thing that the CNI has turned on.
type Feature struct {
	Name  FeatureName `json:"name,omitempty"`
	Value string      `json:"value,omitempty"`
}

// CNINodeList is a list of CNINode objects.
//
// +kubebuilder:object:root=true
type CNINodeList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []CNINode `json:"items"`
}
