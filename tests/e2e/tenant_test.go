package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/api"
	"berth.dev/berth/api/vpcresources/v1beta1"
	"berth.dev/berth/tests/internal/e2e"
)

// tenant is a Scene for the tests of enforcement, whose subject is the manifest: they write it out,
// and share the cluster's nodes. Groups are given by their number in the sandbox.
type tenant struct{ *e2e.Scene }

// together plays the scenes side by side, and returns when all have ended.
func together(t *testing.T, c *e2e.Cluster, name string, scenes map[string]func(*tenant)) {
	t.Run(name, func(t *testing.T) {
		for name, play := range scenes {
			c.PlayParallel(t, name, func(s *e2e.Scene) { play(&tenant{s}) })
		}
	})
}

// manifest reads the members of an object, in YAML's flow style.
func manifest[T any](format string, args ...any) *T {
	obj := new(T)
	if err := yaml.UnmarshalStrict(fmt.Appendf(nil, "{"+format+"}", args...), obj); err != nil {
		panic(err)
	}
	return obj
}

// podFrom completes a partial manifest.
func podFrom(format string, args ...any) *corev1.Pod {
	pod := manifest[corev1.Pod](format, args...)
	pod.GenerateName = "pod-"
	if len(pod.Spec.Containers) == 0 {
		pod.Spec.Containers = []corev1.Container{{Name: "app", Image: "app"}}
	}
	return pod
}

func mergePatch(format string, args ...any) client.Patch {
	return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))
}

// refused fails the test unless the error has all of these words.
func (u *tenant) refused(err error, words ...string) {
	u.Helper()
	if err == nil || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(err.Error(), word) }) {
		u.Errorf("got %v, want a refusal with %q", err, words)
	}
}

func (u *tenant) try(obj client.Object, opts ...client.CreateOption) error {
	if obj.GetNamespace() == "" {
		obj.SetNamespace(u.Namespace)
	}
	return u.Client.Create(u.Ctx, obj, opts...)
}

func (u *tenant) pod(format string, args ...any) *corev1.Pod {
	u.Helper()
	pod := podFrom(format, args...)
	u.Must(u.try(pod))
	return pod
}

func (u *tenant) patch(obj client.Object, format string, args ...any) {
	u.Helper()
	u.Must(u.Client.Patch(u.Ctx, obj, mergePatch(format, args...)))
}

func (u *tenant) policyFrom(selectors string, groups ...int) *v1beta1.SecurityGroupPolicy {
	return manifest[v1beta1.SecurityGroupPolicy]("metadata: {generateName: policy-, namespace: %s}, spec: {%s, securityGroups: {groupIds: [%s]}}", u.Namespace, selectors, u.Groups(groups...))
}

// addPolicy does not wait for Berth to see the policy.
func (u *tenant) addPolicy(selectors string, groups ...int) *v1beta1.SecurityGroupPolicy {
	u.Helper()
	policy := u.policyFrom(selectors, groups...)
	u.Must(u.try(policy))
	return policy
}

func (u *tenant) regroup(policy *v1beta1.SecurityGroupPolicy, groups ...int) {
	u.Helper()
	policy.Spec.SecurityGroups.GroupIDs = u.Groups(groups...)
	u.Must(u.Client.Update(u.Ctx, policy))
}

// selectAll adds a policy for every pod, and returns once every replica applies it.
func (u *tenant) selectAll(groups ...int) *v1beta1.SecurityGroupPolicy {
	u.Helper()
	policy := u.addPolicy("podSelector: {}", groups...)
	u.awaitStamp(podFrom(""), groups...)
	return policy
}

// awaitStamp returns once every replica would stamp the pod with these groups.
func (u *tenant) awaitStamp(pod *corev1.Pod, groups ...int) {
	u.Helper()
	u.awaitAnswer("/mutate-v1-pod", pod, `"`+u.Groups(groups...).String()+`"`)
}

// running waits for the pod to run, and brings it up to date.
func (u *tenant) running(pod *corev1.Pod) *corev1.Pod {
	u.Helper()
	u.Eventually("pod "+pod.Name+" to run", func() error {
		*pod = *u.current(pod)
		return e2e.Equal(pod.Status.Phase, corev1.PodRunning)
	})
	return pod
}

func (u *tenant) current(pod *corev1.Pod) *corev1.Pod {
	u.Helper()
	var current corev1.Pod
	u.Must(u.Client.Get(u.Ctx, client.ObjectKeyFromObject(pod), &current))
	return &current
}

