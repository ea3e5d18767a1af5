// Package certs keeps the webhook server's certificate, and the API servers'
// trust in it, current. By default it runs a CA of its own, shared by the
// replicas through a Secret; it can instead load what cert-manager issues.
//
// Keys, signing and file reloading are cert-manager's library. Its dynamic
// authority is not used: that replaces a CA in one step, and admissions would
// fail until the bundles caught up.
package certs

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/metrics"
)

const writeTimeout = 10 * time.Second

// source is where serving certificates come from. All but run are called from one goroutine.
type source interface {
	run(ctx context.Context)
	// certificate returns the one to serve now, if there is one. It does no I/O.
	certificate(now time.Time, configurations []configuration) (*tls.Certificate, error)
	// maintain updates the Secret and the bundles, if they need it.
	maintain(ctx context.Context, now time.Time, configurations []configuration) error
}

// Keeper holds one replica's serving certificate.
type Keeper struct {
	source     source
	mutating   followed[*admissionv1.MutatingWebhookConfiguration]
	validating followed[*admissionv1.ValidatingWebhookConfiguration]
	tick, rest time.Duration
	changed    chan struct{}
	status     atomic.Pointer[status]

	wasReady      bool
	lastUntrusted time.Time // when the certificate was last seen not to be trusted
	writeErr      error
}

type status struct {
	serving *tls.Certificate
	unready error
}

// New returns a Keeper that does nothing until Run.
func New(client kubernetes.Interface, opts Options) (*Keeper, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	periods := opts.Periods.withDefaults()
	k := &Keeper{tick: periods.tick(), rest: periods.rest(), changed: make(chan struct{}, 1)}
	k.status.Store(&status{unready: errors.New("waiting for the first read of the webhook configurations")})
	admission := client.AdmissionregistrationV1().RESTClient()
	k.mutating = follow(admission, mutating, "", api.Name, &admissionv1.MutatingWebhookConfiguration{}, k.wake)
	k.validating = follow(admission, validating, "", api.Name, &admissionv1.ValidatingWebhookConfiguration{}, k.wake)
	if opts.Dir != "" {
		k.source = newFiles(opts.Dir, 2*k.tick)
		return k, nil
	}
	k.source = &issuer{
		client:  client,
		secret:  follow(client.CoreV1().RESTClient(), "secrets", api.Namespace, SecretName, &corev1.Secret{}, k.wake),
		hosts:   slices.Concat([]string{ServiceHost}, opts.Hosts),
		periods: periods,
	}
	return k, nil
}

// GetCertificate is for tls.Config.
func (k *Keeper) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	s := k.status.Load()
	if s.serving == nil {
		return nil, s.unready
	}
	return s.serving, nil
}

// Ready fails unless there is a certificate that every entry of the webhook configurations
// accepts. A configuration that does not exist is ignored.
func (k *Keeper) Ready(*http.Request) error { return k.status.Load().unready }

// Run works until the context ends. Failures are retried, and show in the log and in Ready.
func (k *Keeper) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { k.mutating.RunWithContext(ctx) })
	running.Go(func() { k.validating.RunWithContext(ctx) })
	running.Go(func() { k.source.run(ctx) })
	if !cache.WaitForCacheSync(ctx.Done(), k.mutating.HasSynced, k.validating.HasSynced) {
		return
	}
	// Limit the rate of writes, in case another controller keeps overwriting the bundles.
	pace := rate.NewLimiter(rate.Every(k.tick/5), 20)
	for pace.Wait(ctx) == nil {
		k.step(ctx, time.Now())
		pause := k.tick
		if k.Ready(nil) == nil && k.writeErr == nil {
			pause = k.rest
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		case <-k.changed:
		}
	}
}

func (k *Keeper) wake() {
	select {
	case k.changed <- struct{}{}:
	default:
	}
}

func (k *Keeper) step(ctx context.Context, now time.Time) {
	configurations := configurationsOf(k.mutating.get(), k.validating.get())
	serving, err := k.source.certificate(now, configurations)
	if serving != nil {
		metrics.CertificateExpiry.WithLabelValues("serving").Set(float64(serving.Leaf.NotAfter.Unix()))
		err = k.readiness(serving, configurations, now)
	}
	if err != nil {
		err = errors.Join(err, k.writeErr)
	}
	if before := k.status.Swap(&status{serving, err}); err != nil && before.unready == nil {
		log.FromContext(ctx).Error(err, "The serving certificate is no longer accepted")
	}

	writing, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	err = k.source.maintain(writing, now, configurations)
	if err != nil && ctx.Err() == nil && (k.writeErr == nil || k.writeErr.Error() != err.Error()) {
		log.FromContext(ctx).Error(err, "Cannot maintain the certificates; trying again")
	}
	k.writeErr = err
}

// readiness returns why the replica is not ready, or nil. If the bundles have only just changed, a
// starting replica waits a moment, because the API servers may see the change later than it does.
func (k *Keeper) readiness(serving *tls.Certificate, configurations []configuration, now time.Time) error {
	if err := verify(serving, configurations, now); err != nil {
		k.lastUntrusted = now
		return err
	}
	if !k.wasReady && now.Sub(k.lastUntrusted) < k.tick/2 {
		return errors.New("waiting for the API servers to load the new caBundle")
	}
	k.wasReady = true
	return nil
}
