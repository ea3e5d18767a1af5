package ledger

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"berth.dev/berth/api/v1alpha1"
)

func TestCatalogFindsWhatAScanFinds(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(values ...string) string { return values[random.IntN(len(values))] }
	c, model := newCatalog(slotIndexes), map[string]*v1alpha1.Slot{}
	for range 2000 {
		name, slot := pick("a", "b", "c", "d", "e"), &v1alpha1.Slot{}
		slot.Spec.Subnet, slot.Status.Phase, slot.Status.Address = pick("s1", "s2"), v1alpha1.Phase(pick("Ready", "Held")), pick("", "ip1", "ip2")
		slot.Status.Instance, slot.Status.Branch.Left.Instance = pick("", "i-1", "i-2"), pick("", "i-1")
		if model[name] = slot; random.IntN(4) == 0 {
			delete(model, name)
		}
		if c.set(name, model[name]); c.Get(name) != model[name] || len(c.All()) != len(model) {
			t.Fatalf("%s is %v among %d, want %v among %d", name, c.Get(name), len(c.All()), model[name], len(model))
		}
		for index, keysOf := range slotIndexes {
			want := map[string][]*v1alpha1.Slot{}
			for _, slot := range model {
				for _, key := range keysOf(slot) {
					want[key] = append(want[key], slot)
				}
			}
			if got := slices.Sorted(slices.Values(c.keysOf(index))); !slices.Equal(got, slices.Sorted(maps.Keys(want))) {
				t.Fatalf("index %s has the keys %q, want those of %v", index, got, want)
			}
			for key, slots := range want {
				got := c.by(index, key)
				if len(got) != len(slots) || slices.ContainsFunc(slots, func(s *v1alpha1.Slot) bool { return !slices.Contains(got, s) }) {
					t.Fatalf("index %s has %v under %s, want %v", index, got, key, slots)
				}
				clear(got) // callers filter in place
			}
		}
	}
}
