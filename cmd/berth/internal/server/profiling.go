package server

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/pprof"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// maxBaselineBytes bounds what a baseline reads.
const maxBaselineBytes = 1 << 20

// addProfiling serves Go's profiles under the same protection as the metrics, and baseline webhooks for benchmarks.
func (r *replica) addProfiling() error {
	profiles := http.NewServeMux()
	profiles.HandleFunc("/debug/pprof/", pprof.Index)
	profiles.HandleFunc("/debug/pprof/profile", pprof.Profile)
	profiles.HandleFunc("/debug/pprof/trace", pprof.Trace)
	r.webhooks.Register("/do-nothing", baseline(nil))
	r.webhooks.Register("/only-annotate", baseline(`[{"op":"add","path":"/metadata/annotations","value":{"berth.dev/benchmark":"true"}}]`))
	return r.mgr.AddMetricsServerExtraHandler("/debug/pprof/", profiles)
}

// baseline is the least that a webhook can do: find the review's UID, and admit with this patch, if any.
type baseline []byte

func (patch baseline) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var review struct {
		metav1.TypeMeta
		Request struct {
			UID types.UID `json:"uid"`
		} `json:"request"`
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBaselineBytes))
	if err != nil || json.Unmarshal(body, &review) != nil {
		http.Error(w, "send an AdmissionReview of at most 1 MiB", http.StatusBadRequest)
		return
	}
	response := &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
	if patch != nil {
		response.Patch, response.PatchType = patch, new(admissionv1.PatchTypeJSONPatch)
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: response}) // An error means that the caller has gone.
}
