package cluster

import (
	"hash/maphash"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"

	"berth.dev/berth/api"
)

// PackedPod is a stripped pod in a fifth of the memory. It keeps the fields that differ from pod to pod, and shares the others.
type PackedPod struct {
	name, version, ip string
	uid               types.UID
	created           metav1.Time
	deleted           *metav1.Time
	node              unique.Handle[string]
	annotations       []annotation
	// address, eni and vlan are from the annotation of a bound pod, which is slow to parse.
	address, eni string
	vlan         int32
	// These three are shared. rest has every field that is not named here.
	labels map[string]string
	owner  *[1]metav1.OwnerReference
	rest   *corev1.Pod
}

type annotation struct{ key, value string }

// Pod returns the stripped pod. Do not change it.
func (p *PackedPod) Pod() *corev1.Pod {
	pod := *p.rest
	pod.Name, pod.ResourceVersion, pod.UID, pod.CreationTimestamp, pod.Labels = p.name, p.version, p.uid, p.created, p.labels
	pod.DeletionTimestamp, pod.Spec.NodeName, pod.Status.PodIP = p.deleted, p.node.Value(), p.ip
	if p.owner != nil {
		pod.OwnerReferences = p.owner[:]
	}
	if p.annotations != nil {
		pod.Annotations = make(map[string]string, len(p.annotations))
		for _, a := range p.annotations {
			pod.Annotations[a.key] = a.value
		}
	}
	return &pod
}

// Address returns the IP in a bound pod's annotation, and the ENI whose groups apply to it. Either may be empty.
func (p *PackedPod) Address() (ip, eni string) { return p.address, p.eni }

func (p *PackedPod) annotation(key string) string {
	if i := slices.IndexFunc(p.annotations, func(a annotation) bool { return a.key == key }); i >= 0 {
		return p.annotations[i].value
	}
	return ""
}

// GetObjectMeta gives an informer the pod's key and version. The informer asks several times for each pod.
func (p *PackedPod) GetObjectMeta() metav1.Object { return packedMeta{&p.rest.ObjectMeta, p} }

type packedMeta struct {
	*metav1.ObjectMeta
	pod *PackedPod
}

func (m packedMeta) GetName() string            { return m.pod.name }
func (m packedMeta) GetUID() types.UID          { return m.pod.uid }
func (m packedMeta) GetResourceVersion() string { return m.pod.version }

// concernsBerth reports whether the pod has a request, an annotation or a finalizer that concerns Berth.
func (p *PackedPod) concernsBerth() bool {
	return len(p.annotations) > 0 || slices.Contains(p.rest.Finalizers, api.PodFinalizer) || api.KindRequestedBy(p.rest) != nil
}

// Packer remembers recent pods, so that similar ones share memory. Its size is fixed, and a collision
// costs only the saving. The zero value is ready, and is safe for concurrent use.
type Packer struct {
	byOwner [1024]atomic.Pointer[PackedPod]
	rests   recent[*corev1.Pod]
}

// unusedPods saves making a corev1.Pod for the many pods that share another's.
var unusedPods = sync.Pool{New: func() any { return new(corev1.Pod) }}

// Pack strips a pod, and leaves its argument unchanged.
func (k *Packer) Pack(full *corev1.Pod) *PackedPod {
	rest, _ := unusedPods.Get().(*corev1.Pod)
	stripPodInto(rest, full)
	p := &PackedPod{
		name: rest.Name, version: rest.ResourceVersion, ip: rest.Status.PodIP, uid: rest.UID, created: rest.CreationTimestamp,
		deleted: rest.DeletionTimestamp, node: unique.Make(rest.Spec.NodeName), labels: rest.Labels, rest: rest,
	}
	if len(rest.Annotations) > 0 {
		p.annotations = make([]annotation, 0, len(rest.Annotations))
		for key, value := range rest.Annotations {
			p.annotations = append(p.annotations, annotation{key, value})
		}
	}
	if rest.Spec.NodeName != "" && p.annotations != nil {
		address := api.AddressOf(rest)
		text := rest.Annotations[address.Resource.Annotation()]
		p.address, p.eni, p.vlan = within(text, address.IP), within(text, address.Interface()), address.VLAN
		if p.ip == p.address {
			p.ip = p.address // One copy serves both.
		}
	}
	family := rest.Namespace
	if len(rest.OwnerReferences) > 0 {
		p.owner, family = (*[1]metav1.OwnerReference)(rest.OwnerReferences), string(rest.OwnerReferences[0].UID)
	}
	rest.Name, rest.ResourceVersion, rest.UID, rest.CreationTimestamp, rest.DeletionTimestamp = "", "", "", metav1.Time{}, nil
	rest.Labels, rest.Annotations, rest.OwnerReferences, rest.Spec.NodeName, rest.Status.PodIP = nil, nil, nil, "", ""

	last := &k.byOwner[maphash.String(hashSeed, family)%uint64(len(k.byOwner))]
	if sibling := last.Load(); sibling != nil {
		p.share(sibling)
	}
	if p.rest = k.rests.equal(rest); p.rest != rest {
		unusedPods.Put(rest)
	}
	last.Store(p)
	return p
}

// within returns part, in the memory of text if text contains it.
func within(text, part string) string {
	if at := strings.Index(text, part); at >= 0 {
		return text[at : at+len(part)]
	}
	return part
}

func (p *PackedPod) share(sibling *PackedPod) {
	if maps.Equal(p.labels, sibling.labels) {
		p.labels = sibling.labels
	}
	if reflect.DeepEqual(p.owner, sibling.owner) {
		p.owner = sibling.owner
	}
	for i, a := range p.annotations {
		if at := slices.Index(sibling.annotations, a); at >= 0 {
			p.annotations[i] = sibling.annotations[at]
		}
	}
}

func podTransform() toolscache.TransformFunc {
	packer := new(Packer)
	return func(in any) (any, error) {
		// An informer transforms its first list twice.
		if pod, ok := in.(*corev1.Pod); ok {
			return packer.Pack(pod), nil
		}
		return in, nil
	}
}

// as converts an object from an informer to its API type, or nil.
func as[T any](obj any) T {
	if packed, ok := obj.(*PackedPod); ok {
		obj = packed.Pod()
	}
	typed, _ := obj.(T)
	return typed
}
