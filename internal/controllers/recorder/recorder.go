// Package recorder writes the allocation record.
//
// It works from the pods alone, so it records the addresses of AWS's controller too. Every replica follows the
// pods, and only the leader writes. A new leader first writes what it saw while no replica led.
package recorder

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"berth.dev/berth/allocator"
	"berth.dev/berth/api"
	"berth.dev/berth/internal/cluster"
	"berth.dev/berth/internal/history"
	"berth.dev/berth/policy"
)

// Pods is what a Recorder needs of cluster.View.
type Pods interface {
	Pod(namespace, name string) *corev1.Pod
	Pack(*corev1.Pod) *cluster.PackedPod
	OnAddressedPod(func(old, cur *corev1.Pod)) (synced func() bool)
}

// Recorder is safe for concurrent use once its fields are set.
type Recorder struct {
	Out  io.Writer
	Pods Pods
	// Grant is policies.Store.Grant.
	Grant func(context.Context, *corev1.Pod, policy.Platform) (policy.Grant, error)
	// ENIOf, if set, finds the ENI of an address whose annotation names none.
	ENIOf func(*corev1.Pod) string
	// Failover is the longest time without a leader that a follower makes up for.
	Failover time.Duration

	synced func() bool

	mu      sync.Mutex
	spans   map[types.UID]*span
	leading bool
	// backlog has the spans that a follower saw end within Failover, oldest first.
	backlog []*span
}

// Follow starts to track the pods. Call it on every replica, after the policies have synced and before Start.
func (r *Recorder) Follow(ctx context.Context) {
	r.synced = r.Pods.OnAddressedPod(func(old, cur *corev1.Pod) {
		if err := r.observe(ctx, old, cur); err != nil {
			log.FromContext(ctx).Error(err, "Cannot write the allocation record")
		}
	})
}

// Start runs on the leader. It writes all that this replica knows, and from then on each change.
func (r *Recorder) Start(ctx context.Context) error {
	if wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(context.Context) (bool, error) { return r.synced(), nil }) != nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leading = true
	err := r.write(history.Line{Kind: history.List})
	for _, s := range r.backlog {
		err = cmp.Or(err, r.publish(s))
	}
	r.backlog = nil
	for _, s := range r.spans {
		if s.until.IsZero() {
			err = cmp.Or(err, r.publish(s))
		}
	}
	if err != nil {
		log.FromContext(ctx).Error(err, "Cannot write the allocation record")
	}
	return nil
}

// Release records that a pod is losing its address, unless that is done. The leader calls it before it lets the address or the pod go.
func (r *Recorder) Release(ctx context.Context, pod *corev1.Pod) error {
	next := r.spanOf(ctx, pod, false)
	if next == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s, err := r.track(pod, next)
	if cached := r.Pods.Pod(pod.Namespace, pod.Name); cached == nil || cached.UID != pod.UID {
		delete(r.spans, pod.UID) // Its deletion may have been observed already.
	}
	s.end(time.Now(), false)
	return cmp.Or(err, r.publish(s))
}

func (r *Recorder) observe(ctx context.Context, old, cur *corev1.Pod) error {
	pod := cmp.Or(cur, old)
	alive := allocator.Alive(pod)
	if old != nil && cur != nil && alive && sameAddress(old, cur) {
		return nil
	}
	next := r.spanOf(ctx, pod, old != nil && !sameAddress(old, pod))
	if next == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	_, known := r.spans[pod.UID]
	// A pod that is first seen after its end was recorded earlier, or it has a finalizer and comes to Release.
	if !known && !alive && (old == nil || !allocator.Alive(old)) {
		return nil
	}
	s, err := r.track(pod, next)
	if cur == nil {
		delete(r.spans, pod.UID)
	}
	if !s.until.IsZero() {
		return err
	}
	if cur == nil || !alive {
		s.end(time.Now(), alive) // A pod that is deleted while it seems alive went during a gap in the watch.
	}
	return cmp.Or(err, r.report(s))
}

// track returns a pod's present span. If the pod's address or groups have changed, it ends the earlier span first.
func (r *Recorder) track(pod *corev1.Pod, next *span) (*span, error) {
	if r.spans == nil {
		r.spans = map[types.UID]*span{}
	}
	s := r.spans[pod.UID]
	if s != nil && (!s.until.IsZero() || sameAddress(s.pod.Pod(), pod)) {
		return s, nil
	}
	r.spans[pod.UID] = next
	if s == nil {
		return next, nil
	}
	if !next.from.After(s.from) {
		next.from, next.estimated = time.Now(), false
	}
	s.end(next.from, false)
	return next, r.report(s)
}

// report publishes a span on the leader. A follower keeps one that has ended for a while.
func (r *Recorder) report(s *span) error {
	if r.leading {
		return r.publish(s)
	}
	if !s.until.IsZero() {
		r.backlog = append(r.backlog, s)
		r.backlog = r.backlog[slices.IndexFunc(r.backlog, func(b *span) bool { return s.until.Sub(b.until) <= r.Failover }):]
	}
	return nil
}

// publish writes those of a span's lines that this replica has not written yet.
func (r *Recorder) publish(s *span) error {
	for _, event := range s.unwritten() {
		line := s.line(event)
		if line.ENI == "" && r.ENIOf != nil {
			line.ENI = r.ENIOf(s.pod.Pod())
		}
		if err := r.write(line); err != nil {
			return err
		}
		s.written = event
	}
	return nil
}

// write makes one write for each line, so that the log cannot end up in the middle of one.
func (r *Recorder) write(line history.Line) error {
	line.Time = time.Now().UTC()
	return json.NewEncoder(r.Out).Encode(line)
}

// spanOf returns nil for a pod that has no address. justServed means that it had none a moment ago.
func (r *Recorder) spanOf(ctx context.Context, pod *corev1.Pod, justServed bool) *span {
	if pod.Spec.NodeName == "" {
		return nil
	}
	s := &span{pod: r.Pods.Pack(pod)}
	if ip, _ := s.pod.Address(); ip == "" {
		return nil
	}
	s.from, s.estimated = startOf(pod, justServed, time.Now())
	if groups := api.ParseGroupSet(pod.Annotations[api.GroupsAnnotation]); len(groups) > 0 {
		// The names are left out if the policies cannot be read, or have changed since they gave these groups.
		if grant, _ := r.Grant(ctx, pod, policy.Linux); grant.Groups.Equal(groups) {
			s.policies = grant.Names()
		}
	}
	return s
}
