package server

import "testing"

func TestLargeHeapMayGrowLess(t *testing.T) {
	for mebibytes, want := range map[uint64]int{0: 100, 176: 100, 220: 60, 512: 20, 8192: 20} {
		if got := growth(mebibytes << 20); got != want {
			t.Errorf("%d MiB may grow by %d%%, want %d%%", mebibytes, got, want)
		}
	}
}
