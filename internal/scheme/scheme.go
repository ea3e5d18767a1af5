// Package scheme lists the resource types that Berth reads and writes.
package scheme

import (
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgo "k8s.io/client-go/kubernetes/scheme"

	autoscaling "berth.dev/berth/api/autoscaling/v1"
	eniconfig "berth.dev/berth/api/eniconfig/v1alpha1"
	"berth.dev/berth/api/v1alpha1"
	cninode "berth.dev/berth/api/vpcresources/v1alpha1"
	sgp "berth.dev/berth/api/vpcresources/v1beta1"
)

// New returns a scheme with Kubernetes's own types and all of those in api/.
func New() *runtime.Scheme {
	s := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(
		clientgo.AddToScheme,
		v1alpha1.AddToScheme,
		cninode.AddToScheme,
		sgp.AddToScheme,
		eniconfig.AddToScheme,
		autoscaling.AddToScheme,
	)
	utilruntime.Must(builder.AddToScheme(s))
	return s
}
