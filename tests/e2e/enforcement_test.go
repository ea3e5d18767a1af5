package e2e_test

import (
	"testing"

	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

// The stages share a sandbox, and each has settings of its own.
func TestEnforcement(t *testing.T) {
	t.Parallel()
	c := e2e.Start(t, func(o *sandbox.Options) {
		o.LinuxNodes, o.Zones = 2, 1
		o.ServeFlags = append(o.ServeFlags, "--sweep-interval=1s", "--drain-delay=0s")
	})
	stage := func(name string, settings map[string]string, scenes map[string]func(*tenant)) {
		if err := c.Set(t.Context(), settings); err != nil {
			t.Fatal(err)
		}
		together(t, c, name, scenes)
	}
	stage("admission", nil, map[string]func(*tenant){
		"forgery":                         forgeryFails,
		"a copy of a live pod":            copyGetsItsOwnAddress,
		"only Berth writes Slots":         onlyBerthWritesSlots,
		"a sidecar before Berth":          sidecarDoesNoHarm(beforeBerth),
		"a sidecar after Berth":           sidecarDoesNoHarm(afterBerth),
		"an account and at once its pod":  accountAndAtOnceItsPod,
		"an unknown field":                unknownFieldIsLeftAlone,
		"two policies":                    unionOfPolicies,
		"a policy and at once a pod":      policyAndAtOnceAPod,
		"groups by name":                  groupsByName,
		"a webhook that breaks patches":   webhookThatBreaksPatches,
		"denials give a cause and a fix":  denialsGiveCauseAndFix,
		"drift is reported":               driftIsReported,
		"drift of labels and in EC2, too": driftOfLabelsAndInEC2,
	})
	stage("update", map[string]string{"drift": "update", "enforcement": "warn"}, map[string]func(*tenant){
		"an edited policy":         updateFollowsAPolicy,
		"a change in the console":  updateUndoesTheConsole,
		"what it must not change":  updateOnlyReports,
		"warn admits, and says so": warnAdmits,
	})
	stage("evict", map[string]string{"drift": "evict", "enforcement": "deny"}, map[string]func(*tenant){
		"a pod older than its policy":   evictReplacesAnOlderPod,
		"a disruption budget":           evictHonoursABudget,
		"what it must not evict":        evictOnlyReports,
		"a replacement that drifts too": evictStopsWhenItIsNoUse,
	})
	stage("outage", nil, map[string]func(*tenant){"no replica runs": outageFailsClosed})
}
