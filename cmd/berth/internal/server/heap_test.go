package server

import "testing"

func TestLargeHeapMayGrowLess(t *testing.T) {
	for mebibytes, want := range map[uint64]int{0: 100, 200: 100, 250: 60, 512: 20, 8192: 20} {
		if got := growth(mebibytes<<20, true); got != want {
			t.Errorf("%d MiB may grow by %d%%, want %d%%", mebibytes, got, want)
		}
	}
}

func TestFillingHeapMayGrowMore(t *testing.T) {
	for mebibytes, want := range map[uint64]int{0: 200, 100: 200, 160: 150, 200: 100, 512: 20} {
		if got := growth(mebibytes<<20, false); got != want {
			t.Errorf("%d MiB may grow by %d%%, want %d%%", mebibytes, got, want)
		}
	}
}
