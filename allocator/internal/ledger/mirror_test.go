package ledger

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"berth.dev/berth/api/v1alpha1"
)

// Workers read the table, so it must show a write at once, however late the watch is.
func TestTableShowsOwnWritesAndNeverGoesBack(t *testing.T) {
	// Each step is where news of one Slot comes from, and its version.
	for _, tc := range []struct{ name, steps, want string }{
		{"a create, before the watch has it", "reply:5", "5"},
		{"an update, before the watch has it", "watch:5 reply:6", "6"},
		{"the watch is behind", "reply:5 reply:6 watch:5", "6"},
		{"the watch is ahead", "watch:7 reply:6", "7"},
		{"versions are numbers", "watch:9 reply:10", "10"},
		{"a reply after the watch saw it deleted", "watch:5 watch-gone:7 reply:6", ""},
		{"the watch is behind our delete", "watch:5 reply-gone:7 watch:6", ""},
	} {
		table := &Table[*v1alpha1.Slot]{mirror: newMirror(slotIndexes, func(_, _ *v1alpha1.Slot) {})}
		for step := range strings.FieldsSeq(tc.steps) {
			source, version, _ := strings.Cut(step, ":")
			slot := &v1alpha1.Slot{ObjectMeta: metav1.ObjectMeta{Name: "slot", UID: "uid", ResourceVersion: version}}
			switch source {
			case "watch":
				table.watch(nil, slot)
			case "watch-gone":
				table.watch(slot, nil)
			case "reply-gone":
				slot.DeletionTimestamp = new(metav1.Now())
				fallthrough
			default:
				table.learn(slot)
			}
		}
		got := ""
		if slot := table.Get("slot"); slot != nil {
			got = slot.ResourceVersion
		}
		if got != tc.want {
			t.Errorf("%s: the table shows version %q, want %q", tc.name, got, tc.want)
		}
	}
}
