package cluster

import (
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// A provider ID gives only an instance ID that it ends in, and a zone that it names.
func FuzzInstanceOf(f *testing.F) {
	for _, seed := range []string{"", "aws:///us-west-2a/i-0abc", "aws:////i-0abc", "aws:///z/i-", "aws:///z/x/i-0abc", "aws:///z/i-0*0", "gce://p/z/i-1"} {
		f.Add(seed)
	}
	instanceID := regexp.MustCompile(`^i-[0-9a-f]+$`)
	f.Fuzz(func(t *testing.T, providerID string) {
		id, zone, ok := InstanceOf(&corev1.Node{Spec: corev1.NodeSpec{ProviderID: providerID}})
		if !ok {
			if id+zone != "" {
				t.Errorf("refused, with %q in %q", id, zone)
			}
			return
		}
		if !instanceID.MatchString(id) || !strings.HasPrefix(providerID, "aws://") || !strings.HasSuffix(providerID, zone+"/"+id) || strings.Contains(zone, "/") {
			t.Errorf("got %q in %q", id, zone)
		}
	})
}
