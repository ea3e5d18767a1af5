package bench

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/watch"

	"berth.dev/berth/api"
	"berth.dev/berth/tests/internal/e2e"
)

// typical fills a pod out to the size of an ordinary service's. Its requests make the scheduler spread it evenly.
func typical(pod *corev1.Pod) {
	pod.Labels["app.kubernetes.io/part-of"], pod.Labels["pod-template-hash"] = "shop", "6d5f7c9b84"
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "prometheus.io/scrape", "true")
	probe := &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/healthz", Port: intstr.FromString("http")}}}
	c := &pod.Spec.Containers[0]
	c.Image, c.Args = "registry.example/shop/"+c.Image+":1.24.3", []string{"--listen=:8080", "--log-format=json"}
	c.Ports, c.ReadinessProbe, c.LivenessProbe = []corev1.ContainerPort{{Name: "http", ContainerPort: 8080}}, probe, probe
	c.Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("4"), corev1.ResourceMemory: resource.MustParse("16Gi")}
	for _, name := range []string{"DATABASE", "CACHE", "QUEUE", "TRACING"} {
		c.Env = append(c.Env, corev1.EnvVar{Name: name + "_ADDRESS", Value: "service.shop.svc.cluster.local:5432"})
	}
}

// byHand keeps the scheduler off a pod, so that the benchmark can time its binding.
func byHand(pod *corev1.Pod) { pod.Spec.SchedulerName = "bench" }

func submit(ctx context.Context, s *e2e.Scene, pod *corev1.Pod) (*corev1.Pod, error) {
	return s.Clientset.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
}

// unbound stores pods for the benchmark to bind.
func unbound(s *e2e.Scene, count int, app string, options ...e2e.PodOption) []*corev1.Pod {
	pods := make([]*corev1.Pod, count)
	inParallel(s, count, func(ctx context.Context, i int) (err error) {
		pods[i], err = submit(ctx, s, s.NewPod(app, append([]e2e.PodOption{typical, byHand}, options...)...))
		return err
	})
	return pods
}

func bindingOf(pod *corev1.Pod, node string) *corev1.Binding {
	return &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Target:     corev1.ObjectReference{Kind: "Node", Name: node},
	}
}

func bind(ctx context.Context, s *e2e.Scene, pod *corev1.Pod, node string) error {
	return s.Clientset.CoreV1().Pods(pod.Namespace).Bind(ctx, bindingOf(pod, node), metav1.CreateOptions{})
}

// timeUntil stores pods, and returns the time from the first request until a watch has shown them all in some state.
func timeUntil(s *e2e.Scene, state func(*corev1.Pod) bool, pods ...*corev1.Pod) time.Duration {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Ctx, e2e.Patience)
	defer cancel()
	client := s.Clientset.CoreV1().Pods(pods[0].Namespace)
	now, err := client.List(ctx, metav1.ListOptions{Limit: 1})
	s.Must(err)
	// The API server ends a watch that falls behind.
	changes, err := watch.NewRetryWatcherWithContext(ctx, now.ResourceVersion, &cache.ListWatch{WatchFuncWithContext: client.Watch})
	s.Must(err)
	defer changes.Stop()
	left := map[string]bool{}
	for _, pod := range pods {
		left[pod.Name] = true
	}

	took, start := make(chan time.Duration, 1), time.Now()
	go func() {
		defer close(took)
		for change := range changes.ResultChan() {
			if pod, ok := change.Object.(*corev1.Pod); ok && state(pod) {
				if delete(left, pod.Name); len(left) == 0 {
					took <- time.Since(start)
					return
				}
			}
		}
	}()
	inParallel(s, len(pods), func(ctx context.Context, i int) error {
		_, err := submit(ctx, s, pods[i])
		return err
	})
	d, ok := <-took
	if !ok {
		s.Fatalf("%d of %d pods in namespace %s did not get there", len(left), len(pods), pods[0].Namespace)
	}
	return d
}

func running(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }
func bound(pod *corev1.Pod) bool   { return pod.Spec.NodeName != "" }

// deletePods returns once the scene's namespace has none.
func deletePods(s *e2e.Scene) {
	pods := s.Pods()
	inParallel(s, len(pods), func(ctx context.Context, i int) error {
		return s.Clientset.CoreV1().Pods(s.Namespace).Delete(ctx, pods[i].Name, metav1.DeleteOptions{})
	})
	s.Gone(pods...)
}

// mustHave fails unless so many of the scene's pods have an address. Berth's hooks fail open, and a pod that passed them by would be quick.
func mustHave(s *e2e.Scene, count int, resource api.Resource) {
	s.Helper()
	for _, pod := range s.Pods() {
		if pod.Annotations[resource.Annotation()] != "" {
			count--
		}
	}
	if count != 0 {
		s.Must(fmt.Errorf("%d pods in namespace %s lack %s", count, s.Namespace, resource))
	}
}
