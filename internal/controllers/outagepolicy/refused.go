package outagepolicy

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
)

// BindingWebhook is an entry in the MutatingWebhookConfiguration. It makes bindings fail closed in the namespaces where Berth is
// refusing a pod. Otherwise an outage would bind all such pods, and they would take the nodes' capacity from other tenants.
const BindingWebhook = "refused-binding.berth.dev"

// coverBindings makes that entry match the namespaces, and reports whether that changed it. The configuration may be nil.
func coverBindings(config *admissionv1.MutatingWebhookConfiguration, namespaces []string) (changed bool) {
	if config == nil {
		return false
	}
	i := slices.IndexFunc(config.Webhooks, func(w admissionv1.MutatingWebhook) bool { return w.Name == BindingWebhook })
	return i >= 0 && scopeOf(namespaces, "pods/binding", "bindings").apply(&config.Webhooks[i].Rules, &config.Webhooks[i].NamespaceSelector)
}
