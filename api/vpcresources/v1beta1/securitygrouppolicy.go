package v1beta1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// SecurityGroupPolicy gives security groups to the pods that it selects in its namespace.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=sgp
// +kubebuilder:printcolumn:name="Security-Group-Ids",type=string,JSONPath=`.spec.securityGroups.groupIds`
type SecurityGroupPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec SecurityGroupPolicySpec `json:"spec,omitempty"`
}

// SecurityGroupPolicySpec selects pods and names their groups. Every selector
// present must match. With neither, the policy selects nothing.
type SecurityGroupPolicySpec struct {
	// PodSelector matches the pod's labels.
	PodSelector *metav1.LabelSelector `json:"podSelector,omitempty"`
	// ServiceAccountSelector matches the labels of the pod's service account.
	ServiceAccountSelector *metav1.LabelSelector `json:"serviceAccountSelector,omitempty"`
	// SecurityGroups are given to each selected pod.
	SecurityGroups SecurityGroups `json:"securityGroups,omitempty,omitzero"`
}

// SecurityGroups lists groups by ID.
type SecurityGroups struct {
	// +kubebuilder:validation:MinItems=1
	GroupIDs []string `json:"groupIds,omitempty"`
}

// SecurityGroupPolicyList is a list of SecurityGroupPolicy objects.
//
// +kubebuilder:object:root=true
type SecurityGroupPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []SecurityGroupPolicy `json:"items"`
}
