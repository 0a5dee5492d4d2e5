package main

import (
	"math"

	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// searchLaneCount is the number of blocks in a transposed batch.
const searchLaneCount = 16

func (s *instructionSet) emitSearchKernels() {
	s.emitTransposeBatches()
	s.emitEvaluateE2M1("evaluateE2M1", false)
	s.emitEvaluateE2M1("evaluateWeightedE2M1", true)
	s.emitInt4Kernels()
}

// mapBatchVectors returns the result of body for each vector of a batch's column, given
// its byte offset. Interleaving these vectors hides the latency of their sums.
func mapBatchVectors[T any](s *instructionSet, body func(offset int) T) (results []T) {
	for offset := 0; offset < 4*searchLaneCount; offset += s.getVectorBytes() {
		results = append(results, body(offset))
	}
	return results
}

// emitEvaluateE2M1 assigns one lane per block. Like the portable kernel, it rounds
// every product.
func (s *instructionSet) emitEvaluateE2M1(name string, isWeighted bool) {
	s.beginKernel(name, name, "func(minErrors, best, candidates, scales, columns, importance []float32, blockWidth int)")
	minErrors, best, candidates, scales := loadSliceBase("minErrors"), loadSliceBase("best"), loadSliceBase("candidates"), loadSliceBase("scales")
	columns, importance, batchBytes := loadSliceBase("columns"), loadSliceBase("importance"), asm.GP64()
	asm.IMUL3Q(operand.U32(4*searchLaneCount), loadIntParam("blockWidth"), batchBytes)
	computeResidual := s.newE2M1Residual()
	type laneState struct {
		offset              int
		scale, inverse, sum vector
	}
	emitForLoop("batch", loadSliceLength("minErrors"), searchLaneCount, func(block reg.Register) {
		states := mapBatchVectors(s, func(offset int) laneState {
			scale := s.apply(asm.VMOVUPS, scales.Idx(block, 4).Offset(offset))
			return laneState{offset, scale, s.apply(asm.VMINPS, s.divide(s.splatFloat(1), scale), s.splatFloat(math.MaxFloat32)), s.splat(0)}
		})
		emitForLoop("column", batchBytes, 4*searchLaneCount, func(index reg.Register) {
			for _, state := range states {
				residual := computeResidual(columns.Idx(index, 1).Offset(state.offset), state.scale, state.inverse)
				squaredError := s.multiply(residual, residual)
				if isWeighted {
					squaredError = s.multiply(squaredError, importance.Idx(index, 1).Offset(state.offset))
				}
				accumulate(state.sum, squaredError)
			}
		})
		asm.ADDQ(batchBytes, columns.Base)
		asm.ADDQ(batchBytes, importance.Base)
		for _, state := range states {
			locate := func(array memory) memory { return array.Idx(block, 4).Offset(state.offset) }
			minError := s.apply(asm.VMOVUPS, locate(minErrors))
			asm.VMOVUPS(s.blend(state.sum, less, minError, locate(candidates), s.apply(asm.VMOVUPS, locate(best))), locate(best))
			asm.VMOVUPS(s.apply(asm.VMINPS, state.sum, minError), locate(minErrors))
		}
	})
	emitReturn()
}

// newE2M1Residual returns a function that computes the difference between each weight's
// magnitude and its quantized value.
func (s *instructionSet) newE2M1Residual() func(weights memory, scale, inverse vector) vector {
	exponent := s.splat(exponentMask)
	lowerBound, upperBound := s.splatFloat(e2m1.minNormal), s.splatFloat(e2m1.maxAbs)
	magicFactor := s.splatFloat(float32(int(1) << e2m1.countDroppedBits()))
	return func(weights memory, scale, inverse vector) vector {
		weight := s.apply(asm.VMOVUPS, weights)
		code := s.apply(asm.VPMINSD, s.apply(asm.VMULPS, weight, inverse), upperBound)
		binade := s.apply(asm.VPMAXSD, s.apply(asm.VANDPS, code, exponent), lowerBound)
		// Adding and subtracting a large power of two rounds the value. These products are
		// exact.
		applyInto(code, asm.VFMADD231PS, binade, magicFactor)
		applyInto(code, asm.VFNMADD231PS, binade, magicFactor)
		return s.apply(asm.VSUBPS, weight, s.apply(asm.VMULPS, code, scale))
	}
}
