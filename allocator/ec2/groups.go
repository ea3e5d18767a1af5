package ec2

import (
	"context"

	sdk "github.com/aws/aws-sdk-go-v2/service/ec2"

	"berth.dev/berth/api"
)

// SetGroups replaces an ENI's security groups.
func (c *Client) SetGroups(ctx context.Context, eni string, groups api.GroupSet) error {
	_, err := call(ctx, c, ModifyInterface, (*sdk.Client).ModifyNetworkInterfaceAttribute,
		&sdk.ModifyNetworkInterfaceAttributeInput{NetworkInterfaceId: &eni, Groups: groups})
	return err
}

// BranchGroups returns the groups of ENIs by ID, from one paged listing: of this
// cluster's own ENIs, or else of the branches that AWS's controller has in the VPC.
func (c *Client) BranchGroups(ctx context.Context, own bool) (map[string]api.GroupSet, error) {
	tagged := filter("tag-key", "vpcresources.k8s.aws/trunk-eni-id")
	if own {
		tagged = filter("tag:"+api.ClusterTag, c.opts.ClusterName)
	}
	enis, err := c.interfaces(ctx, tagged)
	if err != nil {
		return nil, err
	}
	groups := make(map[string]api.GroupSet, len(enis))
	for _, eni := range enis {
		groups[eni.ID] = eni.Groups
	}
	return groups, nil
}
