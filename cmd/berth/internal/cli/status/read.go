package status

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"berth.dev/berth/api"
	autoscaling "berth.dev/berth/api/autoscaling/v1"
	"berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/cmd/berth/internal/cli/state"
	"berth.dev/berth/cmd/berth/internal/cli/term"
)

const (
	frameInterval = time.Second
	// ec2Interval keeps a watch from using up the account's request rate.
	ec2Interval = 30 * time.Second
)

// Reader makes reports.
type Reader struct {
	Cluster *state.Cluster
	AWS     state.AWS

	vpc     *state.VPC
	vpcErr  error
	vpcRead time.Time
}

// Read reports on the cluster as it is now.
func (r *Reader) Read(ctx context.Context) (*Report, error) {
	var (
		objects []client.Object
		notes   state.Notes
	)
	berth, berthErr := state.ReadInstallation(ctx, r.Cluster)
	ledger, ledgerErr := state.ReadLedger(ctx, r.Cluster)
	err := errors.Join(berthErr, ledgerErr, state.Gather[corev1.Node](ctx, r.Cluster, &objects), state.GatherPolicies(ctx, r.Cluster, &objects, &notes))
	s := &state.Snapshot{Catalog: state.NewCatalog(objects...), Berth: berth, Ledger: ledger}

	var pods []*corev1.Pod
	otherAllocator := slices.ContainsFunc(s.NodeList(), func(node *corev1.Node) bool {
		return slices.ContainsFunc(s.KindsOf(node), func(kind *api.Kind) bool {
			return ledger.RecordOf(node, kind.Resource) == nil && state.Advertised(node, kind.Resource) > 0
		})
	})
	if err == nil && otherAllocator {
		pods, err = state.StrippedPods(ctx, r.Cluster, nil)
	}
	var requests []*autoscaling.ProvisioningRequest
	if err == nil && slices.ContainsFunc(ledger.Slots, func(slot *v1alpha1.Slot) bool { return slot.Status.Booking != "" }) {
		requests, err = state.List[autoscaling.ProvisioningRequest](ctx, r.Cluster.Unwatched())
		err = notes.Tolerate("ProvisioningRequests", err)
	}
	if err == nil && slices.ContainsFunc(s.NodeList(), s.HasObstacle) {
		err = s.ReadSigns(ctx, r.Cluster.Unwatched())
	}
	if err != nil {
		return nil, err
	}
	if time.Since(r.vpcRead) > ec2Interval {
		r.vpc, r.vpcErr = r.AWS.Connect(ctx, berth, s.NodeList())
		r.vpcRead = time.Now()
	}
	s.VPC, s.NoEC2 = r.vpc, r.vpcErr
	s.Adapt(berth, s.VPC)

	report := count(s, pods, requests)
	report.Notes = append(report.Notes, notes...)
	if fault := berth.EC2Fault(); fault != nil {
		report.Notes.Add("%s. Run berth doctor.", fault.Cause)
	}
	if otherAllocator {
		report.Notes.Add("Another allocator serves some nodes. On those, held addresses are counted from the pods, and spares are not shown.")
	}
	if r.vpcErr != nil {
		report.Notes.Add("Status did not read each subnet's free addresses, because it has no access to EC2: %v.", r.vpcErr)
	}
	return report, nil
}

// Watch writes a report whenever it differs from the last, until ctx ends. After the first report, a failed read is only a note.
func (r *Reader) Watch(ctx context.Context, p *term.Printer, format term.Format) error {
	// A watch would hang where a list returns an error, so the first report comes from lists.
	report, err := r.Read(ctx)
	if err == nil {
		err = r.Cluster.Watch(ctx)
	}
	for shown := (*Report)(nil); err == nil; {
		if !reflect.DeepEqual(report, shown) {
			switch {
			case format == term.YAML:
				p.Line(term.Plain.Of("---"))
			case format == "" && !p.Redraw() && shown != nil:
				p.Line()
			}
			shown, err = report, p.Write(format, report)
		}
		if state.Pause(ctx, frameInterval) != nil {
			break
		}
		next, readErr := r.Read(ctx)
		if ctx.Err() != nil {
			break
		}
		if readErr != nil {
			next = new(*report)
			next.Notes = state.Notes{"These figures are stale: " + readErr.Error()}
		}
		report = next
	}
	return err
}
