package ledger

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/randfill"

	"berth.dev/berth/api/v1alpha1"
)

func TestSharingChangesNoSlot(t *testing.T) {
	h, filler := new(sharer), randfill.NewWithSeed(1).NilChance(0)
	for range 20 {
		var slot v1alpha1.Slot
		filler.Fill(&slot)
		slot.Status.Instance = "i-1"
		slot.Kind = "Slot"
		first, second := slot.DeepCopy(), slot.DeepCopy()
		h.share(first)
		h.share(second)
		slot.TypeMeta = metav1.TypeMeta{}
		if d := cmp.Diff(&slot, first) + cmp.Diff(&slot, second); d != "" || first.Status.Route != second.Status.Route {
			t.Fatalf("the Slots share no route, or differ: %s", d)
		}
		inUse := first.DeepCopy()
		if h.share(inUse); inUse.Status.Route == first.Status.Route {
			t.Fatal("a Slot that is not new was written to")
		}
	}
}
