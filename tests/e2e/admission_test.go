package e2e_test

import (
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	"berth.dev/berth/api/vpcresources/v1beta1"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

const absentGroup = "sg-0000000000000dead"

func sidecarDoesNoHarm(order string) func(*tenant) {
	return func(u *tenant) {
		u.selectAll(1)
		u.neighbour(order, "CREATE", putSidecarFirst)
		for _, pod := range []*corev1.Pod{u.pod(""), u.pod("spec: {nodeName: linux-1}")} {
			if first := u.runsWith(pod, 1).Spec.Containers[0].Name; first != "sidecar" {
				u.Errorf("the first container is %s", first)
			}
		}
	}
}

func accountAndAtOnceItsPod(u *tenant) {
	both := func(name string) *corev1.Pod {
		u.Must(u.try(manifest[corev1.ServiceAccount]("metadata: {name: %s, labels: {role: db}}", name)))
		return u.pod("spec: {serviceAccountName: %s}", name)
	}
	if pod := u.running(both("first")); api.PodENI.RequestedBy(pod) {
		u.Error("a pod that no policy selects requests an ENI")
	}
	u.addPolicy("serviceAccountSelector: {matchLabels: {role: db}}", 2)
	u.awaitStamp(podFrom("spec: {serviceAccountName: first}"), 2)
	u.runsWith(both("second"), 2)
}

// The API server would drop such a field, so this goes straight to a replica.
func unknownFieldIsLeftAlone(u *tenant) {
	u.selectAll(0)
	pod := []byte(`{"metadata":{"future":1},"spec":{"future":[2],"containers":[{"name":"a","resources":{"future":3}}]}}`)
	_, answer, err := u.ask(u.Replicas.List()[0], "/mutate-v1-pod", pod)
	u.Must(err)
	patch, err := jsonpatch.DecodePatch(answer)
	u.Must(err)
	patched, err := patch.Apply(pod)
	u.Must(err)
	for _, want := range []string{`"future":1`, `"future":[2]`, `"future":3`, string(api.PodENI), api.PodFinalizer} {
		if !strings.Contains(string(patched), want) {
			u.Errorf("%s lacks %s", patched, want)
		}
	}
}

func unionOfPolicies(u *tenant) {
	const web = "metadata: {labels: {app: web}}"
	u.selectAll(0, 1)
	u.addPolicy("podSelector: {matchLabels: {app: web}}", 1, 2)
	u.awaitStamp(podFrom(web), 0, 1, 2)
	u.runsWith(u.pod(web), 0, 1, 2)
}

// Package webhooks has the case of a watch that is held back.
func policyAndAtOnceAPod(u *tenant) {
	for _, app := range []string{"first", "second"} {
		u.addPolicy("podSelector: {matchLabels: {app: "+app+"}}", 3)
		pod := podFrom("metadata: {labels: {app: %s}}", app)
		switch err := u.try(pod); {
		case err != nil:
			u.refused(err, "ry again")
		case api.PodENI.RequestedBy(pod):
			u.runsWith(pod, 3)
		default:
			u.awaitEvent(pod, driftEvent, "NoGroups")
		}
	}
}

func groupsByName(u *tenant) {
	named := func(names string) *v1beta1.SecurityGroupPolicy {
		return manifest[v1beta1.SecurityGroupPolicy]("metadata: {name: named, namespace: %s, annotations: {%s: '%s'}}, spec: {podSelector: {}}", u.Namespace, api.GroupNamesAnnotation, names)
	}
	policy := u.policyFrom("podSelector: {}")
	policy.Spec.SecurityGroups.GroupIDs = []string{"group-4"}
	u.refused(u.try(policy), `"group-4" is not a security group ID`, api.GroupNamesAnnotation)
	policy.Spec.SecurityGroups.GroupIDs = []string{absentGroup}
	u.awaitWarning(policy, absentGroup+" does not exist in the VPC")

	u.awaitWarning(named("group-4, not yet"), `"not yet"`)
	u.Must(u.try(named("group-4, not yet")))
	u.awaitAnswer("/validate-v1-pod", podFrom(""), "UnknownGroup")
	u.refused(u.try(podFrom("")), "policy named", `"not yet"`, "create the group")

	group, err := u.EC2.AddGroup("not yet")
	u.Must(err)
	want := api.NewGroupSet(u.Info.SecurityGroups[4], group.ID)
	u.awaitAnswer("/mutate-v1-pod", podFrom(""), want.String())
	if eni, _ := u.EC2.ENI(branchOf(u.running(u.pod("")))); !want.Equal(eni.Groups) {
		u.Errorf("the ENI has groups %v, want %v", eni.Groups, want)
	}
}

func webhookThatBreaksPatches(u *tenant) {
	u.selectAll(0)
	u.neighbour(afterBerth, "UPDATE", putSidecarFirst)
	// Its node is yet to register, so the pod is deferred.
	pod := u.pod("spec: {nodeName: late}")
	u.refused(u.Client.Patch(u.Ctx, pod, mergePatch(`{"metadata":{"labels":{"a":"b"}}}`)), "may not add or remove containers")
	_, err := u.AddNode(u.Ctx, sandbox.Node{Name: "late"})
	u.Must(err)
	u.Delete(u.runsWith(pod, 0))
}

func denialsGiveCauseAndFix(u *tenant) {
	ctx := u.Ctx
	first := u.selectAll(0, 1, 2)
	u.refused(u.try(u.policyFrom("podSelector: {matchExpressions: [{key: a, operator: Is}]}", 0)), "spec.podSelector is invalid", "write it as")
	u.awaitWarning(u.policyFrom("podSelector: null", 0), "can match no pod")

	const fargate = "metadata: {labels: {" + api.FargateProfileLabel + ": p}}, "
	u.refused(u.try(podFrom(fargate+"spec: {nodeName: linux-0}")), "not a Fargate node", "without the label")
	pod := u.pod(fargate + unschedulable)
	u.refused(u.try(bindingOf(pod, "linux-0")), "not a Fargate node", "without the label")

	const many = "metadata: {labels: {app: many}}"
	second := u.addPolicy("podSelector: {matchLabels: {app: many}}", 3, 4, 5)
	u.awaitAnswer("/validate-v1-pod", podFrom(many), "TooManyGroups")
	u.refused(u.try(podFrom(many)), first.Name, second.Name, "max-groups is 5", "name fewer groups")

	u.patch(manifest[corev1.Namespace]("metadata: {name: %s}", u.Namespace), `{"metadata":{"annotations":{%q:"group-0, %s"}}}`, api.AllowedGroupsAnnotation, u.Groups(1))
	u.awaitAnswer("/validate-v1-pod", podFrom(""), "GroupNotAllowed")
	u.refused(u.try(podFrom("")), first.Name, "names "+u.Groups(2).String()+",", "change the policy")
	u.refused(u.try(u.policyFrom("podSelector: {}", 6)), u.Groups(6).String(), api.AllowedGroupsAnnotation)

	cni, node := u.as("system:serviceaccount:kube-system:aws-node"), manifest[corev1.Node]("metadata: {name: linux-0}")
	u.refused(cni.Patch(ctx, node, mergePatch(`{"spec":{"unschedulable":true}}`), client.DryRunAll), "spec.unschedulable", "another identity")
	u.Must(cni.Patch(ctx, node, mergePatch(`{"metadata":{"labels":{%q:"true"}}}`, api.TrunkLabel), client.DryRunAll))
}

func warnAdmits(u *tenant) {
	u.patch(manifest[corev1.Namespace]("metadata: {name: %s}", u.Namespace), `{"metadata":{"annotations":{%q:""}}}`, api.AllowedGroupsAnnotation)
	u.awaitAnswer("/validate-securitygrouppolicy", u.policyFrom("podSelector: {}", 7), "not enforced here")
	u.selectAll(7)
	dev, pod := u.as("dev"), podFrom("metadata: {namespace: %s}", u.Namespace)
	if u.Must(dev.Create(u.Ctx, pod)); !strings.Contains(dev.warnings, "GroupNotAllowed") {
		u.Errorf("the warnings are %q", dev.warnings)
	}
	u.awaitEvent(u.runsWith(pod, 7), "PolicyNotEnforced", "GroupNotAllowed")
	u.awaitEvent(pod, driftEvent, "Forbidden")
	u.refused(dev.Patch(u.Ctx, pod, mergePatch(`{"metadata":{"annotations":{%q:null}}}`, api.PodENI)), "is protected")
	u.Eventually("no namespace to be listed", func() error { return e2e.Equal(len(u.backstopList()), 0) })
}
