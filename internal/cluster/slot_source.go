package cluster

import (
	"context"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/json"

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
	events json.Decoder
	body   io.Closer
}

func newSlotDecoder(events io.Reader, body io.Closer) watch.Decoder {
	return slotDecoder{json.NewDecoderCaseSensitivePreserveInts(events), body}
}

func (d slotDecoder) Close() { _ = d.body.Close() }

func (d slotDecoder) Decode() (watch.EventType, runtime.Object, error) {
	var event struct {
		Type   watch.EventType `json:"type"`
		Object struct {
			v1alpha1.Slot
			// The object of an error is a Status. Its field "status" does not fit a Slot, and the decoder goes on past it.
			Code    int32                 `json:"code"`
			Reason  metav1.StatusReason   `json:"reason"`
			Message string                `json:"message"`
			Details *metav1.StatusDetails `json:"details"`
		} `json:"object"`
	}
	switch err, o := d.events.Decode(&event), &event.Object; {
	case event.Type == watch.Error:
		return watch.Error, &metav1.Status{Status: metav1.StatusFailure, Code: o.Code, Reason: o.Reason, Message: o.Message, Details: o.Details}, nil
	case err != nil:
		return "", nil, err
	default:
		return event.Type, &o.Slot, nil
	}
}
