package shared

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"berth.dev/berth/allocator"
	"berth.dev/berth/allocator/ec2"
	"berth.dev/berth/allocator/internal/block"
	"berth.dev/berth/allocator/internal/eni"
	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
)

// describeLag is how long Describe gets to show a write.
const describeLag = 15 * time.Second

// describe returns the node's instance, and records the connection tracking timeouts that its next ENI gets.
func (j *job) describe(ctx context.Context) (ec2.Instance, error) {
	instance, err := j.Describe(ctx, j.Instance)
	if err == nil {
		j.Record, err = j.Records.Update(ctx, j.Record, func(r *v1alpha1.NodeRecord) { eni.SetNodeTracking(r, instance) })
	}
	return instance, err
}

// position is whether an instance has room for one more shared ENI.
type position int

const (
	positionFree position = iota
	positionUnsettled
	positionTaken
)

// positionFor decides from the shared ENIs that EC2 shows on an instance whether an ENI may be attached to it.
func positionFor(id string, shown []ec2.Interface, positions int) position {
	switch {
	case len(shown) < positions, slices.ContainsFunc(shown, func(eni ec2.Interface) bool { return eni.ID == id }):
		return positionFree
	case slices.ContainsFunc(shown, func(eni ec2.Interface) bool { return eni.Attachment.Changing }):
		return positionUnsettled
	default:
		return positionTaken
	}
}

// attach starts the attachment or, if that is done, sees whether it has finished. The call has no client token.
func (j *job) attach(ctx, callCtx context.Context, e v1alpha1.SharedENI) error {
	if e.Attachment == "" {
		instance, err := j.describe(callCtx)
		if err != nil {
			return err
		}
		// A record from a backup can have given out a position that another ENI has taken since.
		onInstance, err := j.EC2.InterfacesOn(callCtx, j.Instance)
		if err != nil {
			return err
		}
		switch positionFor(e.ID, j.own(onInstance), j.Settings.Get().SharedENIsPerNode) {
		case positionUnsettled:
			return errChanging
		case positionTaken:
			j.recheck.Store(true)
			return j.forget(ctx, e) // The sweep deletes the ENI, and its pods wait for a position again.
		case positionFree:
		}
		switch e.Attachment, err = j.enis.AttachFromTop(callCtx, e.ID, instance, j.carries.ENIs); {
		case err == nil:
			return errors.Join(j.save(ctx, e), errChanging)
		case errors.Is(err, ec2.ErrInUse): // An earlier call lost its reply.
		case eni.Gone(err, e.Since.Time):
			return j.forget(ctx, e)
		case errors.Is(err, ec2.ErrNoRoom):
			return j.refuse(ctx, e, allocator.Faultf(api.NodeFull,
				"instance %s has no free ENI position, because the VPC CNI or another program has taken them. Lower the CNI's WARM_ENI_TARGET, or use another node", j.Instance))
		case allocator.Permanent(ec2.FaultOf(err)):
			return j.refuse(ctx, e, ec2.FaultOf(err))
		default:
			return err
		}
	}
	described, err := j.EC2.Interfaces(callCtx, e.ID)
	if err != nil {
		return err
	}
	var shown ec2.Interface
	if len(described) > 0 {
		shown = described[0]
	}
	switch here := shown.Attachment.Instance == j.Instance; {
	case here && !shown.Attachment.Changing:
		return j.attached(ctx, e, shown)
	case !here && time.Since(e.Since.Time) > 4*describeLag:
		return j.save(ctx, entering(e, v1alpha1.ENIDraining))
	default:
		return errChanging
	}
}

// attached lets pods have an ENI's first addresses.
func (j *job) attached(ctx context.Context, e v1alpha1.SharedENI, shown ec2.Interface) error {
	if e.Attachment = shown.Attachment.ID; !shown.Groups.Equal(e.Groups) {
		return j.save(ctx, entering(e, v1alpha1.ENIDraining))
	}
	first := slices.DeleteFunc(block.Of(shown.Secondary, shown.Prefixes), func(b netip.Prefix) bool { return !slices.Contains(e.First, b.String()) })
	if err := j.poolOf(e).Accept(ctx, first); err != nil {
		return err
	}
	e.First = nil
	return j.save(ctx, entering(e, v1alpha1.ENIAttached))
}
