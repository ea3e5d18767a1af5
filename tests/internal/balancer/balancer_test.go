package balancer

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestBalancerSharesConnectionsAmongReadyBackends(t *testing.T) {
	backend := func(name string) *httptest.Server {
		s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, name) }))
		t.Cleanup(s.Close)
		return s
	}
	a, b := backend("a"), backend("b")
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var ready atomic.Pointer[[]string]
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		Serve(ctx, l, func() []string { return *ready.Load() }, DialLoopback)
	}()
	defer func() { cancel(); <-done }()

	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	expect := func(want map[string]int, servers ...*httptest.Server) {
		t.Helper()
		var addrs []string
		for _, s := range servers {
			addrs = append(addrs, s.Listener.Addr().String())
		}
		ready.Store(&addrs)
		got := map[string]int{}
		for range 4 {
			resp, err := client.Get("http://" + l.Addr().String())
			if err != nil {
				got["failed"]++
				continue
			}
			name, _ := io.ReadAll(resp.Body)
			_ = resp.Body.Close()
			got[string(name)]++
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("with %d ready (-want +got):\n%s", len(servers), diff)
		}
	}
	expect(map[string]int{"a": 2, "b": 2}, a, b)
	expect(map[string]int{"b": 4}, b)
	expect(map[string]int{"failed": 4})
	a.Close()
	expect(map[string]int{"b": 4}, a, b)
}
