package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/tests/bench/internal/report"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/internal/kubelet"
	"berth.dev/berth/tests/sandbox"
)

// What each of the many nodes has. One spare is for the timed binding, and one makes a refill needless.
const podsANode, selectedANode, sparesANode = 10, 3, 2

// settle lets what follows a request, such as the start of its pod, end before the next is timed.
const settle = 15 * time.Millisecond

// manyNodes runs the rows about single requests on a real control plane with 500 nodes and 5,000 pods.
func manyNodes(b *testing.B) {
	if !wanted("bind", "other", "policies", "webhook", "idle") {
		return
	}
	s := start(b, func(o *sandbox.Options) {
		o.Settings = map[string]string{"max-idle": "5000", "warm-per-subnet": "0"}
	}).Scene(b)
	nodes, other := populate(s), beside(s, "other")
	progress("Starting %d pods", podsANode*len(nodes))
	for in, each := range map[*e2e.Scene]int{s: selectedANode, other: podsANode - selectedANode} {
		pods := unbound(in, each*len(nodes), "web")
		inParallel(s, len(pods), func(ctx context.Context, i int) error { return bind(ctx, s, pods[i], nodes[i%len(nodes)]) })
	}
	mustHave(s, selectedANode*len(nodes), api.PodENI)
	if wanted("idle") {
		idles = append(idles, watchIdle(s, sized(defaultSweepInterval), apiWrites))
	}
	if wanted("bind", "other") {
		bindings(s, other, nodes)
	}
	if wanted("webhook") {
		webhook(s)
	}
	if wanted("policies") {
		policies(s)
	}
}

// populate adds seeded nodes while Berth is stopped, and returns their names.
func populate(s *e2e.Scene) []string {
	names, nodes := make([]string, sized(500)), make([]seeded, sized(500))
	progress("Adding %d nodes", len(nodes))
	s.Policy("web", s.Groups(0))
	s.Must(s.Replicas.Scale(s.Ctx, 0))
	for i := range nodes {
		nodes[i] = seed(s, i, s.Groups(0), selectedANode+sparesANode)
		names[i] = nodes[i].name
	}
	inParallel(s, len(nodes), func(ctx context.Context, i int) error {
		n := nodes[i]
		for _, slot := range n.slots {
			if err := s.Client.Create(ctx, slot); err != nil {
				return err
			}
			// Berth turns field tracking off with its first update, which comes before a Slot is Ready.
			slot.ManagedFields = []metav1.ManagedFieldsEntry{{}}
			if err := s.Client.Update(ctx, slot); err != nil {
				return err
			}
		}
		if err := s.Client.Create(ctx, n.record); err != nil {
			return err
		}
		return s.Kubelet.AddNode(ctx, kubelet.NodeSpec{Name: n.name, InstanceID: n.instance.ID, Labels: seededLabels})
	})
	s.Must(s.Replicas.Scale(s.Ctx, sandbox.Defaults().Replicas))
	s.Must(s.AwaitNodes(s.Ctx))
	return names
}

// interleave times each kind of request in every round, in a new order each time.
func interleave(s *e2e.Scene, rounds int, requests ...func(round int) error) []report.Sample {
	quiet(s, apiWrites)
	samples, order := make([]report.Sample, len(requests)), rand.New(rand.NewPCG(1, 1))
	for round := range rounds {
		for _, i := range order.Perm(len(requests)) {
			time.Sleep(settle)
			start := time.Now()
			s.Must(requests[i](round))
			samples[i] = append(samples[i], time.Since(start))
		}
	}
	return samples
}

func medians(work, baseline string, limit float64, got, base report.Sample) report.Row {
	return report.Row{
		Work: work, Target: fmt.Sprintf("median ≤ %g× %s", limit, baseline), Met: report.Ratio(got.Median(), base.Median()) <= limit,
		Measured: fmt.Sprintf("%s; p99 %s against %s", report.Against(got.Median(), base.Median()), report.Time(got.Quantile(0.99)), report.Time(base.Quantile(0.99))),
	}
}

func bindings(s, other *e2e.Scene, nodes []string) {
	progress("Timing bindings")
	binder := func(in *e2e.Scene) func(int) error {
		pods := unbound(in, len(nodes), "web")
		return func(i int) error { return bind(s.Ctx, s, pods[i], nodes[i]) }
	}
	held := slices.DeleteFunc(s.Slots(), func(slot v1alpha1.Slot) bool { return slot.Status.Phase != v1alpha1.Held })
	write, err := slotWriter(berthKubeconfig(s), held[0].Name)
	s.Must(err)
	requests := []func(int) error{
		binder(s), binder(withoutBerth(s)), binder(other), binder(through(s, nothingNamespace)), func(int) error { return write(s.Ctx) },
		binder(throughWriter(s, held[1].Name)),
	}
	before, wait := berthMetrics(s), profiling(s, "bind", settle*time.Duration(len(requests)*len(nodes)))
	times := interleave(s, len(nodes), requests...)
	wait()
	after := berthMetrics(s)
	s.Must(e2e.Equal(after.Since(before, "berth_answers_total", served, `source="node"`), float64(len(nodes))))
	s.Must(e2e.Equal(after.Since(before, "berth_admission_duration_seconds_count", `webhook="mutate-v1-binding"`), float64(2*len(nodes))))
	floor := make(report.Sample, len(nodes))
	for round := range floor {
		floor[round] = times[3][round] + times[4][round]
	}
	record("bind", medians("Binding to a ready Slot", "a binding through a do-nothing webhook, plus one write of a Slot", 1.1, times[0], floor))
	record("bind", report.Row{Work: "Its floor: the check for forged annotations, and a webhook that only writes a Slot and adds annotations", Measured: report.Against(times[5].Median(), floor.Median())})
	record("bind", report.Row{Work: "Binding to a ready Slot, against a plain binding", Measured: report.Against(times[0].Median(), times[1].Median())})
	record("other", medians("Binding a pod that is not Berth's", "through a do-nothing webhook", 1.1, times[2], times[3]))
}

func policies(s *e2e.Scene) {
	progress("Timing pod creation beside policies")
	one, many := beside(s, "one-policy"), beside(s, "many-policies")
	inParallel(s, sized(1000)-1, func(ctx context.Context, i int) error {
		return s.Client.Create(ctx, many.NewPolicy(fmt.Sprintf("app-%d", i), s.Groups(i%len(s.Info.SecurityGroups))))
	})
	creator := func(in *e2e.Scene) func(int) error {
		in.Policy("web", s.Groups(0))
		return func(int) error {
			pod, err := submit(s.Ctx, in, in.NewPod("web", typical, byHand))
			if err != nil {
				return err
			}
			return e2e.Equal(api.PodENI.RequestedBy(pod), true)
		}
	}
	times := interleave(s, sized(300), creator(many), creator(one))
	record("policies", medians("Creating a pod beside 1,000 policies", "beside one", 1.1, times[0], times[1]))
}
