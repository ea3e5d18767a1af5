package cluster

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
)

func TestTheCacheLosesNothingOfAStrippedPod(t *testing.T) {
	const container = "containers: [{name: c}]"
	for text, plain := range map[string]bool{
		"{metadata: {name: a, labels: {app: a}}, spec: {nodeName: node, " + container + "}, status: {phase: Running, podIP: 10.0.0.1}}": true,
		"{metadata: {annotations: {other: x}, finalizers: [other]}, spec: {hostNetwork: true, " + container + "}}":                      true,
		"{spec: {os: {name: windows}, " + container + "}}":                                                                              false,
		"{spec: {" + container + "}, status: {nominatedNodeName: node}}":                                                                false,
		"{metadata: {finalizers: [berth.dev/release]}, spec: {" + container + "}}":                                                      false,
		"{metadata: {annotations: {berth.dev/groups: sg-1}}, spec: {" + container + "}}":                                                false,
		wholePod: false,
	} {
		transform := podTransform()
		once, _ := transform(parse[corev1.Pod](t, text))
		if _, shrunk := once.(*plainPod); shrunk != plain {
			t.Errorf("%s is kept as %T", text, once)
		}
		if twice, _ := transform(once); twice != once {
			t.Errorf("%s is copied by a second pass", text)
		}
		if d := cmp.Diff(stripPod(parse[corev1.Pod](t, text)), as[*corev1.Pod](once)); d != "" {
			t.Errorf("%s: %s", text, d)
		}
	}
}
