package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const maxBody = 64 << 10

// exchange adapts a function to a JSON request and a JSON reply. The other adapters do without
// one or both; an absent reply is {}.
func exchange[In, Out any](f func(context.Context, In) (Out, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var in In
		if err := decode(r.Body, &in); err != nil {
			fail(w, err)
			return
		}
		query(func(ctx context.Context) (Out, error) { return f(ctx, in) })(w, r)
	}
}

func query[Out any](f func(context.Context) (Out, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		out, err := f(r.Context())
		if err != nil {
			fail(w, err)
			return
		}
		reply(w, http.StatusOK, out)
	}
}

func update[In any](f func(context.Context, In) error) http.HandlerFunc {
	return exchange(func(ctx context.Context, in In) (struct{}, error) { return struct{}{}, f(ctx, in) })
}

func action(f func(context.Context) error) http.HandlerFunc {
	return query(func(ctx context.Context) (struct{}, error) { return struct{}{}, f(ctx) })
}

func infallible(f func()) func(context.Context) error {
	return func(context.Context) error {
		f()
		return nil
	}
}

func decode[T any](body io.Reader, into *T) error {
	data, err := io.ReadAll(io.LimitReader(body, maxBody+1))
	if err != nil {
		return badInput("cannot read the body: %w", err)
	}
	if len(data) > maxBody {
		return badInput("the body is over the limit of %d bytes", maxBody)
	}
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	if !bytes.HasPrefix(data, []byte("{")) {
		return badInput("the body must be a JSON object")
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return badInput("%q cannot be %s: it takes a value of type %s", wrong.Field, wrong.Value, wrong.Type)
	}
	if err != nil {
		return badInput("bad JSON body: %w", err)
	}
	if decoder.InputOffset() != int64(len(data)) {
		return badInput("the body must be one JSON object, with nothing after it")
	}
	return nil
}

type errorReply struct {
	Error string `json:"error"`
}

func fail(w http.ResponseWriter, err error) {
	status := http.StatusInternalServerError
	if _, bad := errors.AsType[inputError](err); bad || apierrors.IsInvalid(err) {
		status = http.StatusBadRequest
	} else if apierrors.IsNotFound(err) {
		status = http.StatusNotFound
	}
	reply(w, status, errorReply{err.Error()})
}

func reply[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // The client has gone.
}

// withJSONErrors replaces the mux's plain-text 404 and 405.
func withJSONErrors(mux *http.ServeMux) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h, pattern := mux.Handler(r)
		if pattern != "" {
			mux.ServeHTTP(w, r)
			return
		}
		refusal := &statusOnly{ResponseWriter: w}
		h.ServeHTTP(refusal, r)
		message := fmt.Sprintf("there is no route %s %s: docs/sandbox.md lists them", r.Method, r.URL.Path)
		reply(w, cmp.Or(refusal.status, http.StatusNotFound), errorReply{message})
	})
}

// statusOnly lets headers through, notes the status and drops the body.
type statusOnly struct {
	http.ResponseWriter
	status int
}

func (w *statusOnly) WriteHeader(status int)      { w.status = status }
func (w *statusOnly) Write(b []byte) (int, error) { return len(b), nil }

// duration is a JSON string such as "1.5s", never negative.
type duration struct{ time.Duration }

func (d *duration) UnmarshalJSON(data []byte) error {
	var text string
	err := json.Unmarshal(data, &text)
	if err == nil {
		d.Duration, err = time.ParseDuration(text)
	}
	if err != nil || d.Duration < 0 {
		return fmt.Errorf(`%s is not a duration such as "1.5s"`, data)
	}
	return nil
}
