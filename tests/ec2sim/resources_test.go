package ec2sim_test

import (
	"net/netip"
	"strconv"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"berth.dev/berth/tests/ec2sim"
)

func TestLifeOfABranch(t *testing.T) {
	a, ctx := newAccount(ec2sim.SubnetSpec{}), t.Context()
	trunk := a.trunkOn(a.instance("m5.large"))
	group := must(a.api.CreateSecurityGroup(ctx, &ec2.CreateSecurityGroupInput{GroupName: new("web"), Description: new("web")})).GroupId
	id := must(a.create(t, ec2.CreateNetworkInterfaceInput{Groups: []string{*group}, TagSpecifications: tagged("k", `<é&">`)})).NetworkInterface.NetworkInterfaceId

	a.SetPermissionRequired(true)
	expect(t, code(a.associate(t, *id, trunk, 7)), "UnauthorizedOperation")
	must(a.api.CreateNetworkInterfacePermission(ctx, &ec2.CreateNetworkInterfacePermissionInput{NetworkInterfaceId: id, Permission: types.InterfacePermissionTypeInstanceAttach}))
	association := must(a.associate(t, *id, trunk, 7)).InterfaceAssociation.AssociationId

	seen := must(a.describe(t, *id)).NetworkInterfaces[0]
	expect(t, seen.Status, types.NetworkInterfaceStatusInUse)
	expect(t, seen.Attachment, nil)
	expect(t, *seen.Groups[0].GroupName, "web")
	expect(t, *seen.TagSet[0].Value, `<é&">`)
	listed := must(a.api.DescribeTrunkInterfaceAssociations(ctx, nil)).InterfaceAssociations[0]
	expect(t, [3]string{*listed.AssociationId, *listed.BranchInterfaceId, *listed.TrunkInterfaceId}, [3]string{*association, *id, trunk})
	expect(t, *listed.VlanId, 7)

	remove, removeGroup := &ec2.DeleteNetworkInterfaceInput{NetworkInterfaceId: id}, &ec2.DeleteSecurityGroupInput{GroupId: group}
	disassociate := func() string {
		return code(a.api.DisassociateTrunkInterface(ctx, &ec2.DisassociateTrunkInterfaceInput{AssociationId: association}))
	}
	expect(t, code(a.api.DeleteNetworkInterface(ctx, remove)), "InvalidNetworkInterface.InUse")
	expect(t, code(a.api.DeleteSecurityGroup(ctx, removeGroup)), "DependencyViolation")
	expect(t, disassociate(), "")
	expect(t, disassociate(), "InvalidAssociationID.NotFound")
	a.SetReassociationFails(true)
	expect(t, code(a.associate(t, *id, trunk, 7)), "InvalidParameterValue")
	expect(t, code(a.api.DeleteNetworkInterface(ctx, remove)), "")
	expect(t, code(a.api.DeleteNetworkInterface(ctx, remove)), "InvalidNetworkInterfaceID.NotFound")
	expect(t, code(a.api.DeleteSecurityGroup(ctx, removeGroup)), "")
	changes := a.Changes(0)
	expect(t, changes[len(changes)-1].Caller+" "+changes[len(changes)-1].Action, "tester DeleteNetworkInterface")
}

func TestInstanceLimits(t *testing.T) {
	a := newAccount(ec2sim.SubnetSpec{})
	inst := a.instance("m5.large")
	trunk := a.trunkOn(inst)
	for vlan := range int32(9) {
		must(a.associate(t, a.eni(), trunk, vlan+1))
	}
	expect(t, code(a.associate(t, a.eni(), trunk, 9)), "InvalidVlanId.Duplicate")
	expect(t, code(a.associate(t, a.eni(), trunk, 10)), "AttachmentLimitExceeded")
	attach := func(index int32) string {
		return code(a.api.AttachNetworkInterface(t.Context(), &ec2.AttachNetworkInterfaceInput{NetworkInterfaceId: new(a.eni()), InstanceId: &inst.ID, DeviceIndex: &index}))
	}
	expect(t, attach(1), "InvalidParameterValue")
	expect(t, attach(2), "")
	expect(t, attach(3), "AttachmentLimitExceeded")

	a.AddInstanceType(ec2sim.InstanceType{Name: "zz1.odd", Interfaces: 2, AddressesPerInterface: 7})
	found := must(a.api.DescribeInstanceTypes(t.Context(), &ec2.DescribeInstanceTypesInput{InstanceTypes: []types.InstanceType{"m5.large", "zz1.odd"}})).InstanceTypes
	expect(t, found[0].Hypervisor, "nitro")
	expect(t, *found[1].NetworkInfo.Ipv4AddressesPerInterface, 7)
}

