package branch

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"berth.dev/berth/allocator"
	"berth.dev/berth/allocator/ec2"
	"berth.dev/berth/allocator/internal/work"
	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
)

// doubt asks for a node's trunk to be surveyed.
func (p *provider) doubt(record *v1alpha1.NodeRecord) {
	p.memories.of(record).doubted.Store(true)
	p.Jobs.Add(allocator.Job{Kind: allocator.NodeJob, Name: record.Name})
}

// survey looks over a trunk that carries branches which the ledger does not
// have. Those that a running pod names get a Slot, which is both takeover and
// recovery from a lost ledger. The VLANs of the rest are marked taken.
func (p *provider) survey(ctx context.Context, record *v1alpha1.NodeRecord) (_ *v1alpha1.NodeRecord, again time.Duration, err error) {
	strangers, trunk, m := p.Strangers(p, record.Spec.Node), record.Status.Trunk, p.memories.of(record)
	if len(strangers) == 0 && len(trunk.Taken) == 0 && !trunk.Unsurveyed && !m.doubted.Load() {
		return record, 0, nil
	}
	// A pod's word is enough to keep clear of its VLAN, whether or not EC2 answers.
	var claimed []int32
	slotted := p.slottedVLANs(record)
	for _, stranger := range strangers {
		if vlan := claimOf(stranger).VLAN; !slotted[vlan] {
			claimed = append(claimed, vlan)
		}
	}
	if record, err = p.markTaken(ctx, record, claimed...); err != nil {
		return record, 0, err
	}
	if m.doubted.Load() {
		m.rest = p.SweepInterval
	}
	if left := time.Until(m.surveyed.Add(m.rest)); left > 0 && !trunk.Unsurveyed && slices.Equal(trunk.Taken, record.Status.Trunk.Taken) {
		return record, left, nil
	}

	m.surveyed = time.Now()
	m.rest = min(max(2*m.rest, p.SweepInterval), quietSweeps*p.SweepInterval)
	doubted := m.doubted.Swap(false)
	seen, err := p.inspect(ctx, record, strangers)
	if err != nil {
		m.doubted.CompareAndSwap(false, doubted)
		m.rest = p.SweepInterval
		return record, m.rest, err
	}
	if fault, _ := p.rivalOn(record); fault != nil {
		return record, 0, fault
	}
	adoptErr := work.All(strangers, func(s allocator.Stranger) error { return p.adopt(ctx, record, s, seen) })
	record, settled, err := p.reviseTaken(ctx, record, m, seen, claimed)
	if !settled || adoptErr != nil {
		m.rest = p.SweepInterval
	}
	return record, m.rest, errors.Join(adoptErr, err)
}

// inspection is what EC2 shows of a trunk. Both maps are by ENI ID.
type inspection struct {
	enis     map[string]ec2.Interface
	branches map[string]ec2.Association
	// listed is false where the account may not list associations. The branches then go by the tags of AWS's controller.
	listed bool
}

func (p *provider) inspect(ctx context.Context, record *v1alpha1.NodeRecord, strangers []allocator.Stranger) (inspection, error) {
	trunk := record.Status.Interface
	tagged, err := p.EC2.InterfacesTagged(ctx, api.AWSTrunkTag, trunk)
	if err != nil {
		return inspection{}, err
	}
	p.noteForeign(record, tagged)
	all, err := p.associations.recent(ctx, p.EC2)
	if err != nil && !ec2.Refused(err) {
		return inspection{}, err
	}

	seen := inspection{enis: map[string]ec2.Interface{}, branches: map[string]ec2.Association{}, listed: err == nil}
	for _, eni := range tagged {
		seen.enis[eni.ID] = eni
		if vlan, err := strconv.ParseInt(eni.Tags[awsVLANTag], 10, 32); err == nil && !seen.listed {
			seen.branches[eni.ID] = ec2.Association{Branch: eni.ID, Trunk: trunk, VLAN: int32(vlan)}
		}
	}
	var wanted []string
	for _, association := range all {
		if association.Trunk == trunk {
			seen.branches[association.Branch] = association
			if !p.accountedFor(association.Branch) {
				wanted = append(wanted, association.Branch)
			}
		}
	}
	for _, stranger := range strangers {
		wanted = append(wanted, claimOf(stranger).ID)
	}
	wanted = slices.DeleteFunc(wanted, func(id string) bool { return seen.enis[id].ID != "" })
	rest, err := p.EC2.Interfaces(ctx, slices.Compact(slices.Sorted(slices.Values(wanted)))...)
	for _, eni := range rest {
		seen.enis[eni.ID] = eni
	}
	return seen, err
}

// accountedFor reports whether an ENI has a Slot that knows its position, or is about to give it up.
func (p *provider) accountedFor(eni string) bool {
	return slices.ContainsFunc(p.Slots.WithInterface(eni), func(s *v1alpha1.Slot) bool {
		return s.Status.Branch.Association.VLAN != 0 || !allocator.Lasting(s.Status.Fault)
	})
}
