package windows

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/allocator"
	"berth.dev/berth/allocator/ec2"
	"berth.dev/berth/allocator/internal/ledger"
	"berth.dev/berth/allocator/internal/work"
	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
)

// grow asks EC2 for so many blocks in one call, and gives their addresses to those who wait.
func (s *site) grow(ctx context.Context, count int, d demand) (again time.Duration, err error) {
	orders := s.picture().orders
	// A pod that has had no answer yet does not sit out the pause.
	untold := slices.ContainsFunc(orders, func(slot *v1alpha1.Slot) bool { return waits(slot) && slot.Status.Fault == nil })
	if left := s.assign.left(); left > 0 && !untold {
		return left, nil
	}
	intents := make([]*v1alpha1.Slot, max(count-len(orders), 0))
	for i := range intents {
		intents[i] = s.newSlot(v1alpha1.SlotStatus{Phase: v1alpha1.Provisioning})
	}
	if err := s.Slots.CreateAll(ctx, intents); err != nil {
		return 0, err
	}
	callCtx := ctx
	if d.pods == 0 {
		callCtx = ec2.Background(ctx)
	}
	reply, count, err := s.ask(callCtx, count)
	if s.asked = time.Now(); err != nil {
		return s.growFailed(ctx, err)
	}
	if !s.Leading() {
		return 0, ec2.ErrNotLeading // the next leader may be giving these addresses back already
	}
	fresh, err := s.sift(ctx, reply, count)
	if err != nil {
		s.doubted.Store(true)
		return 0, err
	}
	usable, err := s.store(ctx, fresh, len(fresh) > count)
	switch {
	case err != nil:
		s.doubted.Store(true)
		return 0, err
	case usable == 0:
		return s.assign.extend(), s.fail(ctx, allocator.Faultf(api.EC2Slow, "EC2 assigned only addresses that are still cooling"))
	}
	s.assign = pause{}
	s.burst.note(time.Now(), usable, d.ahead > 0)
	return 0, nil
}

// ask settles for fewer blocks where the subnet cannot give all, and returns the number that it got.
func (s *site) ask(ctx context.Context, count int) ([]netip.Prefix, int, error) {
	for ; ; count /= 2 {
		var (
			ips      []netip.Addr
			prefixes []netip.Prefix
			err      error
		)
		if s.record.Status.Prefixes {
			prefixes, err = s.EC2.AssignPrefixes(ctx, s.record.Status.Interface, count)
		} else {
			ips, err = s.EC2.AssignIPs(ctx, s.record.Status.Interface, count)
		}
		if fault := ec2.FaultOf(err); fault == nil || !fault.Reason.OfNode() {
			return blocksOf(ips, prefixes), count, err
		}
		if s.Directory.Refresh(); count == 1 {
			return nil, 0, err
		}
	}
}

func (s *site) growFailed(ctx context.Context, err error) (time.Duration, error) {
	fault := ec2.FaultOf(err)
	if fault == nil {
		return 0, err
	}
	if fault.Reason.OfNode() {
		fault.Message = "subnet " + s.record.Status.Subnet + " has no room: " + fault.Message
	}
	// Either way, the ENI may have addresses that the ledger lacks.
	if noRoom := errors.Is(err, ec2.ErrNoRoom); noRoom || !ec2.Refused(err) {
		s.doubted.Store(true)
		if noRoom {
			fault.Reason = api.EC2Slow
		}
	}
	return s.assign.extend(), errors.Join(err, s.fail(ctx, fault))
}

// sift returns the blocks of a reply that are new. A reply that is longer than
// the request lists all that the ENI has, its own address too.
func (s *site) sift(ctx context.Context, reply []netip.Prefix, count int) (fresh []netip.Prefix, err error) {
	pic := s.picture()
	for _, key := range reply {
		known, ok := pic.find(key)
		_, suspect := s.suspects[key]
		switch {
		case len(reply) > count && (ok || suspect || key.Addr().String() == s.record.Spec.Primary.Address):
			continue
		case ok && !known.leaving():
			continue // somebody had taken it away, and now it is back
		case ok:
			// It was unassigned without our learning of it. Its old Slots must not unassign it again.
			if err := s.spend(ctx, known); err != nil {
				return nil, err
			}
		}
		delete(s.suspects, key)
		fresh = append(fresh, key)
	}
	return fresh, nil
}

// store puts new addresses on the Slots that wait, makes Slots for the rest, and
// returns how many can serve a pod now. If their past is unsure, all of them cool first.
func (s *site) store(ctx context.Context, fresh []netip.Prefix, unsure bool) (usable int, err error) {
	orders, named := s.picture().orders, s.namedOn(s.record.Name)
	var writes []func() error
	for _, key := range fresh {
		for _, address := range addressesOf(key) {
			status := s.statusOf(key, address)
			until, inUse := s.Rest(address)
			switch {
			case named[address]:
				continue // the survey gives it to its pod
			case inUse:
				status.Phase, status.SingleUse = v1alpha1.Retiring, true
			case unsure:
				status.Phase, status.CoolUntil = v1alpha1.Cooling, s.coolsAt()
			case until.After(time.Now()):
				status.Phase, status.CoolUntil = v1alpha1.Cooling, until
			default:
				usable++
				if status.Phase = v1alpha1.Ready; len(orders) > 0 {
					order := orders[0]
					orders = orders[1:]
					writes = append(writes, func() error { return s.fill(ctx, order, status) })
					continue
				}
			}
			writes = append(writes, func() error { return s.Slots.Create(ctx, s.newSlot(status)) })
		}
	}
	return usable, work.All(writes, func(write func() error) error { return write() })
}

// fill gives an order its address, or makes a spare of that if the order has been withdrawn.
func (s *site) fill(ctx context.Context, order *v1alpha1.Slot, status v1alpha1.SlotStatus) error {
	filled, err := s.Slots.Update(ctx, order, func(slot *v1alpha1.Slot) {
		to := &slot.Status
		if to.Phase == v1alpha1.Retiring || to.Interface != "" {
			return
		}
		to.Interface, to.Address, to.Windows, to.Fault = status.Interface, status.Address, status.Windows, nil
		if to.Phase == v1alpha1.Provisioning {
			to.Phase = v1alpha1.Ready
		}
	})
	if err == nil && filled.Status.Address != status.Address {
		return s.Slots.Create(ctx, s.newSlot(status))
	}
	return err
}

// statusOf describes one address of a block, but for its phase.
func (s *site) statusOf(key netip.Prefix, address string) v1alpha1.SlotStatus {
	status := v1alpha1.SlotStatus{Interface: s.record.Spec.Primary.ID, Address: address, Windows: v1alpha1.Windows{Bits: s.subnetBits}}
	if !key.IsSingleIP() {
		status.Windows = v1alpha1.Windows{Prefix: key.String(), Bits: 32}
	}
	return status
}

func (s *site) newSlot(status v1alpha1.SlotStatus) *v1alpha1.Slot {
	status.Instance, status.Node = s.record.Name, s.record.Spec.Node
	return ledger.NewSlot(v1alpha1.SlotSpec{Resource: api.WindowsIP, Subnet: s.record.Spec.Primary.Subnet}, status)
}

func (p *provider) coolsAt() metav1.MicroTime {
	return metav1.NewMicroTime(time.Now().Add(p.Cooldown()))
}
