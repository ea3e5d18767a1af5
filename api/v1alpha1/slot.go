package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/api"
)

// Phase is where a Slot is in its life.
//
// +kubebuilder:validation:Enum=Provisioning;Ready;Held;Cooling;Retiring
type Phase string

const (
	// Provisioning is a spare whose address is being created or moved.
	Provisioning Phase = "Provisioning"
	// Ready is a spare that a pod can take.
	Ready Phase = "Ready"
	// Held belongs to a pod. Its address may not exist yet.
	Held Phase = "Held"
	// Cooling was released, and serves no pod before CoolUntil.
	Cooling Phase = "Cooling"
	// Retiring is being given back to EC2.
	Retiring Phase = "Retiring"
)

// Slot is the ledger's entry for one address. It has no status subresource,
// so that any change to it is a single compare-and-swap.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:selectablefield:JSONPath=`.status.phase`
// +kubebuilder:selectablefield:JSONPath=`.status.node`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Node",type=string,JSONPath=`.status.node`
// +kubebuilder:printcolumn:name="Address",type=string,JSONPath=`.status.address`
// +kubebuilder:printcolumn:name="Groups",type=string,JSONPath=`.spec.groups`
// +kubebuilder:printcolumn:name="Namespace",type=string,JSONPath=`.status.holder.namespace`
// +kubebuilder:printcolumn:name="Holder",type=string,JSONPath=`.status.holder.name`
// +kubebuilder:printcolumn:name="ENI",type=string,JSONPath=`.status.interface`,priority=1
// +kubebuilder:printcolumn:name="VLAN",type=integer,JSONPath=`.status.branch.association.vlan`,priority=1
// +kubebuilder:printcolumn:name="Subnet",type=string,JSONPath=`.spec.subnet`,priority=1
// +kubebuilder:printcolumn:name="Fault",type=string,JSONPath=`.status.fault.reason`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Slot struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   SlotSpec   `json:"spec"`
	Status SlotStatus `json:"status"`
}

// SlotSpec is the pool that a Slot belongs to. It never changes.
type SlotSpec struct {
	Resource api.Resource `json:"resource"`
	Subnet   string       `json:"subnet"`
	// Groups are the security groups that the address's ENI was made with.
	Groups api.GroupSet `json:"groups,omitempty"`
}

// SlotStatus is where the address is wanted, who has it, and what exists in EC2.
type SlotStatus struct {
	Phase Phase `json:"phase"`
	// Instance is where the address is or should be. A spare in its subnet has none.
	Instance string `json:"instance,omitempty"`
	// Node is the name of that instance's Node.
	Node string `json:"node,omitempty"`
	// Holder is set while the Slot is Held.
	Holder *Holder `json:"holder,omitempty"`
	// Booking is the UID of the ProvisioningRequest that the Slot is set aside for or was drawn from.
	Booking types.UID `json:"booking,omitempty"`
	// IdleSince is when the Slot was made as a spare, or last released.
	IdleSince metav1.Time `json:"idleSince,omitempty,omitzero"`
	// CoolUntil is when the address may serve another pod.
	CoolUntil metav1.MicroTime `json:"coolUntil,omitempty,omitzero"`
	// SingleUse means that the address must go back to EC2 before it serves
	// another pod: its pod was force-deleted, or its ENI is not as Berth made it.
	SingleUse bool `json:"singleUse,omitempty"`
	// Fault is why the last attempt to provision or retire failed.
	Fault *Fault `json:"fault,omitempty"`

	// WrittenGeneration is the Slot's metadata.generation after Berth's last write, if that is known.
	// A Slot that was restored from a backup has another generation.
	WrittenGeneration int64 `json:"writtenGeneration,omitempty"`
	// WrittenUID is the Slot's metadata.uid at that write, unless the write created it.
	// A Slot that was created again from a backup has another UID, and counts its generations from 1.
	WrittenUID types.UID `json:"writtenUID,omitempty"`

	// Address is the IP: the IPv4 one where there are two. It stays while it
	// cools, even when EC2 has it back.
	Address string `json:"address,omitempty"`
	// Interface is the ENI that carries the address: the branch itself, a shared ENI, or a
	// Windows node's primary ENI. It is empty while EC2 has nothing for this Slot.
	Interface string `json:"interface,omitempty"`
	// Branch is the rest of a branch ENI's state.
	Branch Branch `json:"branch,omitempty,omitzero"`
	// Windows is the rest of the state of an IP that is assigned to an ENI, such as a Windows IP.
	Windows Windows `json:"windows,omitempty,omitzero"`
	// Route is set on an address of a shared ENI.
	Route *Route `json:"route,omitempty"`
}

