// Package outagepolicy writes the webhook entries that fail closed in some namespaces only. One refuses unchecked pods
// where there is a policy, a copy of it does so for each cluster policy that requires one, and BindingWebhook refuses bindings.
//
// The admission policy in manifests/base/admission/checked.yaml finds those namespaces by itself, but
// an API server skips it until it has discovered the SecurityGroupPolicy kind, which can take 30 s after it
// starts. The webhook entry needs no discovery, so an outage of Berth fails closed during that time too.
package outagepolicy

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
)

// Webhook is the entry's name in the ValidatingWebhookConfiguration.
const Webhook = "unchecked-pod.berth.dev"

// Find returns the entry, which is part of config, or nil if either is absent.
func Find(config *admissionv1.ValidatingWebhookConfiguration) *admissionv1.ValidatingWebhook {
	if config != nil {
		if i := slices.IndexFunc(config.Webhooks, func(w admissionv1.ValidatingWebhook) bool { return w.Name == Webhook }); i >= 0 {
			return &config.Webhooks[i]
		}
	}
	return nil
}

// Wanted takes the namespaces that have a policy, and returns those that the entry should cover.
func Wanted(namespaces []string, enforces func(namespace string) bool) []string {
	return slices.DeleteFunc(slices.Clone(namespaces), func(name string) bool { return !enforces(name) || name == api.Namespace })
}

// Covered returns the namespaces that Berth has listed in the entry.
func Covered(entry *admissionv1.ValidatingWebhook) []string {
	if entry == nil || len(entry.Rules) == 0 || entry.NamespaceSelector == nil || len(entry.NamespaceSelector.MatchExpressions) != 1 {
		return nil
	}
	if list := entry.NamespaceSelector.MatchExpressions[0]; list.Key == corev1.LabelMetadataName && list.Operator == metav1.LabelSelectorOpIn {
		return list.Values
	}
	return nil
}

// scope is what an entry matches.
type scope struct {
	rules      []admissionv1.RuleWithOperations
	namespaces *metav1.LabelSelector
}

// scopeOf matches the creation of resources in namespaces. A selector cannot have an empty
// list, so with no namespaces there are no rules, as in the manifests.
func scopeOf(namespaces []string, resources ...string) scope {
	if len(namespaces) == 0 {
		return scope{namespaces: &metav1.LabelSelector{}}
	}
	return scope{createRules(resources...), &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpIn, Values: namespaces},
	}}}
}

// apply sets the two fields of an entry, and reports whether that changed it.
func (s scope) apply(rules *[]admissionv1.RuleWithOperations, namespaces **metav1.LabelSelector) (changed bool) {
	changed = !equality.Semantic.DeepEqual(*rules, s.rules) || !equality.Semantic.DeepEqual(*namespaces, s.namespaces)
	*rules, *namespaces = s.rules, s.namespaces
	return changed
}

func createRules(resources ...string) []admissionv1.RuleWithOperations {
	return []admissionv1.RuleWithOperations{{
		Operations: []admissionv1.OperationType{admissionv1.Create},
		Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: resources, Scope: new(admissionv1.NamespacedScope)},
	}}
}
