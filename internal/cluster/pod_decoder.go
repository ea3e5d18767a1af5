package cluster

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
)

var (
	podEnvelope = envelopeOf("Pod")

	eventType, eventObject    = numberOf[metav1.WatchEvent]("Type"), numberOf[metav1.WatchEvent]("Object")
	extensionRaw, envelopeRaw = numberOf[runtime.RawExtension]("Raw"), numberOf[runtime.Unknown]("Raw")
)

// podDecoder reads a protobuf watch of pods. It trims each pod where it lies, and client-go would first copy it twice.
type podDecoder struct {
	events         io.Reader
	body           io.Closer
	event, trimmed []byte
}

func newPodDecoder(events io.Reader, body io.Closer) watch.Decoder {
	return &podDecoder{events: events, body: body}
}

func (d *podDecoder) Close() { _ = d.body.Close() }

func (d *podDecoder) Decode() (watch.EventType, runtime.Object, error) {
	var size uint32
	if err := binary.Read(d.events, binary.BigEndian, &size); err != nil {
		return "", nil, err
	}
	d.event = slices.Grow(d.event[:0], int(size))[:size]
	if _, err := io.ReadFull(d.events, d.event); err != nil {
		return "", nil, err
	}
	kind, object := watch.EventType(field(d.event, eventType)), field(field(d.event, eventObject), extensionRaw)
	if !bytes.HasPrefix(object, podEnvelope) { // The object of an error is a Status.
		status, err := runtime.Decode(scheme.Codecs.UniversalDeserializer(), object)
		return kind, status, err
	}
	pod := new(corev1.Pod)
	d.trimmed = trimPod(d.trimmed[:0], field(object[len(magic):], envelopeRaw))
	return kind, pod, pod.Unmarshal(d.trimmed) // Unmarshal copies what it keeps.
}

// field returns the bytes of one field of a message, or nil.
func field(message []byte, wanted protowire.Number) []byte {
	for {
		number, _, size := protowire.ConsumeField(message)
		if size < 0 {
			return nil
		}
		if number == wanted {
			_, _, tag := protowire.ConsumeTag(message)
			value, _ := protowire.ConsumeBytes(message[tag:])
			return value
		}
		message = message[size:]
	}
}
