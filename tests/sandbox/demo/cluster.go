package demo

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/api"
)

func (s *stage) showNodes(ctx context.Context) error {
	var nodes corev1.NodeList
	if err := s.Client.List(ctx, &nodes); err != nil {
		return err
	}
	const row = "%-10s %-11s %-11s %s"
	s.say(row, "NODE", "TYPE", "ZONE", "ALLOCATABLE")
	for _, node := range nodes.Items {
		var offers []string
		for _, resource := range api.Resources() {
			if n, ok := node.Status.Allocatable[resource.Name()]; ok {
				offers = append(offers, fmt.Sprintf("%s: %d", resource, n.Value()))
			}
		}
		s.say(row, node.Name, node.Labels[corev1.LabelInstanceTypeStable], node.Labels[corev1.LabelTopologyZone], strings.Join(offers, ", "))
	}
	return nil
}

func (s *stage) verdict(ctx context.Context) error {
	violations, err := s.Checker.Check(ctx)
	if err != nil {
		return err
	}
	s.say("Violations of Berth's invariants: %d", len(violations))
	s.say("Pods whose CNI failed on its first try: %d", len(s.Kubelet.FailedFirstTries()))
	if len(violations) > 0 {
		return fmt.Errorf("invariants were violated:\n%s", strings.Join(violations, "\n"))
	}
	return nil
}
