package cluster

import (
	"context"
	"errors"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"

	"berth.dev/berth/api/v1alpha1"
)

// withSlotDecoder replaces the watch of a source of Slots. client-go reads the JSON of each event ten times, and slotDecoder twice.
func withSlotDecoder(source toolscache.ListerWatcher, client rest.Interface) toolscache.ListerWatcher {
	return &toolscache.ListWatch{
		ListWithContextFunc: toolscache.ToListerWatcherWithContext(source).ListWithContext,
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return watchWith(ctx, client.Get().AbsPath("/apis", v1alpha1.GroupVersion.String(), "slots"), options, runtime.ContentTypeJSON, newSlotDecoder)
		},
	}
}

// slotDecoder reads a watch of Slots.
type slotDecoder struct {
	events *jsontext.Decoder
	body   io.Closer
}

func newSlotDecoder(events io.Reader, body io.Closer) watch.Decoder {
	return slotDecoder{jsontext.NewDecoder(events), body}
}

func (d slotDecoder) Close() { _ = d.body.Close() }

type eventOf[T runtime.Object] struct {
	Type   watch.EventType `json:"type"`
	Object T               `json:"object"`
}

func (d slotDecoder) Decode() (watch.EventType, runtime.Object, error) {
	text, err := d.events.ReadValue()
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = io.ErrUnexpectedEOF // client-go resumes the watch only after exactly this error. After others it lists again.
	}
	if err != nil {
		return "", nil, err
	}
	event := eventOf[*v1alpha1.Slot]{Object: new(v1alpha1.Slot)}
	if err = json.Unmarshal(text, &event); err == nil && event.Type != watch.Error {
		return event.Type, event.Object, nil
	}
	// The object of an error is a Status, whose field "status" does not fit a Slot.
	failure := eventOf[*metav1.Status]{Object: new(metav1.Status)}
	if json.Unmarshal(text, &failure) == nil && failure.Type == watch.Error {
		return watch.Error, failure.Object, nil
	}
	return "", nil, err
}
