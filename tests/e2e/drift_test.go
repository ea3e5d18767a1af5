package e2e_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
)

const driftEvent, evictionEvent = "SecurityGroupDrift", "DriftEviction"

// awaitMetric waits for one of the leader's samples to be above zero.
func (u *tenant) awaitMetric(sample string) {
	u.Helper()
	positive := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(sample) + ` [1-9]`)
	u.Eventually("a metric", func() error {
		leader, err := u.Replicas.Leader(u.Ctx)
		u.Must(err)
		reply, err := http.Get(leader.Metrics + "/metrics")
		u.Must(err)
		defer func() { _ = reply.Body.Close() }()
		if page, err := io.ReadAll(reply.Body); !positive.Match(page) {
			return errors.Join(err, errors.New(sample+" is not above zero"))
		}
		return nil
	})
}

// untouched fails unless the pods still run as they were read.
func (u *tenant) untouched(pods ...*corev1.Pod) {
	u.Helper()
	for _, was := range pods {
		if is := u.current(was); is.ResourceVersion != was.ResourceVersion {
			u.Errorf("pod %s has changed from %v to %v", was.Name, was.ObjectMeta, is.ObjectMeta)
		}
	}
}

func driftIsReported(u *tenant) {
	older := u.pod("")
	policy, began := u.addPolicy("podSelector: {}", 0), time.Now()
	u.awaitEvent(older, driftEvent, "NoGroups", policy.Name, u.Groups(0).String(), "create it again")
	u.Logf("reported %s after the policy", time.Since(began).Round(time.Millisecond))
	u.awaitMetric(`berth_drifted_pods{cause="NoGroups"}`)

	u.awaitStamp(podFrom(""), 0)
	pod := u.runsWith(u.pod(""), 0)
	u.regroup(policy, 1)
	u.awaitEvent(pod, driftEvent, "PolicyChanged", "should have groups "+u.Groups(1).String(), "has "+u.Groups(0).String())
	u.Must(u.Client.Delete(u.Ctx, policy))
	u.awaitEvent(pod, driftEvent, "Unselected")
	u.Must(u.hasGroups(pod, 0))
}

func driftOfLabelsAndInEC2(u *tenant) {
	u.selectAll(0)
	u.addPolicy("podSelector: {matchLabels: {role: web}}", 1)
	u.addPolicy("serviceAccountSelector: {matchLabels: {role: db}}", 2)
	account := manifest[corev1.ServiceAccount]("metadata: {name: own}")
	u.Must(u.try(account))
	relabelled, promoted, edited := u.pod(""), u.pod("spec: {serviceAccountName: own}"), u.pod("")

	u.patch(u.runsWith(relabelled, 0), `{"metadata":{"labels":{"role":"web"}}}`)
	u.awaitEvent(relabelled, driftEvent, "PolicyChanged", u.Groups(0, 1).String())
	u.runsWith(promoted, 0)
	u.patch(account, `{"metadata":{"labels":{"role":"db"}}}`)
	u.awaitEvent(promoted, driftEvent, "PolicyChanged", u.Groups(0, 2).String())
	u.Must(u.EC2.SetENIGroups(branchOf(u.runsWith(edited, 0)), u.Groups(9)...))
	u.awaitEvent(edited, driftEvent, "ChangedInEC2", "EC2 shows "+u.Groups(9).String())
	for _, event := range u.events(driftEvent) {
		if event.Count != 1 {
			u.Errorf("%q was reported %d times", event.Message, event.Count)
		}
	}
}

func updateFollowsAPolicy(u *tenant) {
	policy := u.selectAll(10)
	pod := u.runsWith(u.pod(""), 10)
	eni := branchOf(pod)
	u.regroup(policy, 10, 11)
	u.awaitEvent(pod, "SecurityGroupsUpdated", eni)
	if stamp := u.current(pod).Annotations[api.GroupsAnnotation]; stamp != u.Groups(10, 11).String() {
		u.Errorf("the stamp is %s", stamp)
	}
	u.Must(u.hasGroups(pod, 10, 11))
	if !slices.ContainsFunc(u.Slots(), func(s v1alpha1.Slot) bool {
		return s.Status.Interface == eni && s.Status.SingleUse && s.Status.Branch.Regrouped.Equal(u.Groups(10, 11))
	}) {
		u.Errorf("no Slot records the change to %s", eni)
	}

	u.Delete(pod)
	u.Eventually("the ENI to be retired", func() error {
		if _, exists := u.EC2.ENI(eni); exists {
			return fmt.Errorf("ENI %s has outlived its pod", eni)
		}
		return nil
	})
	if reports := u.events(driftEvent); len(reports) != 1 {
		u.Errorf("Berth took its own change for drift: %v", reports)
	}
}

