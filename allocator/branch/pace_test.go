package branch

import (
	"testing"
	"time"
)

func TestIdleInterval(t *testing.T) {
	for slots, want := range map[int]time.Duration{0: 2 * time.Second, 300: 2 * time.Second, 5000: 30 * time.Second, 100000: 5 * time.Minute} {
		if got := idleInterval(slots); got != want {
			t.Errorf("%d Slots: got %s, want %s", slots, got, want)
		}
	}
}

func TestOnlyAChangedSubnetOutdatesAPass(t *testing.T) {
	var p pace
	seen := map[string]supply{"a": {10, true}, "b": {20, false}}
	if !p.outdated(func(subnet string) supply { return seen[subnet] }) {
		t.Error("the first listing asks for no pass")
	}
	p.passed(time.Millisecond, seen)
	for name, c := range map[string]struct {
		now  map[string]supply
		want bool
	}{
		"no change":              {seen, false},
		"an address is taken":    {map[string]supply{"a": {9, true}, "b": {20, false}}, true},
		"a subnet is now listed": {map[string]supply{"a": {10, true}, "b": {20, true}}, true},
		"a subnet with no nodes": {map[string]supply{"a": {10, true}, "b": {20, false}, "c": {5, true}}, false},
	} {
		if got := p.outdated(func(subnet string) supply { return c.now[subnet] }); got != c.want {
			t.Errorf("%s: got %t, want %t", name, got, c.want)
		}
	}
}
