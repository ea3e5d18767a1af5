package feed

import (
	"errors"
	"strconv"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"berth.dev/berth/internal/scheme"
)

var (
	types  = scheme.New()
	codecs = serializer.NewCodecFactory(types)
)

// entry is one version of an object.
type entry struct {
	version int64
	data    []byte
	first   bool
}

// store holds one kind, as the API server would send it: protobuf if it is built in, and else JSON.
type store struct {
	kind    schema.GroupVersionKind
	example client.Object
	format  runtime.SerializerInfo
	version *atomic.Int64

	mu      sync.Mutex
	history []entry
	// current indexes history, in the order of creation. places indexes current.
	current []int
	places  map[client.ObjectKey]int
	changed chan struct{}
}

func newStore(example client.Object, version *atomic.Int64) (*store, error) {
	kind, err := apiutil.GVKForObject(example, types)
	media := runtime.ContentTypeJSON
	if kind.Group == "" {
		media = runtime.ContentTypeProtobuf
	}
	format, _ := runtime.SerializerInfoForMediaType(codecs.SupportedMediaTypes(), media)
	return &store{kind: kind, example: example, format: format, version: version, places: map[client.ObjectKey]int{}, changed: make(chan struct{})}, err
}

func (s *store) blank() client.Object { return s.example.DeepCopyObject().(client.Object) }

func (s *store) encode(obj client.Object) ([]byte, error) {
	obj.GetObjectKind().SetGroupVersionKind(s.kind)
	return runtime.Encode(s.format.Serializer, obj)
}

// put stores an object if the stored one has the given version, or if none is given.
func (s *store) put(obj client.Object, ifVersion string) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := client.ObjectKeyFromObject(obj)
	place, exists := s.places[key]
	if ifVersion != "" && (!exists || strconv.FormatInt(s.history[s.current[place]].version, 10) != ifVersion) {
		return nil, apierrors.NewConflict(schema.GroupResource{Resource: s.kind.Kind}, key.Name, errors.New("it has changed"))
	}
	if obj.GetUID() == "" {
		obj.SetUID(uuid.NewUUID())
	}
	version := s.version.Add(1)
	obj.SetResourceVersion(strconv.FormatInt(version, 10))
	data, err := s.encode(obj)
	if err != nil {
		return nil, err
	}
	if !exists {
		place = len(s.current)
		s.places[key], s.current = place, append(s.current, 0)
	}
	s.current[place], s.history = len(s.history), append(s.history, entry{version, data, !exists})
	close(s.changed)
	s.changed = make(chan struct{})
	return data, nil
}

func (s *store) get(key client.ObjectKey) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	place, exists := s.places[key]
	if !exists {
		return nil, apierrors.NewNotFound(schema.GroupResource{Resource: s.kind.Kind}, key.Name)
	}
	return s.history[s.current[place]].data, nil
}

// page returns up to limit objects from a place on, and the version that they are current at.
func (s *store) page(from, limit int) (entries []entry, version int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	rest := s.current[min(from, len(s.current)):]
	for _, i := range rest[:min(limit, len(rest))] {
		entries = append(entries, s.history[i])
	}
	return entries, s.version.Load()
}

// since returns the changes after a version, and a channel that is closed at the next one.
func (s *store) since(version int64) ([]entry, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	from := len(s.history)
	for from > 0 && s.history[from-1].version > version {
		from--
	}
	return s.history[from:], s.changed
}
