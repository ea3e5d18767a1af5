package sandbox

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/api/vpcresources/v1beta1"
	"berth.dev/berth/internal/controllers/outagepolicy"
)

// The API server loads admission configuration in the background and says nothing when it is done.
// So the sandbox sends dry runs that each entry should catch, and reads from the API server's own
// metrics which of them did. An entry that no probe reaches fails the start, by name.

// probeMeta is in a namespace that always exists, that Berth does not exempt, and that users leave alone.
var probeMeta = metav1.ObjectMeta{Namespace: metav1.NamespacePublic, Name: "sandbox-probe"}

func probePod() *corev1.Pod {
	return &corev1.Pod{ObjectMeta: probeMeta, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "probe", Image: "probe"}}}}
}

// probePolicy has no selector, so Berth guards its namespace and prepares no ENI for it.
func (s *Sandbox) probePolicy() *v1beta1.SecurityGroupPolicy {
	return &v1beta1.SecurityGroupPolicy{ObjectMeta: probeMeta, Spec: v1beta1.SecurityGroupPolicySpec{
		SecurityGroups: v1beta1.SecurityGroups{GroupIDs: s.Info.SecurityGroups[:1]},
	}}
}

func (s *Sandbox) probeSharedPolicy() *v1alpha1.SharedENIPolicy {
	return &v1alpha1.SharedENIPolicy{ObjectMeta: probeMeta, Spec: s.probePolicy().Spec}
}

// awaitPolicies returns once each admission policy has refused a probe. That takes a stored
// SecurityGroupPolicy and a pod that Berth has not labelled, so it runs before Berth does.
// The policy stays for awaitWebhooks.
func (s *Sandbox) awaitPolicies(ctx context.Context, b bundle) error {
	policies := b.only("ValidatingAdmissionPolicy")
	if len(policies) == 0 {
		return nil
	}
	return await(ctx, "the admission policies", func(ctx context.Context) error {
		// The controller manager would make this account too, but later.
		account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: probeMeta.Namespace, Name: "default"}}
		for _, obj := range []client.Object{account, s.probePolicy(), s.probeSharedPolicy()} {
			if err := s.Client.Create(ctx, obj); client.IgnoreAlreadyExists(err) != nil {
				return err
			}
		}
		answer := s.Client.Create(ctx, probePod(), client.DryRunAll)
		if answer == nil {
			return errors.New("an unchecked pod was admitted beside a policy")
		}
		for _, name := range []string{"cninodes.vpcresources.k8s.aws", "slots.berth.dev"} {
			crd := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "apiextensions.k8s.io/v1", Kind: kindCRD}}
			crd.Name = name
			_ = s.Client.Delete(ctx, crd, client.DryRunAll) // A policy should refuse it.
		}
		seen, err := s.admissionSamples(ctx)
		for _, policy := range policies {
			if err == nil && !seen.has("apiserver_validating_admission_policy_check_total", `enforcement_action="deny"`, label("policy", policy.GetName())) {
				err = fmt.Errorf("policy %s has refused no probe; the last answer was: %w", policy.GetName(), answer)
			}
		}
		return err
	})
}

// awaitWebhooks returns once each webhook has been called and, if a replica runs, has answered.
func (s *Sandbox) awaitWebhooks(ctx context.Context, b bundle) error {
	return await(ctx, "the webhooks", func(ctx context.Context) error {
		if err := s.sendProbes(ctx); err != nil {
			return err
		}
		seen, err := s.admissionSamples(ctx)
		if err != nil {
			return err
		}
		for kind, stage := range map[string]string{kindMutating: "admit", kindValidating: "validating"} {
			for _, hook := range b.only(kind).webhooks() {
				name := fmt.Sprint(hook["name"])
				if !s.inEffect(seen, name, stage) {
					return fmt.Errorf("%s of the %s has answered no probe: see %s", name, kind, s.path("logs"))
				}
			}
		}
		return nil
	})
}

func (s *Sandbox) inEffect(seen samples, hook, stage string) bool {
	const requests, rejections = "apiserver_admission_webhook_request_total", "apiserver_admission_webhook_rejection_count"
	name, kind := label("name", hook), label("type", stage)
	switch {
	case s.opts.RealNodes+s.opts.LinuxNodes+s.opts.WindowsNodes == 0 && strings.HasPrefix(hook, "node."):
		return true // With no node to update, the other entries of its configuration speak for it.
	case hook == outagepolicy.Webhook, hook == outagepolicy.BindingWebhook:
		return true // So they do for these, which match no request in a new cluster.
	case s.opts.Replicas == 0:
		return seen.has(requests, name, kind)
	default:
		return seen.has(requests, name, kind, `code="200"`) || seen.has(rejections, name, kind, `error_type="no_error"`)
	}
}

// sendProbes ignores the answers: many of these requests are meant to be refused.
func (s *Sandbox) sendProbes(ctx context.Context) error {
	own, err := s.Clientset.CoreV1().Pods(api.Namespace).List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return err
	}
	if len(own.Items) == 0 {
		return errors.New("the Deployment has no pod yet on which to try an update")
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"probe"}}}`, api.GroupsAnnotation)
	_ = s.Client.Patch(ctx, &own.Items[0], client.RawPatch(types.MergePatchType, patch), client.DryRunAll)

	checked, windows := probePod(), probePod()
	checked.Labels = map[string]string{api.CheckedLabel: "true"}
	windows.Spec.OS = &corev1.PodOS{Name: corev1.Windows}
	windows.Namespace = metav1.NamespaceDefault // one with no policy
	policy := s.probePolicy()
	policy.Name += "-dry-run"
	for _, obj := range []client.Object{checked, windows, policy} {
		_ = s.Client.Create(ctx, obj, client.DryRunAll)
	}

	for _, annotations := range []map[string]string{nil, {api.GroupsAnnotation: "probe"}} {
		binding := &corev1.Binding{ObjectMeta: probeMeta, Target: corev1.ObjectReference{Kind: "Node", Name: probeMeta.Name}}
		binding.Annotations = annotations
		_ = s.Clientset.CoreV1().Pods(binding.Namespace).Bind(ctx, binding, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	}
	return s.probeNode(ctx)
}

func (s *Sandbox) probeNode(ctx context.Context) error {
	config := rest.CopyConfig(s.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: "system:serviceaccount:kube-system:aws-node", Groups: []string{"system:masters"}}
	cni, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	nodes, err := cni.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return err
	}
	for _, node := range nodes.Items {
		_, _ = cni.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
	}
	return nil
}
