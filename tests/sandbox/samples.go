package sandbox

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// samples are lines of Prometheus text. A counter with labels has a line only once it has counted.
type samples []string

func (s *Sandbox) admissionSamples(ctx context.Context) (samples, error) {
	text, err := s.Clientset.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
	var lines samples
	for line := range strings.Lines(string(text)) {
		if strings.Contains(line, "admission") {
			lines = append(lines, line)
		}
	}
	return lines, err
}

// has reports whether the metric has a sample with all these labels.
func (lines samples) has(metric string, labels ...string) bool {
	return slices.ContainsFunc(lines, func(line string) bool {
		rest, ok := strings.CutPrefix(line, metric+"{")
		return ok && !slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(","+rest, ","+label) })
	})
}

func label(name, value string) string { return fmt.Sprintf("%s=%q", name, value) }
