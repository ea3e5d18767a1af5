package bench

import (
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/tests/bench/internal/report"
	"berth.dev/berth/tests/ec2sim"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

// tierInterval keeps the calls within EC2's rate, so that no pod waits for another.
const tierInterval = time.Second / 5

// tiers times bindings that find their ENI in each of the places where one can be, and plots them.
func tiers(s *e2e.Scene) {
	progress("Timing each tier")
	count := sized(20)
	s.Must(s.Set(s.Ctx, map[string]string{"warm-per-node": "0", "warm-per-subnet": "0", "max-idle": "2000"}))
	s.Subnet(ec2sim.SubnetSpec{Zone: s.EC2.Region() + "c"}) // a zone of its own
	home, away := s.Node(sandbox.Node{}), s.Node(sandbox.Node{})
	apps := []string{"node", "subnet", "other-node", "new"}
	for i, app := range apps {
		s.Policy(app, s.Groups(i+1))
	}
	provision(s, "node", count, e2e.ScheduledTo(home))
	provision(s, "other-node", count, e2e.ScheduledTo(home))
	// With no node to run on, a booking's ENIs wait in the subnets of the zone.
	provision(s, "subnet", count, e2e.ScheduledTo("none"), inZoneOf(s, home))
	time.Sleep(refill)

	series := []report.Series{{Name: "Plain pod, no Berth"}, {Name: "Ready on the node"}, {Name: "Ready in the subnet"}, {Name: "Booked on another node"}, {Name: "New (pools off)"}}
	series[0].Times = timeBindings(s, unbound(withoutBerth(s), count, "plain"), home)
	for i, node := range []string{home, away, away, s.Node(sandbox.Node{})} {
		source := "source=" + strconv.Quote(apps[i])
		before := answers(s, served, source)
		series[i+1].Times = timeBindings(s, unbound(s, count, apps[i], e2e.Annotated(api.ConsumeAnnotation, apps[i])), node)
		if got := answers(s, served, source) - before; got != float64(count) {
			s.Fatalf("%v of %d pods were served with %s", got, count, source)
		}
	}
	save(s, "time-to-address.svg", report.Plot("Time to address", "From the binding request to the stored address. EC2 simulated at 300 ms a write.", series))
	pooled, unpooled := series[1].Times.Median(), series[4].Times.Median()
	record("tiers", report.Row{
		Work: "Time to address with pools off", Measured: report.Against(unpooled, pooled) + " from a ready Slot",
	})
}

func inZoneOf(s *e2e.Scene, node string) e2e.PodOption {
	zone := s.GetNode(node).Labels[corev1.LabelTopologyZone]
	return func(pod *corev1.Pod) { pod.Spec.NodeSelector[corev1.LabelTopologyZone] = zone }
}

func timeBindings(s *e2e.Scene, pods []*corev1.Pod, node string) report.Sample {
	var binding sync.WaitGroup
	times := make(report.Sample, len(pods))
	for i, pod := range pods {
		time.Sleep(tierInterval)
		binding.Go(func() {
			start := time.Now()
			if err := bind(s.Ctx, s, pod, node); err != nil {
				s.Error(err)
			}
			times[i] = time.Since(start)
		})
	}
	binding.Wait()
	return times
}
