package bench

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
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

// holdInterval, with the pauses in each life, spreads the holds over 30 s, so that they meet Berth's periodic work.
const holdInterval = 30 * time.Millisecond

const startsTimed = 5

// fedCluster is a cluster whose nodes, pods and ledger come from memory.
type fedCluster struct {
	nodes int
	// shared gives it shared ENIs instead of branch ENIs.
	shared bool
	// released runs the released commit's program.
	released bool
	// idleFor is how long to watch it idle, if at all.
	idleFor  time.Duration
	commands bool
}

// fedResult is what one fedCluster cost.
type fedResult struct {
	startUp        time.Duration
	holds, release report.Sample
	peak           float64
	idle           idleness
	ledgerBytes    int
	commands       map[string]commandCost
}

// run stops the benchmark if the cluster fails.
func (c fedCluster) run(b *testing.B, name string) (r fedResult) {
	if !b.Run(name, func(b *testing.B) { r = c.feed(b) }) {
		b.FailNow()
	}
	return r
}

func fed(b *testing.B) {
	if !wanted("memory", "scale", "idle", "released", "commands") {
		return
	}
	large := fedCluster{nodes: sized(5000), commands: wanted("commands")}
	if wanted("idle", "released") {
		large.idleFor = sized(longestSweepInterval)
	}
	full := large.run(b, "full")
	if large.idleFor > 0 {
		idles = append(idles, full.idle)
	}
	record("memory", peakRow("Memory at 5,000 nodes, 150,000 pods, 50,000 Slots (fed)", full))
	if wanted("released") {
		recordReleased(full, fedCluster{nodes: large.nodes, released: true, idleFor: sized(defaultSweepInterval)}.run(b, "released"))
	}
	if !wanted("scale", "commands") {
		return
	}
	tenth := fedCluster{nodes: sized(500), commands: large.commands}.run(b, "tenth")
	recordCommands(full.commands, tenth.commands)
	const work = "Ten times the size (fed): "
	record("scale", medians(work+"hold", "a tenth's", 1.2, full.holds, tenth.holds))
	record("scale", medians(work+"release", "a tenth's", 1.2, full.release, tenth.release))
	record("scale", report.Row{Work: work + "memory", Target: "≤ 10×", Met: full.peak <= 10*tenth.peak, Measured: megabytes(full.peak, tenth.peak)})
	record("scale", report.Row{
		Work: work + "start-up", Target: "≤ 10×", Met: full.startUp <= 10*tenth.startUp, Measured: report.Against(full.startUp, tenth.startUp),
	})
}

func peakRow(work string, r fedResult) report.Row {
	return report.Row{Work: work, Target: "< 1 GB", Met: r.peak < 1000, Measured: fmt.Sprintf("**%.0f MB** resident at its peak", r.peak)}
}

func megabytes(got, baseline float64) string {
	return fmt.Sprintf("**%.2f×** (%.0f MB against %.0f MB)", got/baseline, got, baseline)
}

func recordReleased(now, old fedResult) {
	const work, baseline = "5,000 nodes, 150,000 pods (fed): ", "× the released commit's"
	record("released", report.Row{
		Work: work + "start-up", Target: "≤ 0.5" + baseline, Met: report.Ratio(now.startUp, old.startUp) <= 0.5, Measured: report.Against(now.startUp, old.startUp),
	})
	record("released", report.Row{Work: work + "peak memory", Target: "≤ 0.6" + baseline, Met: now.peak <= 0.6*old.peak, Measured: megabytes(now.peak, old.peak)})
	ratio := now.idle.cores() / old.idle.cores()
	record("released", report.Row{
		Work: work + "an idle leader", Target: "≤ 0.15" + baseline, Met: ratio <= 0.15,
		Measured: fmt.Sprintf("**%.2f×** (%.1f%% of a core against %.1f%%)", ratio, 100*now.idle.cores(), 100*old.idle.cores()),
	})
}

func fedShared(b *testing.B) {
	if !wanted("scale-shared") {
		return
	}
	full, tenth := fedCluster{nodes: sized(5000), shared: true}.run(b, "full"), fedCluster{nodes: sized(500), shared: true}.run(b, "tenth")
	const work = "5,000 nodes, 150,000 pods, 100,000 shared addresses (fed): "
	record("scale-shared", peakRow(work+"memory", full))
	record("scale-shared", medians(work+"hold", "a tenth's", 1.2, full.holds, tenth.holds))
	record("scale-shared", medians(work+"release", "a tenth's", 1.2, full.release, tenth.release))
	record("scale-shared", report.Row{
		Work:     work + "Slots and NodeRecords as etcd stores them",
		Measured: fmt.Sprintf("**%.0f MB** of JSON, or %d bytes an address", float64(full.ledgerBytes)/1e6, full.ledgerBytes/sized(5000)/(fedSharedHeld+1)),
	})
}