func updateUndoesTheConsole(u *tenant) {
	u.selectAll(12)
	pod := u.runsWith(u.pod(""), 12)
	u.Must(u.EC2.SetENIGroups(branchOf(pod), u.Groups(13)...))
	u.Eventually("the groups to be put back", func() error { return u.hasGroups(pod, 12) })
	u.awaitMetric(`berth_drift_actions_total{action="update",result="done"}`)
}

// The witness drifts last, and findings are dealt with oldest first. So once it has been, the others have been passed over.
func updateOnlyReports(u *tenant) {
	older := u.running(u.pod("metadata: {labels: {app: witness}}"))
	pruned, kept := u.addPolicy("podSelector: {matchLabels: {app: pruned}}", 14), u.addPolicy("podSelector: {matchLabels: {app: witness}}", 15)
	u.awaitStamp(older.DeepCopy(), 15)
	orphan, witness := u.pod("metadata: {labels: {app: pruned}}"), u.pod("metadata: {labels: {app: witness}}")
	u.runsWith(orphan, 14)
	u.runsWith(witness, 15)
	u.Must(u.Client.Delete(u.Ctx, pruned))
	u.regroup(kept, 16)
	u.awaitEvent(orphan, driftEvent, "Unselected", "only reported")
	u.awaitEvent(older, driftEvent, "no ENI that Berth owns")
	u.Eventually("the witness to be updated", func() error { return u.hasGroups(witness, 16) })
	u.Must(u.hasGroups(orphan, 14))
	u.untouched(older, orphan)
}

func evictReplacesAnOlderPod(u *tenant) {
	u.deploy("web", 2)
	u.addPolicy("podSelector: {}", 0)
	u.awaitApp("web", 2, func(pod *corev1.Pod) error { return u.hasGroups(pod, 0) })
	u.awaitEvent(nil, evictionEvent, u.Groups(0).String())
}

func evictHonoursABudget(u *tenant) {
	budget := manifest[policyv1.PodDisruptionBudget]("metadata: {name: web}, spec: {maxUnavailable: 0, selector: {matchLabels: {app: web}}}")
	u.Must(u.try(budget))
	pods := u.deploy("web", 1)
	u.addPolicy("podSelector: {}", 1)
	u.awaitEvent(pods[0], driftEvent, "disruption budget")
	u.untouched(pods...)
	u.Must(u.Client.Delete(u.Ctx, budget))
	u.awaitApp("web", 1, func(pod *corev1.Pod) error { return u.hasGroups(pod, 1) })
}

func evictOnlyReports(u *tenant) {
	pruned := u.addPolicy("podSelector: {matchLabels: {app: pruned}}", 2)
	u.awaitStamp(podFrom("metadata: {labels: {app: pruned}}"), 2)
	orphan, mistyped, bare := u.deploy("pruned", 1)[0], u.deploy("mistyped", 1)[0], u.running(u.pod("metadata: {labels: {role: bare}}"))
	u.deploy("witness", 1)

	u.Must(u.Client.Delete(u.Ctx, pruned))
	policy := u.policyFrom("podSelector: {matchLabels: {app: mistyped}}")
	policy.Spec.SecurityGroups.GroupIDs = []string{absentGroup}
	u.Must(u.try(policy))
	u.addPolicy("podSelector: {matchLabels: {role: bare}}", 2)
	u.awaitEvent(orphan, driftEvent, "only reported", "never moves a pod to its node's groups")
	u.awaitEvent(mistyped, driftEvent, "only reported", "the VPC has no group "+absentGroup)
	u.awaitEvent(bare, driftEvent, "only reported", "would replace it")

	u.addPolicy("podSelector: {matchLabels: {app: witness}}", 2)
	u.awaitApp("witness", 1, func(pod *corev1.Pod) error { return u.hasGroups(pod, 2) })
	u.untouched(orphan, mistyped, bare)
}

// Here each pod gets its label only once it runs, too late for admission.
func evictStopsWhenItIsNoUse(u *tenant) {
	label := func(pods []*corev1.Pod) {
		for _, pod := range pods {
			u.patch(pod, `{"metadata":{"labels":{"role":"late"}}}`)
		}
	}
	u.addPolicy("podSelector: {matchLabels: {role: late}}", 3)
	first := u.deploy("web", 1)
	label(first)
	second := u.awaitApp("web", 1, func(pod *corev1.Pod) error {
		if pod.UID == first[0].UID {
			return errors.New("the pod has not been replaced")
		}
		return nil
	})
	label(second)
	u.awaitEvent(second[0], driftEvent, "has drifted in the same way")
}
