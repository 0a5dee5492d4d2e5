package main

import (
	"fmt"

	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func (s *instructionSet) emitTransposes() {
	s.emitTranspose(2, asm.VPUNPCKLWD, asm.VPUNPCKHWD)
	s.emitTranspose(4, asm.VPUNPCKLDQ, asm.VPUNPCKHDQ)
}

// emitTranspose loads 16 bytes from each of as many rows as a vector has elements.
// Each 128-bit lane receives one square submatrix, so transposing the squares in
// place leaves a whole column in each vector.
func (s *instructionSet) emitTranspose(elementBytes int, interleaveLow, interleaveHigh any) {
	s.beginKernel(fmt.Sprintf("transposeAligned[%d]", elementBytes), fmt.Sprintf("transpose%d", 8*elementBytes),
		"func(dst, src []byte, rows, cols, dstStride, srcStride int)")
	dst, src, dstStride, srcStride := loadSliceBase("dst"), loadSliceBase("src"), loadIntParam("dstStride"), loadIntParam("srcStride")
	squareSize, rowsPerIteration, cols := 16/elementBytes, s.getVectorBytes()/elementBytes, loadIntParam("cols")
	emitForLoop("rows", loadIntParam("rows"), rowsPerIteration, func(row reg.Register) {
		dstPointer := asm.GP64()
		asm.LEAQ(dst.Idx(row, uint8(elementBytes)), dstPointer)
		emitForLoop("cols", cols, squareSize, func(col reg.Register) {
			srcPointer, lines := asm.GP64(), make([]vector, squareSize)
			asm.LEAQ(src.Idx(col, uint8(elementBytes)), srcPointer)
			for i := range rowsPerIteration {
				lines[i%squareSize] = s.load128(lines[i%squareSize], i/squareSize, memory{Base: srcPointer})
				asm.ADDQ(srcStride, srcPointer)
			}
			for _, line := range s.transposeSquares(lines, interleaveLow, interleaveHigh) {
				asm.VMOVUPS(line, memory{Base: dstPointer})
				asm.ADDQ(dstStride, dstPointer)
			}
		})
		srcAdvance := asm.GP64()
		asm.IMUL3Q(operand.U8(rowsPerIteration), srcStride, srcAdvance)
		asm.ADDQ(srcAdvance, src.Base)
	})
	emitReturn()
}

// transposeSquares transposes the square matrix in each 128-bit lane of lines.
func (s *instructionSet) transposeSquares(lines []vector, interleaveLow, interleaveHigh any) []vector {
	for span, half := 1, len(lines)/2; span < len(lines); span *= 2 {
		var next []vector
		for i, line := range lines[:half] {
			next = append(next, s.apply(interleaveLow, line, lines[i+half]), s.apply(interleaveHigh, line, lines[i+half]))
		}
		lines = next
	}
	return lines
}

// emitTransposeBatches requires a block width that is a multiple of 4.
func (s *instructionSet) emitTransposeBatches() {
	s.beginKernel("transposeBatches", "transposeBatches", "func(columns, values []float32, blockWidth int, mask uint32)")
	columns, values, end, blockBytes, threeBlockBytes := loadSliceBase("columns"), loadSliceBase("values"), loadSliceLength("values"), loadIntParam("blockWidth"), asm.GP64()
	asm.LEAQ(values.Idx(end, 4), end)
	asm.SHLQ(imm(2), blockBytes)
	asm.LEAQ(memory{Base: blockBytes}.Idx(blockBytes, 2), threeBlockBytes)
	mask := s.apply(asm.VBROADCASTSS, applyInto(asm.XMM(), asm.VMOVD, asm.Load(asm.Param("mask"), asm.GP32())))
	emitWhileLoop("batch", values.Base, end, func() {
		emitForLoop("square", blockBytes, 16, func(columnOffset reg.Register) {
			next := memory{Base: asm.GP64()}
			asm.LEAQ(values.Idx(columnOffset, 1), next.Base)
			for offset := 0; offset < 4*searchLaneCount; offset += s.getVectorBytes() {
				lines := make([]vector, 4)
				for laneIndex := range s.lanes / 4 {
					for i, address := range []memory{next, next.Idx(blockBytes, 1), next.Idx(blockBytes, 2), next.Idx(threeBlockBytes, 1)} {
						lines[i] = s.load128(lines[i], laneIndex, address)
					}
					asm.LEAQ(next.Idx(blockBytes, 4), next.Base)
				}
				for i, line := range s.transposeSquares(lines, asm.VPUNPCKLDQ, asm.VPUNPCKHDQ) {
					asm.VMOVUPS(s.apply(asm.VANDPS, line, mask), columns.Offset(i*4*searchLaneCount+offset))
				}
			}
			advancePointer(columns, 4*4*searchLaneCount)
		})
		for range searchLaneCount / 8 {
			asm.LEAQ(values.Idx(blockBytes, 8), values.Base)
		}
	})
	emitReturn()
}

// load128 loads the 128-bit lane laneIndex of v. Index 0 allocates a new vector.
func (s *instructionSet) load128(v vector, laneIndex int, srcPointer memory) vector {
	switch {
	case s.isAVX512() && laneIndex == 0:
		return s.apply(asm.VBROADCASTF32X4, srcPointer)
	case s.isAVX512():
		return s.apply(asm.VINSERTF32X4, v, srcPointer, imm(laneIndex))
	case laneIndex == 0:
		return s.apply(asm.VBROADCASTF128, srcPointer)
	default:
		return s.apply(asm.VINSERTF128, v, srcPointer, imm(laneIndex))
	}
}
