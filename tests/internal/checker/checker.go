// Package checker judges Berth's invariants from outside: from the true history of the EC2
// simulator, the simulated kubelet's word on when pods ran, and the cluster's pods and policies.
//
// It shares no code with Berth, and reads Slots only to find leaks. Where a time is uncertain it
// takes the bound that favours Berth, so that a violation is always real.
package checker

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"berth.dev/berth/tests/ec2sim"
)

// AccessKeyID is the key that Berth must sign with. Only its calls are held against Berth.
const AccessKeyID = "berth-sandbox"

// Checker records a run and judges it. It is safe for concurrent use.
type Checker struct {
	ec2      *ec2sim.Sim
	metadata metadata.Interface
	leases   coordination.LeaseInterface
	sources  []*source

	mu     sync.Mutex
	record *record
}

// New returns a Checker that has recorded nothing yet.
func New(config *rest.Config, ec2 *ec2sim.Sim) (*Checker, error) {
	c := &Checker{ec2: ec2, record: newRecord()}
	config = rest.CopyConfig(config)
	config.QPS, config.RateLimiter, config.UserAgent = -1, nil, "berth-checker"
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return outageDetector{next, c} })
	var err error
	if c.metadata, err = metadata.NewForConfig(config); err != nil {
		return nil, fmt.Errorf("checker client: %w", err)
	}
	leases, err := coordination.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("checker client: %w", err)
	}
	c.leases = leases.Leases("berth-system")
	if c.sources, err = newSources(config); err != nil {
		return nil, fmt.Errorf("checker client: %w", err)
	}
	return c, nil
}

// Start returns once the cluster is being recorded, which goes on until ctx ends.
func (c *Checker) Start(ctx context.Context) error {
	for _, s := range c.sources {
		if _, err := s.informer.AddEventHandler(c.handler(s)); err != nil {
			return fmt.Errorf("watch %s: %w", s.resource.Resource, err)
		}
		go s.informer.RunWithContext(ctx)
	}
	return c.catchUp(ctx)
}

// PodStarted records that a pod's processes now run on an instance.
func (c *Checker) PodStarted(pod *corev1.Pod, instanceID string) {
	c.write(func(r *record, now time.Time) { r.podStarted(now, pod, instanceID) })
}

// PodStopped records that a pod's processes have ended.
func (c *Checker) PodStopped(pod *corev1.Pod) {
	c.write(func(r *record, now time.Time) { r.podStopped(now, pod) })
}

// ForceDeleting records that the test is about to force-delete a pod. If the pod's instance ends just
// afterwards, the checker can learn that the pod has stopped before its watch shows the deletion.
func (c *Checker) ForceDeleting(uid types.UID) {
	c.write(func(r *record, _ time.Time) { r.forceDeleting(uid) })
}

// SetSweepInterval gives the replicas' --sweep-interval, which decides how soon an ENI counts as leaked.
func (c *Checker) SetSweepInterval(d time.Duration) {
	c.write(func(r *record, _ time.Time) { r.sweepInterval = d })
}

// LedgerRestored records that the ledger of the time saved was put back at the time replaced, and
// that Berth is running again. Berth cannot know how a pod ended that came and went in between,
// or whose address is among those missing from the copy.
func (c *Checker) LedgerRestored(saved, replaced time.Time, missing []string) {
	c.write(func(r *record, now time.Time) {
		r.restores = append(r.restores, restore{saved, replaced, now, missing})
	})
}

// Check returns the violations of the whole run so far, sorted. Each starts with its [Kind] and a
// colon. It fails only if the cluster cannot be read.
func (c *Checker) Check(ctx context.Context) ([]string, error) {
	return c.ask(ctx, (*trial).violations)
}

// Unclaimed lists Berth's ENIs, other than trunks, and the secondary addresses and prefixes of
// Windows nodes, that no unfinished pod names. With pools off it should come to be empty.
func (c *Checker) Unclaimed(ctx context.Context) ([]string, error) {
	return c.ask(ctx, (*trial).unclaimed)
}

// ask reads EC2 before the cluster, so that whatever led Berth to a call is on record too.
func (c *Checker) ask(ctx context.Context, question func(*trial) []string) ([]string, error) {
	cloud := cloud{
		now: time.Now(), changes: c.ec2.Changes(0),
		unhindered: c.ec2.Unhindered(AccessKeyID), groupName: c.ec2.GroupName,
	}
	if err := c.catchUp(ctx); err != nil {
		return nil, err
	}
	var err error
	if cloud.led, err = c.leadership(ctx, cloud.now); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return question(newTrial(c.record, cloud)), nil
}

// leadership returns the time, up to now, for which the latest leader has held the lease.
func (c *Checker) leadership(ctx context.Context, now time.Time) (window, error) {
	lease, err := c.leases.Get(ctx, "berth", metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return window{}, nil
	case err != nil:
		return window{}, fmt.Errorf("the checker cannot read Berth's lease: %w", err)
	case lease.Spec.AcquireTime == nil || lease.Spec.RenewTime == nil:
		return window{}, nil
	}
	return window{lease.Spec.AcquireTime.Time, earliest(lease.Spec.RenewTime.Time, now)}, nil
}

func (c *Checker) write(change func(*record, time.Time)) {
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	change(c.record, now)
}

// outageDetector notes when the API server is away. Berth's caches are then stale too.
type outageDetector struct {
	next    http.RoundTripper
	checker *Checker
}

func (d outageDetector) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := d.next.RoundTrip(req)
	if req.Context().Err() == nil && (err != nil || resp.StatusCode >= http.StatusInternalServerError) {
		d.checker.write(func(r *record, now time.Time) { r.outages = append(r.outages, now) })
	}
	return resp, err
}
