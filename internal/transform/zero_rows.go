package transform

import (
	"qfs/internal/checkpoint"
	"qfs/quant"
)

// InsertZeroRows returns source with zeroCount rows of zeros in each group of groupLength
// rows, after the group's first offset rows. offset must be positive.
func InsertZeroRows(source checkpoint.Matrix, groupLength, offset, zeroCount int) checkpoint.Matrix {
	sourceRowCount, _ := source.Shape()
	paddedLength := groupLength + zeroCount
	// An inserted row repeats its predecessor until it is cleared.
	padded := SelectRows(source, sourceRowCount/groupLength*paddedLength, func(row int) int {
		index := row % paddedLength
		return row/paddedLength*groupLength + max(min(index, offset-1), index-zeroCount)
	})
	return &rowClearing{derived{padded}, func(row int) bool {
		return row%paddedLength >= offset && row%paddedLength < offset+zeroCount
	}}
}

type rowClearing struct {
	derived
	isCleared func(row int) bool
}

func (m *rowClearing) ReadRows(firstRow, rowCount int, decodeElem quant.Elem, use func(*quant.Band) error) error {
	return m.Matrix.ReadRows(firstRow, rowCount, decodeElem, func(stored *quant.Band) error {
		// The band is a copy that SelectRows or useValues made, so it may be modified.
		return useValues(stored, decodeElem, func(band *quant.Band) error {
			rowBytes := band.Code.Bytes(band.Cols)
			for row := range rowCount {
				if m.isCleared(firstRow + row) {
					clear(band.Codes[row*rowBytes:][:rowBytes])
				}
			}
			return use(band)
		})
	})
}
