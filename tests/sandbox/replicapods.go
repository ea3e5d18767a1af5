package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/api"
	"berth.dev/berth/tests/internal/balancer"
	"berth.dev/berth/tests/internal/machines"
)

// configureDeployment makes the changes that a user makes: the image and the flags. It also keeps the pods off simulated nodes.
func (s *Sandbox) configureDeployment(b bundle) error {
	deployment, err := find[appsv1.Deployment](b, "Deployment")
	if err != nil {
		return err
	}
	deployment.Spec.Replicas = new(int32(s.opts.Replicas))
	pod := &deployment.Spec.Template.Spec
	pod.NodeSelector[RealNodeLabel] = "true"
	pod.Containers[0].Image = machines.BerthImage
	pod.Containers[0].Args = slices.Concat(pod.Containers[0].Args, []string{"--cluster-name=" + ClusterName}, s.opts.ServeFlags)
	b.only("Deployment")[0].Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(deployment)
	return err
}

// configureAgent names the image in DaemonSet berth-node.
func configureAgent(b bundle) error {
	for _, obj := range b.only("DaemonSet") {
		var agent appsv1.DaemonSet
		err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &agent)
		if err == nil {
			agent.Spec.Template.Spec.Containers[0].Image = machines.BerthImage
			obj.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(&agent)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// withoutReplicaPods keeps real nodes from starting Berth before the rest is installed.
func (s *Sandbox) withoutReplicaPods(b bundle) bundle {
	if s.Machines == nil {
		return b
	}
	idle := b.only("Deployment")[0].DeepCopy()
	_ = unstructured.SetNestedField(idle.Object, int64(0), "spec", "replicas") // It has a spec.
	return append(b.without("Deployment"), idle)
}

// AWSSecret returns the Secret through which Berth's pods on real nodes reach the simulator, with dummy keys.
func (s *Sandbox) AWSSecret() *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: api.Namespace, Name: "berth-aws"}, StringData: map[string]string{}}
	for _, pair := range slices.Concat(awsEnv(s.inVPC("http", 80)), s.opts.Env) {
		key, value, _ := strings.Cut(pair, "=")
		secret.StringData[key] = value
	}
	return secret
}

// prepareReplicaPods gives Berth its credentials as the manifests describe, and starts to follow its pods.
func (s *Sandbox) prepareReplicaPods(ctx context.Context) error {
	pods := &replicaPods{s: s, byName: map[string]*replicaPod{}}
	s.Replicas.pods = pods
	s.wg.Go(func() {
		for sleep(s.life, 250*time.Millisecond) {
			_ = pods.refresh(s.life) // The API server may be restarting.
		}
	})
	l, err := s.listen()
	if err != nil {
		return err
	}
	s.Info.Webhook = "https://" + l.Addr().String()
	s.wg.Go(func() { balancer.Serve(s.life, l, s.Replicas.endpoints, balancer.DialLoopback) })
	return s.Client.Create(ctx, s.AWSSecret())
}

// replicaPods follows the pods of Berth's Deployment, and makes each look like a local process.
type replicaPods struct {
	s *Sandbox

	refreshing sync.Mutex
	mu         sync.Mutex
	byName     map[string]*replicaPod
}

type replicaPod struct {
	Replica
	created     time.Time
	leaving     bool
	containerID string
	restarts    int32
	end         context.CancelFunc
}

// list returns the pods, oldest first.
func (rp *replicaPods) list(withLeaving bool) []Replica {
	rp.mu.Lock()
	defer rp.mu.Unlock()
	list := []Replica{}
	for _, p := range rp.byName {
		if withLeaving || !p.leaving {
			list = append(list, p.Replica)
		}
	}
	slices.SortFunc(list, func(a, b Replica) int {
		return cmp.Or(rp.byName[a.Name].created.Compare(rp.byName[b.Name].created), cmp.Compare(a.Name, b.Name))
	})
	return list
}

func (rp *replicaPods) refresh(ctx context.Context) error {
	rp.refreshing.Lock()
	defer rp.refreshing.Unlock()
	pods, err := rp.s.Clientset.CoreV1().Pods(api.Namespace).List(ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=" + api.Name})
	if err != nil {
		return err
	}
	rp.mu.Lock()
	defer rp.mu.Unlock()
	for name, p := range rp.byName {
		if !slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Name == name }) {
			p.end()
			delete(rp.byName, name)
		}
	}
	for _, pod := range pods.Items {
		if rp.byName[pod.Name] == nil {
			err = errors.Join(err, rp.add(&pod))
		}
		rp.update(rp.byName[pod.Name], &pod)
	}
	return err
}

