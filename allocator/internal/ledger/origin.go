package ledger

import (
	"context"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/api/v1alpha1"
)

// Each write records which cluster made it and, on a Slot, at which UID and generation. That is how Berth
// recognises what came from a backup. An object without these marks is trusted: earlier releases write none.

// stillRestored replaces the generation recorded in a restored Slot. Otherwise later writes could reach that generation by chance.
const stillRestored = -1

// markPause slows the marking of a large ledger, so that it does not delay holds.
const markPause = 50 * time.Millisecond

// Restored reports whether a Slot was written back from an older copy, and so may not match EC2.
func Restored(s *v1alpha1.Slot) bool {
	written, uid := s.Status.WrittenGeneration, s.Status.WrittenUID
	// A deletion adds one to the generation, as does an edit of the current version.
	return written != 0 && (written == stillRestored || uid != "" && uid != s.UID || s.Generation < written || s.Generation > written+1)
}

// Trust is the change that ends Restored. No other change does.
func Trust(s *v1alpha1.Slot) { s.Status.WrittenGeneration = 0 }

// WrittenOnce reports whether a copy of this Slot could not be told from it. A write with Trust ends that.
func WrittenOnce(s *v1alpha1.Slot) bool { return s.Status.WrittenGeneration == 1 }

// distrustWrittenOnce takes a free address for restored if it is WrittenOnce when a replica starts. The leader
// writes such a Slot again within moments, so this one is from a backup, or its leader has just stopped.
func distrustWrittenOnce(s *v1alpha1.Slot) *v1alpha1.Slot {
	if phase := s.Status.Phase; WrittenOnce(s) && (phase == v1alpha1.Ready || phase == v1alpha1.Cooling) {
		s = clone(s)
		s.Status.WrittenGeneration = stillRestored
	}
	return s
}

// recordGeneration prepares next for its write. From is nil for a new Slot.
func recordGeneration(from, next *v1alpha1.Slot) {
	next.Status.WrittenUID = next.UID
	switch written := &next.Status.WrittenGeneration; {
	case from == nil:
		*written = 1
	case Restored(from) && *written != 0:
		*written = stillRestored
	case from.Status.WrittenGeneration != from.Generation+1 || from.Status.WrittenUID != from.UID:
		// Otherwise neither field would change, and the generation might not rise.
		*written = from.Generation + 1
	}
}

// OfOtherCluster reports whether an object was written in another cluster, and copied to this one.
func (t *Table[T]) OfOtherCluster(obj T) bool {
	id := obj.GetAnnotations()[api.ClusterIDTag]
	return id != "" && id != t.clusterID()
}

func (t *Table[T]) recordCluster(obj T) {
	annotations, id := obj.GetAnnotations(), t.clusterID()
	if annotations[api.ClusterIDTag] != "" || id == "" {
		return
	}
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[api.ClusterIDTag] = id
	obj.SetAnnotations(annotations)
}

// MarkAll slowly adds the marks to the objects that lack them. One that it misses is left to the next leader.
func (t *Table[T]) MarkAll(ctx context.Context) {
	for _, obj := range t.All() {
		if obj.GetAnnotations()[api.ClusterIDTag] != "" || t.clusterID() == "" {
			continue
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(markPause):
			_, _ = t.Update(ctx, obj, t.recordCluster)
		}
	}
}
