package e2e_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
)

const noAnswer, unchecked = "failed calling webhook", "Berth has not checked the pod"

func outageFailsClosed(u *tenant) {
	ctx, plain := u.Ctx, &tenant{u.Cluster.Scene(u.TB)}
	u.selectAll(0)
	victim, doomed, waiting := u.runsWith(u.pod(""), 0), u.runsWith(u.pod(""), 0), u.pod(unschedulable)
	// Not even a policy of their own holds back the pods that the cluster needs.
	for _, namespace := range []string{"kube-system", api.Namespace} {
		policy := u.policyFrom("podSelector: {matchLabels: {app: none}}", 0)
		policy.Namespace = namespace
		u.Must(u.try(policy))
	}
	former := &tenant{u.Cluster.Scene(u.TB)}
	formerPolicy := former.selectAll(0)
	u.awaitBackstop(map[string]bool{u.Namespace: true, former.Namespace: true, plain.Namespace: false, "kube-system": false, api.Namespace: false})
	u.Must(u.Replicas.Scale(ctx, 0))

	u.tryForgeries(victim, waiting, noAnswer)
	for _, key := range protectedAnnotations {
		u.refused(plain.try(podFrom("metadata: {annotations: {%s: forged}}", key)), noAnswer)
	}
	u.refused(u.try(copyOf(victim)), noAnswer)
	u.refused(u.try(podFrom("")), unchecked, "kubectl -n berth-system get pods")
	u.refused(u.try(podFrom("metadata: {labels: {%s: 'true'}}", api.CheckedLabel)), noAnswer)
	u.refused(plain.try(podFrom("spec: {os: {name: windows}}")), noAnswer)
	u.Must(u.try(bindingOf(waiting, "linux-0")))
	u.Must(u.Client.Delete(ctx, doomed))
	u.Must(u.try(u.policyFrom("podSelector: {matchLabels: {app: none}}", 1)))
	apiServerRestarts(u)
	everyNodeRestarts(u, plain)
	u.Must(u.Client.Delete(ctx, formerPolicy))
	former.awaitBackstopRefusal()
	listIsOverwritten(plain)
	listIsEmptied(former)
	if held := u.current(doomed).Finalizers; !slices.Contains(held, api.PodFinalizer) {
		u.Errorf("the deleted pod has the finalizers %v", held)
	}

	startWithoutPolicies(u)
	u.runsWith(waiting, 0)
	u.Gone(doomed)
	u.runsWith(u.pod(""), 0)
	u.awaitBackstop(map[string]bool{u.Namespace: true, former.Namespace: false})
}

// everyNodeRestarts sees that Berth, the CNI and other pods can start with no help from Berth.
func everyNodeRestarts(u, plain *tenant) {
	ctx := u.Ctx
	var nodes corev1.NodeList
	u.Must(u.Client.List(ctx, &nodes))
	for _, node := range nodes.Items {
		u.Must(u.Kubelet.RestartNode(ctx, node.Name))
	}
	replica := u.replicaPod()
	u.Must(u.try(replica))
	for _, pod := range []*corev1.Pod{
		replica,
		u.pod("metadata: {namespace: kube-system}, spec: {hostNetwork: true, nodeName: linux-0}"),
		u.pod("metadata: {namespace: kube-system}"),
		u.pod("spec: {hostNetwork: true}"),
		plain.pod(""),
	} {
		u.running(pod)
	}
}

func (u *tenant) replicaPod() *corev1.Pod {
	u.Helper()
	var berth appsv1.Deployment
	u.Must(u.Client.Get(u.Ctx, client.ObjectKey{Namespace: api.Namespace, Name: api.Name}, &berth))
	pod := &corev1.Pod{Spec: berth.Spec.Template.Spec}
	pod.Namespace, pod.GenerateName = api.Namespace, "restarted-"
	return pod
}

// startWithoutPolicies brings a replica back, and keeps its first list of policies from it for a moment.
func startWithoutPolicies(u *tenant) {
	ctx := u.Ctx
	var role rbacv1.ClusterRole
	u.Must(u.Client.Get(ctx, client.ObjectKey{Name: api.Name}, &role))
	rules := role.Rules
	role.Rules = slices.DeleteFunc(slices.Clone(rules), func(r rbacv1.PolicyRule) bool { return slices.Contains(r.Resources, "securitygrouppolicies") })
	u.Must(u.Client.Update(ctx, &role))
	started := make(chan error, 1)
	go func() { started <- u.Replicas.Scale(ctx, 1) }()

	probe := func(check string) (int, error) {
		reply, err := http.Get(u.Replicas.List()[0].Health + "/readyz" + check)
		if err != nil {
			return 0, err
		}
		return reply.StatusCode, reply.Body.Close()
	}
	u.Eventually("every other cache to fill", func() error {
		if len(u.Replicas.List()) == 0 {
			return errors.New("no replica has started")
		}
		for _, check := range []string{"/certificate", "/cluster", "/settings", "/ledger"} {
			if status, err := probe(check); status != http.StatusOK {
				return errors.Join(err, fmt.Errorf("%s answers %d", check, status))
			}
		}
		return nil
	})
	if status, err := probe(""); status != http.StatusInternalServerError {
		u.Errorf("with no list of policies, readiness is %d, %v", status, err)
	}
	status, answer, err := u.ask(u.Replicas.List()[0], "/mutate-v1-pod", []byte(`{"spec":{"containers":[{}]}}`))
	if status != http.StatusServiceUnavailable || !strings.Contains(string(answer), "not ready") {
		u.Errorf("with no list of policies, a review gets %d: %s, %v", status, answer, err)
	}

	role.Rules = rules
	u.Must(u.Client.Update(ctx, &role))
	u.Must(<-started)
}
