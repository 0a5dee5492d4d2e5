package main

import (
	"fmt"

	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
)

// emitFindRanges selects each peak from the minimum and the maximum, and searches for it
// only if their magnitudes are equal.
func (s *instructionSet) emitFindRanges() {
	k := s.beginLaneKernel("findRanges", "")
	zero := k.splat(0)
	k.emitPairLoop(func(pair [2]*laneKernel) {
		minima, maxima := k.splatPair(exponentMask), k.splatPair(signBit|exponentMask)
		k.emitPairColumnLoop("range", func(i int, column, _ memory) {
			v := k.apply(asm.VMOVUPS, column)
			applyInto(minima[i], asm.VMINPS, v, minima[i])
			applyInto(maxima[i], asm.VMAXPS, v, maxima[i])
		})
		for i, lanes := range pair {
			lanes.storeField("minima", minima[i])
			lanes.storeField("maxima", maxima[i])
			sum, storeLabel := k.add(minima[i], maxima[i]), fmt.Sprint("store", i)
			peak := k.blend(sum, less, zero, minima[i], maxima[i])
			k.compareLanes(sum, equal, zero)
			asm.JEQ(operand.LabelRef(storeLabel))
			maxAbs := k.splat(0)
			asm.VMOVUPS(zero, peak)
			lanes.emitColumnLoop(fmt.Sprint("peak", i), func(column, _ memory) {
				magnitude := k.computeAbs(column)
				asm.VMOVUPS(k.blend(maxAbs, less, magnitude, column, peak), peak)
				applyInto(maxAbs, asm.VPMAXSD, maxAbs, magnitude)
			})
			asm.Label(storeLabel)
			lanes.storeField("peaks", peak)
		}
	})
}

func (s *instructionSet) splatPair(bits uint32) [2]vector {
	return [2]vector{s.splat(bits), s.splat(bits)}
}

func (s *instructionSet) emitComputeWeights() {
	k := s.beginLaneKernel("computeWeights", "minWeight float32")
	minWeight, groupLength := k.splatParam("minWeight"), k.apply(asm.VCVTDQ2PS, k.splatField("groupLength"))
	k.emitPairLoop(func(pair [2]*laneKernel) {
		squareSums := k.splatPair(0)
		k.emitPairColumnLoop("square", func(i int, column, _ memory) {
			v := k.apply(asm.VMOVUPS, column)
			accumulate(squareSums[i], k.multiply(v, v))
		})
		var inverseMeanSquares [2]vector
		for i, squareSum := range squareSums {
			inverseMeanSquares[i] = k.divideIfAbove(groupLength, squareSum, k.splatFloat(minDivisor))
		}
		weightSums, weightedValueSums := k.splatPair(0), k.splatPair(0)
		k.emitPairColumnLoop("weight", func(i int, column, weightAddress memory) {
			v := k.apply(asm.VMOVUPS, column)
			weight := k.add(k.multiply(k.multiply(v, v), inverseMeanSquares[i]), minWeight)
			asm.VMOVUPS(weight, weightAddress)
			accumulate(weightSums[i], weight)
			accumulate(weightedValueSums[i], k.multiply(weight, v))
		})
		for i, lanes := range pair {
			lanes.storeField("weightSums", weightSums[i])
			lanes.storeField("weightedValueSums", weightedValueSums[i])
		}
	})
}
