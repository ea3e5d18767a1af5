package cluster

import (
	"bytes"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Most of a pod's bytes are of no use to Berth. Cutting them out of the protobuf is much cheaper than decoding them.

// trimmer appends to dst the part of an encoded value that is kept. It returns nil to drop the value's field.
type trimmer func(dst, src []byte) []byte

func whole(dst, src []byte) []byte { return append(dst, src...) }

func specWith(more ...string) trimmer {
	return message[corev1.PodSpec](
		append(more, "NodeName", "HostNetwork", "ServiceAccountName", "OS", "RuntimeClassName", "NodeSelector"),
		map[string]trimmer{
			"Containers": message[corev1.Container](nil, map[string]trimmer{"Resources": message[corev1.ResourceRequirements]([]string{"Limits"}, nil)}),
			"Affinity":   message[corev1.Affinity]([]string{"NodeAffinity"}, nil),
		})
}

var (
	specNodeName                   = numberOf[corev1.PodSpec]("NodeName")
	trimBoundSpec, trimUnboundSpec = specWith(), specWith("Tolerations")

	trimPod = message[corev1.Pod](nil, map[string]trimmer{
		"ObjectMeta": message[metav1.ObjectMeta]([]string{
			"Name", "Namespace", "UID", "ResourceVersion", "CreationTimestamp", "DeletionTimestamp", "DeletionGracePeriodSeconds",
			"Labels", "Annotations", "OwnerReferences", "Finalizers",
		}, nil),
		"Spec": func(dst, src []byte) []byte {
			if len(field(src, specNodeName)) > 0 {
				return trimBoundSpec(dst, src)
			}
			return trimUnboundSpec(dst, src)
		},
		"Status": message[corev1.PodStatus]([]string{"Phase", "Reason", "PodIP", "NominatedNodeName"}, map[string]trimmer{
			"Conditions": conditionsOf(corev1.DisruptionTarget, corev1.PodReady, corev1.PodScheduled),
		}),
	})
	trimList = object("PodList", message[corev1.PodList]([]string{"ListMeta"}, map[string]trimmer{"Items": trimPod}))
)

// magic starts the envelope in which the API server sends an object.
const magic = "k8s\x00"

// envelopeOf returns how the envelope of a core kind starts.
func envelopeOf(kind string) []byte {
	typeMeta, _ := (&runtime.TypeMeta{APIVersion: "v1", Kind: kind}).Marshal() // It only copies.
	return protowire.AppendBytes(protowire.AppendTag([]byte(magic), 1, protowire.BytesType), typeMeta)
}

// object trims an object in its envelope if it is of the given kind. It leaves any other, such as a Status, as it is.
func object(kind string, trim trimmer) trimmer {
	envelope := message[runtime.Unknown]([]string{"TypeMeta", "ContentEncoding", "ContentType"}, map[string]trimmer{"Raw": trim})
	start := envelopeOf(kind)
	return func(dst, src []byte) []byte {
		if !bytes.HasPrefix(src, start) {
			return whole(dst, src)
		}
		return envelope(append(dst, magic...), src[len(magic):])
	}
}

// conditionsOf keeps the conditions of some types. The type is a condition's first field.
func conditionsOf(types ...corev1.PodConditionType) trimmer {
	return func(dst, src []byte) []byte {
		number, _, tag := protowire.ConsumeTag(src)
		kind, _ := protowire.ConsumeBytes(src[max(tag, 0):])
		if number == 1 && !slices.ContainsFunc(types, func(t corev1.PodConditionType) bool { return string(t) == string(kind) }) {
			return nil
		}
		return whole(dst, src)
	}
}

// message keeps some fields of a T whole, trims others, and drops the rest.
func message[T any](kept []string, trimmed map[string]trimmer) trimmer {
	// fields is by number. A nil trimmer keeps its field whole.
	fields := map[protowire.Number]trimmer{}
	for _, name := range kept {
		fields[numberOf[T](name)] = nil
	}
	for name, trim := range trimmed {
		fields[numberOf[T](name)] = trim
	}
	return func(dst, src []byte) []byte {
		for len(src) > 0 {
			number, kind, size := protowire.ConsumeField(src)
			if size < 0 {
				return whole(dst, src) // The decoder reports it.
			}
			switch trim, wanted := fields[number]; {
			case trim != nil && kind == protowire.BytesType:
				_, _, tag := protowire.ConsumeTag(src)
				value, _ := protowire.ConsumeBytes(src[tag:])
				dst = appendTrimmed(dst, src[:tag], value, trim)
			case wanted:
				dst = append(dst, src[:size]...)
			}
			src = src[size:]
		}
		return dst
	}
}

// appendTrimmed appends a tag, a value's length and then the value, which it trims first to learn that length.
func appendTrimmed(dst, tag, value []byte, trim trimmer) []byte {
	out := trim(append(dst, tag...), value)
	if out == nil {
		return dst
	}
	var length [10]byte
	at := len(dst) + len(tag)
	return slices.Insert(out, at, protowire.AppendVarint(length[:0], uint64(len(out)-at))...)
}

func numberOf[T any](name string) protowire.Number {
	field, _ := reflect.TypeFor[T]().FieldByName(name)
	number, _ := strconv.ParseInt(strings.Split(field.Tag.Get("protobuf"), ",")[1], 10, 32) // A wrong name panics as the program starts.
	return protowire.Number(number)
}