// Holder is the pod that a Slot is held for.
type Holder struct {
	Namespace string `json:"namespace"`
	// Name and UID are empty on a hold made at pod creation, until the validating webhook has verified it.
	Name string    `json:"name,omitempty"`
	UID  types.UID `json:"uid,omitempty"`
	// Token is set on a hold made at pod creation until its pod is seen stored.
	Token string `json:"token,omitempty"`
	// Owner is what such unconfirmed holds are counted by: the UID of the pod's
	// controller, or else its namespace.
	Owner string `json:"owner,omitempty"`
	// Since is when the hold was made or last renewed.
	Since metav1.MicroTime `json:"since"`
}

// Branch is the state of a branch ENI.
type Branch struct {
	// Attempts counts the client tokens that the Slot has used.
	Attempts int32 `json:"attempts,omitempty"`
	// Creating is the attempt number of a create call whose outcome is not known yet.
	Creating int32 `json:"creating,omitempty"`
	// Created is when EC2 confirmed the ENI.
	Created metav1.Time `json:"created,omitempty,omitzero"`
	// Permitted is set once the ENI has its INSTANCE-ATTACH permission, or EC2 has refused it.
	Permitted bool `json:"permitted,omitempty"`
	// Reused is set once the ENI has been taken off a trunk.
	Reused       bool   `json:"reused,omitempty"`
	MAC          string `json:"mac,omitempty"`
	IPv4         string `json:"ipv4,omitempty"`
	IPv6         string `json:"ipv6,omitempty"`
	SubnetCIDR   string `json:"subnetCIDR,omitempty"`
	SubnetV6CIDR string `json:"subnetV6CIDR,omitempty"`
	// Regrouped replaces the groups in the spec on an ENI that drift has updated. It is stored before the call.
	Regrouped api.GroupSet `json:"regrouped,omitempty"`
	// Association is the ENI's position on a trunk, stored before the call that takes it.
	Association Association `json:"association,omitempty,omitzero"`
	// Left is the position that the ENI left while it was cooling. That VLAN cools until CoolUntil.
	Left Position `json:"left,omitempty,omitzero"`
}

// Position is a VLAN on an instance's trunk.
type Position struct {
	Instance string `json:"instance,omitempty"`
	Trunk    string `json:"trunk,omitempty"`
	VLAN     int32  `json:"vlan,omitempty"`
}

// Association ties a branch ENI to a position.
type Association struct {
	Position `json:",inline"`

	// Attempt goes into the client token of the associate call. It is zero for an association that Berth found in place.
	Attempt int32 `json:"attempt,omitempty"`
	// ID is EC2's name for the association.
	ID string `json:"id,omitempty"`
	// Since is when EC2 confirmed the association.
	Since metav1.MicroTime `json:"since,omitempty,omitzero"`
	// Leaving is stored before the disassociate call. From then on the association serves no pod.
	Leaving bool `json:"leaving,omitempty"`
}

// Windows is the state of a Windows IP.
type Windows struct {
	// Prefix is the /28 that the address is out of. A secondary IP has none.
	Prefix string `json:"prefix,omitempty"`
	// Bits is the prefix length in the pod's annotation.
	Bits int32 `json:"bits,omitempty"`
}

// SlotList is a list of Slot objects.
//
// +kubebuilder:object:root=true
type SlotList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Slot `json:"items"`
}
