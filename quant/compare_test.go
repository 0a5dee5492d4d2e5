package quant

import (
	"math"
	"slices"
	"testing"
)

func TestCompareAtFloat32Limits(t *testing.T) {
	const count, tiny, huge = 2 * vectorStep, math.SmallestNonzeroFloat32, math.MaxFloat32
	infinity, minusZero := float32(math.Inf(1)), math.Float32frombits(signBit)
	cases := map[string]struct {
		a, b     float32
		expected Difference
	}{
		"tiny":  {tiny, 0, Difference{SumSqA: count * tiny * tiny, SumSqDiff: count * tiny * tiny, MaxAbsDiff: tiny, Flushed: count}},
		"zeros": {minusZero, 0, Difference{}},
		"huge": {huge, -huge, Difference{
			SumSqA: count * huge * huge, SumSqB: count * huge * huge, SumSqDiff: 4 * count * huge * huge,
			Dot: -count * huge * huge, MaxAbsDiff: huge,
		}},
		"both NaN":            {getNaN(), -getNaN(), Difference{NonFiniteA: count, NonFiniteB: count}},
		"equal infinities":    {infinity, infinity, Difference{NonFiniteA: count, NonFiniteB: count}},
		"opposite infinities": {infinity, -infinity, Difference{NonFiniteA: count, NonFiniteB: count, NonFiniteMismatch: count}},
		"new NaN":             {1, getNaN(), Difference{NonFiniteB: count, NonFiniteMismatch: count}},
	}
	forEachKernelSet(t, func(t *testing.T, _ *kernels) {
		newConstantBand := func(value float32) *Band { return newF32Band(1, count, slices.Repeat([]float32{value}, count)) }
		for name, c := range cases {
			c.expected.ValueCount = count
			requireDifference(t, name, Compare(newConstantBand(c.a), newConstantBand(c.b)), c.expected)
		}
	})
}

func TestCompareHandlesEveryTailLength(t *testing.T) {
	buffers, random := newGuardedBuffers(t), newSeededRand(1)
	forEachKernelSet(t, func(t *testing.T, set *kernels) {
		for count := 1; count < maxTailLength; count++ {
			a, b := buffers[0].copyFloats(generateNormalFloats(random, count, 1)), buffers[1].copyFloats(generateNormalFloats(random, count, 1))
			b[random.IntN(count)] = 0
			requireDifference(t, "difference", set.compare(a, b), computeReferenceDifference(a, b))
		}
	})
}
