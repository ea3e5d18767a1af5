package lanes

import (
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"berth.dev/berth/internal/cluster"
)

// choiceLifetime is how long a choice counts as a waiting pod. By then the pod is in the cache, or was never stored.
const choiceLifetime = 5 * time.Second

// Table counts the pods in each place. The zero value is ready, and is safe for concurrent use.
type Table struct {
	mu sync.Mutex
	// onNode is by the node's name.
	onNode                map[string]map[Place]int
	bound, waiting, stuck map[Place]int
	chosen                map[Place]time.Time
}

// Observe takes in a change to a pod. Either may be nil.
func (t *Table) Observe(old, cur *corev1.Pod) {
	t.count(old, -1)
	t.count(cur, 1)
}

func (t *Table) count(pod *corev1.Pod, delta int) {
	// The scheduler counts a pod until it has finished, even while it is being deleted.
	if pod == nil || cluster.Finished(pod) {
		return
	}
	place, found := PlaceIn(pod.Labels)
	if !found {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.onNode == nil {
		t.onNode = map[string]map[Place]int{}
	}
	if node := pod.Spec.NodeName; node != "" {
		t.bound = add(t.bound, place, delta)
		if t.onNode[node] = add(t.onNode[node], place, delta); len(t.onNode[node]) == 0 {
			delete(t.onNode, node)
		}
		return
	}
	t.waiting = add(t.waiting, place, delta)
	if _, stuck := cluster.Unschedulable(pod); stuck {
		t.stuck = add(t.stuck, place, delta)
	}
}

func add(counts map[Place]int, place Place, delta int) map[Place]int {
	if counts == nil {
		counts = map[Place]int{}
	}
	if counts[place] += delta; counts[place] == 0 {
		delete(counts, place)
	}
	return counts
}

// Rooms returns what each of so many lanes offers a set on the given nodes.
func (t *Table) Rooms(set string, nodes []string, lanes int) []Room {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.rooms(set, nodes, lanes)
}

func (t *Table) rooms(set string, nodes []string, lanes int) []Room {
	rooms := make([]Room, lanes)
	for _, node := range nodes {
		var taken, own uint64
		for place := range t.onNode[node] {
			if place.Set == set {
				own |= 1 << place.Lane
			} else {
				taken |= 1 << place.Lane
			}
		}
		for lane := range rooms {
			switch {
			case taken&(1<<lane) != 0:
				rooms[lane].Taken++
			case own&(1<<lane) != 0:
				rooms[lane].Own++
			case own != 0:
				rooms[lane].Second++
			default:
				rooms[lane].Free++
			}
		}
	}
	maps.DeleteFunc(t.chosen, func(_ Place, at time.Time) bool { return time.Since(at) > choiceLifetime })
	note := func(place Place) {
		switch {
		case place.Lane >= lanes:
		case place.Set == set:
			rooms[place.Lane].Waiting, rooms[place.Lane].Stuck = true, t.stuck[place] > 0
		case t.bound[place] == 0:
			rooms[place.Lane].Claimed++
		}
	}
	for place := range t.waiting {
		note(place)
	}
	for place := range t.chosen {
		if t.waiting[place] == 0 {
			note(place)
		}
	}
	return rooms
}

// Place chooses the place of a set's next pod. Unless it is a dry run, the choice counts at once,
// so that sets which arrive together take different lanes.
func (t *Table) Place(set string, nodes []string, lanes int, dryRun bool) Place {
	t.mu.Lock()
	defer t.mu.Unlock()
	place := Place{Choose(t.rooms(set, nodes, lanes)), set}
	if t.chosen == nil {
		t.chosen = map[Place]time.Time{}
	}
	if !dryRun {
		t.chosen[place] = time.Now()
	}
	return place
}

// Candidates returns the names of the nodes that could take a pod of a set, if they had a lane for it.
func Candidates(pod *corev1.Pod, set string, nodes []*corev1.Node, agentsOn func(node string) []*corev1.Pod) (names []string) {
	admits := cluster.Admits(pod)
	for _, node := range nodes {
		if cluster.HasSharedENIs(node) && admits(node) && !slices.ContainsFunc(agentsOn(node.Name), func(agent *corev1.Pod) bool { return Avoids(agent.Labels, set) }) {
			names = append(names, node.Name)
		}
	}
	return names
}
