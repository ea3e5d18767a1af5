package ec2sim

import (
	"encoding/binary"
	"math/bits"
	"math/rand/v2"
	"net/netip"
)

const (
	prefixBits = 28
	prefixSize = 16
)

// addressSpace tracks the addresses of one subnet.
type addressSpace struct {
	cidr   netip.Prefix
	blocks []uint16 // one for each /28; a set bit is taken
	free   int
	ipv6   map[netip.Addr]bool
	// ballast was taken by FillSubnet or FragmentSubnet, and belongs to no interface.
	ballast []netip.Addr
}

func newAddressSpace(cidr netip.Prefix) *addressSpace {
	a := &addressSpace{cidr: cidr, ipv6: map[netip.Addr]bool{}}
	if cidr.IsValid() {
		a.free = 1 << (32 - cidr.Bits())
		a.blocks = make([]uint16, a.free/prefixSize)
		for _, reserved := range []int{0, 1, 2, 3, a.free - 1} {
			a.take(a.at(reserved))
		}
	}
	return a
}

func toNumber(addr netip.Addr) uint32 { return binary.BigEndian.Uint32(addr.AsSlice()) }

func toAddr(n uint32) netip.Addr {
	return netip.AddrFrom4([4]byte{byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)})
}

func (a *addressSpace) at(offset int) netip.Addr {
	return toAddr(toNumber(a.cidr.Addr()) + uint32(offset))
}

func (a *addressSpace) locate(addr netip.Addr) (block *uint16, bit uint16) {
	offset := toNumber(addr) - toNumber(a.cidr.Addr())
	return &a.blocks[offset/prefixSize], 1 << (offset % prefixSize)
}

func (a *addressSpace) taken(addr netip.Addr) bool {
	block, bit := a.locate(addr)
	return *block&bit != 0
}

func (a *addressSpace) take(addr netip.Addr) {
	block, bit := a.locate(addr)
	*block |= bit
	a.free--
}

func (a *addressSpace) give(addr netip.Addr) {
	block, bit := a.locate(addr)
	*block &^= bit
	a.free++
}

func (a *addressSpace) takePrefix(p netip.Prefix) {
	block, _ := a.locate(p.Addr())
	*block = 0xffff
	a.free -= prefixSize
}

func (a *addressSpace) givePrefix(p netip.Prefix) {
	block, _ := a.locate(p.Addr())
	*block = 0
	a.free += prefixSize
}

// takeAny takes a free address, each as likely as the next. There must be one.
func (a *addressSpace) takeAny(r *rand.Rand) netip.Addr {
	skip, block := r.IntN(a.free), 0
	for ; skip >= bits.OnesCount16(^a.blocks[block]); block++ {
		skip -= bits.OnesCount16(^a.blocks[block])
	}
	vacant := ^a.blocks[block]
	for range skip {
		vacant &= vacant - 1
	}
	addr := a.at(block*prefixSize + bits.TrailingZeros16(vacant))
	a.take(addr)
	return addr
}

func (a *addressSpace) freePrefixes() []netip.Prefix {
	var free []netip.Prefix
	for i, block := range a.blocks {
		if block == 0 {
			free = append(free, netip.PrefixFrom(a.at(i*prefixSize), prefixBits))
		}
	}
	return free
}

// addressRequest asks for named addresses and prefixes, and for a number of any.
type addressRequest struct {
	ips                  []netip.Addr
	prefixes             []netip.Prefix
	ipCount, prefixCount int
}

// size is how many of an interface's places the request takes. A prefix takes one.
func (q addressRequest) size() int { return len(q.ips) + len(q.prefixes) + q.ipCount + q.prefixCount }

// grant is a set of addresses and prefixes taken from an addressSpace.
type grant struct {
	ips      []netip.Addr
	prefixes []netip.Prefix
}

// allocate takes all that is asked for, or nothing.
func (a *addressSpace) allocate(r *rand.Rand, q addressRequest) (grant, error) {
	var g grant
	err := a.takeNamed(&g, q)
	if err == nil {
		err = a.takeCounted(&g, r, q)
	}
	if err != nil {
		a.release(g)
		return grant{}, err
	}
	return g, nil
}

func (a *addressSpace) takeNamed(g *grant, q addressRequest) error {
	for _, ip := range q.ips {
		if !a.cidr.Contains(ip) {
			return invalid("Address %s does not fall within the subnet's address range", ip)
		}
		if a.taken(ip) {
			return fail("InvalidIPAddress.InUse", "The address %s is reserved or already in use.", ip)
		}
		a.take(ip)
		g.ips = append(g.ips, ip)
	}
	for _, p := range q.prefixes {
		if p.Bits() != prefixBits || p != p.Masked() || !a.cidr.Contains(p.Addr()) {
			return invalid("%s is not a /28 within the subnet's address range", p)
		}
		if block, _ := a.locate(p.Addr()); *block != 0 {
			return invalid("The prefix %s overlaps addresses that are in use", p)
		}
		a.takePrefix(p)
		g.prefixes = append(g.prefixes, p)
	}
	return nil
}

func (a *addressSpace) takeCounted(g *grant, r *rand.Rand, q addressRequest) error {
	if a.free < q.ipCount+q.prefixCount*prefixSize {
		return fail("InsufficientFreeAddressesInSubnet", "The specified subnet does not have enough free addresses to satisfy the request.")
	}
	for range q.prefixCount {
		free := a.freePrefixes()
		if len(free) == 0 {
			return fail("InsufficientCidrBlocks", "The specified subnet does not have enough free cidr blocks to satisfy the request.")
		}
		p := free[r.IntN(len(free))]
		a.takePrefix(p)
		g.prefixes = append(g.prefixes, p)
	}
	for range q.ipCount {
		g.ips = append(g.ips, a.takeAny(r))
	}
	return nil
}

func (a *addressSpace) release(g grant) {
	for _, ip := range g.ips {
		a.give(ip)
	}
	for _, p := range g.prefixes {
		a.givePrefix(p)
	}
}

func (a *addressSpace) anyIPv6(r *rand.Rand, cidr netip.Prefix) netip.Addr {
	for {
		b := cidr.Addr().As16()
		binary.BigEndian.PutUint64(b[8:], r.Uint64())
		if addr := netip.AddrFrom16(b); !a.ipv6[addr] {
			return addr
		}
	}
}
