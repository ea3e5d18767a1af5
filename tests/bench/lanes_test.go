package bench

import (
	"fmt"
	"maps"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/lanes"
	"berth.dev/berth/tests/bench/internal/report"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

// scheduled is what binding a batch of pods took.
type scheduled struct {
	took time.Duration
	// cpu is the scheduler's, for each pod.
	cpu time.Duration
}

func (got scheduled) against(plain scheduled) string {
	return fmt.Sprintf("**%.2f×** the rate (%s against %s); %s of the scheduler's CPU a pod against %s",
		report.Ratio(plain.took, got.took), report.Time(got.took), report.Time(plain.took), report.Time(got.cpu), report.Time(plain.cpu))
}

// laneCosts runs without Berth, because 500 cold nodes would make it a measure of EC2's rate limit.
func laneCosts(b *testing.B) {
	if !wanted("lanes") {
		return
	}
	clusters := make([]*e2e.Scene, 3)
	for i := range clusters {
		clusters[i] = start(b, func(o *sandbox.Options) { o.NoBerth = true }).Scene(b)
		for range sized(500) {
			clusters[i].Launch(sandbox.Node{MaxPods: 110})
		}
	}
	for _, s := range clusters {
		quiet(s, apiWrites)
	}
	progress("Scheduling pods with and without lanes")
	batches := scheduleInTurns(clusters, sized(5000), asPlain, inLane, inBareLane)
	unrelated := scheduleInTurns(clusters[:2], sized(1000), asPlain, asPlain)
	record("lanes", report.Row{
		Work: "Scheduling 5,000 pods of 20 sets with lanes on 500 nodes", Target: "≥ 0.6× the rate of plain pods",
		Met: report.Ratio(batches[0].took, batches[1].took) >= 0.6, Measured: batches[1].against(batches[0]),
	})
	record("lanes", report.Row{Work: "Its floor: with only the required anti-affinity", Measured: batches[2].against(batches[0])})
	record("lanes", report.Row{Work: "Then 1,000 unrelated pods, against the same after plain pods", Measured: unrelated[1].against(unrelated[0])})
}

// scheduleInTurns gives each cluster so many pods, with its own option. The scheduler's time for affinity
// varies twofold with the machine's state, so the clusters take turns and meet the same states.
func scheduleInTurns(clusters []*e2e.Scene, count int, options ...func(number int) e2e.PodOption) []scheduled {
	total, batch := make([]scheduled, len(clusters)), sized(500)
	for first := 0; first < count; first += batch {
		for i, s := range clusters {
			pods := make([]*corev1.Pod, batch)
			for n := range pods {
				pods[n] = s.NewPod("web", typical, options[i](first+n))
			}
			before := processOf(s, s.ControlPlane.SchedulerPID()).CPU
			total[i].took += timeUntil(s, bound, pods...)
			total[i].cpu += (processOf(s, s.ControlPlane.SchedulerPID()).CPU - before) / time.Duration(count)
			quiet(s, apiWrites)
		}
	}
	return total
}

func asPlain(int) e2e.PodOption { return func(*corev1.Pod) {} }

// inLane gives a pod the labels and affinity that admission would, for one of 20 sets in two lanes.
func inLane(number int) e2e.PodOption {
	return func(pod *corev1.Pod) { place(pod, lanes.Place{Lane: number % 2, Set: "set" + strconv.Itoa(number%20)}) }
}

// inBareLane leaves only the term that keeps a node to its number of sets.
func inBareLane(number int) e2e.PodOption {
	return func(pod *corev1.Pod) {
		inLane(number)(pod)
		pod.Spec.Affinity.PodAffinity, pod.Spec.Affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution = nil, nil
	}
}

func place(pod *corev1.Pod, at lanes.Place) {
	rules := at.Rules()
	maps.Copy(pod.Labels, at.Labels())
	pod.Spec.Affinity = &corev1.Affinity{
		PodAffinity: &corev1.PodAffinity{PreferredDuringSchedulingIgnoredDuringExecution: rules.Preferred},
		PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: rules.Forbidden, PreferredDuringSchedulingIgnoredDuringExecution: rules.Avoided,
		},
	}
}
