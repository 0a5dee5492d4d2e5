package main

import (
	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/reg"
)

// The kernels in the ggml_*.go files follow the arithmetic of ../portable_ggml*.go
// operation by operation.

func (s *instructionSet) emitGGMLKernels() {
	asm.Package("../ggml_batch.go")
	s.emitElementwise("invertAbove", "float32", func(v, threshold vector) vector { return s.divideIfAbove(s.splatFloat(1), v, threshold) })
	s.emitRoundSigned()
	s.emitRoundUnsigned()
	s.emitRoundSymmetric()
	s.emitFindPeaks()
	s.emitPackBlocks("packFourBitBlocks", 4)
	s.emitPackBlocks("packFiveBitBlocks", 5)
	s.emitPackBlocks("packEightBitBlocks", 8)
	s.emitSuperBlockPackers()
	s.emitChooseUnits()
	s.emitPairwise("subtract", func(v vector, operand memory) vector { return s.subtract(v, operand) })
	s.emitPairwise("mergeSigns", func(v vector, operand memory) vector {
		return s.apply(asm.VORPS, v, s.apply(asm.VANDPS, s.splat(signBit), operand))
	})
	s.emitFindRanges()
	s.emitComputeWeights()
	s.emitSumWeights()
	s.emitFitScale()
	s.emitFitGrid()
	s.emitProposeGrid()
	s.emitEvaluateGrid()
}

// emitPairwise generates a kernel that combines each value with the operand of the same
// index, in place.
func (s *instructionSet) emitPairwise(name string, combine func(v vector, operand memory) vector) {
	s.beginKernel(name, name, "func(values, operands []float32)")
	values, operands := loadSliceBase("values"), loadSliceBase("operands")
	emitForLoop("vector", loadSliceLength("values"), s.lanes, func(index reg.Register) {
		asm.VMOVUPS(combine(s.apply(asm.VMOVUPS, values.Idx(index, 4)), operands.Idx(index, 4)), values.Idx(index, 4))
	})
	emitReturn()
}

func (s *instructionSet) divideIfAbove(dividend, divisor, threshold vector) vector {
	magnitude := s.apply(asm.VANDPS, divisor, s.splat(signBit-1))
	return s.blend(threshold, less, magnitude, s.apply(asm.VDIVPS, dividend, divisor), s.splat(0))
}

func (s *instructionSet) splatParam(name string) vector {
	scalar := asm.XMM()
	asm.VMOVSS(getParamAddress(name), scalar)
	return s.apply(asm.VBROADCASTSS, scalar)
}

func (s *instructionSet) emitRoundSigned() {
	s.beginKernel("roundSigned", "roundSigned", codecSignature)
	signMask, belowHalf, store := s.splat(signBit), s.splatFloat(0x1.fffffep-2), s.newPackedStore(8)
	s.emitCodecLoop(8, func(b batch, inverse func(int) vector) {
		round := func(i int) vector {
			scaled := s.apply(asm.VMULPS, inverse(i), b.getValueAddress(i))
			bias := s.apply(asm.VORPS, s.apply(asm.VANDPS, scaled, signMask), belowHalf)
			return s.apply(asm.VCVTTPS2DQ, s.apply(asm.VADDPS, scaled, bias))
		}
		low := s.apply(asm.VPACKSSDW, round(0), round(1))
		store(s.apply(asm.VPACKSSWB, low, s.apply(asm.VPACKSSDW, round(2), round(3))), b.getCodeAddress(0))
	})
}

// newUnsignedStore returns a function that truncates four vectors to codes from 0 to maxCode.
// VCVTTPS2DQ converts any overflow to the minimum integer, which the unsigned pack saturates to 0.
func (s *instructionSet) newUnsignedStore() func(scale func(i int) vector, codes memory) {
	maxCode := s.apply(asm.VPBROADCASTB, applyInto(asm.XMM(), asm.VMOVQ, loadIntParam("maxCode")))
	bias, store := s.splatParam("bias"), s.newPackedStore(8)
	return func(scale func(i int) vector, codes memory) {
		round := func(i int) vector { return s.apply(asm.VCVTTPS2DQ, s.add(scale(i), bias)) }
		low := s.apply(asm.VPACKSSDW, round(0), round(1))
		packed := s.apply(asm.VPACKUSWB, low, s.apply(asm.VPACKSSDW, round(2), round(3)))
		store(s.apply(asm.VPMINUB, packed, maxCode), codes)
	}
}

func (s *instructionSet) emitRoundUnsigned() {
	s.beginKernel("roundUnsigned", "roundUnsigned", "func(values []float32, codes []byte, scales, origins []float32, shift uint, bias float32, maxCode int)")
	origins, store := loadSliceBase("origins"), s.newUnsignedStore()
	s.emitCodecLoop(8, func(b batch, inverse func(int) vector) {
		origin := b.newRunLoader(origins)
		store(func(i int) vector {
			return s.multiply(s.subtract(s.apply(asm.VMOVUPS, b.getValueAddress(i)), origin(i)), inverse(i))
		}, b.getCodeAddress(0))
	})
}

func (s *instructionSet) emitRoundSymmetric() {
	s.beginKernel("roundSymmetric", "roundSymmetric", "func(values []float32, codes []byte, inverses []float32, bias float32, maxCode int)")
	values, codes, store := loadSliceBase("values"), loadSliceBase("codes"), s.newUnsignedStore()
	inverses, vectorsPerBlock := loadSliceBase("inverses"), 32/s.lanes
	emitForLoop("batch", loadSliceLength("values"), 4*s.lanes, func(index reg.Register) {
		var inverse vector
		store(func(i int) vector {
			if i%vectorsPerBlock == 0 {
				inverse = s.apply(asm.VBROADCASTSS, inverses)
				advancePointer(inverses, 4)
			}
			return s.multiply(inverse, values.Idx(index, 4).Offset(i*s.getVectorBytes()))
		}, codes.Idx(index, 1))
	})
	emitReturn()
}
