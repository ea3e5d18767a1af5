package ec2

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"unique"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"berth.dev/berth/api"
)

// Interface is an ENI.
type Interface struct {
	ID, Subnet, MAC string
	Description     string
	Trunk, InUse    bool
	// IPv4 and IPv6 are the interface's own addresses. Either may be missing.
	IPv4, IPv6 string
	Secondary  []netip.Addr
	Prefixes   []netip.Prefix
	Groups     api.GroupSet
	Tags       map[string]string
	Attachment Attachment
}

// Address returns the IPv4 address, or else the IPv6 one.
func (i Interface) Address() string { return cmp.Or(i.IPv4, i.IPv6) }

// Attachment ties an ENI to an instance. The zero value means none.
type Attachment struct {
	ID, Instance      string
	Card, DeviceIndex int32
	// Changing is set while the ENI is attaching or detaching.
	Changing bool
}

// Instance is an EC2 instance.
type Instance struct {
	ID, Type   string
	Terminated bool
	// Interfaces have no secondary addresses or tags here. Client.Interfaces returns those.
	Interfaces []Interface
	// ShuttingDown is set on an instance that is about to be terminated. Its pods may still run.
	ShuttingDown bool
	// ConnectionTracking is that of the primary interface.
	ConnectionTracking ConnectionTracking
}

// Primary returns the interface at device index 0.
func (i Instance) Primary() (Interface, bool) {
	for _, eni := range i.Interfaces {
		if eni.Attachment.Card == 0 && eni.Attachment.DeviceIndex == 0 {
			return eni, true
		}
	}
	return Interface{}, false
}

// Association is a branch ENI's place on a trunk.
type Association struct {
	ID, Branch, Trunk string
	VLAN              int32
}

// Subnet is a subnet of the VPC.
type Subnet struct {
	ID, Zone string
	// CIDR is empty in an IPv6-only subnet, and V6CIDR in an IPv4-only one.
	CIDR, V6CIDR string
	// Free is the number of free IPv4 addresses.
	Free int
}

// Group is a security group.
type Group struct {
	ID, Name string
	// ClusterTagged means that it has a tag kubernetes.io/cluster/NAME.
	ClusterTagged bool
}

func groupOf(id, name *string, tags []types.Tag) Group {
	return Group{aws.ToString(id), aws.ToString(name), slices.ContainsFunc(tags, func(tag types.Tag) bool {
		return strings.HasPrefix(aws.ToString(tag.Key), "kubernetes.io/cluster/")
	})}
}

// InstanceType is what a type of instance can carry.
type InstanceType struct {
	AddressesPerInterface int
	// Prefixes is set on Nitro and bare-metal types, which can be assigned /28s.
	Prefixes bool
	// Interfaces is how many ENIs its first network card takes.
	Interfaces int
}

func interfaceOf(in *types.NetworkInterface) Interface {
	out := Interface{
		ID:     aws.ToString(in.NetworkInterfaceId),
		Subnet: common(in.SubnetId),
		MAC:    aws.ToString(in.MacAddress),
		Trunk:  in.InterfaceType == types.NetworkInterfaceTypeTrunk,
		InUse:  in.Status != types.NetworkInterfaceStatusAvailable,
		IPv4:   aws.ToString(in.PrivateIpAddress),
		Groups: groupsOf(in.Groups),
		Tags:   make(map[string]string, len(in.TagSet)),

		Description: common(in.Description),
	}
	if len(in.Ipv6Addresses) > 0 {
		out.IPv6 = aws.ToString(in.Ipv6Addresses[0].Ipv6Address)
	}
	for _, ip := range in.PrivateIpAddresses {
		if addr, err := netip.ParseAddr(aws.ToString(ip.PrivateIpAddress)); err == nil && aws.ToString(ip.PrivateIpAddress) != out.IPv4 {
			out.Secondary = append(out.Secondary, addr)
		}
	}
	out.Prefixes = prefixesOf(in.Ipv4Prefixes)
	for _, tag := range in.TagSet {
		out.Tags[common(tag.Key)] = common(tag.Value)
	}
	if a := in.Attachment; a != nil && a.Status != types.AttachmentStatusDetached {
		out.Attachment = Attachment{aws.ToString(a.AttachmentId), aws.ToString(a.InstanceId), aws.ToInt32(a.NetworkCardIndex), aws.ToInt32(a.DeviceIndex), changing(a.Status)}
	}
	return out
}

// common is for text that most ENIs of a listing repeat. They then share its memory.
func common(text *string) string { return unique.Make(aws.ToString(text)).Value() }

func changing(status types.AttachmentStatus) bool {
	return status == types.AttachmentStatusAttaching || status == types.AttachmentStatusDetaching
}

func instanceOf(in *types.Instance) Instance {
	out := Instance{
		ID:           aws.ToString(in.InstanceId),
		Type:         string(in.InstanceType),
		Terminated:   in.State != nil && in.State.Name == types.InstanceStateNameTerminated,
		ShuttingDown: in.State != nil && in.State.Name == types.InstanceStateNameShuttingDown,
	}
	for _, eni := range in.NetworkInterfaces {
		if a := eni.Attachment; a != nil && a.Status != types.AttachmentStatusDetached {
			if aws.ToInt32(a.NetworkCardIndex) == 0 && aws.ToInt32(a.DeviceIndex) == 0 {
				out.ConnectionTracking = trackingOf(eni.ConnectionTrackingConfiguration)
			}
			out.Interfaces = append(out.Interfaces, Interface{
				ID:         aws.ToString(eni.NetworkInterfaceId),
				Subnet:     aws.ToString(eni.SubnetId),
				Trunk:      aws.ToString(eni.InterfaceType) == string(types.NetworkInterfaceTypeTrunk),
				InUse:      true,
				IPv4:       aws.ToString(eni.PrivateIpAddress),
				Groups:     groupsOf(eni.Groups),
				Attachment: Attachment{aws.ToString(a.AttachmentId), out.ID, aws.ToInt32(a.NetworkCardIndex), aws.ToInt32(a.DeviceIndex), changing(a.Status)},
			})
		}
	}
	return out
}

func subnetOf(in *types.Subnet) Subnet {
	out := Subnet{
		ID:   aws.ToString(in.SubnetId),
		Zone: aws.ToString(in.AvailabilityZone),
		CIDR: aws.ToString(in.CidrBlock),
		Free: int(aws.ToInt32(in.AvailableIpAddressCount)),
	}
	for _, block := range in.Ipv6CidrBlockAssociationSet {
		if state := block.Ipv6CidrBlockState; state == nil || state.State == types.SubnetCidrBlockStateCodeAssociated {
			out.V6CIDR = aws.ToString(block.Ipv6CidrBlock)
		}
	}
	return out
}

func groupsOf(in []types.GroupIdentifier) api.GroupSet {
	return api.NewGroupSet(convert(in, func(g *types.GroupIdentifier) string { return common(g.GroupId) })...)
}

func prefixesOf(in []types.Ipv4PrefixSpecification) []netip.Prefix {
	var out []netip.Prefix
	for _, spec := range in {
		if prefix, err := netip.ParsePrefix(aws.ToString(spec.Ipv4Prefix)); err == nil {
			out = append(out, prefix)
		}
	}
	return out
}