// add forwards three loopback ports into the pod.
func (rp *replicaPods) add(pod *corev1.Pod) error {
	life, end := context.WithCancel(rp.s.life)
	p := &replicaPod{Replica: Replica{Name: pod.Name, Log: rp.s.path("logs/" + pod.Name + ".log")}, created: pod.CreationTimestamp.Time, end: end}
	rp.byName[pod.Name] = p
	dial := func(ctx context.Context, address string) (net.Conn, error) {
		rp.mu.Lock()
		pid := p.PID
		rp.mu.Unlock()
		return machines.DialIn(ctx, fmt.Sprintf("/proc/%d/ns/net", pid), address)
	}
	for _, port := range []struct {
		url            *string
		scheme, target string
	}{{&p.Webhook, "https://", "127.0.0.1:9443"}, {&p.Health, "http://", "127.0.0.1:8081"}, {&p.Metrics, "http://", "127.0.0.1:8080"}} {
		l, err := rp.s.listen()
		if err != nil {
			return err
		}
		*port.url = port.scheme + l.Addr().String()
		rp.s.wg.Go(func() { balancer.Serve(life, l, func() []string { return []string{port.target} }, dial) })
	}
	return nil
}

func (rp *replicaPods) update(p *replicaPod, pod *corev1.Pod) {
	p.leaving = pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed
	for _, c := range pod.Status.ContainerStatuses {
		if last := c.LastTerminationState.Terminated; c.RestartCount > p.restarts && last != nil && last.ExitCode > 0 && last.ExitCode < 128 {
			rp.s.Replicas.crashed(fmt.Errorf("%s ended with status %d: %s", pod.Name, last.ExitCode, last.Message))
		}
		if p.restarts = c.RestartCount; c.State.Running != nil && c.ContainerID != p.containerID {
			p.containerID, p.PID = c.ContainerID, findContainer(c.ContainerID)
			name, log := p.Name, p.Log
			rp.s.wg.Go(func() { _ = rp.copyLog(name, log) }) // It ends with the container.
		}
		if !inContainer(p.PID, p.containerID) {
			p.PID = 0
		}
		p.Ready = c.Ready && p.PID != 0
	}
}

func (rp *replicaPods) copyLog(pod, path string) error {
	log, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	stream, err := rp.s.Clientset.CoreV1().Pods(api.Namespace).GetLogs(pod, &corev1.PodLogOptions{Follow: true}).Stream(rp.s.life)
	if err != nil {
		return err
	}
	_, err = io.Copy(log, stream)
	return errors.Join(err, stream.Close())
}

// findContainer returns the host's ID for the process of a container, or 0.
func findContainer(containerID string) int {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && inContainer(pid, containerID) {
			return pid
		}
	}
	return 0
}

func inContainer(pid int, containerID string) bool {
	cgroups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	return containerID != "" && strings.Contains(string(cgroups), filepath.Base(containerID))
}

// signal first checks that the process ID is still the container's.
func (rp *replicaPods) signal(r Replica, signal syscall.Signal) {
	rp.mu.Lock()
	defer rp.mu.Unlock()
	if p := rp.byName[r.Name]; p != nil && inContainer(r.PID, p.containerID) {
		_ = syscall.Kill(r.PID, signal) // It fails only if the process has ended.
	}
}

// kill returns once the replica's process has ended. Its kubelet starts the container again.
func (rp *replicaPods) kill(r Replica) {
	rp.signal(r, syscall.SIGKILL)
	_ = await(rp.s.life, r.Name, func(ctx context.Context) error { // It fails only when the sandbox stops.
		if err := rp.refresh(ctx); err != nil || r.PID == 0 || !slices.ContainsFunc(rp.list(true), func(now Replica) bool { return now.PID == r.PID }) {
			return err
		}
		return errors.New("it still runs")
	})
}

func (rp *replicaPods) scale(ctx context.Context, n int) error {
	return rp.patch(ctx, fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, n))
}

// restart does what "kubectl rollout restart" does.
func (rp *replicaPods) restart(ctx context.Context) error {
	return rp.patch(ctx, fmt.Appendf(nil, `{"spec": {"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": %q}}}}}`, time.Now().Format(time.RFC3339Nano)))
}

func (rp *replicaPods) patch(ctx context.Context, patch []byte) error {
	if _, err := rp.s.Clientset.AppsV1().Deployments(api.Namespace).Patch(ctx, api.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: "kubectl"}); err != nil {
		return err
	}
	return rp.await(ctx)
}

// await returns once the Deployment has rolled out, and its old pods have gone.
func (rp *replicaPods) await(ctx context.Context) error {
	return await(ctx, "Berth's pods (their logs are in "+rp.s.path("logs")+")", func(ctx context.Context) error {
		d, err := rp.s.Clientset.AppsV1().Deployments(api.Namespace).Get(ctx, api.Name, metav1.GetOptions{})
		if err := errors.Join(err, rp.refresh(ctx)); err != nil {
			return err
		}
		want, pods := *d.Spec.Replicas, rp.list(true)
		ready := slices.DeleteFunc(slices.Clone(pods), func(r Replica) bool { return !r.Ready })
		if d.Status.ObservedGeneration < d.Generation || d.Status.UpdatedReplicas != want || len(pods) != int(want) || len(ready) != int(want) {
			if crashes := rp.s.Replicas.Crashes(); len(ready) == 0 && len(crashes) >= 2*max(int(want), 1) && d.Generation <= 2 {
				return finalError{crashes[len(crashes)-1]} // They have never started.
			}
			return fmt.Errorf("%d of %d pods are ready, and %d are wanted", len(ready), len(pods), want)
		}
		return nil
	})
}
