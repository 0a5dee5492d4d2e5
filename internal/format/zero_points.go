package format

import (
	"errors"
	"fmt"

	"qfs/quant"
	"qfs/tensorcodec"
)

const (
	zeroPointsName = "weight_zero_point"
	// ZeroPointsPerWord is the number of consecutive rows whose zero points share a 32-bit word.
	ZeroPointsPerWord = 8
)

// ErrZeroPointOutOfRange reports a stored zero point that does not fit in four bits.
var ErrZeroPointOutOfRange = errors.New("is outside the range -8 to 7")

// HasZeroPoints reports whether the target stores a zero point with each scale.
func (t *Target) HasZeroPoints() bool { return t.Method == quant.Asymmetric }

// WithoutZeroPoints returns the symmetric form of a target.
func (t Target) WithoutZeroPoints() Target {
	if t.HasZeroPoints() {
		t.Method = quant.StoredScale
	}
	return t
}

// applySymmetry applies the options symmetric and search to a scheme with zero points.
// Either can select plain rounding, which has no zero points and one group size.
func (t *Target) applySymmetry(symmetric, search *bool) error {
	t.RequiresZeroPoints = symmetric != nil && !*symmetric
	switch {
	case search == nil:
		t.Search = symmetric == nil || t.RequiresZeroPoints
	case t.RequiresZeroPoints && !*search:
		return fmt.Errorf(`scheme %s always searches for its zero points; remove "search: false" or "symmetric: false"`, t.Scheme.Spec().Name)
	}
	if !t.Search || symmetric != nil && *symmetric {
		*t = t.WithoutZeroPoints()
	}
	t.AllowsNarrowerBlock = t.AllowsNarrowerBlock && t.Search
	return nil
}

func newZeroPointsTensor(target *Target, shape Shape) Tensor {
	wordRowCount, blockColumnCount := getZeroPointGrid(target.Block, shape.RowCount, shape.ColumnCount)
	return shape.newTensor(PartZeroPoints, zeroPointsName, tensorcodec.I32, int64(wordRowCount), int64(blockColumnCount))
}

func getZeroPointGrid(block quant.Block, rowCount, columnCount int) (wordRowCount, blockColumnCount int) {
	return quant.Block{Rows: ZeroPointsPerWord, Cols: block.Cols}.Grid(rowCount, columnCount)
}

// CountZeroPointBytes returns the size of the packed zero points of some rows, or 0 if
// the encoder has none.
func CountZeroPointBytes(encoder quant.Encoder, rowCount, columnCount int) int {
	if encoder.Method != quant.Asymmetric {
		return 0
	}
	wordRowCount, blockColumnCount := getZeroPointGrid(encoder.Block, rowCount, columnCount)
	return 4 * wordRowCount * blockColumnCount
}

// PackZeroPoints writes a band's zero points as compressed-tensors does: plus 8, with
// the first of eight rows in a word's lowest bits, and with zero bits after the last row.
func PackZeroPoints(dst []byte, band *quant.Band) {
	clear(dst)
	_, blockColumnCount := band.Block.Grid(band.Rows, band.Cols)
	for row := range band.Rows {
		words, shift := dst[row/ZeroPointsPerWord*4*blockColumnCount+row%ZeroPointsPerWord/2:], row%2*4
		for column, zeroPoint := range band.ZeroPoints[row*blockColumnCount:][:blockColumnCount] {
			words[4*column] |= (zeroPoint + 8) << shift
		}
	}
}

// copyZeroPoints gives a symmetric source the zero point 0.
func copyZeroPoints(dst, src *quant.Band) error {
	clear(dst.ZeroPoints[copy(dst.ZeroPoints, src.ZeroPoints):])
	for _, zeroPoint := range dst.ZeroPoints {
		if zeroPoint+8 > 15 {
			return fmt.Errorf("zero point %d %w", int8(zeroPoint), ErrZeroPointOutOfRange)
		}
	}
	return nil
}
