package bench

import (
	"fmt"

	admission "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/controllers/outagepolicy"
	"berth.dev/berth/tests/internal/e2e"
)

// The namespaces of the baselines. None of Berth's admission applies in them, but for the check
// for forged annotations in writeNamespace: without it, anyone who may bind a pod could choose its address.
const plainNamespace, nothingNamespace, annotateNamespace, writeNamespace = "plain", "do-nothing", "only-annotate", "write-and-annotate"

// withoutBerth returns a scene in plainNamespace, once the API server has stopped calling Berth for it.
func withoutBerth(s *e2e.Scene) *e2e.Scene {
	exempt := func(selector *metav1.LabelSelector, more ...string) {
		selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{
			Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn, Values: append(more, plainNamespace, nothingNamespace, annotateNamespace),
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
	edit(&checked, func() { exempt(checked.Spec.MatchResources.NamespaceSelector, writeNamespace) })
	edit(&validating, func() {
		for _, hook := range validating.Webhooks {
			if hook.Name != outagepolicy.Webhook { // it lists only namespaces that have a policy
				exempt(hook.NamespaceSelector, writeNamespace)
			}
		}
	})
	edit(&mutating, func() {
		for _, hook := range mutating.Webhooks {
			switch hook.Name {
			case outagepolicy.BindingWebhook: // it lists only namespaces that have a refused pod
			case "annotated-binding.berth.dev":
				exempt(hook.NamespaceSelector)
			default:
				exempt(hook.NamespaceSelector, writeNamespace)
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
	return calling(s, namespace, replicasRoute(s, namespace))
}

func replicasRoute(s *e2e.Scene, route string) admission.WebhookClientConfig {
	return admission.WebhookClientConfig{URL: new(s.Info.Webhook + "/" + route), CABundle: caBundle(s)}
}

// calling returns a scene whose new pods and bindings go to a mutating webhook, once the API server calls that.
func calling(s *e2e.Scene, namespace string, mutating admission.WebhookClientConfig) *e2e.Scene {
	name := namespace + ".berth.dev"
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
			Name: name, AdmissionReviewVersions: versions, SideEffects: none, ClientConfig: replicasRoute(s, nothingNamespace), NamespaceSelector: in, Rules: creating("pods"),
		}}},
		&admission.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: name}, Webhooks: []admission.MutatingWebhook{{
			Name: name, AdmissionReviewVersions: versions, SideEffects: none, ClientConfig: mutating, NamespaceSelector: in, Rules: creating("pods", "pods/binding"),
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