func TestAccountRules(t *testing.T) {
	a := newAccount(ec2sim.SubnetSpec{})
	var groups []string
	for i := range 6 {
		groups = append(groups, must(a.AddGroup("g"+strconv.Itoa(i))).ID)
	}
	create := func(in ec2.CreateNetworkInterfaceInput) string { return code(a.create(t, in)) }
	expect(t, create(ec2.CreateNetworkInterfaceInput{Groups: []string{"sg-1"}}), "InvalidGroup.NotFound")
	expect(t, create(ec2.CreateNetworkInterfaceInput{Groups: groups}), "SecurityGroupsPerInterfaceLimitExceeded")
	a.SetGroupQuota(6)
	expect(t, create(ec2.CreateNetworkInterfaceInput{Groups: groups}), "")
	expect(t, create(ec2.CreateNetworkInterfaceInput{InterfaceType: "trunk"}), "")
	a.SetTrunksAllowed(false)
	expect(t, create(ec2.CreateNetworkInterfaceInput{InterfaceType: "trunk"}), "InvalidParameterValue")
	a.RequireTag("team", "red")
	expect(t, create(ec2.CreateNetworkInterfaceInput{TagSpecifications: tagged("team", "blue"), DryRun: new(true)}), "UnauthorizedOperation")
	expect(t, create(ec2.CreateNetworkInterfaceInput{TagSpecifications: tagged("team", "red"), DryRun: new(true)}), "DryRunOperation")
	a.SetENIQuota(3)
	expect(t, create(ec2.CreateNetworkInterfaceInput{TagSpecifications: tagged("team", "red")}), "")
	expect(t, create(ec2.CreateNetworkInterfaceInput{TagSpecifications: tagged("team", "red")}), "NetworkInterfaceLimitExceeded")
	a.SetAssociationsDenied(true)
	expect(t, code(a.api.DescribeTrunkInterfaceAssociations(t.Context(), nil)), "UnauthorizedOperation")
}

func TestSubnetRunsOut(t *testing.T) {
	a := newAccount(ec2sim.SubnetSpec{PrefixLen: 28})
	given := map[byte]bool{}
	for range 11 {
		ip := netip.MustParseAddr(*must(a.create(t, ec2.CreateNetworkInterfaceInput{})).NetworkInterface.PrivateIpAddress)
		given[ip.As4()[3]] = true
	}
	for last := range byte(16) {
		expect(t, given[last], last >= 4 && last < 15)
	}
	expect(t, code(a.create(t, ec2.CreateNetworkInterfaceInput{})), "InsufficientFreeAddressesInSubnet")
	expect(t, a.RemoveENI(a.ENIs()[0].ID), nil)
	expect(t, *must(a.api.DescribeSubnets(t.Context(), nil)).Subnets[0].AvailableIpAddressCount, 1)
}

func TestSecondaryAddressesAndPrefixes(t *testing.T) {
	a, ctx := newAccount(ec2sim.SubnetSpec{PrefixLen: 24}), t.Context()
	id := a.instance("m5.large").PrimaryENI
	assign := func(in ec2.AssignPrivateIpAddressesInput) (*ec2.AssignPrivateIpAddressesOutput, error) {
		in.NetworkInterfaceId = &id
		return a.api.AssignPrivateIpAddresses(ctx, &in)
	}
	free := func() int { return a.Subnets()[0].Free }
	ip := *must(assign(ec2.AssignPrivateIpAddressesInput{SecondaryPrivateIpAddressCount: new(int32(3))})).AssignedPrivateIpAddresses[2].PrivateIpAddress
	prefix := *must(assign(ec2.AssignPrivateIpAddressesInput{Ipv4PrefixCount: new(int32(1))})).AssignedIpv4Prefixes[0].Ipv4Prefix
	expect(t, *must(a.describe(t, id)).NetworkInterfaces[0].Ipv4Prefixes[0].Ipv4Prefix, prefix)
	expect(t, free(), 251-1-3-16)
	expect(t, code(assign(ec2.AssignPrivateIpAddressesInput{SecondaryPrivateIpAddressCount: new(int32(6))})), "PrivateIpAddressLimitExceeded")
	expect(t, code(assign(ec2.AssignPrivateIpAddressesInput{PrivateIpAddresses: []string{ip}})), "InvalidIPAddress.InUse")

	expect(t, a.FragmentSubnet(a.subnet.ID), nil)
	expect(t, code(assign(ec2.AssignPrivateIpAddressesInput{Ipv4PrefixCount: new(int32(1))})), "InsufficientCidrBlocks")
	expect(t, a.FillSubnet(a.subnet.ID, 1), nil)
	expect(t, code(assign(ec2.AssignPrivateIpAddressesInput{SecondaryPrivateIpAddressCount: new(int32(2))})), "InsufficientFreeAddressesInSubnet")
	expect(t, free(), 1)
	expect(t, a.ClearSubnet(a.subnet.ID), nil)

	unassign := &ec2.UnassignPrivateIpAddressesInput{NetworkInterfaceId: &id, PrivateIpAddresses: []string{ip}, Ipv4Prefixes: []string{prefix}}
	expect(t, code(a.api.UnassignPrivateIpAddresses(ctx, unassign)), "")
	expect(t, code(a.api.UnassignPrivateIpAddresses(ctx, unassign)), "InvalidParameterValue")
	expect(t, free(), 251-1-2)
	expect(t, code(assign(ec2.AssignPrivateIpAddressesInput{PrivateIpAddresses: []string{ip}})), "")
}

