package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ENIConfig moves a node's pods to another subnet. Its CRD comes with the VPC CNI.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
type ENIConfig struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec ENIConfigSpec `json:"spec,omitempty"`
}

// ENIConfigSpec names the subnet, and the groups that stand in for the node's own.
type ENIConfigSpec struct {
	Subnet         string   `json:"subnet,omitempty"`
	SecurityGroups []string `json:"securityGroups,omitempty"`
}

// ENIConfigList is a list of ENIConfig objects.
//
// +kubebuilder:object:root=true
type ENIConfigList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []ENIConfig `json:"items"`
}
