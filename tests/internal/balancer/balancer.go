// Package balancer stands in for a Service.
package balancer

import (
	"context"
	"io"
	"net"
	"sync"
	"time"
)

// Serve passes each new connection to the next ready backend and,
// like kube-proxy, leaves open connections alone when readiness changes. It returns once the
// context has ended and every connection is closed.
func Serve(ctx context.Context, l net.Listener, ready func() []string, dial DialFunc) {
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	var wg sync.WaitGroup
	defer wg.Wait()
	for turn := 0; ctx.Err() == nil; turn++ {
		client, err := l.Accept()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // Out of descriptors, or closed.
			continue
		}
		wg.Go(func() {
			defer func() { _ = client.Close() }()
			backends := ready()
			for i := range backends {
				if backend, err := dial(ctx, backends[(turn+i)%len(backends)]); err == nil {
					Splice(ctx, client, backend)
					return
				}
			}
		})
	}
}

// DialFunc connects to a backend.
type DialFunc func(ctx context.Context, address string) (net.Conn, error)

// DialLoopback is the DialFunc for backends on this machine.
func DialLoopback(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

// Splice copies both ways until the backend has no more to say.
func Splice(ctx context.Context, client, backend net.Conn) {
	closeBoth := func() { _, _ = client.Close(), backend.Close() }
	defer context.AfterFunc(ctx, closeBoth)()
	var wg sync.WaitGroup
	wg.Go(func() {
		_, _ = io.Copy(backend, client)
		if tcp, ok := backend.(*net.TCPConn); ok {
			_ = tcp.CloseWrite()
		}
	})
	_, _ = io.Copy(client, backend)
	closeBoth()
	wg.Wait()
}
