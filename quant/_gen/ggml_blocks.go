package main

import (
	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// outputPrefetchBytes exceeds the output of a batch, so its cache misses overlap the next search.
const outputPrefetchBytes = 2304

// narrowToAVX2 is for work on one block's codes, which fill 256 bits.
func (s *instructionSet) narrowToAVX2() *instructionSet {
	return &instructionSet{lanes: 8, definedSymbols: s.definedSymbols}
}

// emitFindPeaks processes four blocks per iteration. As integers, a block's signed and
// unsigned maxima are its extremes of each sign, so only a tie between them needs a search.
func (s *instructionSet) emitFindPeaks() {
	s.beginKernel("findPeaks", "findPeaks", "func(peaks, values []float32)")
	narrow := s.narrowToAVX2()
	peaks, values, absMask, zero := loadSliceBase("peaks"), loadSliceBase("values"), narrow.splat(signBit-1), narrow.splat(0)
	order, signMask := narrow.apply(asm.VMOVUPS, s.defineData("blockOrder", 0, 4, 1, 5, 2, 6, 3, 7)), narrow.splat(signBit)
	apply128 := func(instruction any, operands ...value) vector { return applyInto(asm.XMM(), instruction, operands...) }
	emitForLoop("blocks", loadSliceLength("peaks"), 4, func(firstBlock reg.Register) {
		findMaxima := func(maximum any) vector {
			var blocks [4]vector
			for i := range blocks {
				blocks[i] = s.apply(asm.VMOVUPS, values.Offset(128*i))
				for offset := s.getVectorBytes(); offset < 128; offset += s.getVectorBytes() {
					applyInto(blocks[i], maximum, blocks[i], values.Offset(128*i+offset))
				}
			}
			return s.reduceFour(maximum, blocks)
		}
		positive, negative, output := findMaxima(asm.VPMAXSD), findMaxima(asm.VPMAXUD), peaks.Idx(firstBlock, 4)
		isNegative := apply128(asm.VPCMPGTD, apply128(asm.VANDPS, negative, absMask.AsX()), positive)
		// Adding zero turns a negative zero into a positive one.
		asm.VMOVUPS(apply128(asm.VADDPS, apply128(asm.VBLENDVPS, positive, negative, isNegative), zero.AsX()), output)
		isTied := apply128(asm.VPCMPEQD, apply128(asm.VXORPS, positive, negative), signMask.AsX())
		asm.VTESTPS(isTied, isTied)
		asm.JEQ(operand.LabelRef("next"))
		maxima := apply128(asm.VPMAXSD, positive, apply128(asm.VANDPS, negative, absMask.AsX()))
		for i := range 4 {
			block, maxAbs := values.Offset(128*i), narrow.apply(asm.VBROADCASTSS, apply128(asm.VPSHUFD, maxima, imm(i)))
			isPeak := func(i int) vector {
				return narrow.apply(asm.VPCMPEQD, narrow.apply(asm.VANDPS, absMask, block.Offset(32*i)), maxAbs)
			}
			low := narrow.apply(asm.VPACKSSDW, isPeak(0), isPeak(1))
			matches, index := narrow.apply(asm.VPACKSSWB, low, narrow.apply(asm.VPACKSSDW, isPeak(2), isPeak(3))), asm.GP64()
			asm.VPMOVMSKB(narrow.apply(asm.VPERMD, order, matches), index.As32())
			asm.TZCNTL(index.As32(), index.As32())
			asm.VMOVSS(apply128(asm.VADDSS, zero.AsX(), block.Idx(index, 4)), output.Offset(4*i))
		}
		asm.Label("next")
		advancePointer(values, 4*128)
	})
	emitReturn()
}

func (s *instructionSet) emitPackBlocks(name string, codeBits int) {
	s.beginKernel(name, name, "func(blocks, codes, scales []byte, blockBytes int)")
	narrow := s.narrowToAVX2()
	blocks, codes, scales := loadSliceBase("blocks"), loadSliceBase("codes"), loadSliceBase("scales")
	blockBytes, nibbleMask := loadIntParam("blockBytes"), narrow.splat(0x0f0f0f0f)
	offset := asm.GP64()
	asm.XORQ(offset, offset)
	emitWhileLoop("block", offset, loadSliceLength("blocks"), func() {
		word, blockCodes := asm.GP32(), narrow.apply(asm.VMOVUPS, codes)
		asm.MOVWLZX(scales, word)
		asm.MOVW(word.As16(), blocks.Idx(offset, 1))
		asm.ADDQ(blockBytes, offset)
		blockEnd := blocks.Idx(offset, 1)
		asm.PREFETCHT0(blockEnd.Offset(outputPrefetchBytes))
		if codeBits == 5 {
			asm.VPMOVMSKB(narrow.apply(asm.VPSLLW, blockCodes, imm(3)), word)
			asm.MOVL(word, blockEnd.Offset(-20))
			blockCodes = narrow.apply(asm.VANDPS, blockCodes, nibbleMask)
		}
		if codeBits == 8 {
			asm.VMOVUPS(blockCodes, blockEnd.Offset(-32))
		} else {
			high := applyInto(asm.XMM(), asm.VPSLLW, applyInto(asm.XMM(), asm.VEXTRACTF128, blockCodes, imm(1)), imm(4))
			asm.VMOVUPS(applyInto(asm.XMM(), asm.VORPS, high, blockCodes.AsX()), blockEnd.Offset(-16))
		}
		advancePointer(scales, 2)
		advancePointer(codes, 32)
	})
	emitReturn()
}
