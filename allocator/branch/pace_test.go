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
