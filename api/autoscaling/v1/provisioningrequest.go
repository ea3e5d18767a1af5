package v1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// AddressClass is the provisioning class that books addresses from Berth.
const AddressClass = "addresses.berth.dev"

// ValidUntilParameter is the number of seconds for which a booking is kept once it is provisioned.
const ValidUntilParameter = "ValidUntilSeconds"

// The conditions of a ProvisioningRequest.
const (
	Accepted        = "Accepted"
	Provisioned     = "Provisioned"
	Failed          = "Failed"
	BookingExpired  = "BookingExpired"
	CapacityRevoked = "CapacityRevoked"
)

// ProvisioningRequest asks for what a batch of pods will need. Its CRD comes with the cluster autoscaler.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
type ProvisioningRequest struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   ProvisioningRequestSpec   `json:"spec"`
	Status ProvisioningRequestStatus `json:"status,omitempty,omitzero"`
}

// ProvisioningRequestSpec describes the batch.
type ProvisioningRequestSpec struct {
	ProvisioningClassName string            `json:"provisioningClassName"`
	Parameters            map[string]string `json:"parameters,omitempty"`
	PodSets               []PodSet          `json:"podSets"`
}

// PodSet is a number of pods that are alike.
type PodSet struct {
	PodTemplateRef Reference `json:"podTemplateRef"`
	Count          int32     `json:"count"`
}

// Reference names an object in the request's namespace.
type Reference struct {
	Name string `json:"name,omitempty"`
}

// ProvisioningRequestStatus is the answer of the class's processor.
type ProvisioningRequestStatus struct {
	Conditions               []metav1.Condition `json:"conditions,omitempty"`
	ProvisioningClassDetails map[string]string  `json:"provisioningClassDetails,omitempty"`
}

// ProvisioningRequestList is a list of ProvisioningRequest objects.
//
// +kubebuilder:object:root=true
type ProvisioningRequestList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []ProvisioningRequest `json:"items"`
}
