package branch

import (
	"context"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/allocator"
	"berth.dev/berth/allocator/ec2"
	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
)

// Tags that AWS's controller puts on its branches.
const (
	awsTrunkTag = "vpcresources.k8s.aws/trunk-eni-id"
	awsVLANTag  = "vpcresources.k8s.aws/vlan-id"
)

// survey looks over a trunk that carries branches which the ledger does not
// have. Those that a running pod names get a Slot, which is both takeover and
// recovery from a lost ledger. The VLANs of the rest are marked taken.
func (p *provider) survey(ctx context.Context, record *v1alpha1.NodeRecord) (_ *v1alpha1.NodeRecord, again time.Duration, err error) {
	strangers, trunk := p.Strangers(p, record.Spec.Node), record.Status.Trunk
	if len(strangers) == 0 && len(trunk.Taken) == 0 && !trunk.Unsurveyed {
		return record, 0, nil
	}
	unseen := slices.ContainsFunc(strangers, func(s allocator.Stranger) bool { return !slices.Contains(trunk.Taken, claimOf(s).VLAN) })
	if last, ok := p.surveyed.Load(record.Name); ok && !unseen && !trunk.Unsurveyed {
		if at, _ := last.(time.Time); time.Since(at) < p.SweepInterval {
			return record, p.SweepInterval - time.Since(at), nil
		}
	}

	branches, listed, err := p.branchesOn(ctx, record.Status.Interface)
	if err != nil {
		return record, 0, err
	}
	taken, err := p.adopt(ctx, record, strangers, branches, listed)
	if err != nil {
		return record, 0, err
	}
	for eni, association := range branches {
		if len(p.Slots.WithInterface(eni)) == 0 {
			taken = append(taken, association.VLAN)
		}
	}
	if !listed {
		// A VLAN that EC2 once called taken cannot be shown free, unless its ENI has got a Slot since.
		taken = append(taken, trunk.Taken...)
		for _, slot := range p.Slots.On(record.Name) {
			taken = slices.DeleteFunc(taken, func(vlan int32) bool { return vlan == slot.Status.Branch.Association.VLAN })
		}
	}
	p.surveyed.Store(record.Name, time.Now())
	record, err = p.Records.SetStatus(ctx, record, func(s *v1alpha1.NodeRecordStatus) {
		s.Trunk.Taken, s.Trunk.Unsurveyed = slices.Compact(slices.Sorted(slices.Values(taken))), false
	})
	return record, p.SweepInterval, err
}

func claimOf(s allocator.Stranger) api.BranchENI {
	claimed, _ := api.ParseBranchENI(s.Annotation) // a stranger's annotation has been read once already
	return claimed
}

// branchesOn returns a trunk's associations by branch. Where the account may
// not list associations, it goes by the tags of AWS's controller, and listed is false.
func (p *provider) branchesOn(ctx context.Context, trunk string) (branches map[string]ec2.Association, listed bool, err error) {
	branches = map[string]ec2.Association{}
	all, err := p.EC2.Associations(ctx)
	if !ec2.Refused(err) {
		for _, association := range all {
			if association.Trunk == trunk {
				branches[association.Branch] = association
			}
		}
		return branches, true, err
	}
	tagged, err := p.EC2.InterfacesTagged(ctx, awsTrunkTag, trunk)
	for _, eni := range tagged {
		if vlan, err := strconv.ParseInt(eni.Tags[awsVLANTag], 10, 32); err == nil && eni.InUse {
			branches[eni.ID] = ec2.Association{Branch: eni.ID, Trunk: trunk, VLAN: int32(vlan)}
		}
	}
	return branches, false, err
}

// adopt makes Slots for the strangers whose word EC2 confirms, and returns the VLANs that the others name.
func (p *provider) adopt(ctx context.Context, record *v1alpha1.NodeRecord, strangers []allocator.Stranger,
	branches map[string]ec2.Association, listed bool,
) (unconfirmed []int32, err error) {
	ids := make([]string, len(strangers))
	for i, stranger := range strangers {
		ids[i] = claimOf(stranger).ID
	}
	enis, err := p.EC2.Interfaces(ctx, ids...)
	if err != nil {
		return nil, err
	}
	for _, stranger := range strangers {
		claimed := claimOf(stranger)
		association, placed := branches[claimed.ID]
		i := slices.IndexFunc(enis, func(eni ec2.Interface) bool {
			return eni.ID == claimed.ID && eni.Address() == stranger.Address && eni.InUse
		})
		if i >= 0 && !listed && (placed || p.EC2.Owns(enis[i])) {
			association, placed = ec2.Association{ID: claimed.AssociationID, VLAN: claimed.VLAN}, true
		}
		if i < 0 || !placed || association.VLAN != claimed.VLAN || len(p.Slots.WithInterface(claimed.ID)) > 0 {
			unconfirmed = append(unconfirmed, claimed.VLAN)
		} else if err := p.adoptOne(ctx, record, stranger, enis[i], association); err != nil {
			return nil, err
		}
	}
	return unconfirmed, nil
}

func (p *provider) adoptOne(ctx context.Context, record *v1alpha1.NodeRecord, stranger allocator.Stranger, eni ec2.Interface, association ec2.Association) error {
	subnet, err := p.Directory.FindSubnet(ctx, eni.Subnet)
	if err != nil {
		return err
	}
	if !p.EC2.Owns(eni) {
		if err := p.EC2.Adopt(ctx, eni.ID, p.tags(api.SlotTag, eni.ID)); err != nil {
			return err
		}
	}
	status := stranger.Held(record)
	describe(&status, eni, subnet)
	// Nothing is known of the ENI's past, so it serves this pod and no other.
	status.SingleUse, status.Branch.Permitted = true, true
	status.Branch.Association = v1alpha1.Association{
		Position: v1alpha1.Position{Instance: record.Name, Trunk: record.Status.Interface, VLAN: association.VLAN},
		ID:       association.ID, Since: metav1.NowMicro(),
	}
	return p.Slots.Create(ctx, slotFor(v1alpha1.SlotSpec{Resource: api.PodENI, Subnet: eni.Subnet, Groups: eni.Groups}, status))
}
