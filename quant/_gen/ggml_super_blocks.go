package main

import (
	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Both instruction sets use AVX2's instructions for these kernels.

func (s *instructionSet) emitChooseUnits() {
	s.beginKernel("chooseUnits", "chooseUnits", "func(units, values []float32, groupCount int, peakCode float32)")
	narrow := s.narrowToAVX2()
	units, values, partnerMask := loadSliceBase("units"), loadSliceBase("values"), loadIntParam("groupCount")
	// A vector's partner is the other half of 16 values, or itself.
	asm.SUBQ(operand.U8(narrow.lanes), partnerMask)
	peakCode, oneWords := narrow.splatParam("peakCode"), narrow.splat(0x00010001)
	maxCode := narrow.add(peakCode, narrow.splatFloat(0.5))
	emitForLoop("vector", loadSliceLength("values"), narrow.lanes, func(index reg.Register) {
		partner := copyRegister(index)
		asm.XORQ(partnerMask, partner)
		maxAbs := narrow.apply(asm.VPMAXSD, narrow.computeAbs(values.Idx(index, 4)), narrow.computeAbs(values.Idx(partner, 4)))
		applyInto(maxAbs, asm.VPMAXSD, maxAbs, narrow.apply(asm.VPERMQ, maxAbs, imm(0b01_00_11_10)))
		for _, order := range []int{0b01_00_11_10, 0b10_11_00_01} {
			applyInto(maxAbs, asm.VPMAXSD, maxAbs, narrow.apply(asm.VPSHUFD, maxAbs, imm(order)))
		}
		rounded := applyInto(asm.XMM(), asm.VCVTPS2PH, narrow.divide(maxAbs, peakCode), imm(0))
		unit := narrow.apply(asm.VCVTPH2PS, rounded)
		nextUnit := narrow.apply(asm.VCVTPH2PS, applyInto(asm.XMM(), asm.VPADDW, rounded, oneWords.AsX()))
		asm.VMOVUPS(narrow.blend(narrow.multiply(unit, maxCode), less, maxAbs, nextUnit, unit), units.Idx(index, 4))
	})
	emitReturn()
}

// emitSuperBlockPacker runs body for each block. It passes the block's start and end, and a
// function that returns the given 32 of its codes, masked and then shifted left.
func (s *instructionSet) emitSuperBlockPacker(name string, body func(start, end memory, loadCodes func(index int, mask vector, shift int) vector)) {
	s.beginKernel(name, name, "func(blocks, codes []byte, blockBytes int)")
	narrow := s.narrowToAVX2()
	blocks, codes, blockBytes, end := loadSliceBase("blocks"), loadSliceBase("codes"), loadIntParam("blockBytes"), loadSliceLength("blocks")
	asm.ADDQ(blocks.Base, end)
	emitWhileLoop("block", blocks.Base, end, func() {
		body(blocks, blocks.Idx(blockBytes, 1), func(index int, mask vector, shift int) vector {
			masked := narrow.apply(asm.VANDPS, mask, codes.Offset(32*index))
			if shift < 0 {
				return narrow.apply(asm.VPSRLW, masked, imm(-shift))
			} else if shift > 0 {
				return narrow.apply(asm.VPSLLW, masked, imm(shift))
			}
			return masked
		})
		for line := range 4 {
			asm.PREFETCHT0(blocks.Offset(outputPrefetchBytes + 64*line))
		}
		asm.ADDQ(blockBytes, blocks.Base)
		advancePointer(codes, 256)
	})
	emitReturn()
}

func (s *instructionSet) emitSuperBlockPackers() {
	narrow := s.narrowToAVX2()
	merge := func(first vector, others ...vector) vector {
		for _, other := range others {
			first = narrow.apply(asm.VORPS, first, other)
		}
		return first
	}
	s.emitSuperBlockPacker("packSubBlockNibbles", func(_, end memory, loadCodes func(int, vector, int) vector) {
		nibbleMask := narrow.splat(0x0f0f0f0f)
		for pair := range 4 {
			asm.VMOVUPS(merge(loadCodes(2*pair, nibbleMask, 0), loadCodes(2*pair+1, nibbleMask, 4)), end.Offset(32*pair-128))
		}
	})
	s.emitSuperBlockPacker("packSixBitCodes", func(start, _ memory, loadCodes func(int, vector, int) vector) {
		nibbleMask, highMask := narrow.splat(0x0f0f0f0f), narrow.splat(0x30303030)
		for half := range 2 {
			var highBits []vector
			for quarter := range 4 {
				highBits = append(highBits, loadCodes(4*half+quarter, highMask, 2*quarter-4))
			}
			asm.VMOVUPS(merge(highBits[0], highBits[1:]...), start.Offset(128+32*half))
			for quarter := range 2 {
				asm.VMOVUPS(merge(loadCodes(4*half+quarter, nibbleMask, 0), loadCodes(4*half+quarter+2, nibbleMask, 4)), start.Offset(64*half+32*quarter))
			}
		}
	})
}
