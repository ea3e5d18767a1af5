// Package sandbox runs Berth on a real control plane, with EC2 and the kubelet simulated.
// docs/sandbox.md describes it as its users see it.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/scheme"
	"berth.dev/berth/tests/controlplane"
	"berth.dev/berth/tests/ec2sim"
	"berth.dev/berth/tests/internal/balancer"
	"berth.dev/berth/tests/internal/checker"
	"berth.dev/berth/tests/internal/kubelet"
	"berth.dev/berth/tests/internal/machines"
)

// ClusterName is the replicas' --cluster-name.
const ClusterName = "sandbox"

// Info is the content of sandbox.json.
type Info struct {
	Kubeconfig string `json:"kubeconfig"`
	Kubectl    string `json:"kubectl"`
	EC2        string `json:"ec2"`
	Control    string `json:"control"`
	Webhook    string `json:"webhook"`
	// SecurityGroups are the IDs of group-0 to group-19.
	SecurityGroups []string `json:"securityGroups"`
	// KubernetesVersion is what the API server reports, such as "v1.34.3".
	KubernetesVersion string `json:"kubernetesVersion"`
	// NodeSecurityGroup is the group of the nodes' primary ENIs.
	NodeSecurityGroup string `json:"nodeSecurityGroup"`
	// Image is on every real node. It is empty without them.
	Image string `json:"image,omitempty"`
}

// Sandbox is a running cluster.
type Sandbox struct {
	Info Info
	// Dir is the absolute path of Options.Dir.
	Dir string
	// Manifests is the path of a file with what was installed.
	Manifests string

	ControlPlane *controlplane.ControlPlane
	// Config and the two uncached clients are an administrator's.
	Config    *rest.Config
	Client    client.WithWatch
	Clientset kubernetes.Interface

	EC2 *ec2sim.Sim
	// Subnets holds each zone's subnet as it was created.
	Subnets  []ec2sim.Subnet
	Kubelet  *kubelet.Kubelet
	Checker  *checker.Checker
	Replicas *Replicas
	// Machines is nil without real nodes.
	Machines *machines.Machines

	opts      Options
	began     time.Time
	providers []string
	// sharesENIs is set if the manifests have DaemonSet berth-node.
	sharesENIs bool
	// controlPlaneHost is the instance through which the API server and EC2 are in the VPC of real nodes.
	controlPlaneHost ec2sim.Instance

	life     context.Context
	end      context.CancelFunc
	wg       sync.WaitGroup
	cleanups []func() error
	stop     func() error
}

// Start returns once Berth is ready, the nodes advertise and admission is in effect. The context
// bounds only the start: call Stop.
func Start(ctx context.Context, opts Options) (*Sandbox, error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	s := &Sandbox{opts: opts, began: time.Now()}
	s.life, s.end = context.WithCancel(context.WithoutCancel(ctx))
	s.stop = sync.OnceValue(s.shutDown)
	detach := context.AfterFunc(ctx, s.end)
	err := s.start(ctx)
	if !detach() {
		err = errors.Join(err, ctx.Err())
	}
	if err != nil {
		return nil, errors.Join(err, s.Stop())
	}
	return s, nil
}

func (s *Sandbox) start(ctx context.Context) error {
	if err := s.claimDir(); err != nil {
		return err
	}
	// The VPC comes first, so that an impossible one fails before anything slow has begun.
	nodes, err := s.startEC2()
	if err != nil {
		return err
	}
	var apiFlags []string
	if err := machines.RemoveLeftovers(); err != nil {
		return err
	}
	if s.opts.RealNodes > 0 {
		if apiFlags, err = s.startMachines(ctx); err != nil {
			return err
		}
	}
	s.progress("Starting etcd and kube-apiserver")
	if err := s.startAPI(ctx, apiFlags); err != nil {
		return err
	}
	s.progress("Installing CRDs")
	bundle, err := s.installCRDs(ctx)
	if err != nil {
		return err
	}
	s.progress("Starting kube-scheduler, kube-controller-manager and the nodes")
	g, gctx := errgroup.WithContext(ctx)
	g.Go(func() error { return s.ControlPlane.StartControllers(gctx) })
	g.Go(func() error { return s.populate(gctx, bundle, nodes) })
	if err := g.Wait(); err != nil {
		return err
	}
	if s.Info.Control, err = s.serve(s.control()); err != nil {
		return err
	}
	s.progress("Ready")
	return s.writeInfo()
}

