package chaos

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	noisyNamespace = "noisy"
	missingGroup   = "sg-0123456789abcdef0"
	// The noisy tenant's apps. The policy of the first names missingGroup.
	brokenApp, validApp = 0, 1
	// These size the flood. At its largest it is twice what the nodes can carry.
	livesPerBrokenPod, maxBrokenPods = 3, 200
	// brokenPerValidPod mixes in pods that can be served.
	brokenPerValidPod = 8
)

// addNoisyTenant makes its namespace and policies.
func (r *Run) addNoisyTenant(ctx context.Context) error {
	errs := []error{r.sb.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: noisyNamespace}})}
	for app, group := range map[int]string{brokenApp: missingGroup, validApp: r.sb.Info.SecurityGroups[apps*groupsPerApp]} {
		p, spec := r.newPolicy(metav1.ObjectMeta{Namespace: noisyNamespace, Name: appName(app)})
		spec.PodSelector, spec.SecurityGroups.GroupIDs = &metav1.LabelSelector{MatchLabels: map[string]string{"app": appName(app)}}, []string{group}
		errs = append(errs, r.sb.Client.Create(ctx, p))
	}
	return errors.Join(errs...)
}

// flood fills the noisy namespace with pods that can never be served, and some that can. They stay
// for f.Lasts, and then until the valid ones and a new pod of each of the other tenant's apps have run.
func (r *Run) flood(ctx context.Context, f Fault) error {
	var all, awaited []*corev1.Pod
	add := func(namespace string, app int) error {
		pod := Life{Ending: Succeeds, App: app}.pod(0)
		pod.Namespace, pod.Name, pod.Labels[lifeLabel] = namespace, fmt.Sprintf("flood-%d-%d", f.At, len(all)), "none"
		if all = append(all, pod); namespace != noisyNamespace || app == validApp {
			awaited = append(awaited, pod)
		}
		return persist(ctx, "creating pod "+pod.Name, func() error { return r.store(ctx, pod) })
	}
	for i := range min(len(r.Plan.Lives)/livesPerBrokenPod, maxBrokenPods) {
		err := add(noisyNamespace, brokenApp)
		if err == nil && i%brokenPerValidPod == 0 {
			err = add(noisyNamespace, validApp)
		}
		if err != nil {
			return err
		}
	}
	if err := sleep(ctx, f.Lasts); err != nil {
		return err
	}
	for app := range apps {
		if err := add(namespace, app); err != nil {
			return err
		}
	}
	for _, pod := range awaited {
		if err := r.await(ctx, pod, corev1.PodSucceeded); err != nil {
			return err
		}
	}
	for _, pod := range all {
		if err := persist(ctx, "deleting pod "+pod.Name, func() error { return r.delete(ctx, pod) }); err != nil {
			return err
		}
	}
	return nil
}
