package lora

import (
	"cmp"

	"qfs/internal/checkpoint"
	"qfs/quant"
)

// lowRankPatch adds the product of two factors, which span the weight's rows and columns.
type lowRankPatch struct {
	rows, columns factor
	cache         *FactorCache
}

func (p *lowRankPatch) Apply(region checkpoint.Region) error {
	left, right := p.rows, p.columns
	if region.IsTransposed {
		left, right = right, left
	}
	var packErr error
	err := left.slice(region.FirstRow, region.RowCount).withValues(func(values []float32) {
		packErr = p.cache.withPacked(right, func(packed []float32) {
			product := quant.LowRankProduct{RowCount: region.RowCount, ColumnCount: region.ColumnCount, Rank: left.rank, Left: values, PackedRight: packed}
			product.AddTo(region.Values, region.Stride)
		})
	})
	return cmp.Or(err, packErr)
}

// biasPatch adds a multiple of a vector to a bias, which is a matrix of one column.
type biasPatch struct {
	update *checkpoint.Tensor
	scale  float32
}

func (p *biasPatch) Apply(region checkpoint.Region) error {
	update := make([]float32, region.RowCount)
	err := readValues(update, p.update, region.FirstRow)
	for row, value := range update {
		region.GetRow(row)[0] += float32(value * p.scale) // The conversion prevents a fused multiply-add.
	}
	return err
}

// rowPatch replaces rows of a weight with those of a tensor.
type rowPatch struct {
	tensor *checkpoint.Tensor
	// rowIndexes has the weight's row for each of the tensor's. It is nil if they are the same.
	rowIndexes []int
}

func (p *rowPatch) Apply(region checkpoint.Region) error {
	rowCount, columnCount := int(p.tensor.Shape[0]), int(p.tensor.Shape[1])
	segment := make([]float32, region.RowCount)
	for tensorRow := range rowCount {
		var err error
		row := tensorRow
		if p.rowIndexes != nil {
			row = p.rowIndexes[tensorRow]
		}
		if region.IsTransposed {
			err = readValues(segment, p.tensor, tensorRow*columnCount+region.FirstRow)
			for i, value := range segment {
				region.GetRow(i)[row] = value
			}
		} else if row -= region.FirstRow; 0 <= row && row < region.RowCount {
			err = readValues(region.GetRow(row), p.tensor, tensorRow*columnCount)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
