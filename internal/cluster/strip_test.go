package cluster

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/api"
	"berth.dev/berth/policy"
)

func parse[T any](t testing.TB, text string) *T {
	t.Helper()
	obj := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), obj); err != nil {
		t.Fatal(err)
	}
	return obj
}

const wholePod = `
metadata:
  name: web-5d8f7c9b4-x2x7k
  generateName: web-5d8f7c9b4-
  namespace: shop
  uid: 0d1c6f0e-7b0a-4a53-9d0e-3f1a2b3c4d5e
  resourceVersion: "123456789"
  deletionTimestamp: "2026-01-01T00:00:00Z"
  deletionGracePeriodSeconds: 30
  finalizers: [berth.dev/release]
  labels: {app: web, pod-template-hash: 5d8f7c9b4, team: shop, tier: front, berth.dev/checked: "true"}
  annotations: {berth.dev/groups: sg-0123456789abcdef0, note: dropped}
  managedFields: [{manager: kubelet}]
  ownerReferences:
  - {apiVersion: v1, kind: ConfigMap, name: other, uid: b}
  - {apiVersion: apps/v1, kind: ReplicaSet, name: web-5d8f7c9b4, uid: a, controller: true}
spec:
  nodeName: ip-10-0-0-1.us-west-2.compute.internal
  serviceAccountName: web
  nodeSelector: {kubernetes.io/os: linux, disk: ssd}
  volumes: [{name: data}]
  containers:
  - {name: web, image: web, resources: {limits: {cpu: 1, vpc.amazonaws.com/pod-eni: 1}, requests: {cpu: 1}}}
  - {name: sidecar}
status:
  phase: Failed
  reason: Evicted
  podIP: 10.0.0.9
  hostIP: 10.0.0.1
  conditions: [{type: Ready, status: "False"}]
`

func TestStripPod(t *testing.T) {
	pod := parse[corev1.Pod](t, wholePod)
	pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: corev1.DisruptionTarget, Reason: "DeletionByPodGC"})
	before, want := pod.DeepCopy(), pod.DeepCopy()
	want.GenerateName, want.ManagedFields, want.Spec.Volumes, want.Status.HostIP = "", nil, nil, ""
	want.OwnerReferences, want.Status.Conditions = want.OwnerReferences[1:], want.Status.Conditions[1:]
	delete(want.Annotations, "note")
	delete(want.Spec.NodeSelector, "disk")
	want.Spec.Containers = []corev1.Container{*parse[corev1.Container](t, "resources: {limits: {vpc.amazonaws.com/pod-eni: 1}}")}

	got := StripPod(pod)
	if d := cmp.Diff(want, got) + cmp.Diff(want, StripPod(got)) + cmp.Diff(before, pod); d != "" {
		t.Error(d)
	}
}

func TestStrippedWindowsPodIsStillWindows(t *testing.T) {
	const affinity = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [%s]}]}}}"
	for _, spec := range []string{
		"os: {name: windows}",
		"nodeSelector: {kubernetes.io/os: windows}",
		"nodeSelector: {beta.kubernetes.io/os: windows}",
		"nodeSelector: {node.kubernetes.io/windows-build: 10.0.20348}",
		fmt.Sprintf(affinity, "{key: kubernetes.io/os, operator: NotIn, values: [linux]}"),
		fmt.Sprintf(affinity, "{key: node.kubernetes.io/windows-build, operator: Exists}"),
	} {
		pod := StripPod(&corev1.Pod{Spec: *parse[corev1.PodSpec](t, spec)})
		if got := policy.Classify(pod, policy.Facts{}); got != policy.Windows {
			t.Errorf("%s: the platform is %v", spec, got)
		}
	}
}

func TestAffinityKeepsTermsThatAllowAnyOS(t *testing.T) {
	const (
		form    = "nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [%s]}}"
		windows = "{key: kubernetes.io/os, operator: In, values: [windows]}"
		disk    = "{key: disk, operator: Exists}"
	)
	affinity := func(terms string) *corev1.Affinity { return parse[corev1.Affinity](t, fmt.Sprintf(form, terms)) }
	got := osAffinity(affinity("{matchExpressions: [" + disk + "," + windows + "]}, {matchExpressions: [" + disk + "]}"))
	if d := cmp.Diff(affinity("{matchExpressions: ["+windows+"]}, {}"), got); d != "" {
		t.Error(d)
	}
	if got := osAffinity(affinity("{matchExpressions: [" + disk + "]}")); got != nil {
		t.Errorf("kept %v", got)
	}
}

func TestInstanceOf(t *testing.T) {
	for _, c := range []struct{ providerID, computeType, id, zone string }{
		{"aws:///us-west-2a/i-0abc", "", "i-0abc", "us-west-2a"},
		{"aws:///us-west-2a/i-0abc", "ec2", "i-0abc", "us-west-2a"},
		{"aws:////i-0abc", "", "i-0abc", "from-label"},
		{"aws:///us-west-2a/i-0abc", "auto", "", ""},
		{"aws:///us-west-2a/i-0abc", "fargate", "", ""},
		{"aws:///us-west-2a/i-0abc", "hybrid", "", ""},
		{"aws:///us-west-2a/0a1b-2c3d/fargate-ip-10-0-0-1.internal", "", "", ""},
		{"aws:///us-west-2a/i-", "", "", ""},
		{"aws:///us-west-2a/i-0a*c", "", "", ""},
		{"gce://project/zone/i-0abc", "", "", ""},
		{"", "", "", ""},
	} {
		node := &corev1.Node{Spec: corev1.NodeSpec{ProviderID: c.providerID}}
		node.Labels = map[string]string{api.ComputeTypeLabel: c.computeType, corev1.LabelTopologyZone: "from-label"}
		if id, zone, ok := InstanceOf(node); id != c.id || zone != c.zone || ok != (c.id != "") {
			t.Errorf("%+v: got %q, %q, %t", c, id, zone, ok)
		}
	}
}

func TestIsWindows(t *testing.T) {
	for labels, want := range map[string]bool{
		"{kubernetes.io/os: windows}":                               true,
		"{beta.kubernetes.io/os: windows}":                          true,
		"{kubernetes.io/os: linux, beta.kubernetes.io/os: windows}": false,
		"{}": false,
	} {
		if got := IsWindows(parse[corev1.Node](t, "metadata: {labels: "+labels+"}")); got != want {
			t.Errorf("%s: got %t", labels, got)
		}
	}
}

// BenchmarkPodMemory reports the heap that 150,000 packed pods keep alive: ten to a
// controller, each with an address, decoded afresh as from a watch. Indexes are not counted.
func BenchmarkPodMemory(b *testing.B) {
	const count = 150_000
	pod := parse[corev1.Pod](b, wholePod)
	pod.Annotations[api.PodENI.Annotation()] = fmt.Sprintf("%230s", "")
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	for b.Loop() {
		before, s, kept := heap(), new(Packer), make([]*PackedPod, count)
		for i := range kept {
			pod.OwnerReferences[1].UID = types.UID(fmt.Sprintf("%036d", i/10))
			var decoded corev1.Pod
			if wire, err := pod.Marshal(); err != nil || decoded.Unmarshal(wire) != nil {
				b.Fatal("the pod does not survive encoding")
			}
			kept[i] = s.Pack(&decoded)
		}
		b.ReportMetric((heap()-before)/1e6, "MB")
		runtime.KeepAlive(kept)
	}
}
