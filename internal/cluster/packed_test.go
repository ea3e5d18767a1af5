package cluster

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api"
)

func TestPackingLosesNothing(t *testing.T) {
	transform := podTransform()
	for _, pod := range append(randomPods(), *parse[corev1.Pod](t, wholePod), corev1.Pod{}) {
		before := pod.DeepCopy()
		once, _ := transform(&pod)
		if twice, _ := transform(once); twice != once {
			t.Error("a second pass copies the pod")
		}
		if d := cmp.Diff(StripPod(before), as[*corev1.Pod](once)) + cmp.Diff(before, &pod); d != "" {
			t.Error(d)
		}
	}
}

func TestPodsShareOnlyWhatIsEqual(t *testing.T) {
	var packer Packer
	first := packer.Pack(parse[corev1.Pod](t, wholePod))
	if second := packer.Pack(parse[corev1.Pod](t, wholePod)); second.rest != first.rest || second.owner != first.owner {
		t.Error("equal pods share nothing")
	}
	later := parse[corev1.Pod](t, wholePod)
	if later.DeletionTimestamp = new(metav1.Now()); packer.Pack(later).rest != first.rest {
		t.Error("each deleted pod would take a place among the recent ones")
	}
	for _, change := range []func(*corev1.Pod){
		func(p *corev1.Pod) { p.Labels["tier"] = "back" },
		func(p *corev1.Pod) { p.Annotations[api.GroupsAnnotation] = "sg-1" },
		func(p *corev1.Pod) { p.Finalizers = nil },
		func(p *corev1.Pod) { p.Spec.NodeSelector[corev1.LabelOSStable] = "windows" },
		func(p *corev1.Pod) { p.OwnerReferences[1].Name = "renamed" },
		func(p *corev1.Pod) { p.OwnerReferences, p.Spec.HostNetwork = nil, true },
		func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Limits = nil },
	} {
		packer.Pack(parse[corev1.Pod](t, wholePod))
		pod := parse[corev1.Pod](t, wholePod)
		change(pod)
		if d := cmp.Diff(StripPod(pod), packer.Pack(pod).Pod()); d != "" {
			t.Error(d)
		}
	}
}

func TestWhichPodsConcernBerth(t *testing.T) {
	for text, want := range map[string]bool{
		"{metadata: {annotations: {other: x}, finalizers: [other]}}":                    false,
		"{metadata: {finalizers: [berth.dev/release]}}":                                 true,
		"{metadata: {annotations: {berth.dev/groups: sg-1}}}":                           true,
		"{spec: {containers: [{resources: {limits: {vpc.amazonaws.com/pod-eni: 1}}}]}}": true,
	} {
		if got := new(Packer).Pack(parse[corev1.Pod](t, text)).concernsBerth(); got != want {
			t.Errorf("%s: got %t", text, got)
		}
	}
}
