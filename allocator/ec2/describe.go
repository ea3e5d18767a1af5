package ec2

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"berth.dev/berth/api"
)

const (
	pageSize            = 1000
	associationPageSize = 255
	// maxFilterValues is EC2's limit of 200 values in a request, minus one for the VPC.
	maxFilterValues = 199
)

// literal keeps a filter value from being read as a pattern.
var literal = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`)

func filter(name string, values ...string) types.Filter {
	f := types.Filter{Name: &name}
	for _, value := range values {
		f.Values = append(f.Values, literal.Replace(value))
	}
	return f
}

// list calls a paged action until there is no next token. in builds the request for a token,
// and read converts one page and returns the next token.
func list[In, Out, T any](ctx context.Context, c *Client, action Action, send method[In, Out], in func(token *string) *In, read func(*Out) ([]T, *string)) ([]T, error) {
	var (
		token *string
		pages [][]T
	)
	for {
		out, err := call(ctx, c, action, send, in(token))
		if err != nil {
			return nil, err
		}
		page, next := read(out)
		if pages, token = append(pages, page), next; aws.ToString(token) == "" {
			return slices.Concat(pages...), nil
		}
	}
}

func convert[In, T any](items []In, to func(*In) T) []T {
	out := make([]T, len(items))
	for i := range items {
		out[i] = to(&items[i])
	}
	return out
}

// byID passes IDs in a filter. In the ID parameter, one unknown ID would fail the whole call.
func byID[T any](ids []string, name string, describe func(types.Filter) ([]T, error)) ([]T, error) {
	var all []T
	for chunk := range slices.Chunk(ids, maxFilterValues) {
		found, err := describe(filter(name, chunk...))
		if err != nil {
			return nil, err
		}
		if all == nil {
			all = found // Most often there is one chunk, and it can be large.
		} else {
			all = append(all, found...)
		}
	}
	return all, nil
}

// Instances describes those of the given instances that EC2 knows.
func (c *Client) Instances(ctx context.Context, ids ...string) ([]Instance, error) {
	return byID(ids, "instance-id", func(f types.Filter) ([]Instance, error) {
		return list(ctx, c, DescribeInstances, describeInstances, func(token *string) *sdk.DescribeInstancesInput {
			return &sdk.DescribeInstancesInput{Filters: []types.Filter{f}, MaxResults: aws.Int32(pageSize), NextToken: token}
		}, func(out *sdk.DescribeInstancesOutput) (page []Instance, next *string) {
			for _, reservation := range out.Reservations {
				remember(&c.owner, reservation.OwnerId)
				for i := range reservation.Instances {
					remember(&c.vpc, reservation.Instances[i].VpcId)
					page = append(page, instanceOf(&reservation.Instances[i]))
				}
			}
			return page, out.NextToken
		})
	})
}

// Interfaces describes those of the given ENIs that EC2 shows in the VPC.
func (c *Client) Interfaces(ctx context.Context, ids ...string) ([]Interface, error) {
	return byID(ids, "network-interface-id", func(f types.Filter) ([]Interface, error) { return c.interfaces(ctx, f) })
}

// InterfacesTagged describes the VPC's ENIs that carry the tag with one of the values.
func (c *Client) InterfacesTagged(ctx context.Context, key string, values ...string) ([]Interface, error) {
	return byID(values, "tag:"+key, func(f types.Filter) ([]Interface, error) { return c.interfaces(ctx, f) })
}

// InterfacesOn describes the ENIs that are attached to an instance, or are attaching or detaching.
func (c *Client) InterfacesOn(ctx context.Context, instance string) ([]Interface, error) {
	return c.interfaces(ctx, filter("attachment.instance-id", instance))
}

// OwnInterfaces describes the ENIs that carry this cluster's name, which another cluster may have too. Do not modify the result.
func (c *Client) OwnInterfaces(ctx context.Context) ([]Interface, error) {
	return c.ownListings.run(func() ([]Interface, error) { return c.InterfacesTagged(ctx, api.ClusterTag, c.opts.ClusterName) })
}

// Owns reports whether the ENI carries this cluster's name, and no other cluster's ID.
func (c *Client) Owns(eni Interface) bool {
	name, tagged := eni.Tags[api.ClusterTag]
	id := eni.Tags[api.ClusterIDTag]
	return tagged && name == c.opts.ClusterName && (id == "" || c.clusterID() == "" || id == c.clusterID())
}

func (c *Client) interfaces(ctx context.Context, f types.Filter) ([]Interface, error) {
	vpc, err := c.VPC(ctx)
	if err != nil {
		return nil, err
	}
	return list(ctx, c, DescribeInterfaces, describeInterfaces, func(token *string) *sdk.DescribeNetworkInterfacesInput {
		return &sdk.DescribeNetworkInterfacesInput{Filters: []types.Filter{filter("vpc-id", vpc), f}, MaxResults: aws.Int32(pageSize), NextToken: token}
	}, func(out *sdk.DescribeNetworkInterfacesOutput) ([]Interface, *string) {
		return convert(out.NetworkInterfaces, interfaceOf), out.NextToken
	})
}

// Subnets describes the VPC's subnets.
func (c *Client) Subnets(ctx context.Context) ([]Subnet, error) {
	vpc, err := c.VPC(ctx)
	if err != nil {
		return nil, err
	}
	return list(ctx, c, DescribeSubnets, (*sdk.Client).DescribeSubnets, func(token *string) *sdk.DescribeSubnetsInput {
		return &sdk.DescribeSubnetsInput{Filters: []types.Filter{filter("vpc-id", vpc)}, MaxResults: aws.Int32(pageSize), NextToken: token}
	}, func(out *sdk.DescribeSubnetsOutput) ([]Subnet, *string) {
		return convert(out.Subnets, subnetOf), out.NextToken
	})
}

// Groups describes the VPC's security groups.
func (c *Client) Groups(ctx context.Context) ([]Group, error) {
	vpc, err := c.VPC(ctx)
	if err != nil {
		return nil, err
	}
	return c.groups(ctx, filter("vpc-id", vpc))
}

func (c *Client) groups(ctx context.Context, filters ...types.Filter) ([]Group, error) {
	return list(ctx, c, DescribeGroups, (*sdk.Client).DescribeSecurityGroups, func(token *string) *sdk.DescribeSecurityGroupsInput {
		return &sdk.DescribeSecurityGroupsInput{Filters: filters, MaxResults: aws.Int32(pageSize), NextToken: token}
	}, func(out *sdk.DescribeSecurityGroupsOutput) ([]Group, *string) {
		return convert(out.SecurityGroups, func(g *types.SecurityGroup) Group { return groupOf(g.GroupId, g.GroupName, g.Tags) }), out.NextToken
	})
}

// Associations describes every trunk association in the region, as EC2 has no
// filter for one trunk. Concurrent callers share one result: do not modify it.
func (c *Client) Associations(ctx context.Context) ([]Association, error) {
	shared, err, _ := c.flights.Do("associations", func() (any, error) { return c.associations(ctx) })
	all, _ := shared.([]Association)
	return all, err
}

func (c *Client) associations(ctx context.Context) ([]Association, error) {
	return list(ctx, c, DescribeAssociations, (*sdk.Client).DescribeTrunkInterfaceAssociations, func(token *string) *sdk.DescribeTrunkInterfaceAssociationsInput {
		return &sdk.DescribeTrunkInterfaceAssociationsInput{MaxResults: aws.Int32(associationPageSize), NextToken: token}
	}, func(out *sdk.DescribeTrunkInterfaceAssociationsOutput) ([]Association, *string) {
		return convert(out.InterfaceAssociations, func(a *types.TrunkInterfaceAssociation) Association {
			return Association{aws.ToString(a.AssociationId), aws.ToString(a.BranchInterfaceId), aws.ToString(a.TrunkInterfaceId), aws.ToInt32(a.VlanId)}
		}), out.NextToken
	})
}

// InstanceType describes one type of instance.
func (c *Client) InstanceType(ctx context.Context, name string) (InstanceType, error) {
	out, err := call(ctx, c, DescribeTypes, (*sdk.Client).DescribeInstanceTypes,
		&sdk.DescribeInstanceTypesInput{InstanceTypes: []types.InstanceType{types.InstanceType(name)}})
	if err != nil {
		return InstanceType{}, err
	}
	if len(out.InstanceTypes) == 0 || out.InstanceTypes[0].NetworkInfo == nil {
		return InstanceType{}, fmt.Errorf("instance type %s: %w", name, ErrNotFound)
	}
	info := out.InstanceTypes[0]
	interfaces := info.NetworkInfo.MaximumNetworkInterfaces
	if cards := info.NetworkInfo.NetworkCards; len(cards) > 0 {
		interfaces = cards[0].MaximumNetworkInterfaces
	}
	return InstanceType{
		Interfaces:            int(aws.ToInt32(interfaces)),
		AddressesPerInterface: int(aws.ToInt32(info.NetworkInfo.Ipv4AddressesPerInterface)),
		Prefixes:              info.Hypervisor == types.InstanceTypeHypervisorNitro || aws.ToBool(info.BareMetal),
	}, nil
}
