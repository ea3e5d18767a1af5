package windows

import (
	"cmp"
	"net/netip"
	"slices"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
)

const prefixSize = 16

// block is what takes one position on an ENI, and is assigned and unassigned
// whole: a /28 prefix, or a secondary IP, written as a /32.
type block struct {
	netip.Prefix
	eni   string
	slots []*v1alpha1.Slot
	// Each Slot is counted once. One that is set aside for a booking is not ready.
	held, ready, booked, cooling, retiring int
}

func (b block) isPrefix() bool { return !b.IsSingleIP() }

// leaving reports whether the block may be unassigned: no binding can take any of it now.
func (b block) leaving() bool { return b.retiring == len(b.slots) }

// picture is one node's part of the ledger.
type picture struct {
	// blocks are in the order of their addresses.
	blocks []block
	// orders have no address yet. Pods' come first, the oldest in front, then booked ones.
	orders []*v1alpha1.Slot
	// spent Slots have nothing in EC2 any more, and only remember a cooldown.
	spent []*v1alpha1.Slot
}

func pictureOf(slots []*v1alpha1.Slot) (pic picture) {
	index := map[netip.Prefix]int{}
	slices.SortFunc(slots, func(a, b *v1alpha1.Slot) int { return cmp.Compare(a.Status.Address, b.Status.Address) })
	for _, slot := range slots {
		switch s := &slot.Status; {
		case slot.Spec.Resource != api.WindowsIP:
		case s.Interface != "":
			key := blockOf(slot)
			if _, seen := index[key]; !seen {
				index[key] = len(pic.blocks)
				pic.blocks = append(pic.blocks, block{Prefix: key, eni: s.Interface})
			}
			pic.blocks[index[key]].add(slot)
		case s.Phase == v1alpha1.Retiring:
			pic.spent = append(pic.spent, slot)
		default:
			pic.orders = append(pic.orders, slot)
		}
	}
	slices.SortFunc(pic.orders, byTurn)
	return pic
}

func (b *block) add(slot *v1alpha1.Slot) {
	b.slots = append(b.slots, slot)
	switch s := &slot.Status; {
	case s.Phase == v1alpha1.Held:
		b.held++
	case s.Phase == v1alpha1.Retiring:
		b.retiring++
	case s.Phase == v1alpha1.Cooling:
		b.cooling++
	case s.Booking != "":
		b.booked++
	default:
		b.ready++
	}
}

// waiting counts the orders that pods wait for, and those that bookings do.
func (pic picture) waiting() (pods, booked int) {
	for _, slot := range pic.orders {
		if waits(slot) {
			pods++
		} else if slot.Status.Booking != "" {
			booked++
		}
	}
	return pods, booked
}

func (pic picture) find(key netip.Prefix) (block, bool) {
	if i := slices.IndexFunc(pic.blocks, func(b block) bool { return b.Prefix == key }); i >= 0 {
		return pic.blocks[i], true
	}
	return block{}, false
}

func waits(slot *v1alpha1.Slot) bool {
	return slot.Status.Phase == v1alpha1.Held && slot.Status.Interface == ""
}

func byTurn(a, b *v1alpha1.Slot) int {
	ha, hb := a.Status.Holder, b.Status.Holder
	switch {
	case ha != nil && hb != nil:
		return ha.Since.Compare(hb.Since.Time)
	case ha != nil:
		return -1
	case hb != nil:
		return 1
	default:
		return cmp.Or(cmp.Compare(b.Status.Booking, a.Status.Booking), cmp.Compare(a.Name, b.Name))
	}
}

func blockOf(slot *v1alpha1.Slot) netip.Prefix {
	// Only Berth writes these fields.
	key, _ := netip.ParsePrefix(cmp.Or(slot.Status.Windows.Prefix, slot.Status.Address+"/32"))
	return key
}

func blocksOf(ips []netip.Addr, prefixes []netip.Prefix) []netip.Prefix {
	keys := slices.Clone(prefixes)
	for _, ip := range ips {
		keys = append(keys, netip.PrefixFrom(ip, ip.BitLen()))
	}
	return keys
}

func addressesOf(key netip.Prefix) (all []string) {
	for ip := key.Addr(); key.Contains(ip); ip = ip.Next() {
		all = append(all, ip.String())
	}
	return all
}
