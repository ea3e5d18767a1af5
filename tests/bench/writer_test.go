package bench

import (
	"context"
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"

	admissionv1 "k8s.io/api/admission/v1"
	admission "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	review "sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/internal/scheme"
	"berth.dev/berth/tests/internal/balancer"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/internal/process"
)

// The floor of a binding is a webhook that does only what Berth cannot leave out: it writes a Slot and adds two annotations.
// As Berth does, it runs in a process of its own, behind a stand-in for a Service.

// writerCommand, as its first argument, makes the benchmark's program that webhook.
const writerCommand = "serve-writer"

func berthKubeconfig(s *e2e.Scene) string { return filepath.Join(s.Dir, "berth.kubeconfig") }

// slotWriter returns a request that costs the API server what a hold does. It needs Berth's identity, because
// an administrator's requests skip RBAC and the queues of API Priority and Fairness.
func slotWriter(kubeconfig, name string) (func(context.Context) error, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	asBerth, err := client.New(config, client.Options{Scheme: scheme.New()})
	if err != nil {
		return nil, err
	}
	var slot v1alpha1.Slot
	return func(ctx context.Context) error {
		slot.Status.Holder.Since, slot.Status.WrittenGeneration = metav1.NowMicro(), slot.Generation+1
		return asBerth.Update(ctx, &slot)
	}, asBerth.Get(context.Background(), client.ObjectKey{Name: name}, &slot)
}

// serveWriter serves on the listener that the process has inherited. It returns only if it cannot start.
func serveWriter(kubeconfig, slot string) error {
	write, err := slotWriter(kubeconfig, slot)
	if err != nil {
		return err
	}
	eni := api.BranchENI{ID: "eni-0123456789abcdef0", MAC: "02:00:00:00:00:01", IPv4: "10.0.0.1", VLAN: 1, SubnetCIDR: "10.0.0.0/22", AssociationID: "trunk-assoc-01234567"}
	// Berth's annotations, under keys that mean nothing to it.
	patch := fmt.Appendf(nil, `[{"op":"add","path":"/metadata/annotations","value":{"bench.berth.dev/pod-eni":%q,"bench.berth.dev/since":%q}}]`, eni, metav1.RFC3339Micro)
	server := httptest.NewUnstartedServer(&review.Webhook{Handler: review.HandlerFunc(func(ctx context.Context, req review.Request) review.Response {
		if req.SubResource != "binding" {
			return review.Allowed("")
		}
		if err := write(ctx); err != nil {
			return review.Denied(err.Error())
		}
		response := review.Allowed("")
		response.PatchType = new(admissionv1.PatchTypeJSONPatch)
		response.Patch = patch
		return response
	})})
	if server.Listener, err = net.FileListener(os.NewFile(3, "listener")); err != nil {
		return err
	}
	server.StartTLS()
	select {}
}

// throughWriter returns a scene in writeNamespace, whose bindings go to serveWriter.
func throughWriter(s *e2e.Scene, slot string) *e2e.Scene {
	listen := func() *net.TCPListener {
		l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		s.Must(err)
		s.Cleanup(func() { _ = l.Close() })
		return l
	}
	backend, service := listen(), listen()
	file, err := backend.File()
	s.Must(err)
	defer file.Close() //nolint:errcheck // the child has its own
	program, err := os.Executable()
	s.Must(err)
	child, err := process.Start(process.Spec{
		Path: program, Args: []string{writerCommand, berthKubeconfig(s), slot}, Files: []*os.File{file}, Log: filepath.Join(s.Dir, "logs", "writer.log"),
	})
	s.Must(err)
	s.Cleanup(child.Kill)
	go balancer.Serve(s.Ctx, service, func() []string { return []string{backend.Addr().String()} }, balancer.DialLoopback)

	other := httptest.NewTLSServer(nil) // All of httptest's servers have one certificate.
	defer other.Close()
	bundle := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: other.Certificate().Raw})
	return calling(s, writeNamespace, admission.WebhookClientConfig{URL: new("https://" + service.Addr().String()), CABundle: bundle})
}
