package drift

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/api"
)

var epoch = time.Unix(0, 0)

// pods reads a list such as "a:Running b:Pending".
func pods(list string) (out []*corev1.Pod) {
	for item := range strings.FieldsSeq(list) {
		uid, phase, _ := strings.Cut(item, ":")
		pod := &corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodPhase(phase)}}
		pod.UID = types.UID(uid)
		out = append(out, pod)
	}
	return out
}

func drifted(uid string, cause Cause, want string) *entry {
	return &entry{pod: pods(uid)[0], Finding: Finding{Cause: cause, Want: api.ParseGroupSet(want)}}
}

func TestEvictionWaitsForTheReplacement(t *testing.T) {
	r := newEviction(drifted("a", NoGroups, "g"), pods("a:Running b:Running stuck:Pending"), epoch)
	for _, c := range []struct {
		name, pods string
		after      time.Duration
		want       bool
	}{
		{"the cache has yet to show the eviction", "a:Running b:Running", 0, false},
		{"no replacement yet", "b:Running", time.Minute, false},
		{"the replacement never starts", "b:Running new:Pending", time.Hour, false},
		{"the evicted pod never goes", "a:Running b:Running", time.Hour, false},
		{"the replacement runs", "b:Running new:Running stuck:Pending", time.Second, true},
		{"scaled down meanwhile", "b:Running stuck:Pending", replacementWait, true},
	} {
		if got := r.replaced(pods(c.pods), epoch.Add(c.after)); got != c.want {
			t.Errorf("%s: replaced is %v", c.name, got)
		}
	}
}

func TestEvictionDetectsAReplacementThatDriftsToo(t *testing.T) {
	r := newEviction(drifted("a", NoGroups, "g"), pods("a:Running b:Running"), epoch)
	for name, c := range map[string]struct {
		drifted *entry
		after   time.Duration
		want    bool
	}{
		"the replacement has the same fault": {drifted("new", NoGroups, "g"), time.Second, true},
		"and an hour has passed":             {drifted("new", NoGroups, "g"), ineffectiveDelay, false},
		"a pod not yet evicted":              {drifted("b", NoGroups, "g"), time.Second, false},
		"the policy has changed again":       {drifted("new", NoGroups, "h"), time.Second, false},
		"another cause":                      {drifted("new", ChangedInEC2, "g"), time.Second, false},
	} {
		if got := r.driftedAgain([]*entry{c.drifted}, epoch.Add(c.after)); (got != nil) != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestStaleListingDoesNotHideAWrite(t *testing.T) {
	var o ec2Groups
	list := func(groups string, began time.Duration, want string) {
		t.Helper()
		before := o.of("eni").String()
		changed := o.replace(map[string]api.GroupSet{"eni": {groups}}, epoch.Add(began))
		if got := o.of("eni").String(); got != want || changed["eni"] != (got != before) {
			t.Errorf("after a listing of %s at %s the ENI has %s (changed: %t), want %s", groups, began, got, changed["eni"], want)
		}
	}
	o.wrote("eni", api.GroupSet{"new"}, epoch)
	list("new", -time.Second, "new") // It began before the write, so it confirms nothing.
	list("old", time.Second, "new")
	list("new", 2*time.Second, "new")
	list("console", 3*time.Second, "console")

	o.wrote("eni", api.GroupSet{"new"}, epoch)
	list("console", maxLag+time.Second, "console")
}

func TestNextRemedy(t *testing.T) {
	// Each pod has a ReplicaSet whose UID is the pod's in upper case.
	var entries []*entry
	for uid := range strings.FieldsSeq("a b c d e f") {
		e := drifted(uid, PolicyChanged, "g")
		e.pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", UID: types.UID(strings.ToUpper(uid)), Controller: new(true)}}
		e.since, entries = epoch, append(entries, e)
	}
	backOff := retry{at: epoch.Add(time.Minute)}
	for name, c := range map[string]struct {
		after            time.Duration
		waiting          map[types.UID]bool
		retries          map[types.UID]retry
		updated, evicted string
	}{
		"the findings have not settled":     {after: settle - 1},
		"the oldest go first":               {after: settle, updated: "abcde", evicted: "a"},
		"a controller awaits a replacement": {after: settle, waiting: map[types.UID]bool{"A": true}, updated: "abcde", evicted: "b"},
		"an update has failed":              {after: settle, retries: map[types.UID]retry{"a": backOff}, updated: "bcdef", evicted: "a"},
		"an eviction has failed":            {after: settle, retries: map[types.UID]retry{"A": backOff}, updated: "abcde", evicted: "b"},
		"the back-off has passed":           {after: time.Minute, retries: map[types.UID]retry{"a": backOff, "A": backOff}, updated: "abcde", evicted: "a"},
	} {
		var updated, evicted string
		for _, e := range nextUpdates(entries, c.retries, epoch.Add(c.after)) {
			updated += string(e.pod.UID)
		}
		if e := nextEviction(entries, c.waiting, c.retries, epoch.Add(c.after)); e != nil {
			evicted = string(e.pod.UID)
		}
		if updated != c.updated || evicted != c.evicted {
			t.Errorf("%s: would update %q or evict %q, want %q or %q", name, updated, evicted, c.updated, c.evicted)
		}
	}
}
