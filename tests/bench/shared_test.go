package bench

import (
	"fmt"
	"maps"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/lanes"
	"berth.dev/berth/tests/bench/internal/report"
	"berth.dev/berth/tests/ec2sim"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

func withSharedENIs(o *sandbox.Options) { o.Overlay = "eks-shared" }

func coldShared(b *testing.B) {
	if !wanted("cold-shared") {
		return
	}
	s := start(b, withSharedENIs).Scene(b)
	s.EC2.SetTrunksAllowed(false)
	s.EC2.SetDelays(ec2sim.Delays{Attach: 3 * time.Second})
	withNodesIn(s, ec2sim.SubnetSpec{PrefixLen: 19}, batchNodes, sandbox.Node{})
	apps, pods := []string{"web", "batch"}, make([]*corev1.Pod, sized(1000))
	_, before := ec2Calls(s)
	for i, app := range apps {
		s.SharedPolicy(app, s.Groups(i))
	}
	for i := range pods {
		pods[i] = s.NewPod(apps[i%len(apps)], typical)
		pods[i].Spec.Containers[0].Resources.Requests = nil // A node fits only 63 typical pods.
	}
	progress("Starting pods on shared ENIs of cold nodes")
	wait := profiling(s, "cold-shared", 20*time.Second)
	took := timeUntil(s, running, pods...)
	wait()
	quiet(s, apiWrites)
	mustHave(s, len(pods), api.SharedIP)
	_, after := ec2Calls(s)
	floor, perPod := associationFloor(len(pods)), float64(after-before)/float64(len(pods))
	record("cold-shared", report.Row{
		Work: "1,000 pods of 2 sets on 10 cold nodes, shared ENIs", Target: "≥ 5× quicker than EC2's floor for branch ENIs; < 0.1 EC2 writes a pod",
		Met:      report.Ratio(floor, took) >= 5 && perPod < 0.1,
		Measured: fmt.Sprintf("**%.1f×** quicker (%s against %s); **%.3f** EC2 writes a pod", report.Ratio(floor, took), report.Time(took), report.Time(floor), perPod),
	})
}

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
	var batches, unrelated [4]scheduled
	for i, option := range []func(int) e2e.PodOption{asPlain, inLane, inLaneOfSet, inBareLane} {
		ok := b.Run([]string{"plain", "lanes", "own-set", "required"}[i], func(b *testing.B) {
			progress("Scheduling %s", b.Name())
			s := start(b, func(o *sandbox.Options) { o.NoBerth = true }).Scene(b)
			for range sized(500) {
				s.Launch(sandbox.Node{MaxPods: 110})
			}
			quiet(s, apiWrites)
			batches[i] = schedule(s, sized(5000), option)
			quiet(s, apiWrites)
			unrelated[i] = schedule(s, sized(1000), asPlain)
		})
		if !ok {
			return
		}
	}
	record("lanes", report.Row{
		Work: "Scheduling 5,000 pods of 20 sets with lanes on 500 nodes", Target: "≥ 0.6× the rate of plain pods",
		Met: report.Ratio(batches[0].took, batches[1].took) >= 0.6, Measured: batches[1].against(batches[0]),
	})
	record("lanes", report.Row{Work: "With only the required anti-affinity and the preference for their own set", Measured: batches[2].against(batches[0])})
	record("lanes", report.Row{Work: "With only the required anti-affinity", Measured: batches[3].against(batches[0])})
	record("lanes", report.Row{Work: "Then 1,000 unrelated pods, against the same after plain pods", Measured: unrelated[1].against(unrelated[0])})
}

func schedule(s *e2e.Scene, count int, option func(number int) e2e.PodOption) scheduled {
	pods := make([]*corev1.Pod, count)
	for i := range pods {
		pods[i] = s.NewPod("web", typical, option(i))
	}
	before := processOf(s, s.ControlPlane.SchedulerPID()).CPU
	took := timeUntil(s, bound, pods...)
	return scheduled{took, (processOf(s, s.ControlPlane.SchedulerPID()).CPU - before) / time.Duration(count)}
}

func asPlain(int) e2e.PodOption { return func(*corev1.Pod) {} }

// inLane gives a pod the labels and affinity that admission would, for one of 20 sets in two lanes.
func inLane(number int) e2e.PodOption {
	return func(pod *corev1.Pod) { place(pod, lanes.Place{Lane: number % 2, Set: "set" + strconv.Itoa(number%20)}) }
}

// inLaneOfSet leaves out the term that avoids a node with a fault.
func inLaneOfSet(number int) e2e.PodOption {
	return func(pod *corev1.Pod) {
		inLane(number)(pod)
		pod.Spec.Affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution = nil
	}
}

// inBareLane leaves only the term that keeps a node to its number of sets.
func inBareLane(number int) e2e.PodOption {
	return func(pod *corev1.Pod) {
		inLaneOfSet(number)(pod)
		pod.Spec.Affinity.PodAffinity = nil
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
