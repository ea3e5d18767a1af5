package e2e_test

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	autoscaling "berth.dev/berth/api/autoscaling/v1"
	"berth.dev/berth/tests/ec2sim"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

// newBooking stores a template for an app, and returns a request for its pods.
func newBooking(s *e2e.Scene, app string, count int32, options ...e2e.PodOption) *autoscaling.ProvisioningRequest {
	s.Helper()
	s.Create(&corev1.PodTemplate{ObjectMeta: s.Meta(app), Template: s.Template(app, options...)})
	return &autoscaling.ProvisioningRequest{ObjectMeta: s.Meta(app), Spec: autoscaling.ProvisioningRequestSpec{
		ProvisioningClassName: autoscaling.AddressClass,
		PodSets:               []autoscaling.PodSet{{PodTemplateRef: autoscaling.Reference{Name: app}, Count: count}},
	}}
}

// becomes waits for a condition to be true, with the text in its message.
func becomes(s *e2e.Scene, r *autoscaling.ProvisioningRequest, condition, text string) {
	s.Helper()
	s.Eventually(r.Name+" to be "+condition, func() error {
		s.Must(s.Client.Get(s.Ctx, client.ObjectKeyFromObject(r), r))
		if !meta.IsStatusConditionTrue(r.Status.Conditions, condition) || !strings.Contains(meta.FindStatusCondition(r.Status.Conditions, condition).Message, text) {
			return fmt.Errorf("it has %+v", r.Status.Conditions)
		}
		return nil
	})
}

func book(s *e2e.Scene, r *autoscaling.ProvisioningRequest) *autoscaling.ProvisioningRequest {
	s.Helper()
	s.Create(r)
	becomes(s, r, autoscaling.Accepted, "")
	becomes(s, r, autoscaling.Provisioned, "")
	return r
}

func consuming(r *autoscaling.ProvisioningRequest) e2e.PodOption {
	return e2e.Annotated(api.ConsumeAnnotation, r.Name)
}

func bookingSparesItsPodsTheWait(s *e2e.Scene) {
	crowded := s.Node(sandbox.Node{})
	s.Node(sandbox.Node{})
	s.Policy("train", s.Groups(0))
	r := book(s, newBooking(s, "train", 30))
	s.Settles(e2e.Census{Ready: 30})
	created := s.Writes()["CreateNetworkInterface"]
	// More pods land on one node than were prepared there, so ENIs have to move.
	s.Run(18, "train", consuming(r), e2e.ScheduledTo(crowded))
	s.Run(12, "train", consuming(r))
	s.Settles(e2e.Census{Held: 30})
	s.Must(e2e.Equal(s.Writes()["CreateNetworkInterface"], created))
}

func otherPodsCannotDrainABooking(s *e2e.Scene) {
	s.Node(sandbox.Node{})
	s.Policy("train", s.Groups(0))
	r := book(s, newBooking(s, "train", 2))
	s.Run(1, "train")
	s.Run(1, "train", consuming(r))
	s.Settles(e2e.Census{Ready: 1, Held: 2})
	s.Must(s.Client.Delete(s.Ctx, r))
	s.Settles(e2e.Census{Held: 2})
	s.Must(e2e.Equal(len(s.Branches()), 2))
}

func bookingFollowsPodsAcrossSubnets(s *e2e.Scene) {
	near := s.Node(sandbox.Node{})
	s.Node(sandbox.Node{SubnetID: s.Subnet(ec2sim.SubnetSpec{Zone: s.EC2.Region() + "b"})})
	s.Policy("train", s.Groups(0))
	r := book(s, newBooking(s, "train", 4))
	s.Run(3, "train", consuming(r), e2e.ScheduledTo(near))
	s.Settles(e2e.Census{Held: 3, Ready: 1})
	s.Must(s.Client.Get(s.Ctx, client.ObjectKeyFromObject(r), r))
	s.Must(e2e.Equal(len(r.Status.Conditions), 2)) // giving the surplus back is no loss
}