func (c fedCluster) feed(b *testing.B) (r fedResult) {
	nodes, name := c.nodes, strings.ReplaceAll(strings.TrimPrefix(b.Name(), "BenchmarkBerth/"), "/", "-")
	progress("Feeding Berth %d nodes (%s)", nodes, name)
	opts := sandbox.Defaults()
	kubeconfig := filepath.Join(b.TempDir(), "kubeconfig")
	opts.Berth, opts.Replicas, opts.LinuxNodes, opts.WindowsNodes, opts.Zones, opts.SubnetPrefix = e2e.Berth(b), 0, 0, 0, 3, 17
	if c.released {
		opts.Berth = os.Getenv("RELEASED_BERTH")
		if _, err := os.Stat(opts.Berth); err != nil {
			b.Fatal("the released commit is not built: run make bench in a clone with its whole history, or leave the row released out with -rows")
		}
	}
	if c.shared {
		opts.Overlay, opts.SubnetPrefix = "eks-shared", 16
	}
	opts.ServeFlags = []string{"--profiling", "--drain-delay=0", "--kubeconfig=" + kubeconfig}
	// Each node keeps a spare, and no refill follows a hold: the ledger keeps its size. No cooldown ends while Berth idles.
	opts.Settings = map[string]string{"max-idle": strconv.Itoa(nodes), "warm-per-node": "0", "warm-per-subnet": "0", "cooldown": "10m"}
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
	w := newWorld(s, server, nodes, c.shared)
	r.ledgerBytes = server.Bytes(&v1alpha1.Slot{}, &v1alpha1.NodeRecord{})

	var (
		start  time.Time
		starts report.Sample
	)
	for range startsTimed {
		s.Must(s.Replicas.Scale(s.Ctx, 0))
		debug.FreeOSMemory() // so that this process collects no garbage while Berth is timed
		start = time.Now()
		s.Must(s.Replicas.Scale(s.Ctx, 1))
		starts = append(starts, time.Since(start))
		progress("Started in %s", report.Time(time.Since(start)))
		if c.shared {
			break // No row reports its start-up.
		}
	}
	r.startUp = starts.Median()
	wait := profiling(s, name+"-lead", 10*time.Second)
	// The first release shows that the replica leads.
	caller := newCaller(s)
	w.holdAndRelease(caller, 0)
	progress("Ready after %s and %.0f MB; first release after %s, with %s of CPU", report.Time(r.startUp), usageOf(s).peak, report.Time(time.Since(start)), report.Time(usageOf(s).cpu))
	wait()
	awaitFirstPass(s)
	if c.idleFor > 0 {
		r.idle = watchIdle(s, c.idleFor, func(*e2e.Scene) float64 { return float64(server.Writes()) })
	}

	count := min(sized(500), nodes) - 1
	cpu := usageOf(s).cpu
	wait = profiling(s, name+"-hold", time.Duration(count)*(holdInterval+2*settle))
	for i := range count {
		time.Sleep(holdInterval)
		hold, release := w.holdAndRelease(caller, (i+1)*nodes/(count+1))
		r.holds, r.release = append(r.holds, hold), append(r.release, release)
	}
	r.peak = usageOf(s).peak
	progress("Hold %s, release %s, %s of CPU in all, peak %.0f MB", report.Time(r.holds.Median()), report.Time(r.release.Median()), report.Time(usageOf(s).cpu-cpu), r.peak)
	wait()
	if c.commands {
		r.commands = timeCommands(s, kubeconfig)
	}
	_, writes := ec2Calls(s)
	s.Must(e2e.Equal(writes, 0)) // Berth found nothing amiss in what it was fed
	s.Must(e2e.Equal(len(s.Replicas.Crashes()), 0))
	return r
}

// awaitFirstPass waits until a new leader has been through every pod and Slot, its first sweep, and the node jobs that wait for that sweep.
func awaitFirstPass(s *e2e.Scene) {
	s.Eventually("the leader's first pass to end", func() error {
		before := usageOf(s).cpu
		time.Sleep(2 * time.Second)
		return e2e.Equal(usageOf(s).cpu-before < 200*time.Millisecond, true)
	})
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
	applyPatch(s, binding, patchIn(s, answer))
	maps.Copy(pod.Annotations, binding.Annotations)
	if pod.Spec.NodeName = w.nodes[node]; api.AddressOf(pod).IP == "" {
		s.Fatalf("pod %s was not served: %s", pod.Name, answer)
	}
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
