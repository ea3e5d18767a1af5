package ledger

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/api/v1alpha1"
)

func slotAt(generation, written int64) *v1alpha1.Slot {
	return &v1alpha1.Slot{ObjectMeta: metav1.ObjectMeta{Generation: generation}, Status: v1alpha1.SlotStatus{WrittenGeneration: written}}
}

// overwrite does what the API server does with an update.
func overwrite(stored *v1alpha1.Slot, status v1alpha1.SlotStatus) *v1alpha1.Slot {
	next := stored.DeepCopy()
	if next.Status = status; !equality.Semantic.DeepEqual(stored.Status, status) {
		next.Generation++
	}
	return next
}

// write does what Swap does.
func write(from *v1alpha1.Slot, change func(*v1alpha1.Slot)) *v1alpha1.Slot {
	next := from.DeepCopy()
	change(next)
	recordGeneration(from, next)
	return overwrite(from, next.Status)
}

// It tries every short history of a free Slot. A backup may be taken at any moment, also of a Slot that was itself restored.
func TestAnOutdatedCopyIsNeverTrusted(t *testing.T) {
	var try func(steps []string, versions []*v1alpha1.Slot, truth string)
	try = func(steps []string, versions []*v1alpha1.Slot, truth string) {
		stored, fresh := versions[len(versions)-1], strconv.Itoa(len(steps))
		if !Restored(distrustWrittenOnce(stored)) && stored.Status.Address != truth {
			t.Fatalf("trusted after %q", steps)
		}
		if len(steps) == 6 {
			return
		}
		then := func(step string, next *v1alpha1.Slot, truth string) {
			try(append(slices.Clip(steps), step), append(slices.Clip(versions), next), truth)
		}
		corrected := write(stored, func(s *v1alpha1.Slot) { Trust(s); s.Status.Address = fresh })
		if Restored(corrected) {
			t.Fatalf("still restored after %q and Trust", steps)
		}
		then("Berth corrects it", corrected, fresh)
		then("Berth changes it", write(stored, func(s *v1alpha1.Slot) { s.Status.Address = fresh }), fresh)
		for i, saved := range versions {
			then(fmt.Sprint("overwritten with version ", i), overwrite(stored, saved.Status), truth)
			then(fmt.Sprint("created again from version ", i), &v1alpha1.Slot{ObjectMeta: metav1.ObjectMeta{UID: types.UID(fresh), Generation: 1}, Status: saved.Status}, truth)
		}
	}
	created := slotAt(1, 1)
	created.UID, created.Status.Phase = "first", v1alpha1.Ready
	try(nil, []*v1alpha1.Slot{created}, "")
}

func TestRestored(t *testing.T) {
	for name, c := range map[string]struct {
		slot *v1alpha1.Slot
		want bool
	}{
		"as Berth wrote it":             {slotAt(5, 5), false},
		"written by an earlier release": {slotAt(5, 0), false},
		"deleted, or edited once":       {slotAt(6, 5), false},
		"created again from a copy":     {slotAt(1, 5), true},
		"overwritten by an older copy":  {slotAt(7, 5), true},
	} {
		if Restored(c.slot) != c.want {
			t.Errorf("%s: want %t", name, c.want)
		}
	}
}

func TestOnlyTrustEndsRestored(t *testing.T) {
	for written := int64(2); written < 6; written++ {
		slot := slotAt(1, written)
		if Restored(write(slot, Trust)) {
			t.Errorf("a copy of generation %d is still restored after Trust", written)
		}
		for _, phase := range []v1alpha1.Phase{v1alpha1.Held, v1alpha1.Cooling, v1alpha1.Ready, v1alpha1.Held} {
			if slot = write(slot, func(s *v1alpha1.Slot) { s.Status.Phase = phase }); !Restored(slot) {
				t.Errorf("a copy of generation %d is trusted at generation %d", written, slot.Generation)
			}
		}
		if Restored(write(slot, Trust)) {
			t.Errorf("a copy of generation %d is still restored after changes and Trust", written)
		}
	}
}

func TestAFreeSlotThatWasWrittenOnceIsDistrustedAtStart(t *testing.T) {
	for phase, want := range map[v1alpha1.Phase]bool{v1alpha1.Ready: true, v1alpha1.Cooling: true, v1alpha1.Provisioning: false, v1alpha1.Held: false} {
		once, twice := slotAt(1, 1), slotAt(2, 2)
		once.Status.Phase, twice.Status.Phase = phase, phase
		if Restored(distrustWrittenOnce(once)) != want || Restored(once) || Restored(distrustWrittenOnce(twice)) {
			t.Errorf("%s: want %t, and only for a copy of the Slot that was written once", phase, want)
		}
	}
}
