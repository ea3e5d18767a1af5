package bench

import (
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	autoscaling "berth.dev/berth/api/autoscaling/v1"
	"berth.dev/berth/tests/bench/internal/report"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

const (
	batchNodes               = 10
	warmRounds, bookedRounds = 5, 3
	// refill is how long EC2's slowest bucket takes to make up for setting nodes up.
	refill = 5 * time.Second
)

func batchSize() int { return sized(200) }

// batch returns pods for the nodes of s, in the namespace of in.
func batch(s, in *e2e.Scene, options ...e2e.PodOption) []*corev1.Pod {
	pods := make([]*corev1.Pod, batchSize())
	for i := range pods {
		pods[i] = s.NewPod("web", append(options, typical)...)
		pods[i].Namespace = in.Namespace
	}
	return pods
}

func cold(s *e2e.Scene) {
	progress("Starting pods on cold nodes")
	time.Sleep(refill)
	var (
		probing sync.WaitGroup
		probes  report.Sample
	)
	unrelated, done := beside(s, "unrelated"), make(chan struct{})
	probing.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(time.Second / 2):
			}
			pod := s.NewPod("unrelated")
			pod.Namespace = unrelated.Namespace
			probes = append(probes, timeUntil(unrelated, bound, pod))
		}
	})
	stop := sync.OnceFunc(func() { close(done); probing.Wait() })
	defer stop()
	took := timeUntil(s, running, batch(s, s)...)
	stop()
	mustHave(s, batchSize(), api.PodENI)
	deletePods(unrelated)

	// Associations come in a burst of 50, and then 5 a second.
	floor := max(time.Duration(batchSize()-50)*time.Second/5, time.Second)
	ratio, slowest := report.Ratio(took, floor), probes.Quantile(1)
	record("cold", report.Row{
		Work: "200 pods on 10 cold nodes", Target: "≤ 1.15× EC2's floor; an unrelated pod binds in < 5 s", Met: ratio <= 1.15 && slowest < 5*time.Second,
		Measured: fmt.Sprintf("%s; the slowest of %d unrelated pods %s", report.Against(took, floor), len(probes), report.Time(slowest)),
	})
}

// race times one batch with Berth and one without, and lets the other side go first in the next round.
type race struct {
	plain              *e2e.Scene
	with, bare         report.Sample
	asked, ready, lost float64
	cpu                time.Duration
}

func (r *race) round(name string, s *e2e.Scene, options ...e2e.PodOption) {
	plainSide := len(r.with) % 2
	for side := range 2 {
		quiet(s, apiWrites)
		if side == plainSide {
			r.bare = append(r.bare, timeUntil(r.plain, running, batch(s, r.plain)...))
			deletePods(r.plain)
			continue
		}
		before, cpu, wait := berthMetrics(s), usageOf(s).cpu, profiling(s, name, 4*time.Second)
		r.with = append(r.with, timeUntil(s, running, batch(s, s, options...)...))
		r.cpu += usageOf(s).cpu - cpu
		wait()
		after := berthMetrics(s)
		r.asked += after.Since(before, "berth_answers_total")
		r.ready += after.Since(before, "berth_answers_total", served, `source="node"`)
		r.lost += after.Since(before, "rest_client_requests_total", `code="409"`)
		mustHave(s, batchSize(), api.PodENI)
		deletePods(s)
	}
}

func (r *race) record(name, work string) {
	progress("Rounds with Berth %v, without %v; for each pod, %s of Berth's CPU and %.2f lost swaps",
		r.with, r.bare, report.Time(r.cpu/time.Duration(r.asked)), r.lost/r.asked)
	with, bare := r.with.Median(), r.bare.Median()
	record(name, report.Row{
		Work: work, Target: "≤ 1.5× plain pods", Met: report.Ratio(with, bare) <= 1.5,
		Measured: fmt.Sprintf("%s; %.0f%% found an ENI on their node", report.Against(with, bare), 100*r.ready/r.asked),
	})
}

// warm runs the batch again on the nodes that cold has left with ENIs.
func warm(s *e2e.Scene) {
	progress("Starting pods on warm nodes")
	s.Must(s.Set(s.Ctx, map[string]string{"cooldown": "1s"}))
	r := race{plain: withoutBerth(s)}
	deletePods(s)
	for range warmRounds {
		s.Eventually("the ENIs to cool", func() error {
			census := s.Census()
			return e2e.Equal(census, e2e.Census{Ready: census.Ready})
		})
		r.round("warm", s)
	}
	r.record("warm", "200 pods on warm nodes")
}

// book returns once a batch is booked on new nodes.
func book(s *e2e.Scene) *e2e.Scene {
	progress("Booking a batch")
	s.Must(s.Set(s.Ctx, map[string]string{"max-idle": "2000"}))
	withNodes(s, batchNodes, sandbox.Node{}).Policy("web", s.Groups(0))
	provision(s, "web", batchSize())
	return s
}

// provision books addresses for pods of an app, under the app's name, and waits for them.
func provision(s *e2e.Scene, app string, count int, options ...e2e.PodOption) {
	request := &autoscaling.ProvisioningRequest{ObjectMeta: s.Meta(app), Spec: autoscaling.ProvisioningRequestSpec{
		ProvisioningClassName: autoscaling.AddressClass,
		PodSets:               []autoscaling.PodSet{{PodTemplateRef: autoscaling.Reference{Name: app}, Count: int32(count)}},
	}}
	s.Create(&corev1.PodTemplate{ObjectMeta: s.Meta(app), Template: s.Template(app, options...)}, request)
	s.Eventually("the booking", func() error {
		s.Must(s.Client.Get(s.Ctx, client.ObjectKeyFromObject(request), request))
		if !meta.IsStatusConditionTrue(request.Status.Conditions, autoscaling.Provisioned) {
			return fmt.Errorf("its conditions are %v", request.Status.Conditions)
		}
		return nil
	})
}

func booked(bookings []*e2e.Scene) {
	progress("Starting booked pods")
	r := race{plain: withoutBerth(bookings[0])}
	for _, s := range bookings {
		r.round("booked", s, e2e.Annotated(api.ConsumeAnnotation, "web"))
	}
	r.record("booked", "200 booked pods")
}

func windows(s *e2e.Scene) {
	progress("Starting Windows pods")
	const action = "AssignPrivateIpAddresses"
	withNodes(s, batchNodes, sandbox.Node{Windows: true})
	quiet(s, apiWrites)
	before := s.EC2.Calls()[action]
	took := timeUntil(s, running, batch(s, s, e2e.Windows)...)
	quiet(s, apiWrites)
	mustHave(s, batchSize(), api.WindowsIP)
	calls := s.EC2.Calls()[action] - before
	perPod := float64(calls) / float64(batchSize())
	record("windows", report.Row{
		Work: "200 Windows pods on 10 cold nodes", Target: "< 0.25 Assign calls a pod", Met: perPod < 0.25,
		Measured: fmt.Sprintf("**%.2f** a pod (%d calls); all running in %s", perPod, calls, report.Time(took)),
	})
}