func bookingExpires(s *e2e.Scene) {
	s.Node(sandbox.Node{})
	s.Policy("train", s.Groups(0))
	r := newBooking(s, "train", 2)
	r.Spec.Parameters = map[string]string{autoscaling.ValidUntilParameter: "1"}
	becomes(s, book(s, r), autoscaling.BookingExpired, "")
	s.Settles(e2e.Census{})
	s.Must(e2e.Equal(len(s.Branches()), 0))
	s.Run(1, "train", consuming(r))
}

func bookingIsRevokedWithItsNode(s *e2e.Scene) {
	doomed := s.Node(sandbox.Node{})
	s.Node(sandbox.Node{})
	s.Policy("train", s.Groups(0))
	r := book(s, newBooking(s, "train", 2))
	s.Must(s.RemoveNode(s.Ctx, doomed))
	becomes(s, r, autoscaling.CapacityRevoked, doomed)
	s.Settles(e2e.Census{})
}

func bookingWaitsInTheSubnet(s *e2e.Scene) {
	zone := s.EC2.Region() + "f"
	s.Node(sandbox.Node{SubnetID: s.Subnet(ec2sim.SubnetSpec{Zone: zone})})
	s.Policy("train", s.Groups(0))
	onGPUs := func(p *corev1.Pod) {
		p.Spec.NodeSelector["gpu"], p.Spec.NodeSelector[corev1.LabelTopologyZone] = "yes", zone
	}
	r := book(s, newBooking(s, "train", 2, onGPUs))
	spares(s, 0, 2)
	s.Node(sandbox.Node{Labels: map[string]string{"gpu": "yes"}})
	s.Run(2, "train", onGPUs, consuming(r))
	s.Must(e2e.Equal(len(s.Branches()), 2))
}

func bookingOfWindowsIPs(s *e2e.Scene) {
	s.Node(sandbox.Node{Windows: true})
	r := book(s, newBooking(s, "iis", 6, e2e.Windows))
	s.Settles(e2e.Census{Ready: 6 + 3})
	calls := s.Writes()["AssignPrivateIpAddresses"]
	s.Run(6, "iis", e2e.Windows, consuming(r))
	s.Settles(e2e.Census{Held: 6, Ready: 3})
	s.Must(e2e.Equal(s.Writes()["AssignPrivateIpAddresses"], calls))
}

func bookingFailsWithItsCause(s *e2e.Scene) {
	s.Subnet(ec2sim.SubnetSpec{PrefixLen: 27})
	s.Node(sandbox.Node{})
	s.Policy("", s.Groups(0))
	s.Policy("unknown", api.NewGroupSet("sg-0123456789abcdef1"))
	foreign, untemplated, timeless := newBooking(s, "foreign", 1), newBooking(s, "untemplated", 1), newBooking(s, "timeless", 1)
	foreign.Spec.ProvisioningClassName = "check-capacity.autoscaling.x-k8s.io"
	untemplated.Spec.PodSets[0].PodTemplateRef.Name = "nowhere"
	timeless.Spec.Parameters = map[string]string{autoscaling.ValidUntilParameter: "10m"}
	s.Create(foreign)
	for cause, r := range map[string]*autoscaling.ProvisioningRequest{
		"no PodTemplate nowhere":  untemplated,
		"whole number of seconds": timeless,
		"max-idle":                newBooking(s, "greedy", 1<<31-1),
		"of its 40 pods":          newBooking(s, "large", 40),
		"sg-0123456789abcdef1":    newBooking(s, "unknown", 2),
		"0 Windows nodes":         newBooking(s, "iis", 1, e2e.Windows),
	} {
		s.Create(r)
		becomes(s, r, autoscaling.Failed, cause)
	}
	s.Settles(e2e.Census{})
	s.Must(s.Client.Get(s.Ctx, client.ObjectKeyFromObject(foreign), foreign))
	s.Must(e2e.Equal(len(foreign.Status.Conditions), 0))
}
