package transform

import (
	"qfs/cache"
	"qfs/internal/checkpoint"
	"qfs/quant"
)

// transposeChunkWeights bounds the weights of the source that are in memory at once.
const transposeChunkWeights = 1 << 18

// Transpose returns the transpose of source. Every read scans all of source and caches
// nothing, which suits a matrix of about one tile, such as one attention head.
func Transpose(source checkpoint.Matrix) checkpoint.Matrix {
	return &transposition{derived{source}}
}

type transposition struct{ derived }

func (m *transposition) Shape() (rowCount, columnCount int) {
	columnCount, rowCount = m.Matrix.Shape()
	return rowCount, columnCount
}

func (m *transposition) PrefetchRows(_, _ int) {
	sourceRowCount, _ := m.Matrix.Shape()
	m.Matrix.PrefetchRows(0, sourceRowCount)
}

func (m *transposition) ReadRows(firstRow, rowCount int, decodeElem quant.Elem, use func(*quant.Band) error) error {
	sourceRowCount, sourceColumnCount := m.Matrix.Shape()
	chunkRowCount := min(max(1, transposeChunkWeights/sourceColumnCount), sourceRowCount)
	// The element type is known only from the first chunk, so these fit the widest.
	result, scratch := cache.NewBuffer(quant.F32.Bytes(rowCount*sourceRowCount)), cache.NewBuffer(quant.F32.Bytes(rowCount*chunkRowCount))
	defer result.Release()
	defer scratch.Release()
	var elem quant.Elem
	for start := 0; start < sourceRowCount; start += chunkRowCount {
		err := m.Matrix.ReadRows(start, min(chunkRowCount, sourceRowCount-start), decodeElem, func(stored *quant.Band) error {
			return useValues(stored, decodeElem, func(chunk *quant.Band) error {
				elem = chunk.Code
				quant.Transpose(scratch.Bytes, chunk.Codes[elem.Bytes(firstRow):], chunk.Rows, rowCount, elem.Bytes(chunk.Cols), elem.Bytes(1))
				segmentBytes := elem.Bytes(chunk.Rows)
				for row := range rowCount {
					copyItem(result.Bytes[elem.Bytes(row*sourceRowCount+start):], 0, scratch.Bytes, row, segmentBytes)
				}
				return nil
			})
		})
		if err != nil {
			return err
		}
	}
	return use(quant.NewFloatBand(elem, rowCount, sourceRowCount, result.Bytes[:elem.Bytes(rowCount*sourceRowCount)]))
}
