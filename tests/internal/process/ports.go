package process

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
)

// The range lies below the kernel's ephemeral ports, so no outgoing connection takes a port
// while its server restarts.
const (
	firstPort = 15000
	portCount = 15000
)

// Ports reserves loopback TCP ports for children. The zero value is ready for use.
//
// A child cannot be handed a listener, so a port is claimed by binding its UDP twin: every other
// Ports on the machine respects the claim, and the kernel drops it when this process ends.
type Ports struct {
	mu     sync.Mutex
	claims []*net.UDPConn
}

// Reserve returns a free address, which stays reserved until Release.
func (p *Ports) Reserve() (netip.AddrPort, error) {
	var err error
	for range 200 {
		addr := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), uint16(firstPort+rand.IntN(portCount)))
		if err = p.claim(addr); err == nil {
			return addr, nil
		}
	}
	return netip.AddrPort{}, fmt.Errorf("no free loopback port: %w", err)
}

func (p *Ports) claim(addr netip.AddrPort) error {
	claim, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(addr))
	if err != nil {
		return err
	}
	trial, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(addr))
	if err != nil {
		_ = claim.Close()
		return err
	}
	p.mu.Lock()
	p.claims = append(p.claims, claim)
	p.mu.Unlock()
	return trial.Close()
}

// Release gives up every reservation.
func (p *Ports) Release() {
	p.mu.Lock()
	claims := p.claims
	p.claims = nil
	p.mu.Unlock()
	for _, claim := range claims {
		_ = claim.Close()
	}
}
