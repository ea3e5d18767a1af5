package branch

import (
	"testing"
	"time"
)

func TestIdleInterval(t *testing.T) {
	for slots, want := range map[int]time.Duration{0: 2 * time.Second, 1000: 2 * time.Second, 5000: 10 * time.Second, 100000: 2 * time.Minute} {
		if got := idleInterval(slots); got != want {
			t.Errorf("%d Slots: got %s, want %s", slots, got, want)
		}
	}
}