// populate puts Berth and the nodes on the control plane.
func (s *Sandbox) populate(ctx context.Context, b bundle, nodes []launched) error {
	if err := s.install(ctx, b, nodes); err != nil {
		return err
	}
	if !s.opts.NoBerth {
		s.progress("Starting Berth")
		if err := s.startBerth(ctx, b); err != nil {
			return err
		}
	}
	s.progress("Waiting for the nodes to advertise")
	return s.AwaitNodes(ctx)
}

func (s *Sandbox) startAPI(ctx context.Context, flags []string) (err error) {
	s.ControlPlane, err = controlplane.Start(ctx, controlplane.Options{
		Dir: s.Dir, APIOnly: true, APIServerFlags: flags, Progress: s.opts.Progress,
		KubernetesVersion: s.opts.KubernetesVersion, FeatureGates: s.opts.FeatureGates,
	})
	if err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, s.ControlPlane.Stop)
	s.Config = s.ControlPlane.Config
	s.Info.Kubeconfig, s.Info.Kubectl = s.ControlPlane.Kubeconfig, s.ControlPlane.Programs.Kubectl
	if s.Clientset, err = kubernetes.NewForConfig(s.Config); err != nil {
		return err
	}
	version, err := s.Clientset.Discovery().ServerVersion()
	if err != nil {
		return err
	}
	s.Info.KubernetesVersion = version.GitVersion
	if s.Client, err = client.NewWithWatch(s.Config, client.Options{Scheme: scheme.New()}); err != nil {
		return err
	}
	s.Replicas = &Replicas{life: s.life, wg: &s.wg, leases: s.Clientset.CoordinationV1().Leases(api.Namespace)}
	if s.Machines != nil {
		return s.connectControlPlane(ctx)
	}
	l, err := s.listen()
	if err != nil {
		return err
	}
	s.Info.Webhook = "https://" + l.Addr().String()
	s.wg.Go(func() { balancer.Serve(s.life, l, s.Replicas.endpoints, balancer.DialLoopback) })
	return nil
}

func (s *Sandbox) listen() (net.Listener, error) {
	return new(net.ListenConfig).Listen(s.life, "tcp", "127.0.0.1:0")
}

// serve answers HTTP on a free port for the sandbox's life, and returns the URL.
func (s *Sandbox) serve(h http.Handler) (string, error) {
	l, err := s.listen()
	if err != nil {
		return "", err
	}
	s.serveOn(l, h)
	return "http://" + l.Addr().String(), nil
}

func (s *Sandbox) serveOn(l net.Listener, h http.Handler) {
	server := &http.Server{Handler: h, ReadHeaderTimeout: time.Minute}
	s.wg.Go(func() { _ = server.Serve(l) }) // It ends only by Close.
	context.AfterFunc(s.life, func() { _ = server.Close() })
}

func (s *Sandbox) progress(step string) {
	if s.opts.Progress != nil {
		_, _ = fmt.Fprintf(s.opts.Progress, "%5.1fs  %s\n", time.Since(s.began).Seconds(), step)
	}
}

// Err reports any part of the control plane, or the namespaces of real nodes, that has ended by itself.
func (s *Sandbox) Err() error {
	if s.Machines == nil {
		return s.ControlPlane.Err()
	}
	return errors.Join(s.ControlPlane.Err(), s.Machines.Err())
}

// Stop ends every process of the sandbox. The logs stay, unless the folder was temporary.
func (s *Sandbox) Stop() error { return s.stop() }

func (s *Sandbox) shutDown() error {
	s.end()
	s.wg.Wait()
	var errs []error
	for i := len(s.cleanups) - 1; i >= 0; i-- {
		errs = append(errs, s.cleanups[i]())
	}
	return errors.Join(errs...)
}
