package bench

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/tests/bench/internal/report"
	"berth.dev/berth/tests/ec2sim"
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
