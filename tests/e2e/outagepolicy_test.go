package e2e_test

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/controllers/outagepolicy"
	"berth.dev/berth/tests/internal/e2e"
)

// These test the webhook that stands in for the admission policy. Most are steps of outageFailsClosed.

func (u *tenant) backstopList() []string {
	u.Helper()
	var config admissionv1.ValidatingWebhookConfiguration
	u.Must(u.Client.Get(u.Ctx, client.ObjectKey{Name: api.Name}, &config))
	return outagepolicy.Covered(outagepolicy.Find(&config))
}

// awaitBackstop waits for the webhook to take, or not take, each namespace.
func (u *tenant) awaitBackstop(want map[string]bool) {
	u.Helper()
	u.Eventually("the list of namespaces", func() error {
		covered := u.backstopList()
		for namespace, listed := range want {
			if slices.Contains(covered, namespace) != listed {
				return fmt.Errorf("it is %q, want %v", covered, want)
			}
		}
		return nil
	})
}

// apiServerRestarts sees that a new API server refuses pods from its first moment, when it may still skip the admission policy.
func apiServerRestarts(u *tenant) {
	_, err := u.ControlPlane.Kubectl(u.Ctx, "apply", "--server-side", "-f", u.Manifests)
	u.Must(err)
	u.Must(u.ControlPlane.RestartAPIServer(u.Ctx))
	if err := u.try(podFrom("")); err == nil || !strings.Contains(err.Error(), unchecked) {
		u.refused(err, noAnswer, outagepolicy.Webhook)
	}
}

func (u *tenant) awaitBackstopRefusal() {
	u.Helper()
	u.Eventually("a refusal by "+outagepolicy.Webhook, func() error {
		if err := u.try(podFrom(""), client.DryRunAll); err == nil || !strings.Contains(err.Error(), outagepolicy.Webhook) {
			return errors.Join(errors.New("a pod gets another answer"), err)
		}
		return nil
	})
}

// listIsOverwritten has the webhook take every namespace, as a careless overlay might. Berth's own pods must still start.
func listIsOverwritten(plain *tenant) {
	patch := fmt.Appendf(nil, `{"webhooks": [{"name": %q, "namespaceSelector": null}]}`, outagepolicy.Webhook)
	plain.Must(plain.Client.Patch(plain.Ctx, manifest[admissionv1.ValidatingWebhookConfiguration]("metadata: {name: berth}"), client.RawPatch(types.StrategicMergePatchType, patch)))
	plain.awaitBackstopRefusal()
	plain.Must(plain.try(podFrom("metadata: {namespace: kube-system}"), client.DryRunAll))
	plain.Must(plain.try(plain.replicaPod(), client.DryRunAll))
}

// listIsEmptied takes the way out that docs/security.md gives, for a namespace that only Berth's list still guards.
func listIsEmptied(u *tenant) {
	emptyListOf(u.Scene, outagepolicy.Webhook)
	u.Eventually("a pod to be admitted", func() error { return u.try(podFrom(""), client.DryRunAll) })
}

// emptyListOf runs the command that docs/security.md gives for a webhook.
func emptyListOf(s *e2e.Scene, webhook string) {
	page, err := os.ReadFile("../../docs/security.md")
	s.Must(err)
	command := regexp.MustCompile(`kubectl patch (\S+) berth -p '(.*` + webhook + `.*)'`).FindStringSubmatch(string(page))
	if command == nil {
		s.Fatal("docs/security.md gives no way out")
	}
	_, err = s.ControlPlane.Kubectl(s.Ctx, "patch", command[1], api.Name, "-p", command[2])
	s.Must(err)
}
