package main

import (
	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	"github.com/mmcloughlin/avo/reg"
)

// These kernels follow quant/portable_int4.go, which explains the constants.
const (
	valueMask      = 0xfffff000
	importanceMask = 0xffff0000
	roundingMagic  = 0x1.8p23
)

func (s *instructionSet) emitInt4Kernels() {
	asm.Package("../int4_batch.go")
	s.emitNormalize("normalizeAsymmetric", func(low, high vector) (center, span vector) {
		return s.multiply(s.add(high, low), s.splatFloat(0.5)), s.subtract(high, low)
	})
	s.emitNormalize("normalizeSymmetric", func(low, high vector) (center, span vector) {
		// If both are zero, VMAXPS returns the second, which is positive.
		return s.splat(0), s.apply(asm.VMAXPS, s.multiply(low, s.splatFloat(-16/8.5)), s.multiply(high, s.splatFloat(16/7.5)))
	})
	s.emitEstimateImportance()
	s.emitFitInt4()
	s.emitEncodeAsymmetric()
}

// int4Kernel emits a kernel that processes an int4Batch.
type int4Kernel struct {
	*instructionSet
	batch   gotypes.Component
	columns memory
	length  reg.Register
}

func (s *instructionSet) beginInt4Kernel(name, slices string) *int4Kernel {
	s.beginKernel(name, name, "func(batch *int4Batch, "+slices+" []float32)")
	return &int4Kernel{s, asm.Dereference(asm.Param("batch")), loadSliceBase("columns"), loadSliceLength("columns")}
}

func (k *int4Kernel) getAddress(field string, offset int) memory {
	return resolveAddress(k.batch.Field(field).Index(0)).Offset(offset)
}

func (k *int4Kernel) loadField(field string, offset int) vector {
	return k.apply(asm.VMOVUPS, k.getAddress(field, offset))
}

func (k *int4Kernel) splatField(field string) vector {
	return k.apply(asm.VBROADCASTSS, resolveAddress(k.batch.Field(field)))
}

// emitColumnLoop runs body for vector i of each column. locate returns that vector's
// address in a transposed array.
func (k *int4Kernel) emitColumnLoop(body func(i int, locate func(array memory) memory)) {
	emitForLoop("column", k.length, searchLaneCount, func(index reg.Register) {
		for i := range searchLaneCount / k.lanes {
			body(i, func(array memory) memory { return array.Idx(index, 4).Offset(i * k.getVectorBytes()) })
		}
	})
}

func (s *instructionSet) clamp(v vector, lowerBound, upperBound float32) vector {
	return s.apply(asm.VMINPS, s.apply(asm.VMAXPS, v, s.splatFloat(lowerBound)), s.splatFloat(upperBound))
}

func (s *instructionSet) emitNormalize(name string, computeRange func(low, high vector) (center, span vector)) {
	k := s.beginInt4Kernel(name, "columns")
	type laneState struct {
		offset                       int
		factor, low, high, squareSum vector
	}
	mask := k.splat(valueMask)
	states := mapBatchVectors(s, func(offset int) laneState {
		unit := k.clamp(k.apply(asm.VANDPS, k.splat(exponentMask), k.getAddress("maxima", offset)), 0x1p-126, 0x1p126)
		asm.VMOVUPS(unit, k.getAddress("units", offset))
		asm.VMOVUPS(k.multiply(k.multiply(unit, k.splatFloat(0x1p64)), k.splatField("maxInverseFactor")), k.getAddress("maxInverses", offset))
		return laneState{offset, k.divide(k.splatFloat(1), unit), k.splat(0), k.splat(0), k.splat(0)}
	})
	k.emitColumnLoop(func(i int, locate func(memory) memory) {
		state := states[i]
		v := k.apply(asm.VANDPS, k.multiply(state.factor, locate(k.columns)), mask)
		asm.VMOVUPS(v, locate(k.columns))
		applyInto(state.low, asm.VMINPS, v, state.low)
		applyInto(state.high, asm.VMAXPS, v, state.high)
		accumulate(state.squareSum, k.multiply(v, v))
	})
	for _, state := range states {
		center, span := computeRange(state.low, state.high)
		asm.VMOVUPS(center, k.getAddress("centers", state.offset))
		asm.VMOVUPS(k.divide(k.splatFloat(1), span), k.getAddress("inverseRanges", state.offset))
		asm.VMOVUPS(k.apply(asm.VSQRTPS, k.multiply(state.squareSum, k.splatField("inverseWidth"))), k.getAddress("rootMeanSquares", state.offset))
	}
	emitReturn()
}

