package main

import asm "github.com/mmcloughlin/avo/build"

// beginNarrowLaneKernel is beginLaneKernel with AVX2's instructions in both sets.
func (s *instructionSet) beginNarrowLaneKernel(name, extraParams string) *laneKernel {
	k := s.beginLaneKernel(name, extraParams)
	k.instructionSet = &instructionSet{lanes: 8, definedSymbols: s.definedSymbols}
	return k
}

func (s *instructionSet) emitSumWeights() {
	k := s.beginNarrowLaneKernel("sumWeights", "")
	k.emitLaneLoop(func() {
		weightSum, weightedValueSum := k.splat(0), k.splat(0)
		k.emitColumnLoop("column", func(column, weightAddress memory) {
			weight := k.apply(asm.VMOVUPS, weightAddress)
			accumulate(weightSum, weight)
			accumulate(weightedValueSum, k.multiply(weight, column))
		})
		k.storeField("weightSums", weightSum)
		k.storeField("weightedValueSums", weightedValueSum)
	})
}

func (s *instructionSet) emitFitScale() {
	k := s.beginNarrowLaneKernel("fitScale", "stretch float32")
	round := k.newClampedRounder(k.splatField("minCode"), k.splatField("maxCode"))
	k.emitLaneLoop(func() {
		inverse := k.divideIfAbove(k.splatParam("stretch"), k.loadField("baseScales"), k.splatFloat(minDivisor))
		codeSquareSum, productSum := k.splat(0), k.splat(0)
		k.emitColumnLoop("column", func(column, weight memory) {
			v := k.apply(asm.VMOVUPS, column)
			code := round(k.multiply(v, inverse))
			weightedCode := k.multiply(code, weight)
			accumulate(codeSquareSum, k.multiply(weightedCode, code))
			accumulate(productSum, k.multiply(weightedCode, v))
		})
		scale := k.divide(productSum, codeSquareSum)
		gain, maxGain := k.multiply(scale, productSum), k.loadField("gains")
		k.storeIfLess("scales", scale, maxGain, gain)
		k.storeIfLess("gains", gain, maxGain, gain)
	})
}
