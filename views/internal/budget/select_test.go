package budget

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestSelectSpendsBytesWhereTheErrorFallsMost(t *testing.T) {
	selector := NewSelector([][]Option{
		{{"", 100, 10}, {"a", 200, 9}, {"b", 300, 0}}, // a is worth less than half of b
		{{"", 10, 10}, {"a", 20, 1}, {"b", 120, 0}},
		{{"", 10, 1}, {"a", 20, 2}}, // a is worse
	})
	for spareBytes, expected := range map[int64][]string{9: {"", "", ""}, 10: {"", "a", ""}, 209: {"", "b", ""}, 210: {"b", "a", ""}, 999: {"b", "b", ""}} {
		selected, _ := selector.Select(spareBytes)
		if schemes := []string{selected[0].Scheme, selected[1].Scheme, selected[2].Scheme}; !slices.Equal(schemes, expected) {
			t.Errorf("%d bytes select %q, expected %q", spareBytes, schemes, expected)
		}
	}
}

// A greedy choice misses the optimum by at most one group's error.
func TestSelectIsNearTheOptimum(t *testing.T) {
	const groupCount, maxError, spareBytes = 40, 1.0, 1000
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		groups, minErrors := make([][]Option, groupCount), make([]float64, spareBytes+1)
		for i := range groups {
			groups[i] = []Option{{Error: maxError}}
			for range 3 {
				last := groups[i][len(groups[i])-1]
				groups[i] = append(groups[i], Option{"larger", last.Size + 1 + random.Int64N(50), last.Error * random.Float64()})
			}
			for size := spareBytes; size >= 0; size-- {
				best := minErrors[size] + maxError
				for _, option := range groups[i] {
					if int(option.Size) <= size {
						best = min(best, minErrors[size-int(option.Size)]+option.Error)
					}
				}
				minErrors[size] = best
			}
		}
		selected, usedBytes := NewSelector(groups).Select(spareBytes)
		var total Option
		for _, option := range selected {
			total.Size, total.Error = total.Size+option.Size, total.Error+option.Error
		}
		if total.Size != usedBytes || usedBytes > spareBytes || total.Error > minErrors[spareBytes]+maxError {
			t.Fatalf("selected %+v and reported %d bytes; the minimum error is %g", total, usedBytes, minErrors[spareBytes])
		}
	}
}