func TestAddressFamilies(t *testing.T) {
	for _, family := range []ec2sim.Family{ec2sim.DualStack, ec2sim.IPv6Only} {
		a := newAccount(ec2sim.SubnetSpec{Family: family})
		subnet := must(a.api.DescribeSubnets(t.Context(), nil)).Subnets[0]
		e := must(a.create(t, ec2.CreateNetworkInterfaceInput{Ipv6AddressCount: new(int32(1))})).NetworkInterface
		block := netip.MustParsePrefix(*subnet.Ipv6CidrBlockAssociationSet[0].Ipv6CidrBlock)
		expect(t, block.Contains(netip.MustParseAddr(*e.Ipv6Addresses[0].Ipv6Address)), true)
		expect(t, *subnet.Ipv6Native, family == ec2sim.IPv6Only)
		expect(t, e.PrivateIpAddress == nil, family == ec2sim.IPv6Only)
	}
	expect(t, code(newAccount(ec2sim.SubnetSpec{}).create(t, ec2.CreateNetworkInterfaceInput{Ipv6AddressCount: new(int32(1))})), "InvalidParameterValue")
}

func TestTermination(t *testing.T) {
	a, ctx := newAccount(ec2sim.SubnetSpec{}), t.Context()
	id := must(a.api.RunInstances(ctx, &ec2.RunInstancesInput{SubnetId: &a.subnet.ID, InstanceType: "m5.large", MinCount: new(int32(1)), MaxCount: new(int32(1))})).Instances[0].InstanceId
	trunk, kept, branch := must(a.create(t, ec2.CreateNetworkInterfaceInput{InterfaceType: "trunk"})).NetworkInterface.NetworkInterfaceId, a.eni(), a.eni()
	attachment := must(a.api.AttachNetworkInterface(ctx, &ec2.AttachNetworkInterfaceInput{NetworkInterfaceId: trunk, InstanceId: id, DeviceIndex: new(int32(1))})).AttachmentId
	must(a.api.AttachNetworkInterface(ctx, &ec2.AttachNetworkInterfaceInput{NetworkInterfaceId: &kept, InstanceId: id, DeviceIndex: new(int32(2))}))
	modify := &ec2.ModifyNetworkInterfaceAttributeInput{
		NetworkInterfaceId: trunk, Description: &types.AttributeValue{Value: new("two at once")},
		Attachment: &types.NetworkInterfaceAttachmentChanges{AttachmentId: attachment, DeleteOnTermination: new(true)},
	}
	expect(t, code(a.api.ModifyNetworkInterfaceAttribute(ctx, modify)), "InvalidParameterCombination")
	modify.Description = nil
	must(a.api.ModifyNetworkInterfaceAttribute(ctx, modify))
	must(a.associate(t, branch, *trunk, 1))
	instance := func() types.Instance {
		return must(a.api.DescribeInstances(ctx, &ec2.DescribeInstancesInput{InstanceIds: []string{*id}})).Reservations[0].Instances[0]
	}
	expect(t, *instance().NetworkInterfaces[1].InterfaceType, "trunk")
	expect(t, code(a.api.DescribeInstances(ctx, &ec2.DescribeInstancesInput{InstanceIds: []string{*id, "i-0"}})), "InvalidInstanceID.NotFound")

	must(a.api.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{*id}}))
	expect(t, instance().State.Name, types.InstanceStateNameTerminated)
	expect(t, len(a.ENIs()), 2)
	for _, e := range must(a.describe(t, kept, branch)).NetworkInterfaces {
		expect(t, e.Status, types.NetworkInterfaceStatusAvailable)
	}
}

func TestCreateSubnetAndTags(t *testing.T) {
	a, ctx := newAccount(ec2sim.SubnetSpec{}), t.Context()
	create := &ec2.CreateSubnetInput{VpcId: new(a.VPCID()), CidrBlock: new("100.64.0.0/24"), AvailabilityZone: new("us-west-2b")}
	ids := []string{*must(a.api.CreateSubnet(ctx, create)).Subnet.SubnetId}
	expect(t, code(a.api.CreateSubnet(ctx, create)), "InvalidSubnet.Conflict")
	expect(t, len(must(a.api.DescribeVpcs(ctx, nil)).Vpcs[0].CidrBlockAssociationSet), 2)

	found := func() int {
		return len(must(a.api.DescribeSubnets(ctx, &ec2.DescribeSubnetsInput{Filters: filter("tag:k", "v")})).Subnets)
	}
	tags := []types.Tag{{Key: new("k"), Value: new("v")}}
	expect(t, code(a.api.CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{ids[0], "vpc-0"}, Tags: tags})), "InvalidVpcID.NotFound")
	expect(t, found(), 0)
	must(a.api.CreateTags(ctx, &ec2.CreateTagsInput{Resources: ids, Tags: tags}))
	must(a.api.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: ids, Tags: []types.Tag{{Key: new("k"), Value: new("other")}}}))
	expect(t, found(), 1)
	must(a.api.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: ids, Tags: []types.Tag{{Key: new("k")}}}))
	expect(t, found(), 0)
}