func (s *instructionSet) emitEstimateImportance() {
	k := s.beginInt4Kernel("estimateImportance", "columns, importance")
	importance, absMask, mask := loadSliceBase("importance"), k.splat(signBit-1), k.splat(importanceMask)
	rootMeanSquares := mapBatchVectors(s, func(offset int) vector { return k.loadField("rootMeanSquares", offset) })
	k.emitColumnLoop(func(i int, locate func(memory) memory) {
		asm.VMOVUPS(k.apply(asm.VANDPS, k.add(rootMeanSquares[i], k.apply(asm.VANDPS, absMask, locate(k.columns))), mask), locate(importance))
	})
	emitReturn()
}

// int4Candidate contains the registers of one vector of lanes in emitFitInt4.
type int4Candidate struct {
	offset int
	// minCode and maxCode include roundingMagic.
	inverse, minCode, maxCode, productSum, squareSum vector
}

func (s *instructionSet) emitFitInt4() {
	k := s.beginInt4Kernel("fitInt4", "columns, importance, stepCounts")
	importance, stepCounts, magic := loadSliceBase("importance"), loadSliceBase("stepCounts"), k.splatFloat(roundingMagic)
	offsets := mapBatchVectors(s, func(offset int) int { return offset })
	for _, offset := range offsets {
		for _, field := range []string{"gains", "scales", "zeroPoints"} {
			asm.VMOVUPS(k.splat(0), k.getAddress(field, offset))
		}
	}
	emitForLoop("candidate", loadSliceLength("stepCounts"), 1, func(index reg.Register) {
		candidates := mapBatchVectors(s, func(offset int) int4Candidate {
			return k.proposeCandidate(k.apply(asm.VBROADCASTSS, stepCounts.Idx(index, 4)), magic, offset)
		})
		k.emitColumnLoop(func(i int, locate func(memory) memory) {
			candidate := candidates[i]
			code := applyInto(k.apply(asm.VMOVUPS, locate(k.columns)), asm.VFMADD213PS, candidate.inverse, magic)
			code = k.subtract(k.apply(asm.VPMINSD, k.apply(asm.VPMAXSD, code, candidate.minCode), candidate.maxCode), magic)
			weightedCode := k.multiply(code, locate(importance))
			applyInto(candidate.productSum, asm.VFMADD231PS, weightedCode, locate(k.columns))
			applyInto(candidate.squareSum, asm.VFMADD231PS, weightedCode, code)
		})
		for _, candidate := range candidates {
			k.keepIfBetter(candidate)
		}
	})
	for _, offset := range offsets {
		scale := k.multiply(k.loadField("scales", offset), k.getAddress("units", offset))
		asm.VMOVUPS(k.blend(k.splat(0), equal, k.getAddress("maxima", offset), k.splatFloat(1), scale), k.getAddress("scales", offset))
	}
	emitReturn()
}

func (k *int4Kernel) proposeCandidate(stepCount, magic vector, offset int) int4Candidate {
	inverse := k.apply(asm.VMINPS, k.multiply(stepCount, k.getAddress("inverseRanges", offset)), k.getAddress("maxInverses", offset))
	inverse = k.apply(asm.VANDPS, inverse, k.splat(valueMask))
	zeroPoint := k.clamp(k.subtract(k.splatFloat(-0.5), k.multiply(inverse, k.getAddress("centers", offset))), -8, 7)
	zeroPoint = k.subtract(k.add(zeroPoint, magic), magic)
	minCode, maxCode := k.subtract(k.splatFloat(roundingMagic-8), zeroPoint), k.subtract(k.splatFloat(roundingMagic+7), zeroPoint)
	return int4Candidate{offset, inverse, minCode, maxCode, k.splat(0), k.splat(0)}
}

func (k *int4Kernel) keepIfBetter(candidate int4Candidate) {
	scale := k.divide(candidate.productSum, candidate.squareSum)
	gain, maxGain := k.multiply(scale, candidate.productSum), k.loadField("gains", candidate.offset)
	storeIfBetter := func(field string, v vector) {
		asm.VMOVUPS(k.blend(maxGain, less, gain, v, k.loadField(field, candidate.offset)), k.getAddress(field, candidate.offset))
	}
	storeIfBetter("scales", scale)
	storeIfBetter("zeroPoints", k.subtract(k.splatFloat(roundingMagic+7), candidate.maxCode))
	// VMAXPS returns its second operand if the first is NaN.
	asm.VMOVUPS(k.apply(asm.VMAXPS, gain, maxGain), k.getAddress("gains", candidate.offset))
}
