package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"berth.dev/berth/tests/controlplane"
	"berth.dev/berth/tests/ec2sim"
	"berth.dev/berth/tests/internal/balancer"
	"berth.dev/berth/tests/internal/machines"
	"berth.dev/berth/tests/internal/machines/protocol"
)

// The control plane stays on the host's loopback. As on EKS, it has an ENI in the VPC, with the nodes' group.
// The sandbox passes connections between that ENI and the API server, in both directions, and serves EC2 there too.

const egressConfig = `apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
  - name: cluster
    connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: %q}}}
`

// startMachines makes the VPC, and returns the flags with which the API server reaches kubelets and webhooks in it.
func (s *Sandbox) startMachines(ctx context.Context) (apiFlags []string, err error) {
	folders := protocol.Folders{Files: s.path("berth-machines"), Logs: s.path("logs")}
	s.cleanups = append(s.cleanups, func() error { return os.RemoveAll(folders.Files) })
	if err := os.MkdirAll(folders.Files, 0o700); err != nil {
		return nil, err
	}
	s.progress("Building the images (minutes, while Go's caches are cold)")
	g, gctx := errgroup.WithContext(ctx)
	g.Go(func() error { return machines.Build(gctx, folders.Files, filepath.Dir(s.opts.Berth), ".") })
	g.Go(func() (err error) {
		folders.Programs, err = controlplane.FindNodePrograms(gctx, s.opts.KubernetesVersion, s.opts.Progress)
		return err
	})
	if err := g.Wait(); err != nil {
		return nil, err
	}
	if s.Machines, err = machines.Start(folders, s.EC2); err != nil {
		return nil, err
	}
	s.cleanups = append(s.cleanups, s.Machines.Stop)
	s.wg.Go(func() { s.Machines.Follow(s.life, os.Stderr) })
	s.Info.Image = machines.Image
	if s.controlPlaneHost, err = s.AddHost(Host{Name: "control-plane"}); err != nil {
		return nil, err
	}
	// An abstract socket, because a path under the sandbox's folder can be too long for one.
	l, err := new(net.ListenConfig).Listen(s.life, "unix", "@berth-sandbox-"+rand.Text())
	if err != nil {
		return nil, err
	}
	s.serveOn(l, http.HandlerFunc(s.connectIntoVPC))
	config := filepath.Join(folders.Files, "egress.yaml")
	return []string{"--egress-selector-config-file=" + config, "--enable-aggregator-routing", "--kubelet-preferred-address-types=InternalIP"},
		os.WriteFile(config, fmt.Appendf(nil, egressConfig, l.Addr()), 0o600)
}

func (s *Sandbox) dialFromControlPlane(ctx context.Context, address string) (net.Conn, error) {
	return s.Machines.Dial(ctx, s.controlPlaneHost.ID, address)
}

// connectIntoVPC answers the API server's HTTP CONNECT.
func (s *Sandbox) connectIntoVPC(w http.ResponseWriter, r *http.Request) {
	backend, err := s.dialFromControlPlane(r.Context(), r.RequestURI)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		_ = backend.Close()
		return
	}
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n") // Splice notices a client that has gone.
	balancer.Splice(s.life, client, backend)
}

func (s *Sandbox) inVPC(scheme string, port uint16) string {
	return scheme + "://" + netip.AddrPortFrom(s.controlPlaneHost.IP, port).String()
}

// connectControlPlane lets nodes and pods reach the API server and EC2.
func (s *Sandbox) connectControlPlane(ctx context.Context) error {
	api, apiErr := s.Machines.Listen(s.life, s.controlPlaneHost.ID, ":443")
	ec2, ec2Err := s.Machines.Listen(s.life, s.controlPlaneHost.ID, ":80")
	if err := errors.Join(apiErr, ec2Err); err != nil {
		return err
	}
	s.serveOn(ec2, s.EC2)
	s.wg.Go(func() {
		balancer.Serve(s.life, api, func() []string { return []string{strings.TrimPrefix(s.Config.Host, "https://")} }, balancer.DialLoopback)
	})
	return s.Client.Create(ctx, &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "kubernetes-vpc", Labels: map[string]string{discoveryv1.LabelServiceName: "kubernetes"}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{s.controlPlaneHost.IP.String()}}},
		Ports:       []discoveryv1.EndpointPort{{Name: new("https"), Port: new(int32(443)), Protocol: new(corev1.ProtocolTCP)}},
	})
}

// Host is an instance in the VPC, outside the cluster. It answers HTTP on port 8080 with the caller's address.
type Host struct {
	Name string `json:"name"`
	// Groups default to the nodes' group.
	Groups []string `json:"groups"`
}

// AddHost returns once the host answers.
func (s *Sandbox) AddHost(h Host) (ec2sim.Instance, error) {
	if s.Machines == nil {
		return ec2sim.Instance{}, badInput("a host needs a sandbox that was started with --real-nodes")
	}
	if problems := validation.IsDNS1123Label(h.Name); len(problems) > 0 {
		return ec2sim.Instance{}, badInput("name %q: %s", h.Name, strings.Join(problems, "; "))
	}
	instance, err := s.EC2.RunInstance(ec2sim.InstanceSpec{Type: "t3.small", SubnetID: s.Subnets[0].ID, Groups: h.Groups, Tags: map[string]string{"Name": h.Name}})
	if err != nil {
		return instance, badInput("no instance for host %s: %w", h.Name, err)
	}
	if err := s.Machines.Add(protocol.Machine{Name: "host-" + h.Name, InstanceID: instance.ID}); err != nil {
		return instance, errors.Join(err, s.EC2.TerminateInstance(instance.ID))
	}
	return instance, await(s.life, "host "+h.Name, func(ctx context.Context) error {
		conn, err := s.Machines.Dial(ctx, instance.ID, "127.0.0.1:8080")
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

type hostReply struct {
	IP         netip.Addr `json:"ip"`
	InstanceID string     `json:"instanceId"`
}

func (s *Sandbox) addHost(_ context.Context, h Host) (hostReply, error) {
	instance, err := s.AddHost(h)
	return hostReply{instance.IP, instance.ID}, err
}
