package e2e_test

import (
	"fmt"
	"testing"
	"time"

	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

// BenchmarkFailover kills the leader, with the default lease and EC2's usual latency, and times two
// pods from then until they run: one that finds a spare, and one that needs a new ENI.
func BenchmarkFailover(b *testing.B) {
	c := e2e.Start(b, func(o *sandbox.Options) { o.EC2Latency = sandbox.Defaults().EC2Latency })
	s := c.Scene(b)
	s.Node(sandbox.Node{})
	s.Policy("spare", s.Groups(0))
	var spare, fresh time.Duration
	for round := 1; b.Loop(); round++ {
		app := fmt.Sprint("fresh", round)
		s.Policy(app, s.Groups(1+round%19))
		s.Delete(s.Run(1, "spare")...)
		s.Eventually("a spare", func() error { return e2e.Equal(s.Census().Cooling, 0) })

		killed := time.Now()
		_, err := s.Replicas.KillLeader(s.Ctx)
		s.Must(err)
		pods := s.Run(1, "spare")
		spare = max(spare, time.Since(killed))
		s.Run(1, app)
		fresh = max(fresh, time.Since(killed))
		s.Delete(pods...)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(spare.Seconds(), "worst-spare-s")
	b.ReportMetric(fresh.Seconds(), "worst-new-s")
}
