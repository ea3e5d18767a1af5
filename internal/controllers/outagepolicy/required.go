package outagepolicy

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/internal/settings"
	"berth.dev/berth/policy"
)

// RequiredSuffix ends the name of each entry that Berth adds for a cluster policy with requirePolicy.
const RequiredSuffix = ".required.berth.dev"

// isWindows is the test in the entry windows-pod.berth.dev, which some overlays remove.
const isWindows = `(has(object.spec.os) ? object.spec.os.name == 'windows' : ` +
	`['kubernetes.io/os', 'beta.kubernetes.io/os'].exists(key, object.spec.?nodeSelector[?key].orValue('') == 'windows') || ` +
	`object.spec.?nodeSelector[?'node.kubernetes.io/windows-build'].orValue('') != '' || ` +
	`object.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.orValue([{}]).all(term, ` +
	`has(term.matchExpressions) && term.matchExpressions.exists(e, ` +
	`e.key == 'node.kubernetes.io/windows-build' && e.operator in ['In', 'Exists'] || ` +
	`e.key == 'kubernetes.io/os' && e.operator == 'NotIn' && 'linux' in e.values || ` +
	`e.key in ['kubernetes.io/os', 'beta.kubernetes.io/os'] && e.operator == 'In' && e.values.all(os, os == 'windows'))))`

// requiredEntries returns the entries that make one cluster policy's requirePolicy hold while no replica answers.
// Each is a copy of the entry Webhook. A policy that only warns needs one only where another policy denies.
func requiredEntries(template *admissionv1.ValidatingWebhook, c *policy.ClusterPolicy, all policy.ClusterPolicies, setting settings.Enforcement) (entries []admissionv1.ValidatingWebhook) {
	if !c.Spec.RequirePolicy || len(c.Problems) > 0 {
		return nil
	}
	add := func(name string, namespaces ...*metav1.LabelSelector) {
		entry := template.DeepCopy()
		entry.Name, entry.Rules = name+RequiredSuffix, createRules("pods")
		entry.NamespaceSelector, entry.ObjectSelector = allOf(namespaces...), allOf(template.ObjectSelector, c.Spec.PodSelector)
		entry.MatchConditions = append(entry.MatchConditions, admissionv1.MatchCondition{Name: "not-windows", Expression: "!" + isWindows})
		entries = append(entries, *entry)
	}
	if cmp.Or(settings.Enforcement(c.Spec.Enforcement), setting) == settings.EnforcementDeny {
		add(c.Name, c.Spec.NamespaceSelector)
		return entries
	}
	for _, other := range all {
		if settings.Enforcement(other.Spec.Enforcement) == settings.EnforcementDeny && len(other.Problems) == 0 {
			add(c.Name+"."+other.Name, c.Spec.NamespaceSelector, other.Spec.NamespaceSelector)
		}
	}
	return entries
}

// allOf returns a selector that matches what all of the given ones match. Any may be nil.
func allOf(selectors ...*metav1.LabelSelector) *metav1.LabelSelector {
	all := &metav1.LabelSelector{}
	for _, s := range selectors {
		if s == nil {
			continue
		}
		for _, key := range slices.Sorted(maps.Keys(s.MatchLabels)) {
			all.MatchExpressions = append(all.MatchExpressions, metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpIn, Values: []string{s.MatchLabels[key]}})
		}
		all.MatchExpressions = append(all.MatchExpressions, s.MatchExpressions...)
	}
	return all
}

// require gives a configuration that has the entry Webhook exactly the wanted entries, and reports whether that changed it.
func require(config *admissionv1.ValidatingWebhookConfiguration, all policy.ClusterPolicies, setting settings.Enforcement) (changed bool) {
	var wanted []admissionv1.ValidatingWebhook
	for _, c := range all {
		wanted = append(wanted, requiredEntries(Find(config), c, all, setting)...)
	}
	others := slices.DeleteFunc(slices.Clone(config.Webhooks), func(w admissionv1.ValidatingWebhook) bool { return strings.HasSuffix(w.Name, RequiredSuffix) })
	if len(config.Webhooks) == len(others)+len(wanted) && hasAll(config, wanted) {
		return false // Their order is left to whatever applies the manifests.
	}
	config.Webhooks = slices.Concat(others, wanted)
	return true
}

func hasAll(config *admissionv1.ValidatingWebhookConfiguration, entries []admissionv1.ValidatingWebhook) bool {
	return !slices.ContainsFunc(entries, func(want admissionv1.ValidatingWebhook) bool {
		return !slices.ContainsFunc(config.Webhooks, func(w admissionv1.ValidatingWebhook) bool {
			return w.Name == want.Name && equality.Semantic.DeepEqual(w, want)
		})
	})
}

// InEffect reports whether a configuration, which may be nil, has the entries that one of the cluster policies needs.
func InEffect(config *admissionv1.ValidatingWebhookConfiguration, c *policy.ClusterPolicy, all policy.ClusterPolicies, setting settings.Enforcement) bool {
	template := Find(config)
	if template == nil {
		return !c.Spec.RequirePolicy
	}
	return hasAll(config, requiredEntries(template, c, all, setting))
}
