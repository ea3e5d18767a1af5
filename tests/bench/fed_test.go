package bench

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/tests/bench/internal/feed"
	"berth.dev/berth/tests/bench/internal/report"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

// holdInterval, with the pauses in each life, spreads the holds over a whole sweep interval, so that they meet all of Berth's periodic work.
const holdInterval = 30 * time.Millisecond

// fedResult is what one size of cluster cost.
type fedResult struct {
	startUp        time.Duration
	holds, release report.Sample
	peak           float64
}

// fed runs one real "berth serve" on clusters whose nodes, pods and ledger come from memory.
func fed(b *testing.B) {
	if !wanted("memory", "scale", "idle") {
		return
	}
	var tenth, full fedResult
	if wanted("scale") && !b.Run("tenth", func(b *testing.B) { tenth = feedBerth(b, sized(500), false) }) {
		return
	}
	if !b.Run("full", func(b *testing.B) { full = feedBerth(b, sized(5000), wanted("idle")) }) {
		return
	}
	record("memory", report.Row{
		Work: "Memory at 5,000 nodes, 150,000 pods, 50,000 Slots (fed)", Target: "< 1 GB", Met: full.peak < 1000,
		Measured: fmt.Sprintf("**%.0f MB** resident at its peak", full.peak),
	})
	if !wanted("scale") {
		return
	}
	const work = "Ten times the size (fed): "
	record("scale", medians(work+"hold", "a tenth's", 1.2, full.holds, tenth.holds))
	record("scale", medians(work+"release", "a tenth's", 1.2, full.release, tenth.release))
	record("scale", report.Row{
		Work: work + "memory", Target: "≤ 10×", Met: full.peak <= 10*tenth.peak,
		Measured: fmt.Sprintf("**%.1f×** (%.0f MB against %.0f MB)", full.peak/tenth.peak, full.peak, tenth.peak),
	})
	record("scale", report.Row{
		Work: work + "start-up", Target: "≤ 10×", Met: full.startUp <= 10*tenth.startUp, Measured: report.Against(full.startUp, tenth.startUp),
	})
}

func feedBerth(b *testing.B, nodes int, idle bool) (r fedResult) {
	progress("Feeding Berth %d nodes", nodes)
	opts := sandbox.Defaults()
	kubeconfig := filepath.Join(b.TempDir(), "kubeconfig")
	opts.Berth, opts.Replicas, opts.LinuxNodes, opts.WindowsNodes, opts.Zones, opts.SubnetPrefix = e2e.Berth(b), 0, 0, 0, 3, 17
	opts.ServeFlags = []string{"--profiling", "--drain-delay=0", "--kubeconfig=" + kubeconfig}
	// Each node keeps a spare, and no refill follows a hold: the ledger keeps its size.
	opts.Settings = map[string]string{"max-idle": strconv.Itoa(nodes), "warm-per-node": "0", "warm-per-subnet": "0"}
	// Not e2e.Start: the checker cannot see the pods.
	sb, err := sandbox.Start(b.Context(), opts)
	if err != nil {
		b.Fatal(err)
	}
	s := (&e2e.Cluster{Sandbox: sb}).Scene(b)
	defer func() { s.Must(sb.Stop()) }()
	server, err := feed.Start(sb.Config, kubeconfig)
	s.Must(err)
	defer server.Close()
	w := newWorld(s, server, nodes)
	debug.FreeOSMemory() // so that this process collects no garbage while Berth is timed

	progress("Starting Berth")
	start := time.Now()
	s.Must(s.Replicas.Scale(s.Ctx, 1))
	r.startUp = time.Since(start)
	wait := profiling(s, fmt.Sprintf("lead-%d", nodes), 10*time.Second)
	// The first release shows that the replica leads, and has been through everything that was queued before it.
	c := newCaller(s)
	w.holdAndRelease(c, 0)
	progress("Ready after %s and %.0f MB; first release after %s, with %s of CPU", report.Time(r.startUp), usageOf(s).peak, report.Time(time.Since(start)), report.Time(usageOf(s).cpu))
	wait()
	if idle {
		idles = append(idles, watchIdle(s, func(*e2e.Scene) float64 { return float64(server.Writes()) }))
	}

	count := min(sized(500), nodes) - 1
	cpu := usageOf(s).cpu
	wait = profiling(s, fmt.Sprintf("hold-%d", nodes), time.Duration(count)*(holdInterval+2*settle))
	for i := range count {
		time.Sleep(holdInterval)
		hold, release := w.holdAndRelease(c, (i+1)*nodes/(count+1))
		r.holds, r.release = append(r.holds, hold), append(r.release, release)
	}
	r.peak = usageOf(s).peak
	progress("Hold %s, release %s, %s of CPU in all, peak %.0f MB", report.Time(r.holds.Median()), report.Time(r.release.Median()), report.Time(usageOf(s).cpu-cpu), r.peak)
	wait()
	_, writes := ec2Calls(s)
	s.Must(e2e.Equal(writes, 0)) // Berth found nothing amiss in what it was fed
	s.Must(e2e.Equal(len(s.Replicas.Crashes()), 0))
	return r
}

// holdAndRelease plays the API server's part in the life of one pod on a node. A hold lasts until the
// webhook has answered, and a release from the pod's success until the request that drops its finalizer.
func (w *world) holdAndRelease(c caller, node int) (hold, release time.Duration) {
	s, pod := w.Scene, w.selectedPod(node)
	s.Must(w.server.Put(pod))
	time.Sleep(settle) // the scheduler's time
	binding := bindingOf(pod, w.nodes[node])
	review := reviewOf(s, "Binding", binding)
	start := time.Now()
	answer, err := c.call("/mutate-v1-binding", review)
	hold = time.Since(start)
	s.Must(err)
	if !bytes.Contains(patchIn(s, answer), []byte("eniId")) {
		s.Fatalf("pod %s was not served: %s", pod.Name, answer)
	}
	applyPatch(s, binding, patchIn(s, answer))
	pod.Spec.NodeName, pod.Annotations[api.PodENI.Annotation()] = w.nodes[node], binding.Annotations[api.PodENI.Annotation()]
	s.Must(w.server.Put(pod))
	time.Sleep(settle)

	var cooled bool
	released := make(chan time.Time, 1)
	w.server.OnWrite(func(at time.Time, obj client.Object) {
		if slot, ok := obj.(*v1alpha1.Slot); ok {
			cooled = cooled || slot.Status.Phase == v1alpha1.Cooling && slot.Status.Node == w.nodes[node]
		} else if cooled && obj.GetUID() == pod.UID && !slices.Contains(obj.GetFinalizers(), api.PodFinalizer) {
			cooled = false
			released <- at
		}
	})
	pod.Status.Phase, start = corev1.PodSucceeded, time.Now()
	s.Must(w.server.Put(pod))
	select {
	case at := <-released:
		return hold, at.Sub(start)
	case <-time.After(e2e.Patience):
		s.Fatalf("pod %s was not released", pod.Name)
		return 0, 0
	}
}

func applyPatch(s *e2e.Scene, binding *corev1.Binding, text []byte) {
	patch, err := jsonpatch.DecodePatch(text)
	s.Must(err)
	data, err := json.Marshal(binding)
	s.Must(err)
	data, err = patch.Apply(data)
	s.Must(err)
	s.Must(json.Unmarshal(data, binding))
}
