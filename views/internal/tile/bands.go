package tile

import (
	"qfs/internal/checkpoint"
	"qfs/quant"
)

const (
	// weightsPerBand keeps a band's source bytes in the L2 cache from their read until
	// their conversion.
	weightsPerBand = 1 << 17
	// bandRowStep is a multiple of the rows that vector kernels process together.
	bandRowStep = 4
)

// chooseBandRows returns how many of the tile's rows are read and encoded at a time. A
// repack takes all, because it falls back to encoding for a whole tile.
func (t tile) chooseBandRows(groupScale globalScale) int {
	hasIndependentRows := t.Encoder.Scale == quant.None || t.Encoder.Block.Rows == 1
	if !hasIndependentRows || t.IsRepack || groupScale.isRepack || !checkpoint.HasCheapRowReads(t.Matrix) {
		return t.rowCount
	}
	_, columnCount := t.Matrix.Shape()
	return max(weightsPerBand/columnCount/bandRowStep, 1) * bandRowStep
}

// sliceRows returns some rows of dst. Unless they are all, no block may span two rows.
func sliceRows(dst *quant.Band, firstRow, rowCount int) *quant.Band {
	band := *dst
	band.Rows, band.Codes = rowCount, dst.Codes[firstRow*dst.Code.Bytes(dst.Cols):][:rowCount*dst.Code.Bytes(dst.Cols)]
	if dst.Scale != quant.None && rowCount < dst.Rows {
		_, scalesPerRow := dst.Block.Grid(1, dst.Cols)
		band.Scales = dst.Scales[dst.Scale.Bytes(firstRow*scalesPerRow):][:dst.Scale.Bytes(rowCount*scalesPerRow)]
		if dst.ZeroPoints != nil {
			band.ZeroPoints = dst.ZeroPoints[firstRow*scalesPerRow:][:rowCount*scalesPerRow]
		}
	}
	return &band
}
