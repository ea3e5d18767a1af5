package recorder

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/cluster"
	"berth.dev/berth/internal/history"
	"berth.dev/berth/policy"
)

// span is a history.Span in less memory.
type span struct {
	pod                  *cluster.PackedPod
	policies             []string
	from, until          time.Time
	estimated, uncertain bool
	// written is the last line that this replica wrote.
	written history.Event
}

// startOf returns when a pod got its address. Only Berth writes that on the pod.
func startOf(pod *corev1.Pod, justServed bool, now time.Time) (from time.Time, estimated bool) {
	since, err := time.Parse(time.RFC3339Nano, pod.Annotations[api.SinceAnnotation])
	switch created := pod.CreationTimestamp.Time; {
	// An earlier release leaves the annotation on a copy of a pod.
	case err == nil && created.Sub(since) < time.Minute:
		return since, false
	case justServed:
		return now, false
	default:
		return created, true
	}
}

func sameAddress(a, b *corev1.Pod) bool {
	return a.Spec.NodeName == b.Spec.NodeName && a.Annotations[api.GroupsAnnotation] == b.Annotations[api.GroupsAnnotation] &&
		!slices.ContainsFunc(api.Kinds, func(k api.Kind) bool {
			return a.Annotations[k.Resource.Annotation()] != b.Annotations[k.Resource.Annotation()]
		})
}

// end keeps an earlier end.
func (s *span) end(at time.Time, uncertain bool) {
	if !s.until.IsZero() {
		return
	}
	if s.until, s.uncertain = at, uncertain; at.Before(s.from) { // Another replica's clock is ahead.
		s.until = s.from
	}
}

func (s *span) unwritten() (events []history.Event) {
	if s.written == "" {
		events = append(events, history.Held)
	}
	if s.written != history.Released && !s.until.IsZero() {
		events = append(events, history.Released)
	}
	return events
}

func (s *span) line(event history.Event) history.Line {
	pod := s.pod.Pod()
	ip, eni := s.pod.Address()
	out := &history.Span{
		Namespace: pod.Namespace, Pod: pod.Name, UID: pod.UID, ServiceAccount: policy.AccountName(&pod.Spec), Owner: cluster.OwnerOf(pod),
		Node: pod.Spec.NodeName, IP: ip, ENI: eni,
		Groups:   append(api.GroupSet{}, api.ParseGroupSet(pod.Annotations[api.GroupsAnnotation])...),
		Policies: append([]string{}, s.policies...),
		From:     s.from.UTC(), FromEstimated: s.estimated,
	}
	if event == history.Released {
		out.Until, out.Uncertain = s.until.UTC(), s.uncertain
	}
	return history.Line{Kind: history.Allocation, Event: event, Span: out}
}
