// Package pool is the arithmetic of spare addresses. It is pure: it takes a
// picture of the pools, and says what to create, move and retire.
package pool

import (
	"cmp"
	"maps"
	"slices"
)

// Key names a pool of branch ENIs. One with no Instance is the subnet's.
type Key struct{ Subnet, Groups, Instance string }

func compareKeys(a, b Key) int {
	return cmp.Or(cmp.Compare(a.Groups, b.Groups), cmp.Compare(a.Instance, b.Instance), cmp.Compare(a.Subnet, b.Subnet))
}

// Targets cuts the wanted pool sizes down to a budget for the cluster and to
// each instance's room. Group sets take turns, one ENI at a time, and so do the
// pools of each set: a greedy one gets only what the others leave.
func Targets(wants map[Key]int, room map[string]int, budget int) map[Key]int {
	var sets [][]Key
	for _, key := range slices.SortedFunc(maps.Keys(wants), compareKeys) {
		if len(sets) == 0 || sets[len(sets)-1][0].Groups != key.Groups {
			sets = append(sets, nil)
		}
		sets[len(sets)-1] = append(sets[len(sets)-1], key)
	}

	targets, placed := map[Key]int{}, map[string]int{}
	open := func(key Key) bool {
		return targets[key] < wants[key] && (key.Instance == "" || placed[key.Instance] < room[key.Instance])
	}
	for budget > 0 && len(sets) > 0 {
		pools := sets[0]
		sets = sets[1:]
		if i := slices.IndexFunc(pools, open); i >= 0 {
			key := pools[i]
			targets[key]++
			placed[key.Instance]++
			budget--
			sets = append(sets, append(pools[i+1:], key))
		}
	}
	return targets
}
