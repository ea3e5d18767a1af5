package bench

import (
	"context"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/tests/ec2sim"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

// start returns a cluster with Berth's default settings and no nodes, whose EC2 takes its usual time.
func start(tb testing.TB, configure ...func(*sandbox.Options)) *e2e.Cluster {
	c := e2e.Start(tb, func(o *sandbox.Options) {
		o.EC2Latency, o.Settings, o.ServeFlags = sandbox.Defaults().EC2Latency, nil, []string{"--profiling", "--drain-delay=0"}
		for _, change := range configure {
			change(o)
		}
	})
	config := rest.CopyConfig(c.Config)
	config.ContentType = runtime.ContentTypeProtobuf
	c.Clientset = kubernetes.NewForConfigOrDie(config)
	return c
}

// withNodes gives a scene a subnet and nodes of its own.
func withNodes(s *e2e.Scene, count int, like sandbox.Node) *e2e.Scene {
	return withNodesIn(s, ec2sim.SubnetSpec{}, count, like)
}

func withNodesIn(s *e2e.Scene, subnet ec2sim.SubnetSpec, count int, like sandbox.Node) *e2e.Scene {
	s.Subnet(subnet)
	names := make([]string, count)
	for i := range names {
		names[i] = s.Launch(like)
	}
	s.Must(s.AwaitNodes(s.Ctx, names...))
	return s
}

// beside returns a scene on the same nodes, in another namespace.
func beside(s *e2e.Scene, namespace string) *e2e.Scene {
	other := *s
	other.Namespace = namespace
	for _, obj := range []client.Object{
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, &corev1.ServiceAccount{ObjectMeta: other.Meta("default")},
	} {
		s.Must(client.IgnoreAlreadyExists(s.Client.Create(s.Ctx, obj)))
	}
	return &other
}

// clients is how many requests the benchmark has in flight when it is in a hurry.
const clients = 16

func inParallel(s *e2e.Scene, count int, do func(ctx context.Context, i int) error) {
	s.Helper()
	group, ctx := errgroup.WithContext(s.Ctx)
	group.SetLimit(clients)
	for i := range count {
		group.Go(func() error { return do(ctx, i) })
	}
	s.Must(group.Wait())
}
