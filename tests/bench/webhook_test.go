package bench

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	"berth.dev/berth/tests/bench/internal/report"
	"berth.dev/berth/tests/internal/e2e"
)

// caller calls one replica's webhooks as the API server would.
type caller struct {
	*http.Client
	url string
}

func newCaller(s *e2e.Scene) caller {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(caBundle(s))
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, MaxIdleConnsPerHost: clients}
	return caller{&http.Client{Transport: transport}, s.Replicas.List()[0].Webhook}
}

// call fails unless the review is allowed.
func (c caller) call(path string, review []byte) (answer []byte, err error) {
	resp, err := c.Post(c.url+path, "application/json", bytes.NewReader(review))
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close() //nolint:errcheck // only read
	if answer, err = io.ReadAll(resp.Body); err == nil && !bytes.Contains(answer, []byte(`"allowed":true`)) {
		err = fmt.Errorf("%s answered %s: %s", path, resp.Status, answer)
	}
	return answer, err
}

// patchIn returns the JSON Patch of an answer.
func patchIn(s *e2e.Scene, answer []byte) []byte {
	var review admissionv1.AdmissionReview
	s.Must(json.Unmarshal(answer, &review))
	return review.Response.Patch
}

// reviewOf returns the AdmissionReview for the creation of an object.
func reviewOf(s *e2e.Scene, kind string, obj client.Object) []byte {
	gvk := corev1.SchemeGroupVersion.WithKind(kind)
	obj.GetObjectKind().SetGroupVersionKind(gvk)
	review, err := json.Marshal(admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: "AdmissionReview"},
		Request: &admissionv1.AdmissionRequest{
			UID: uuid.NewUUID(), Kind: metav1.GroupVersionKind(gvk), Resource: metav1.GroupVersionResource{Version: "v1", Resource: "pods"},
			Namespace: obj.GetNamespace(), Name: obj.GetName(), Operation: admissionv1.Create, Object: runtime.RawExtension{Object: obj},
			UserInfo: authenticationv1.UserInfo{Username: "bench", Groups: []string{"system:authenticated"}},
		},
	})
	s.Must(err)
	return review
}

// defaulted returns a typical pod as the API server fills it in.
func defaulted(s *e2e.Scene) *corev1.Pod {
	pod := beside(s, "other").NewPod("web", typical)
	s.Must(s.Client.Create(s.Ctx, pod, client.DryRunAll))
	return pod
}

func webhook(s *e2e.Scene) {
	progress("Calling the pod webhook directly")
	const rounds, burst = 8, time.Second / 2
	pod, c := defaulted(s), newCaller(s)
	pod.Namespace = s.Namespace
	review := reviewOf(s, "Pod", pod)
	answer, err := c.call("/mutate-v1-pod", review)
	s.Must(err)
	s.Must(e2e.Equal(bytes.Contains(patchIn(s, answer), []byte(api.PodENI)), true))

	quiet(s, apiWrites)
	defer profiling(s, "webhook", 2*rounds*burst)()
	var (
		calls [2]atomic.Int64
		cpu   [2]time.Duration
	)
	for round := range 2 * rounds {
		side := (round + 1) / 2 % 2
		before, end := usageOf(s).cpu, time.Now().Add(burst)
		inParallel(s, clients, func(context.Context, int) (err error) {
			for ; err == nil && time.Now().Before(end); calls[side].Add(1) {
				_, err = c.call([]string{"/mutate-v1-pod", "/do-nothing"}[side], review)
			}
			return err
		})
		cpu[side] += usageOf(s).cpu - before
	}
	rate := func(side int) float64 { return float64(calls[side].Load()) / (rounds * burst).Seconds() }
	each := func(side int) string { return report.Time(cpu[side] / time.Duration(calls[side].Load())) }
	record("webhook", report.Row{
		Work: "Pod-create webhook, 16 clients, directly", Target: "≥ 0.7× the rate of a do-nothing handler", Met: rate(0)/rate(1) >= 0.7,
		Measured: fmt.Sprintf("**%.2f×** (%.0f against %.0f a second); %s of CPU a call against %s", rate(0)/rate(1), rate(0), rate(1), each(0), each(1)),
	})
}