func branchOf(pod *corev1.Pod) string {
	eni, _ := api.ParseBranchENI(pod.Annotations[api.PodENI.Annotation()])
	return eni.ID
}

// hasGroups asks the simulator.
func (u *tenant) hasGroups(pod *corev1.Pod, groups ...int) error {
	if eni, _ := u.EC2.ENI(branchOf(pod)); !u.Groups(groups...).Equal(eni.Groups) {
		return fmt.Errorf("pod %s has ENI %q with groups %v, want %v", pod.Name, eni.ID, eni.Groups, u.Groups(groups...))
	}
	return nil
}

// runsWith waits for a pod to run, with these groups and with one pod-eni in all, on its first container.
func (u *tenant) runsWith(pod *corev1.Pod, groups ...int) *corev1.Pod {
	u.Helper()
	u.Must(u.hasGroups(u.running(pod), groups...))
	for i, c := range pod.Spec.Containers {
		if limit := c.Resources.Limits[api.PodENI.Name()]; limit.Value() != int64(1-min(i, 1)) {
			u.Errorf("container %d of pod %s has the limits %v", i, pod.Name, c.Resources.Limits)
		}
	}
	return pod
}

// deploy returns once the Deployment's pods run. They are labelled app: NAME.
func (u *tenant) deploy(name string, replicas int) []*corev1.Pod {
	u.Helper()
	u.Deploy(name, int32(replicas))
	return u.Running(replicas, name)
}

// awaitApp returns once the app has just that many pods, each of them running and passing the check.
func (u *tenant) awaitApp(name string, replicas int, check func(*corev1.Pod) error) (pods []*corev1.Pod) {
	u.Helper()
	u.Eventually("the pods of "+name, func() error {
		var list corev1.PodList
		errs := []error{u.Client.List(u.Ctx, &list, client.InNamespace(u.Namespace), client.MatchingLabels{"app": name})}
		pods = nil
		for _, pod := range list.Items {
			if pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil {
				pods, errs = append(pods, &pod), append(errs, check(&pod))
			}
		}
		if len(pods) != replicas || len(list.Items) != replicas {
			errs = append(errs, fmt.Errorf("%d of %d pods of %s run, want %d", len(pods), len(list.Items), name, replicas))
		}
		return errors.Join(errs...)
	})
	return pods
}

func (u *tenant) events(reason string) []corev1.Event {
	u.Helper()
	var list corev1.EventList
	u.Must(u.Client.List(u.Ctx, &list, client.InNamespace(u.Namespace), client.MatchingFields{"reason": reason}))
	return list.Items
}

// awaitEvent waits for an event that has all of the words, on the pod or, if that is nil, on any.
func (u *tenant) awaitEvent(pod *corev1.Pod, reason string, words ...string) {
	u.Helper()
	u.Eventually("an event", func() error {
		var seen []string
		for _, e := range u.events(reason) {
			if pod != nil && e.InvolvedObject.UID != pod.UID {
				continue
			}
			if seen = append(seen, e.Message); !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(e.Message, word) }) {
				return nil
			}
		}
		return fmt.Errorf("no %s event has %q: there are %q", reason, words, seen)
	})
}

// identity is a client that RBAC lets do anything, and the warnings that it has been sent.
type identity struct {
	client.Client

	warnings string
}

func (i *identity) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	i.warnings += text + "\n"
}

func (u *tenant) as(name string) *identity {
	u.Helper()
	i, config := &identity{}, rest.CopyConfig(u.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: name, Groups: []string{"system:masters"}}
	config.WarningHandlerWithContext = i
	var err error
	i.Client, err = client.New(config, client.Options{Scheme: u.Client.Scheme(), Mapper: u.Client.RESTMapper()})
	u.Must(err)
	return i
}

// awaitWarning waits for a dry run of the policy to be admitted with a warning.
func (u *tenant) awaitWarning(policy *v1beta1.SecurityGroupPolicy, words string) {
	u.Helper()
	dev := u.as("dev")
	u.Eventually("a warning", func() error {
		if err := dev.Create(u.Ctx, policy.DeepCopy(), client.DryRunAll); err != nil || !strings.Contains(dev.warnings, words) {
			return errors.Join(err, fmt.Errorf("the warnings are %q, want %q", dev.warnings, words))
		}
		return nil
	})
}
