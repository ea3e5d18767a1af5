package checker

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func TestEachDifferenceFromTheRecordIsFound(t *testing.T) {
	at := func(second int) time.Time { return time.Unix(1e9+int64(second), 0) }
	r := newRecord()
	for i, name := range []string{"a", "b"} {
		r.pods[types.UID(name)] = &pod{
			name: name, groups: "sg-1", address: address{eni: "eni-1", ips: []netip.Addr{netip.MustParseAddr("10.0.0.1")}},
			created: at(10 * i), started: at(10*i + 2), stopped: at(10*i + 4),
		}
	}
	for want, change := range map[string]func(first *Span){
		"":                func(*Span) {},
		"has 0 spans":     func(s *Span) { s.UID = "c" },
		"another name":    func(s *Span) { s.Pod = "c" },
		"had [10.0.0.1]":  func(s *Span) { s.ENI = "eni-2" },
		"had groups sg-1": func(s *Span) { s.Groups = nil },
		"started at":      func(s *Span) { s.From = at(3) },
		"ran until":       func(s *Span) { s.Until = at(3) },
		"has ended":       func(s *Span) { s.Uncertain = true },
		"at once":         func(s *Span) { s.Until = at(12) },
	} {
		spans := []Span{
			{Pod: "a", UID: "a", IP: "10.0.0.1", ENI: "eni-1", Groups: []string{"sg-1"}, From: at(1), Until: at(5)},
			{Pod: "b", UID: "b", IP: "10.0.0.1", ENI: "eni-1", Groups: []string{"sg-1"}, From: at(11), Until: at(15)},
		}
		change(&spans[0])
		if got := strings.Join(r.compare(spans, nil), "\n"); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestSpanMayEndAtAForceDeletionThatIsSeenLate(t *testing.T) {
	at := func(second int) time.Time { return time.Unix(1e9+int64(second), 0) }
	for sent, want := range map[string]int{"before the stop": 0, "after the stop": 1, "never": 1} {
		obj := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "a", UID: "a"}, Spec: corev1.PodSpec{Containers: []corev1.Container{{}}}}
		r := newRecord()
		r.podStarted(at(2), obj, "i-1")
		if sent == "before the stop" {
			r.forceDeleting(obj.UID)
		}
		r.podStopped(at(4), obj)
		if sent == "after the stop" {
			r.forceDeleting(obj.UID)
		}
		obj.DeletionTimestamp, obj.DeletionGracePeriodSeconds = &metav1.Time{Time: at(3)}, new(int64(0))
		r.notePod(at(5), obj, false)
		if got := r.compare([]Span{{Pod: "a", UID: "a", From: at(1), Until: at(3)}}, nil); len(got) != want {
			t.Errorf("sent %s: got %q, want %d differences", sent, got, want)
		}
	}
}
