package cluster

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/randfill"

	"berth.dev/berth/api/v1alpha1"
)

func TestSlotDecoder(t *testing.T) {
	for name, tc := range map[string]struct {
		stream string
		kind   watch.EventType
		want   runtime.Object
		err    error
	}{
		"a Slot": {
			stream: `{"type":"MODIFIED","object":{"metadata":{"name":"a"},"status":{"phase":"Held"}}}` + "\n",
			kind:   watch.Modified, want: &v1alpha1.Slot{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Status: v1alpha1.SlotStatus{Phase: v1alpha1.Held}},
		},
		"an event on two lines": {
			stream: `{"type":"ADDED","object":{"metadata":{"name":"b"}}` + "\n}",
			kind:   watch.Added, want: &v1alpha1.Slot{ObjectMeta: metav1.ObjectMeta{Name: "b"}},
		},
		"an expired version": {
			stream: `{"type":"ERROR","object":{"status":"Failure","reason":"Expired","code":410}}` + "\n",
			kind:   watch.Error, want: &metav1.Status{Status: metav1.StatusFailure, Reason: metav1.StatusReasonExpired, Code: 410},
		},
		"the end":            {err: io.EOF},
		"an event cut short": {stream: `{"type":"ADDED","object":{"meta`, err: io.ErrUnexpectedEOF},
	} {
		t.Run(name, func(t *testing.T) {
			kind, got, err := newSlotDecoder(strings.NewReader(tc.stream), http.NoBody).Decode()
			if kind != tc.kind || !reflect.DeepEqual(got, tc.want) || err != tc.err { //nolint:errorlint // client-go compares them so
				t.Errorf("got %s %+v, %v; want %s %+v, %v", kind, got, err, tc.kind, tc.want, tc.err)
			}
		})
	}
}

func TestSlotDecoderReadsEveryField(t *testing.T) {
	fill := randfill.NewWithSeed(1).NilChance(0).NumElements(1, 2)
	for range 20 {
		var random v1alpha1.Slot
		fill.Fill(&random)
		random.ManagedFields = nil
		text, err := json.Marshal(&random)
		want := new(v1alpha1.Slot)
		if err = errors.Join(err, json.Unmarshal(text, want)); err != nil {
			t.Fatal(err)
		}
		stream := `{"type":"ADDED","object":` + string(text) + "}"
		if _, got, err := newSlotDecoder(strings.NewReader(stream), http.NoBody).Decode(); err != nil || !reflect.DeepEqual(got, runtime.Object(want)) {
			t.Fatalf("got %+v, %v; want %+v", got, err, want)
		}
	}
}
