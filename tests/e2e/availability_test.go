package e2e_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	"berth.dev/berth/tests/ec2sim"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

func TestAvailability(t *testing.T) {
	t.Parallel()
	c := e2e.Start(t, func(o *sandbox.Options) {
		// No sweep but a new leader's first, so that its EC2 calls can be counted.
		o.ServeFlags = append(o.ServeFlags, "--lease-duration=10s", "--drain-delay=2s", "--sweep-interval=1h")
	})
	c.Play(t, "a new CA, a second apply and a rolling restart fail no request", rollingRestart)
	c.Play(t, "spares are served with no leader, and the next starts without looking at each node", noLeader)
	c.Play(t, "a leader that was paused past its lease writes nothing", pausedLeader)
	c.Play(t, "a wiped caBundle heals", wipedBundle)
	c.Play(t, "after a start with an expired CA the first pod is admitted", expiredCA)
}

func rollingRestart(s *e2e.Scene) {
	s.Node(sandbox.Node{})
	s.Policy("web", s.Groups(0))
	oldCA := storedCA(s)
	leases, err := s.Client.Watch(s.Ctx, &coordinationv1.LeaseList{}, client.InNamespace(api.Namespace))
	s.Must(err)
	defer leases.Stop()

	var (
		stop atomic.Bool
		load sync.WaitGroup
	)
	defer func() { stop.Store(true); load.Wait() }()
	load.Go(func() {
		for n := 0; !stop.Load(); n++ {
			// A Binding's hook fails open, so only real pods can show that it was always answered.
			var dryRun []client.CreateOption
			if n%20 != 0 || n >= 20*40 {
				dryRun = append(dryRun, client.DryRunAll)
			}
			if err := admitSelected(s, "web", dryRun...); err != nil {
				s.Errorf("request %d: %v", n, err)
				return
			}
			time.Sleep(20 * time.Millisecond)
		}
	})
	failedOpen := failOpenCount(s)

	s.Must(s.Client.Delete(s.Ctx, caSecret()))
	_, err = s.ControlPlane.Kubectl(s.Ctx, "apply", "--server-side", "-f", s.Manifests)
	s.Must(err)
	var watching sync.WaitGroup
	for _, old := range s.Replicas.List() {
		busy, idle := dialReplica(s, old, oldCA), dialReplica(s, old, oldCA)
		watching.Go(func() {
			if err := errors.Join(busy.askUntilToldToClose(), idle.awaitClose()); err != nil {
				s.Errorf("%s: %v", old.Name, err)
			}
		})
	}
	err = s.Replicas.Restart(s.Ctx)
	watching.Wait()
	s.Must(err)
	stop.Store(true)
	load.Wait()

	s.Reach(corev1.PodRunning, s.Pods()...)
	s.Must(e2e.Equal(failOpenCount(s), failedOpen))
	dialReplica(s, s.Replicas.List()[0], storedCA(s))
	s.Eventually("a leader to have given the lease up", func() error {
		for {
			select {
			case event := <-leases.ResultChan():
				if lease, ok := event.Object.(*coordinationv1.Lease); ok && *lease.Spec.HolderIdentity == "" {
					return nil
				}
			case <-time.After(100 * time.Millisecond):
				return errors.New("it has always had a holder")
			}
		}
	})
}

// admitSelected creates a pod that a policy selects, and objects unless it gets its request.
func admitSelected(s *e2e.Scene, app string, options ...client.CreateOption) error {
	pod := s.NewPod(app)
	if err := s.Client.Create(s.Ctx, pod, options...); err != nil {
		return err
	}
	limit := pod.Spec.Containers[0].Resources.Limits[api.PodENI.Name()]
	return e2e.Equal(limit.Value(), 1)
}

// failOpenCount is the API server's own record of the calls that it gave up on and let pass.
func failOpenCount(s *e2e.Scene) string {
	page, err := s.Clientset.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(s.Ctx)
	s.Must(err)
	return strings.Join(slices.DeleteFunc(strings.Split(string(page), "\n"), func(line string) bool {
		return !strings.HasPrefix(line, "apiserver_admission_webhook_fail_open_count")
	}), "\n")
}

