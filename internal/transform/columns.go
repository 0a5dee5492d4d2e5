package transform

import (
	"qfs/cache"
	"qfs/internal/checkpoint"
	"qfs/quant"
)

// PermuteColumns returns the matrix whose group i of groupWidth adjacent columns is
// group getSourceGroup(i) of source. groupWidth must divide the column count.
func PermuteColumns(source checkpoint.Matrix, groupWidth int, getSourceGroup IndexMap) checkpoint.Matrix {
	return &columnPermutation{derived{source}, groupWidth, getSourceGroup}
}

type columnPermutation struct {
	derived
	groupWidth     int
	getSourceGroup IndexMap
}

func (m *columnPermutation) ReadRows(firstRow, rowCount int, decodeElem quant.Elem, use func(*quant.Band) error) error {
	return m.Matrix.ReadRows(firstRow, rowCount, decodeElem, func(stored *quant.Band) error {
		return useValues(stored, decodeElem, func(src *quant.Band) error {
			groupCount, groupBytes := src.Cols/m.groupWidth, src.Code.Bytes(m.groupWidth)
			buffer := cache.NewBuffer(rowCount * groupCount * groupBytes)
			defer buffer.Release()
			for group := range groupCount {
				sourceGroup := m.getSourceGroup(group)
				for row := range rowCount {
					copyItem(buffer.Bytes, row*groupCount+group, src.Codes, row*groupCount+sourceGroup, groupBytes)
				}
			}
			return use(quant.NewFloatBand(src.Code, rowCount, src.Cols, buffer.Bytes))
		})
	})
}
