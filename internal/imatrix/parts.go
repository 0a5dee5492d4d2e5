package imatrix

import (
	"qfs/internal/ggufmodel"
	"qfs/internal/transform"
)

// WeightParts returns the parts of tensor with their importance, each within one expert or head.
// isWeighted is false for a part for which the file has no data.
func (c *Calibration) WeightParts(tensor *ggufmodel.Tensor) (parts []ggufmodel.Part, isWeighted []bool) {
	vectors, firstRow := c.tensorVectors[tensor.Name], 0
	if vectors == nil {
		return tensor.Parts, make([]bool, len(tensor.Parts))
	}
	matrixRowCount := tensor.Dimensions[1]
	for _, whole := range tensor.Parts {
		wholeRowCount, _ := whole.Matrix.Shape()
		for start := 0; start < wholeRowCount; {
			part, vector := whole, vectors[firstRow/matrixRowCount]
			rowCount := min(wholeRowCount-start, matrixRowCount-firstRow%matrixRowCount)
			if rowOffset := start; rowCount < wholeRowCount {
				part.Matrix = transform.SelectRows(whole.Matrix, rowCount, func(row int) int { return rowOffset + row })
			}
			if vector != nil {
				part.Matrix = c.WeightMatrix(part.Matrix, vector, nil)
			}
			parts, isWeighted = append(parts, part), append(isWeighted, vector != nil)
			start, firstRow = start+rowCount, firstRow+rowCount
		}
	}
	return parts, isWeighted
}
