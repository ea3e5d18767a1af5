package cluster

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/randfill"

	"berth.dev/berth/api"
)

// randomPods have a value in every field. Every other one also has what makes StripPod keep more.
func randomPods() []corev1.Pod {
	pods := make([]corev1.Pod, 20)
	filler := randfill.NewWithSeed(1).NilChance(0).NumElements(1, 2).Funcs(
		func(q *resource.Quantity, c randfill.Continue) {
			*q = *resource.NewQuantity(c.Int63n(9), resource.DecimalSI)
		})
	for i := range pods {
		pod := &pods[i]
		filler.Fill(pod)
		pod.Spec.Containers[0].Resources.Limits[api.PodENI.Name()] = resource.MustParse("1")
		pod.Annotations[api.GroupsAnnotation], pod.Status.Conditions[0].Type = "sg-1", corev1.DisruptionTarget
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: corev1.PodInitialized}, corev1.PodCondition{Type: corev1.PodScheduled})
		if i%2 == 0 {
			pod.Labels[api.LaneLabel], pod.Spec.NodeName, pod.OwnerReferences[0].Controller = "0", "", new(true)
		}
	}
	return pods
}

func TestTrimmingKeepsAllThatIsStored(t *testing.T) {
	codecs := scheme.Codecs.WithoutConversion()
	plain, _ := runtime.SerializerInfoForMediaType(codecs.SupportedMediaTypes(), runtime.ContentTypeProtobuf)
	trimmed, _ := runtime.SerializerInfoForMediaType(trimming{codecs}.SupportedMediaTypes(), runtime.ContentTypeProtobuf)
	encode := func(obj runtime.Object) []byte {
		return []byte(runtime.EncodeOrDie(codecs.EncoderForVersion(plain.Serializer, corev1.SchemeGroupVersion), obj))
	}
	decode := func(with runtime.Decoder, data []byte, into runtime.Object) {
		t.Helper()
		if err := runtime.DecodeInto(with, data, into); err != nil {
			t.Fatal(err)
		}
	}
	eventOf := func(obj runtime.Object) []byte {
		event, _ := (&metav1.WatchEvent{Type: "ADDED", Object: runtime.RawExtension{Raw: encode(obj)}}).Marshal()
		return append(binary.BigEndian.AppendUint32(nil, uint32(len(event))), event...)
	}
	var stream bytes.Buffer
	events := newPodDecoder(&stream, http.NoBody)
	throughWatch := func(obj runtime.Object) runtime.Object {
		stream.Write(eventOf(obj))
		kind, got, err := events.Decode()
		if kind != watch.Added || err != nil {
			t.Fatalf("got an event of type %q, and %v", kind, err)
		}
		return got
	}

	var want, listed corev1.PodList
	data := encode(&corev1.PodList{ListMeta: metav1.ListMeta{Continue: "next"}, Items: randomPods()})
	decode(plain.Serializer, data, &want)
	if decode(trimmed.Serializer, data, &listed); listed.Continue != "next" || len(listed.Items) != len(want.Items) {
		t.Fatalf("the list has %d pods and %+v", len(listed.Items), listed.ListMeta)
	}
	// All are decoded before any is compared, because the decoder reuses its buffers.
	watched := make([]*corev1.Pod, len(want.Items))
	for i := range want.Items {
		watched[i] = as[*corev1.Pod](throughWatch(&want.Items[i]))
	}
	for i := range want.Items {
		for _, got := range []*corev1.Pod{&listed.Items[i], watched[i]} {
			if d := cmp.Diff(StripPod(&want.Items[i]), StripPod(got)); d != "" || got.Spec.Volumes != nil {
				t.Fatalf("pod %d has %d volumes, and differs: %s", i, len(got.Spec.Volumes), d)
			}
		}
	}

	if status := as[*metav1.Status](throughWatch(&metav1.Status{Code: 410, Message: "too old"})); status.Code != 410 || status.Message != "too old" {
		t.Errorf("a watch's error became %+v", status)
	}
	stream.Write(eventOf(&want.Items[0])[:100])
	if _, _, err := events.Decode(); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a part of an event gives %v", err)
	}
	if _, _, err := trimmed.Serializer.Decode(data[:len(data)/2], nil, &listed); err == nil {
		t.Error("half a list is no error")
	}
}
