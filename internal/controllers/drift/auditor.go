package drift

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/cluster"
	"berth.dev/berth/internal/controllers/internal/queue"
	"berth.dev/berth/internal/panics"
	"berth.dev/berth/internal/policies"
	"berth.dev/berth/internal/settings"
	"berth.dev/berth/policy"
)

// Event reasons, on the pod.
const (
	eventDrift   = "SecurityGroupDrift"
	eventUpdated = "SecurityGroupsUpdated"
	eventEvicted = "DriftEviction"
)

// longQueue is the length at which queueWhenShort waits.
const longQueue = 2000

// Allocator is the owner of Berth's ENIs. *allocator.Allocator documents the methods.
type Allocator interface {
	MadeWith(*corev1.Pod) (groups api.GroupSet, owned bool)
	Regroup(context.Context, *corev1.Pod, api.GroupSet) error
}

// Options are what an Auditor needs. All but Allocator are required.
type Options struct {
	View     *cluster.View
	Settings *settings.Store
	Policies *policies.Store
	Client   client.Client
	Events   record.EventRecorder
	// Leading reports whether this replica still holds the lease.
	Leading func() bool
	// Allocator is nil in guard mode.
	Allocator Allocator
	// ListENIs returns the groups of every branch and shared ENI, by its ID. It is called once an Interval.
	ListENIs func(context.Context) (map[string]api.GroupSet, error)
	Interval time.Duration
}

// Auditor checks every running pod. A new leader computes the findings again, but may be able to verify fewer pods.
type Auditor struct {
	Options

	// queue holds the pods to check. A key with no name stands for its whole namespace.
	queue    *queue.Queue[types.NamespacedName]
	findings findings
	listener atomic.Pointer[func(namespace string)]
	enis     ec2Groups
	// verifications maps a pod's key to its verification.
	verifications sync.Map
	// updating has the UIDs of the pods being updated, whose berth.dev/groups may be newer than enis.
	updating sync.Map
	// Only the remedy loop uses these. Their keys are the UIDs of controllers, or of pods for an update.
	evictions map[types.UID]*eviction
	retries   map[types.UID]retry
}

// New returns an Auditor, which must be started on the leader after the caches have synced.
func New(opts Options) *Auditor {
	return &Auditor{Options: opts, evictions: map[types.UID]*eviction{}, retries: map[types.UID]retry{}}
}

// Drifted reports whether a pod's groups differed from policy at its last check.
func (a *Auditor) Drifted(pod types.NamespacedName) bool { return a.findings.has(pod) }

// OnChange sets the one function that is called when a pod has drifted, or no longer has. It must not block.
func (a *Auditor) OnChange(listener func(namespace string)) { a.listener.Store(&listener) }

// Start audits until the context ends.
func (a *Auditor) Start(ctx context.Context) error {
	a.queue = queue.New("drift", a.handle)
	defer a.findings.open()()
	a.watch()

	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() {
		// Read EC2 before the first remedy, because EC2 may contradict berth.dev/groups.
		readEC2 := panics.Guard(a.readEC2)
		readEC2(ctx)
		loops.Go(func() { wait.UntilWithContext(ctx, panics.Guard(a.remedy), remedyInterval) })
		_ = wait.PollUntilContextCancel(ctx, a.Interval, false, func(ctx context.Context) (bool, error) {
			readEC2(ctx)
			return false, nil
		})
	})
	a.queue.Run(ctx)
	return nil
}

