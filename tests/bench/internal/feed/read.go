package feed

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"math"
	"net/http"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// Errors in writing a reply are ignored here: they mean that the client has gone.

// list serves a page.
func (s *store) list(w http.ResponseWriter, r *http.Request) {
	from, _ := strconv.Atoi(r.FormValue("continue"))
	limit, err := strconv.Atoi(r.FormValue("limit"))
	if err != nil {
		limit = math.MaxInt
	}
	entries, version := s.page(from, limit)
	next := ""
	if len(entries) == limit {
		next = strconv.Itoa(from + limit)
	}
	w.Header().Set("Content-Type", s.format.MediaType)
	if !s.format.EncodesAsText {
		_, _ = w.Write(s.protobufList(metav1.ListMeta{ResourceVersion: strconv.FormatInt(version, 10), Continue: next}, entries))
		return
	}
	body := fmt.Appendf(nil, `{"apiVersion":"%s","kind":"%sList","metadata":{"resourceVersion":"%d","continue":%q},"items":[`, s.kind.GroupVersion(), s.kind.Kind, version, next)
	for i, e := range entries {
		if i > 0 {
			body = append(body, ',')
		}
		body = append(body, e.data...)
	}
	_, _ = w.Write(append(body, "]}"...))
}

// protobufList cannot fail, because it only unwraps what the store has encoded.
func (s *store) protobufList(meta metav1.ListMeta, entries []entry) []byte {
	const magic, metaField, itemsField = "k8s\x00", 1, 2
	field := func(b []byte, number protowire.Number, value []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(b, number, protowire.BytesType), value)
	}
	head, _ := meta.Marshal()
	list := runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: s.kind.Kind + "List"}, Raw: field(nil, metaField, head)}
	for _, e := range entries {
		var item runtime.Unknown
		_ = item.Unmarshal(e.data[len(magic):])
		list.Raw = field(list.Raw, itemsField, item.Raw)
	}
	body, _ := list.Marshal()
	return append([]byte(magic), body...)
}

// watch streams the objects that there are, if asked to, and then every change.
func (s *store) watch(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", s.format.MediaType)
	out := bufio.NewWriterSize(w, 64<<10)
	version, _ := strconv.ParseInt(r.FormValue("resourceVersion"), 10, 64)
	if r.FormValue("sendInitialEvents") == "true" {
		var entries []entry
		entries, version = s.page(0, math.MaxInt)
		for _, e := range entries {
			s.send(out, watch.Added, e.data)
		}
		end := s.blank()
		end.SetResourceVersion(strconv.FormatInt(version, 10))
		end.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
		data, _ := s.encode(end) // Fuller objects of its kind have been encoded.
		s.send(out, watch.Bookmark, data)
	}
	for {
		entries, changed := s.since(version)
		for _, e := range entries {
			if version = e.version; e.first {
				s.send(out, watch.Added, e.data)
			} else {
				s.send(out, watch.Modified, e.data)
			}
		}
		_ = out.Flush()
		_ = http.NewResponseController(w).Flush()
		select {
		case <-changed:
		case <-r.Context().Done():
			return
		}
	}
}

func (s *store) send(out *bufio.Writer, kind watch.EventType, object []byte) {
	if s.format.EncodesAsText {
		_, _ = fmt.Fprintf(out, `{"type":%q,"object":%s}`+"\n", kind, object)
		return
	}
	// The frame is a metav1.WatchEvent. Marshalling one would copy the object, on the cores that Berth is timed on.
	const typeField, objectField, rawField = 1, 2, 1
	header := func(b []byte, number protowire.Number, size int) []byte {
		return protowire.AppendVarint(protowire.AppendTag(b, number, protowire.BytesType), uint64(size))
	}
	head := append(header(make([]byte, 4, 32), typeField, len(kind)), kind...)
	head = header(header(head, objectField, protowire.SizeTag(rawField)+protowire.SizeBytes(len(object))), rawField, len(object))
	binary.BigEndian.PutUint32(head, uint32(len(head)-4+len(object)))
	_, _ = out.Write(head)
	_, _ = out.Write(object)
}
