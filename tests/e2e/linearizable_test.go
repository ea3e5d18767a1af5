package e2e_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	jsonpatch "github.com/evanphx/json-patch/v5"
	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

// TestHoldsAreLinearizable has both replicas contend for a few Slots. An API server would keep
// to one replica, so the test sends the Bindings' reviews itself.
func TestHoldsAreLinearizable(t *testing.T) {
	t.Parallel()
	c := e2e.Start(t)
	for name, windows := range map[string]bool{"branch": false, "windows": true} {
		c.PlayParallel(t, name, func(s *e2e.Scene) {
			const clients, rounds = 4, 8
			h := newHoldHistory(s, windows)
			for round := range rounds {
				// Starting together makes the replicas go for the same Slot.
				var group errgroup.Group
				pods := s.Submit(clients, "held", h.options...)
				for i, pod := range pods {
					group.Go(func() error { return h.live(pod, round+i) })
				}
				s.Must(group.Wait())
			}

			handOvers := 0
			for _, ops := range holdModel.Partition(h.ops) {
				if !porcupine.CheckOperations(holdModel, ops) {
					slices.SortFunc(ops, func(a, b porcupine.Operation) int { return cmp.Compare(a.Call, b.Call) })
					s.Errorf("this history of an address is not linearizable: %+v", ops)
				}
				handOvers += len(slices.DeleteFunc(ops, func(op porcupine.Operation) bool { return !op.Input.(holdOp).release })) - 1
			}
			s.Logf("%d operations, %d hand-overs, holds by replica %v", len(h.ops), handOvers, h.served)
			if handOvers < rounds || slices.Contains(h.served[:], 0) {
				s.Error("there was too little contention for this to prove anything")
			}
		})
	}
}

// holdHistory records holds and releases on one node.
type holdHistory struct {
	*e2e.Scene
	node     string
	resource api.Resource
	options  []e2e.PodOption
	http     *http.Client
	began    time.Time

	mu     sync.Mutex
	ops    []porcupine.Operation
	served [2]int
}

func newHoldHistory(s *e2e.Scene, windows bool) *holdHistory {
	h := &holdHistory{Scene: s, node: s.Node(sandbox.Node{Windows: windows}), resource: api.PodENI, began: time.Now()}
	h.options = []e2e.PodOption{func(pod *corev1.Pod) { pod.Spec.SchedulerName = "none" }}
	if windows {
		h.resource, h.options = api.WindowsIP, append(h.options, e2e.Windows)
	} else {
		s.Policy("held", s.Groups(0))
	}
	var config registrationv1.MutatingWebhookConfiguration
	s.Must(s.Client.Get(s.Ctx, client.ObjectKey{Name: api.Name}, &config))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(config.Webhooks[0].ClientConfig.CABundle)
	h.http = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	s.Cleanup(h.http.CloseIdleConnections)
	return h
}

func (h *holdHistory) now() int64 { return int64(time.Since(h.began)) }

func (h *holdHistory) record(op holdOp, call int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ops = append(h.ops, porcupine.Operation{Input: op, Call: call, Return: h.now()})
}

// live holds through one replica or, as a retried Binding would, through both. It then deletes
// the pod unbound, which frees its addresses with no cooldown.
func (h *holdHistory) live(pod *corev1.Pod, turn int) error {
	var (
		group errgroup.Group
		held  [2]string
	)
	for replica := range held {
		if turn%3 == 2 || turn%3 == replica {
			group.Go(func() (err error) {
				held[replica], err = h.hold(pod, replica)
				return err
			})
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	time.Sleep(rand.N(200 * time.Millisecond)) // a second holder can show only while the first has the address

	call := h.now()
	if err := h.Client.Delete(h.Ctx, pod.DeepCopy()); err != nil {
		return err
	}
	err := wait.PollUntilContextTimeout(h.Ctx, 20*time.Millisecond, e2e.Patience, false, func(ctx context.Context) (bool, error) {
		err := h.Client.Get(ctx, client.ObjectKeyFromObject(pod), &corev1.Pod{})
		return err != nil, client.IgnoreNotFound(err)
	})
	for _, address := range slices.Compact(held[:]) {
		if address != "" {
			h.record(holdOp{true, pod.Name, address}, call)
		}
	}
	return err
}

// hold returns the address that a replica puts on the pod's Binding, or none if it defers.
func (h *holdHistory) hold(pod *corev1.Pod, replica int) (string, error) {
	call := h.now()
	binding, err := h.review(h.Replicas.List()[replica].Webhook, &corev1.Binding{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Binding"},
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Target:     corev1.ObjectReference{Kind: "Node", Name: h.node},
	})
	address := binding.Annotations[h.resource.Annotation()]
	if err != nil || address == "" {
		return "", err
	}
	if eni, err := api.ParseBranchENI(address); err == nil {
		address = eni.ID
	}
	h.record(holdOp{false, pod.Name, address}, call)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.served[replica]++
	return address, nil
}

// review returns a Binding as a replica mutates it.
func (h *holdHistory) review(url string, binding *corev1.Binding) (mutated corev1.Binding, err error) {
	object, err := json.Marshal(binding)
	if err != nil {
		return mutated, err
	}
	review := admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"},
		Request: &admissionv1.AdmissionRequest{
			UID: uuid.NewUUID(), Operation: admissionv1.Create, Namespace: binding.Namespace, Name: binding.Name,
			Kind:     metav1.GroupVersionKind{Version: "v1", Kind: "Binding"},
			Resource: metav1.GroupVersionResource{Version: "v1", Resource: "pods"}, SubResource: "binding",
			Object: runtime.RawExtension{Raw: object},
		},
	}
	body, err := json.Marshal(review)
	if err != nil {
		return mutated, err
	}
	reply, err := h.http.Post(url+"/mutate-v1-binding", "application/json", bytes.NewReader(body))
	if err != nil {
		return mutated, err
	}
	defer reply.Body.Close() //nolint:errcheck // read only
	if err := json.NewDecoder(reply.Body).Decode(&review); err != nil {
		return mutated, err
	}
	if review.Response == nil || !review.Response.Allowed {
		return mutated, fmt.Errorf("the Binding of %s was refused: %v", binding.Name, review.Response)
	}
	if len(review.Response.Patch) > 0 {
		patch, err := jsonpatch.DecodePatch(review.Response.Patch)
		if err == nil {
			object, err = patch.Apply(object)
		}
		if err != nil {
			return mutated, err
		}
	}
	err = json.Unmarshal(object, &mutated)
	return mutated, err
}
