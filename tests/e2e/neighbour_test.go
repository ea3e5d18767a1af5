package e2e_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"berth.dev/berth/api"
	"berth.dev/berth/tests/sandbox"
)

// The API server calls webhook configurations in the order of their names. The last is called again too.
const beforeBerth, afterBerth, lastWord = "a", "x", "z"

// neighbour installs another mutating webhook for the tenant's pods, and returns once it is called.
func (u *tenant) neighbour(order string, operation registrationv1.OperationType, mutate func(*corev1.Pod)) {
	u.Helper()
	const probeLabel = "probe"
	server := httptest.NewTLSServer(&admission.Webhook{Handler: admission.HandlerFunc(func(_ context.Context, req admission.Request) admission.Response {
		var pod corev1.Pod
		if err := json.Unmarshal(req.Object.Raw, &pod); err != nil {
			return admission.Denied(err.Error())
		}
		if pod.Labels[probeLabel] == order {
			return admission.Denied("neighbour " + order + " is there")
		}
		if req.Operation == admissionv1.Operation(operation) {
			mutate(&pod)
		}
		mutated, err := json.Marshal(pod)
		if err != nil {
			return admission.Denied(err.Error())
		}
		return admission.PatchResponseFromRaw(req.Object.Raw, mutated)
	})})
	bundle := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	configuration := manifest[registrationv1.MutatingWebhookConfiguration](`metadata: {name: %s-%s}, webhooks: [{
		name: neighbour.example.com, clientConfig: {url: '%s', caBundle: %s}, sideEffects: None, admissionReviewVersions: [v1],
		namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[2]s}},
		rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}]}]`,
		order, u.Namespace, server.URL, base64.StdEncoding.EncodeToString(bundle))
	if order == lastWord {
		configuration.Webhooks[0].ReinvocationPolicy = new(registrationv1.IfNeededReinvocationPolicy)
	}
	u.Must(u.Client.Create(u.Ctx, configuration))
	u.Cleanup(func() {
		u.Must(u.Client.Delete(context.WithoutCancel(u.Ctx), configuration))
		server.Close()
	})
	u.Eventually("the other webhook", func() error {
		err := u.try(podFrom("metadata: {labels: {%s: %s}}", probeLabel, order), client.DryRunAll)
		if err == nil || !strings.Contains(err.Error(), "is there") {
			return errors.Join(errors.New("the neighbour is not called"), err)
		}
		return nil
	})
}

func putSidecarFirst(pod *corev1.Pod) {
	pod.Spec.Containers = slices.Insert(pod.Spec.Containers, 0, corev1.Container{Name: "sidecar", Image: "sidecar"})
}

// ask sends one replica the dry run of an object's creation, as the API server would. The answer is the patch and warnings, or the refusal.
func (u *tenant) ask(replica sandbox.Replica, path string, object []byte) (status int, answer []byte, err error) {
	var configuration registrationv1.MutatingWebhookConfiguration
	if err := u.Client.Get(u.Ctx, client.ObjectKey{Name: api.Name}, &configuration); err != nil {
		return 0, nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(configuration.Webhooks[0].ClientConfig.CABundle)
	caller := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	reply, err := caller.Post(replica.Webhook+path, "application/json", bytes.NewReader(fmt.Appendf(nil,
		`{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"uid":"u","operation":"CREATE","dryRun":true,"namespace":%q,"object":%s}}`, u.Namespace, object)))
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = reply.Body.Close() }()
	body, err := io.ReadAll(reply.Body)
	var review admissionv1.AdmissionReview
	if json.Unmarshal(body, &review) == nil && review.Response != nil && review.Response.Allowed {
		body = slices.Concat(review.Response.Patch, []byte(strings.Join(review.Response.Warnings, "\n")))
	}
	return reply.StatusCode, body, err
}

// awaitAnswer returns once every replica's answer about the object has these words.
func (u *tenant) awaitAnswer(path string, obj client.Object, words string) {
	u.Helper()
	object, err := json.Marshal(obj)
	u.Must(err)
	for _, replica := range u.Replicas.List() {
		u.Eventually("a replica's answer", func() error {
			if _, answer, err := u.ask(replica, path, object); !bytes.Contains(answer, []byte(words)) {
				return errors.Join(err, fmt.Errorf("%s answers %s, want %s", replica.Name, answer, words))
			}
			return nil
		})
	}
}
