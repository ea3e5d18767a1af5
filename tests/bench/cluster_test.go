package bench

import (
	"context"
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"
	admission "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/controllers/outagepolicy"
	"berth.dev/berth/tests/ec2sim"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

// The namespaces of the baselines. None of Berth's admission applies in them.
const plainNamespace, nothingNamespace, annotateNamespace = "plain", "do-nothing", "only-annotate"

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

// withoutBerth returns a scene in plainNamespace, once the API server has stopped calling Berth for it.
func withoutBerth(s *e2e.Scene) *e2e.Scene {
	exempt := func(selector *metav1.LabelSelector) {
		selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{
			Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn, Values: []string{plainNamespace, nothingNamespace, annotateNamespace},
		})
	}
	var (
		mutating   admission.MutatingWebhookConfiguration
		validating admission.ValidatingWebhookConfiguration
		checked    admission.ValidatingAdmissionPolicyBinding
	)
	// Berth writes to the configurations too.
	edit := func(obj client.Object, change func()) {
		s.Must(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			s.Must(s.Client.Get(s.Ctx, client.ObjectKey{Name: api.Name}, obj))
			change()
			return s.Client.Update(s.Ctx, obj)
		}))
	}
	edit(&checked, func() { exempt(checked.Spec.MatchResources.NamespaceSelector) })
	edit(&validating, func() {
		for _, hook := range validating.Webhooks {
			if hook.Name != outagepolicy.Webhook { // it lists only namespaces that have a policy
				exempt(hook.NamespaceSelector)
			}
		}
	})
	edit(&mutating, func() {
		for _, hook := range mutating.Webhooks {
			if hook.Name != outagepolicy.BindingWebhook { // it lists only namespaces that have a refused pod
				exempt(hook.NamespaceSelector)
			}
		}
	})

	plain := beside(s, plainNamespace)
	s.Eventually("Berth to be out of the way", func() error {
		// The mutating hook would strip this annotation, and the validating one refuse it.
		pod := plain.NewPod("probe", e2e.Annotated(api.HoldAnnotation, "probe"))
		if err := s.Client.Create(s.Ctx, pod, client.DryRunAll); err != nil {
			return err
		}
		return e2e.Equal(pod.Annotations[api.HoldAnnotation], "probe")
	})
	return plain
}

// through returns a scene in nothingNamespace or annotateNamespace. Its new pods and bindings make Berth's three calls,
// but the mutating ones go to the replicas' route of that name, and the validating one to /do-nothing.
func through(s *e2e.Scene, namespace string) *e2e.Scene {
	name := namespace + ".berth.dev"
	to := func(route string) admission.WebhookClientConfig {
		return admission.WebhookClientConfig{URL: new(s.Info.Webhook + "/" + route), CABundle: caBundle(s)}
	}
	in := &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}}
	creating := func(resources ...string) []admission.RuleWithOperations {
		return []admission.RuleWithOperations{{
			Operations: []admission.OperationType{admission.Create},
			Rule:       admission.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: resources},
		}}
	}
	versions, none := []string{"v1"}, new(admission.SideEffectClassNone)
	for _, config := range []client.Object{
		&admission.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: name}, Webhooks: []admission.ValidatingWebhook{{
			Name: name, AdmissionReviewVersions: versions, SideEffects: none, ClientConfig: to(nothingNamespace), NamespaceSelector: in, Rules: creating("pods"),
		}}},
		&admission.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: name}, Webhooks: []admission.MutatingWebhook{{
			Name: name, AdmissionReviewVersions: versions, SideEffects: none, ClientConfig: to(namespace), NamespaceSelector: in, Rules: creating("pods", "pods/binding"),
		}}},
	} {
		s.Must(client.IgnoreAlreadyExists(s.Client.Create(s.Ctx, config)))
	}
	scene := beside(s, namespace)
	s.Eventually("webhook "+name, func() error {
		binding := &corev1.Binding{ObjectMeta: scene.Meta("probe"), Target: corev1.ObjectReference{Name: "probe"}}
		// There is no such pod, but admission comes first.
		_ = s.Clientset.CoreV1().Pods(namespace).Bind(s.Ctx, binding, metav1.CreateOptions{})
		calls := apiMetrics(s).Sum("apiserver_admission_webhook_request_total", fmt.Sprintf("name=%q", name), `code="200"`)
		return e2e.Equal(calls > 0, true)
	})
	return scene
}

func caBundle(s *e2e.Scene) []byte {
	var config admission.MutatingWebhookConfiguration
	s.Must(s.Client.Get(s.Ctx, client.ObjectKey{Name: api.Name}, &config))
	return config.Webhooks[0].ClientConfig.CABundle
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
