package windows

import (
	"context"
	"errors"
	"slices"

	"berth.dev/berth/allocator"
	"berth.dev/berth/allocator/ec2"
	"berth.dev/berth/allocator/internal/ledger"
	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
)

// sweep compares the ledger with the nodes' primary ENIs, in two paged listings.
func (p *provider) sweep(ctx context.Context) error {
	_, err := p.SweepInstances(ctx, api.WindowsIP, &p.instanceDoubts)
	records := map[string]*v1alpha1.NodeRecord{}
	var ids []string
	for _, record := range p.Records.Of(api.WindowsIP) {
		if record.Status.Ready {
			records[record.Status.Interface], ids = record, append(ids, record.Status.Interface)
		}
	}
	enis, listErr := p.EC2.Interfaces(ctx, ids...)
	if listErr != nil {
		return errors.Join(err, listErr)
	}
	defer p.doubts.Turn()
	for _, eni := range enis {
		if record := records[eni.ID]; record != nil {
			err = errors.Join(err, p.checkNode(ctx, record.Name, eni))
		}
	}
	return err
}

func (p *provider) checkNode(ctx context.Context, id string, eni ec2.Interface) (err error) {
	pic, shown := pictureOf(p.Slots.On(id)), blocksOf(eni.Secondary, eni.Prefixes)
	for _, key := range shown {
		// Only the node's job can tell a block that is lost from one that it is just being handed.
		if _, known := pic.find(key); !known {
			p.memoryOf(id).doubted.Store(true)
			p.Jobs.Add(allocator.Job{Kind: allocator.NodeJob, Name: id})
			break
		}
	}
	for _, b := range pic.blocks {
		if !b.leaving() && !slices.Contains(shown, b.Prefix) && p.doubts.Confirmed(string(b.slots[0].UID)) {
			err = errors.Join(err, p.writeOff(ctx, b))
		}
	}
	return err
}

// writeOff keeps a block that somebody has unassigned from serving any further pod.
func (p *provider) writeOff(ctx context.Context, b block) error {
	for _, slot := range b.slots {
		p.WarnHolder(slot, api.EventAllocationFailed, "IP %s has been taken off the node, and not by Berth. Delete the pod to get a new one", slot.Status.Address)
	}
	return p.Slots.SwapAll(ctx, b.slots, func(slot *v1alpha1.Slot) {
		slot.Status.SingleUse = true
		ledger.Retire(slot)
	})
}
