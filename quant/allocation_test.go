//go:build !race

// Under the race detector, sync.Pool drops items at random.

package quant

import (
	"slices"
	"testing"
)

func TestSteadyStateCallsDoNotAllocate(t *testing.T) {
	schemes := slices.Concat([]scheme{{"bf16", toBF16}}, quantizingSchemes, listGGMLSchemes())
	for i, scheme := range slices.Repeat(schemes, 2) {
		src := mustConvert(t, newNormalBand(130, roundUpToMultiple(320, scheme.Code.BlockLength())), toBlockFP8)
		if i >= len(schemes) {
			src.Importance = generateImportance(newSeededRand(1), src.Cols, 1)
		}
		dst := mustConvert(t, src, scheme.Encoder)
		allocations := testing.AllocsPerRun(5, func() {
			// The copies allocate if a band escapes to the heap.
			dstCopy, srcCopy := *dst, *src
			tensorMax, err := MaxAbs(&srcCopy)
			if err != nil || Convert(&dstCopy, &srcCopy, scheme.Encoder, tensorMax) != nil || Compare(&srcCopy, &dstCopy).SumSqB == 0 {
				t.Fatal("the conversion failed")
			}
		})
		if allocations > 0 {
			t.Errorf("%s: %g allocations per call, expected 0", scheme.name, allocations)
		}
	}
}