func (a *Auditor) watch() {
	namespace := func(name string) { a.queue.Add(types.NamespacedName{Namespace: name}) }
	a.Policies.OnChange(namespace)
	a.View.OnPod(func(old, cur *corev1.Pod) {
		if cur == nil {
			cur = old
		}
		if old != nil || a.canDrift(cur) {
			a.queueWhenShort(client.ObjectKeyFromObject(cur))
		}
	})
	a.View.OnServiceAccount(func(old, cur *corev1.ServiceAccount) {
		relabelled := old == nil || cur == nil || !maps.Equal(old.Labels, cur.Labels)
		if cur == nil {
			cur = old
		}
		if relabelled && a.Policies.Index(cur.Namespace).UsesAccounts() {
			namespace(cur.Namespace)
		}
	})
	// When the settings change, Policies does not report a namespace that has lost its last policy.
	a.Settings.OnChange(func() {
		for _, e := range a.findings.all() {
			a.queue.Add(client.ObjectKeyFromObject(e.pod))
		}
	})
}

// queueWhenShort waits for a short queue first. A new leader meets every pod at once, and a queue keeps the memory of its greatest length.
func (a *Auditor) queueWhenShort(pod types.NamespacedName) {
	for a.queue.Len() > longQueue && !a.queue.ShuttingDown() {
		time.Sleep(10 * time.Millisecond)
	}
	a.queue.Add(pod)
}

func (a *Auditor) handle(ctx context.Context, key types.NamespacedName) (time.Duration, error) {
	if key.Name != "" {
		return 0, a.audit(ctx, key)
	}
	// The queue has one worker, so no pod is audited twice at once. Only retries are queued, to keep the queue small.
	for pod := range a.View.EachPodIn(key.Namespace) {
		key := client.ObjectKeyFromObject(pod)
		if panics.Catch(func() error { return a.audit(ctx, key) }) != nil {
			a.queue.Add(key)
		}
	}
	return 0, nil
}

// audit updates one pod's finding, and records an event if the finding has changed.
func (a *Auditor) audit(ctx context.Context, key types.NamespacedName) error {
	pod := a.View.Pod(key.Namespace, key.Name)
	if pod != nil {
		if _, busy := a.updating.Load(pod.UID); busy {
			return nil // The update queues it again.
		}
	}
	if err := a.verify(ctx, key, pod); err != nil {
		return err
	}
	e, err := a.evaluate(ctx, pod, a.Policies.Grant)
	if err != nil {
		return err
	}
	before := a.findings.has(key)
	if a.findings.set(key, e, time.Now()) {
		a.Events.Event(e.pod, corev1.EventTypeWarning, eventDrift, e.report())
	}
	if listener := a.listener.Load(); listener != nil && before != (e != nil) {
		(*listener)(key.Namespace)
	}
	return nil
}

// canDrift is false for most pods, because the cache keeps only the annotations that Berth reads.
func (a *Auditor) canDrift(pod *corev1.Pod) bool {
	return len(pod.Annotations) > 0 || a.Policies.Index(pod.Namespace) != nil || len(a.Policies.ClusterPolicies()) > 0
}

type grantFunc func(context.Context, *corev1.Pod, policy.Platform) (policy.Grant, error)

// evaluate returns a pod's finding, or nil if the pod is nil or has not drifted.
func (a *Auditor) evaluate(ctx context.Context, pod *corev1.Pod, grant grantFunc) (*entry, error) {
	if pod == nil || !Running(pod) || !a.canDrift(pod) {
		return nil, nil
	}
	facts := Facts{Pod: pod, InEC2: a.enis.of(eniOf(pod))}
	var err error
	if facts.Node, err = a.Policies.Node(ctx, pod.Spec.NodeName); err != nil {
		return nil, err
	}
	if facts.Grant, err = grant(ctx, pod, PlatformOf(pod, facts.Node)); err != nil {
		return nil, err
	}
	var owned bool
	facts.Made, owned = a.madeWith(pod)
	verified, _ := a.verificationOf(pod)
	facts.Unverified = !owned && !verified && requestsGroups(pod) && !sharesENI(pod)
	finding, drifted := Compare(facts)
	if !drifted {
		return nil, nil
	}
	e := &entry{Finding: finding, pod: pod, mode: a.Policies.Drift(pod.Namespace)}
	e.obstacle = obstacle(e.mode, finding, pod, owned, a.Policies.Absent(finding.Want))
	return e, nil
}