func noLeader(s *e2e.Scene) {
	const nodes = 6
	for range nodes - 1 {
		s.Launch(sandbox.Node{})
	}
	node := s.Launch(sandbox.Node{})
	s.Must(s.AwaitNodes(s.Ctx))
	s.Policy("web", s.Groups(1))
	s.Policy("db", s.Groups(2))
	s.Delete(s.Run(1, "web", e2e.ScheduledTo(node))...)
	s.Settles(e2e.Census{Ready: 1})

	deposed, err := s.Replicas.Leader(s.Ctx)
	s.Must(err)
	setLeaseHolder(s, "nobody")
	awaitRestart(s, deposed)
	before := s.EC2.Calls()
	s.Run(1, "web", e2e.ScheduledTo(node))
	waiting := s.Submit(1, "db", e2e.ScheduledTo(node))
	s.Settles(e2e.Census{Held: 2})
	s.Must(e2e.Equal(writeCalls(s.EC2.Calls()), writeCalls(before)))

	setLeaseHolder(s, "")
	s.Reach(corev1.PodRunning, waiting...)
	for action, n := range s.EC2.Calls() {
		if n -= before[action]; n >= nodes {
			s.Errorf("%d calls of %s with %d nodes", n, action, nodes)
		}
	}
}

func setLeaseHolder(s *e2e.Scene, holder string) {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: api.Namespace, Name: api.Name}}
	patch := fmt.Appendf(nil, `{"spec": {"holderIdentity": %q, "leaseDurationSeconds": 3600}}`, holder)
	s.Must(s.Client.Patch(s.Ctx, lease, client.RawPatch(types.MergePatchType, patch)))
}

func awaitRestart(s *e2e.Scene, old sandbox.Replica) {
	s.Eventually(old.Name+" to exit and come back", func() error {
		return e2e.Equal(slices.ContainsFunc(s.Replicas.List(), func(r sandbox.Replica) bool {
			return r.Name == old.Name && r.PID != old.PID && r.Ready
		}), true)
	})
}

func writeCalls(calls map[string]int) (total int) {
	for action, n := range calls {
		if ec2sim.IsWrite(action) {
			total += n
		}
	}
	return total
}

// The old leader is frozen with a create to retry. Its successor is frozen in turn, so any write
// that EC2 sees after the thaw is the old one's.
func pausedLeader(s *e2e.Scene) {
	const create = "CreateNetworkInterface"
	s.Node(sandbox.Node{})
	s.Policy("web", s.Groups(3))
	s.Must(s.EC2.AddFault(ec2sim.Fault{Action: create}))
	defer s.EC2.ClearFaults()
	freezeBetweenTries := func(r sandbox.Replica) {
		tries := s.EC2.Calls()[create]
		s.Eventually(r.Name+" to back off", func() error { return e2e.Equal(s.EC2.Calls()[create] >= tries+3, true) })
		s.Must(syscall.Kill(r.PID, syscall.SIGSTOP))
	}
	old, err := s.Replicas.Leader(s.Ctx)
	s.Must(err)
	pods := s.Submit(1, "web")
	freezeBetweenTries(old)
	replicas := s.Replicas.List()
	successor := replicas[slices.IndexFunc(replicas, func(r sandbox.Replica) bool { return r.Name != old.Name })]
	freezeBetweenTries(successor)

	before := writeCalls(s.EC2.Calls())
	logged, err := os.ReadFile(old.Log)
	s.Must(err)
	s.Must(syscall.Kill(old.PID, syscall.SIGCONT))
	s.Eventually("the old leader to notice", func() error {
		log, err := os.ReadFile(old.Log)
		return errors.Join(err, e2e.Equal(strings.Contains(string(log[len(logged):]), "lost the lease"), true))
	})
	s.Throughout(500*time.Millisecond, "writes without the lease", func() error { return e2e.Equal(writeCalls(s.EC2.Calls()), before) })

	s.EC2.ClearFaults()
	s.Must(syscall.Kill(successor.PID, syscall.SIGCONT))
	s.Reach(corev1.PodRunning, pods...)
	s.Must(e2e.Equal(len(s.Branches()), 1))
	awaitRestart(s, old)
}
