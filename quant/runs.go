package quant

import (
	"math"
	"math/bits"
)

// runLayout maps the blocks of a row to the unit that kernels process: runs of a
// power-of-two length with one scale each. A block of any other width consists of
// several runs.
type runLayout struct {
	columnCount      int
	blockWidth       int
	blockColumnCount int
	shift            uint
	runsPerRow       int
	runsPerBlock     int
	// isContiguous is set if every row ends at a run boundary, so that one kernel call
	// can process many rows.
	isContiguous bool
}

// A single-block row longer than maxContiguousRowLength gets its own kernel call.
const maxContiguousRowLength = 512

func newRunLayout(columnCount int, block Block) runLayout {
	blockWidth := block.Cols
	if blockWidth == 0 || blockWidth >= columnCount {
		blockWidth = columnCount
		if columnCount == 0 || columnCount > maxContiguousRowLength || columnCount%(1<<minVectorShift) != 0 {
			return runLayout{columnCount: columnCount, blockWidth: blockWidth, blockColumnCount: 1, shift: singleRunShift, runsPerRow: 1, runsPerBlock: 1}
		}
	}
	shift := uint(bits.TrailingZeros(uint(blockWidth | columnCount)))
	isContiguous := shift >= minVectorShift
	if !isContiguous {
		shift = uint(bits.TrailingZeros(uint(blockWidth)))
	}
	return runLayout{
		columnCount: columnCount, blockWidth: blockWidth, blockColumnCount: ceilDivide(columnCount, blockWidth),
		shift: shift, runsPerRow: ceilDivide(columnCount, 1<<shift), runsPerBlock: blockWidth >> shift, isContiguous: isContiguous,
	}
}

// splitIntoCalls returns the number of kernel calls for rowCount rows, and the
// number of values per call.
func (r *runLayout) splitIntoCalls(rowCount int) (count, length int) {
	if r.isContiguous {
		return 1, rowCount * r.columnCount
	}
	return rowCount, r.columnCount
}

// applyCodec runs kernel over whole rows, given one scale per run.
func (r *runLayout) applyCodec(kernel codec, code Elem, rowCount int, values []float32, codes []byte, scales []float32) {
	count, length := r.splitIntoCalls(rowCount)
	for i := range count {
		kernel(values[i*length:][:length], codes[i*code.Bytes(length):], scales[i*r.runsPerRow:], r.shift)
	}
}

// broadcastToRuns returns each run's block scale. Row i belongs to block row
// (rowOffset+i)/blockHeight.
func (r *runLayout) broadcastToRuns(scratch *buffer[float32], perBlock []float32, rowCount, rowOffset, blockHeight int) []float32 {
	if r.runsPerBlock == 1 && (blockHeight == 1 || rowCount == 1) {
		return perBlock
	}
	perRun := scratch.getSlice(rowCount * r.runsPerRow)
	for row := range rowCount {
		dst, src := perRun[row*r.runsPerRow:][:r.runsPerRow], perBlock[(rowOffset+row)/blockHeight*r.blockColumnCount:][:r.blockColumnCount]
		if r.runsPerBlock == 1 {
			copy(dst, src)
			continue
		}
		for block, scale := range src {
			for run := block * r.runsPerBlock; run < min((block+1)*r.runsPerBlock, r.runsPerRow); run++ {
				dst[run] = scale
			}
		}
	}
	return perRun
}

// reduceMaxToBlocks updates each block's maximum with the maxima of its runs.
func (r *runLayout) reduceMaxToBlocks(perBlock, perRun []float32, rowCount, blockHeight int) {
	for row := range rowCount {
		dst, src := perBlock[row/blockHeight*r.blockColumnCount:][:r.blockColumnCount], perRun[row*r.runsPerRow:][:r.runsPerRow]
		for block := range dst {
			maxBits := math.Float32bits(dst[block])
			for _, value := range src[block*r.runsPerBlock : min((block+1)*r.runsPerBlock, r.runsPerRow)] {
				maxBits = max(maxBits, math.Float32bits(value))
			}
			dst[block] = math.Float32frombits(maxBits)
		}
	}
}
