package quant

import (
	"slices"
	"unsafe"
)

// minRelativeImportance is the lower bound of a column's importance, divided by the
// maximum of its block. It keeps the weighted sums from underflowing.
const minRelativeImportance = 0x1p-30

// searchBuffers contains the scratch buffers of a scale search.
type searchBuffers struct {
	padded, columns, minErrors, candidates, scales buffer[float32]
	// importance has the layout of columns.
	importance buffer[float32]
	codes      buffer[byte]
	// int4 is a separate allocation, which aligns its arrays to cache lines.
	int4 *int4Batch
}

// prepareSearch decides whether the band's scales are searched, and with which importance.
func (q *quantizer) prepareSearch(importance []float32) {
	isSearchable := q.band.Block.Rows == 1 && q.band.Rows > 0 && q.band.Cols > 0 && q.enc.UsesImportance()
	q.hasImportance = isSearchable && importance != nil
	q.isSearching = q.hasImportance || isSearchable && (q.enc.Method == Asymmetric || q.enc.Search && q.enc.Method != Microscale)
	if q.hasImportance {
		q.loadImportance(importance)
	}
}

// getRowsPerChunk returns the row count of a chunk of single-row blocks. For a search,
// the chunk's block count is a multiple of searchLaneCount if the band has enough rows.
func (q *quantizer) getRowsPerChunk() int {
	rowCount := getRowsPerChunk(q.band.Cols)
	for q.isSearching && rowCount*q.runs.blockColumnCount%searchLaneCount != 0 {
		rowCount++
	}
	return min(rowCount, q.band.Rows)
}

// loadImportance fills q.search.importance, which is the same for every chunk.
func (q *quantizer) loadImportance(importance []float32) {
	columnCount := q.band.Cols
	rows := q.search.columns.getSlice(q.getRowsPerChunk() * columnCount)
	for start := 0; start < columnCount; start += q.runs.blockWidth {
		block := importance[start:min(start+q.runs.blockWidth, columnCount)]
		maximum := slices.Max(block)
		for i, value := range block {
			rows[start+i] = maskBits(max(value/maximum, minRelativeImportance), importanceMask)
		}
	}
	for start := columnCount; start < len(rows); start += columnCount {
		copy(rows[start:], rows[:columnCount])
	}
	padded := q.padBlocks(rows)
	q.kernels.transposeBatches(q.search.importance.getSlice(len(padded)), padded, q.runs.blockWidth, allBits)
}

// padBlocks returns whole rows as a multiple of searchLaneCount whole blocks. The padding
// is zeros, which add no error.
func (q *quantizer) padBlocks(values []float32) []float32 {
	columnCount, blockWidth := q.runs.columnCount, q.runs.blockWidth
	rowCount, paddedCols := len(values)/columnCount, q.runs.blockColumnCount*blockWidth
	length := roundUpToMultiple(rowCount*q.runs.blockColumnCount, searchLaneCount) * blockWidth
	if len(values) == length {
		return values
	}
	padded := q.search.padded.getSlice(length)
	for row := range rowCount {
		copy(padded[row*paddedCols:], values[row*columnCount:][:columnCount])
		clear(padded[row*paddedCols:][columnCount:paddedCols])
	}
	clear(padded[rowCount*paddedCols:])
	return padded
}

func asBytes(values []float32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), 4*len(values))
}
