package certs

import (
	"bytes"
	"crypto/x509"
	"slices"
	"testing"
	"time"
)

func seedAuthority(f *testing.F, made time.Time) *authority {
	ca, err := newAuthority(made, time.Hour)
	if err != nil {
		f.Fatal(err)
	}
	return ca
}

// Whatever a caBundle holds, Berth reads it as the API server does, and one merge makes it trust the CA for good.
func FuzzBundle(f *testing.F) {
	now := time.Now()
	ca, other, expired := seedAuthority(f, now), seedAuthority(f, now), seedAuthority(f, now.Add(-2*time.Hour))
	for _, seed := range [][]byte{
		nil, ca.certPEM[:100], slices.Concat(other.certPEM, other.keyPEM, []byte("text\n"), expired.certPEM, other.certPEM),
		bytes.Replace(ca.certPEM, []byte("-----\n"), []byte("-----\nComment: a header\n\n"), 1),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, existing []byte) {
		got, want := x509.NewCertPool(), x509.NewCertPool()
		for _, cert := range parseBundle(existing) {
			got.AddCert(cert)
		}
		if want.AppendCertsFromPEM(existing); !got.Equal(want) {
			t.Error("the API server would trust other certificates")
		}
		needed := []*x509.Certificate{ca.cert}
		merged := mergeBundle(needed, existing, now)
		if !bytes.Contains(merged, ca.certPEM) || bytes.Contains(merged, expired.certPEM) || !bytes.Equal(mergeBundle(needed, merged, now), merged) {
			t.Errorf("merged to %s", merged)
		}
	})
}

// Whatever the Secret holds, a CA that is accepted can issue.
func FuzzParseAuthority(f *testing.F) {
	now := time.Now()
	ca, expired := seedAuthority(f, now), seedAuthority(f, now.Add(-2*time.Hour))
	f.Add(ca.certPEM, ca.keyPEM)
	f.Add(ca.certPEM, expired.keyPEM)
	f.Add(expired.certPEM, expired.keyPEM)
	f.Add(ca.keyPEM, []byte{})
	f.Fuzz(func(t *testing.T, certPEM, keyPEM []byte) {
		parsed, err := parseAuthority(certPEM, keyPEM, now)
		if err != nil {
			return
		}
		if serving, err := parsed.issue([]string{ServiceHost}, now, time.Hour); err != nil || !validAt(serving.Leaf, now) {
			t.Errorf("accepted, and cannot issue: %v", err)
		}
	})
}
