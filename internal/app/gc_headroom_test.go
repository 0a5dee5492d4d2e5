package app

import "testing"

func TestGCPercentFallsAsTheHeapGrows(t *testing.T) {
	for liveBytes, expected := range map[uint64]int{0: 400, 16 << 20: 100, 64 << 20: 25, 200 << 20: 20} {
		if actual := computeGCPercent(liveBytes); actual != expected {
			t.Errorf("%d live bytes: GOGC %d, expected %d", liveBytes, actual, expected)
		}
	}
}
