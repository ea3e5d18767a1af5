package bench

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	autoscaling "berth.dev/berth/api/autoscaling/v1"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/tests/bench/internal/report"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

const (
	batchNodes               = 10
	warmRounds, bookedRounds = 9, 3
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

	floor := associationFloor(batchSize())
	ratio, slowest := report.Ratio(took, floor), probes.Quantile(1)
	record("cold", report.Row{
		Work: "200 pods on 10 cold nodes", Target: "≤ 1.15× EC2's floor; an unrelated pod binds in < 5 s", Met: ratio <= 1.15 && slowest < 5*time.Second,
		Measured: fmt.Sprintf("%s; the slowest of %d unrelated pods %s", report.Against(took, floor), len(probes), report.Time(slowest)),
	})
}

// associationFloor is the least time in which so many pods can get branch ENIs: associations come in a burst of 50, and then 5 a second.
func associationFloor(pods int) time.Duration {
	return max(time.Duration(pods-50)*time.Second/5, time.Second)
}

// race times one batch with Berth, one without, and one with the least that Berth must add. Another side goes first in each round.
type race struct {
	plain, patched     *e2e.Scene
	with, bare, floor  report.Sample
	asked, ready, lost float64
	cpu                time.Duration
}

func newRace(s *e2e.Scene) *race {
	return &race{plain: withoutBerth(s), patched: through(s, annotateNamespace)}
}

// timeFloor runs plain pods through webhooks that only add an annotation, and writes one spare Slot for each.
func (r *race) timeFloor(s *e2e.Scene) time.Duration {
	spares := slices.DeleteFunc(s.Slots(), func(slot v1alpha1.Slot) bool { return slot.Status.Phase != v1alpha1.Ready })
	var writing sync.WaitGroup
	defer writing.Wait()
	writing.Go(func() {
		inParallel(s, min(len(spares), batchSize()), func(ctx context.Context, i int) error {
			slot := &spares[i]
			slot.Status.IdleSince, slot.Status.WrittenGeneration, slot.Status.WrittenUID = metav1.Now(), slot.Generation+1, slot.UID
			return s.Client.Update(ctx, slot)
		})
	})
	return timeUntil(r.patched, running, batch(s, r.patched)...)
}

func (r *race) round(name string, s *e2e.Scene, options ...e2e.PodOption) {
	first := len(r.with)
	for side := range 3 {
		s.Eventually("the ENIs to cool", func() error { return e2e.Equal(s.Census().Cooling+s.Census().Provisioning, 0) })
		quiet(s, apiWrites)
		switch (first + side) % 3 {
		case 0:
			r.bare = append(r.bare, timeUntil(r.plain, running, batch(s, r.plain)...))
			deletePods(r.plain)
			continue
		case 1:
			r.floor = append(r.floor, r.timeFloor(s))
			deletePods(r.patched)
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
	progress("Rounds with Berth %v, without %v, at the floor %v; for each pod, %s of Berth's CPU and %.2f lost swaps",
		r.with, r.bare, r.floor, report.Time(r.cpu/time.Duration(r.asked)), r.lost/r.asked)
	with, bare := r.with.Median(), r.bare.Median()
	record(name, report.Row{
		Work: work, Target: "≤ 1.5× plain pods", Met: report.Ratio(with, bare) <= 1.5,
		Measured: fmt.Sprintf("%s; %.0f%% found an ENI on their node", report.Against(with, bare), 100*r.ready/r.asked),
	})
	record(name, report.Row{
		Work: "Their floor: plain pods with three webhook calls, two of which add an annotation, and one write of a Slot each", Measured: report.Against(r.floor.Median(), bare),
	})
}

// warm runs the batch again on the nodes that cold has left with ENIs.
func warm(s *e2e.Scene) {
	progress("Starting pods on warm nodes")
	s.Must(s.Set(s.Ctx, map[string]string{"cooldown": "1s"}))
	r := newRace(s)
	deletePods(s)
	for range warmRounds {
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
	bookings[0].Must(bookings[0].Set(bookings[0].Ctx, map[string]string{"cooldown": "1s"}))
	r := newRace(bookings[0])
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
