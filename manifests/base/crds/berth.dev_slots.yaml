---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: slots.berth.dev
spec:
  group: berth.dev
  names:
    kind: Slot
    listKind: SlotList
    plural: slots
    singular: slot
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.node
      name: Node
      type: string
    - jsonPath: .status.address
      name: Address
      type: string
    - jsonPath: .spec.groups
      name: Groups
      type: string
    - jsonPath: .status.holder.namespace
      name: Namespace
      type: string
    - jsonPath: .status.holder.name
      name: Holder
      type: string
    - jsonPath: .status.interface
      name: ENI
      priority: 1
      type: string
    - jsonPath: .status.branch.association.vlan
      name: VLAN
      priority: 1
      type: integer
    - jsonPath: .spec.subnet
      name: Subnet
      priority: 1
      type: string
    - jsonPath: .status.fault.reason
      name: Fault
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Slot is the ledger's entry for one address. It has no status subresource,
          so that any change to it is a single compare-and-swap.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: SlotSpec is the pool that a Slot belongs to. It never changes.
            properties:
              groups:
                description: Groups are the security groups that the address's ENI
                  was made with.
                items:
                  type: string
                type: array
              resource:
                description: |-
                  Resource identifies a kind of address. Its value names the annotation that delivers
                  the address and, if the kind has one, the extended resource that a pod requests.
                type: string
              subnet:
                type: string
            required:
            - resource
            - subnet
            type: object
          status:
            description: SlotStatus is where the address is wanted, who has it, and
              what exists in EC2.
            properties:
              address:
                description: |-
                  Address is the IP: the IPv4 one where there are two. It stays while it
                  cools, even when EC2 has it back.
                type: string
              booking:
                description: Booking is the UID of the ProvisioningRequest that the
                  Slot is set aside for or was drawn from.
                type: string
              branch:
                description: Branch is the rest of a branch ENI's state.
                properties:
                  association:
                    description: Association is the ENI's position on a trunk, stored
                      before the call that takes it.
                    properties:
                      attempt:
                        description: Attempt goes into the client token of the associate
                          call. It is zero for an association that Berth found in
                          place.
                        format: int32
                        type: integer
                      id:
                        description: ID is EC2's name for the association.
                        type: string
                      instance:
                        type: string
                      leaving:
                        description: Leaving is stored before the disassociate call.
                          From then on the association serves no pod.
                        type: boolean
                      since:
                        description: Since is when EC2 confirmed the association.
                        format: date-time
                        type: string
                      trunk:
                        type: string
                      vlan:
                        format: int32
                        type: integer
                    type: object
                  attempts:
                    description: Attempts counts the client tokens that the Slot has
                      used.
                    format: int32
                    type: integer
                  created:
                    description: Created is when EC2 confirmed the ENI.
                    format: date-time
                    type: string
                  creating:
                    description: Creating is the attempt number of a create call whose
                      outcome is not known yet.
                    format: int32
                    type: integer
                  ipv4:
                    type: string
                  ipv6:
                    type: string
                  left:
                    description: Left is the position that the ENI left while it was
                      cooling. That VLAN cools until CoolUntil.
                    properties:
                      instance:
                        type: string
                      trunk:
                        type: string
                      vlan:
                        format: int32
                        type: integer
                    type: object
                  mac:
                    type: string
                  permitted:
                    description: Permitted is set once the ENI has its INSTANCE-ATTACH
                      permission, or EC2 has refused it.
                    type: boolean
                  regrouped:
                    description: Regrouped replaces the groups in the spec on an ENI
                      that drift has updated. It is stored before the call.
                    items:
                      type: string
                    type: array
                  reused:
                    description: Reused is set once the ENI has been taken off a trunk.
                    type: boolean
                  subnetCIDR:
                    type: string
                  subnetV6CIDR:
                    type: string
                type: object
              coolUntil:
                description: CoolUntil is when the address may serve another pod.
                format: date-time
                type: string
              fault:
                description: Fault is why the last attempt to provision or retire
                  failed.
                properties:
                  message:
                    description: Message names the cause and, where there is one,
                      the fix.
                    type: string
                  reason:
                    description: |-
                      Reason is a stable name for why an address was not delivered at once. The
                      same value appears in refusals, events, Slots and metric labels.
                    type: string
                required:
                - message
                - reason
                type: object
              holder:
                description: Holder is set while the Slot is Held.
                properties:
                  name:
                    description: Name and UID are empty on a hold made at pod creation,
                      until the validating webhook has verified it.
                    type: string
                  namespace:
                    type: string
                  owner:
                    description: |-
                      Owner is what such unconfirmed holds are counted by: the UID of the pod's
                      controller, or else its namespace.
                    type: string
                  since:
                    description: Since is when the hold was made or last renewed.
                    format: date-time
                    type: string
                  token:
                    description: Token is set on a hold made at pod creation until
                      its pod is seen stored.
                    type: string
                  uid:
                    description: |-
                      UID is a type that holds unique ID values, including UUIDs.  Because we
                      don't ONLY use UUIDs, this is an alias to string.  Being a type captures
                      intent and helps make sure that UIDs and names do not get conflated.
                    type: string
                required:
                - namespace
                - since
                type: object
              idleSince:
                description: IdleSince is when the Slot was made as a spare, or last
                  released.
                format: date-time
                type: string
              instance:
                description: Instance is where the address is or should be. A spare
                  in its subnet has none.
                type: string
              interface:
                description: |-
                  Interface is the ENI that carries the address: the branch itself, a shared ENI, or a
                  Windows node's primary ENI. It is empty while EC2 has nothing for this Slot.
                type: string
              node:
                description: Node is the name of that instance's Node.
                type: string
              phase:
                description: Phase is where a Slot is in its life.
                enum:
                - Provisioning
                - Ready
                - Held
                - Cooling
                - Retiring
                type: string
              route:
                description: Route is set on an address of a shared ENI.
                properties:
                  eniAddress:
                    description: ENIAddress is the ENI's primary IP.
                    type: string
                  mac:
                    type: string
                  subnetCIDR:
                    type: string
                required:
                - mac
                - subnetCIDR
                type: object
              singleUse:
                description: |-
                  SingleUse means that the address must go back to EC2 before it serves
                  another pod: its pod was force-deleted, or its ENI is not as Berth made it.
                type: boolean
              windows:
                description: Windows is the rest of the state of an IP that is assigned
                  to an ENI, such as a Windows IP.
                properties:
                  bits:
                    description: Bits is the prefix length in the pod's annotation.
                    format: int32
                    type: integer
                  prefix:
                    description: Prefix is the /28 that the address is out of. A secondary
                      IP has none.
                    type: string
                type: object
              writtenGeneration:
                description: |-
                  WrittenGeneration is the Slot's metadata.generation after Berth's last write, if that is known.
                  A Slot that was restored from a backup has another generation.
                format: int64
                type: integer
              writtenUID:
                description: |-
                  WrittenUID is the Slot's metadata.uid at that write, unless the write created it.
                  A Slot that was created again from a backup has another UID, and counts its generations from 1.
                type: string
            required:
            - phase
            type: object
        required:
        - spec
        - status
        type: object
    selectableFields:
    - jsonPath: .status.phase
    - jsonPath: .status.node
    served: true
    storage: true
    subresources: {}
