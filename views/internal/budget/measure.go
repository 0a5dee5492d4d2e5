package budget

import (
	"cmp"

	"qfs/internal/checkpoint"
	"qfs/quant"
	"qfs/views/internal/tile"
)

// A matrix is sampled in evenly spaced bands of rows, so the bytes read do not grow with its height.
const (
	sampledBandCount = 4
	rowsPerBand      = 4
)

// computeSize returns the size of a matrix's codes and scales.
func computeSize(matrix checkpoint.Matrix, encoder quant.Encoder) int64 {
	rowCount, columnCount := matrix.Shape()
	return int64(rowCount*encoder.Code.Bytes(columnCount) + encoder.Scale.Bytes(countScales(encoder, rowCount, columnCount)))
}

func countScales(encoder quant.Encoder, rowCount, columnCount int) int {
	if encoder.Scale == quant.None {
		return 0
	}
	blockRowCount, blockColumnCount := encoder.Block.Grid(rowCount, columnCount)
	return blockRowCount * blockColumnCount
}

// measureErrors returns each encoder's squared error on a sample of matrix, relative to the
// squared weights. Both are weighted by the importance of their columns, if the matrix has one.
func measureErrors(matrix checkpoint.Matrix, encoders []quant.Encoder) (relativeErrors []float64, err error) {
	defer checkpoint.RecoverPanic(&err, matrix.Errorf)
	rowCount, columnCount := matrix.Shape()
	relativeErrors = make([]float64, len(encoders))
	var squaredNorm float64
	buffer := make([]float32, 2*rowsPerBand*columnCount)
	measureBand := func(src *quant.Band) error {
		valueCount := src.Rows * src.Cols
		original, rounded := buffer[:valueCount], buffer[valueCount:][:valueCount]
		if err := quant.DecodeFloats(original, src); err != nil {
			return err
		}
		clear(rounded)
		squaredNorm += sumSquaredDifferences(original, rounded, src)
		for i, encoder := range encoders {
			if err := roundBand(rounded, src, encoder); err != nil {
				return tile.WrapEncodingError(matrix, encoder, err)
			}
			relativeErrors[i] += sumSquaredDifferences(original, rounded, src)
		}
		return nil
	}
	stride := max(rowCount/sampledBandCount, rowsPerBand)
	for row := 0; row < min(rowCount, stride*sampledBandCount); row += stride {
		if err := matrix.ReadRows(row, min(rowsPerBand, rowCount-row), quant.F32, measureBand); err != nil {
			return nil, err
		}
	}
	for i := range relativeErrors {
		relativeErrors[i] /= cmp.Or(squaredNorm, 1)
	}
	return relativeErrors, nil
}

// roundBand writes src to rounded, after encoding it as if it were a whole matrix.
func roundBand(rounded []float32, src *quant.Band, encoder quant.Encoder) error {
	maxAbs, err := quant.MaxAbs(src)
	if err != nil {
		return err
	}
	scaleCount := countScales(encoder, src.Rows, src.Cols)
	dst := &quant.Band{
		Format: encoder.Format, Rows: src.Rows, Cols: src.Cols, GlobalScale: quant.ComputeGlobalScale(maxAbs),
		Codes: make([]byte, src.Rows*encoder.Code.Bytes(src.Cols)), Scales: make([]byte, encoder.Scale.Bytes(scaleCount)),
	}
	if encoder.Method == quant.Asymmetric {
		dst.ZeroPoints = make([]byte, scaleCount)
	}
	if err := quant.Convert(dst, src, encoder, maxAbs); err != nil {
		return err
	}
	return quant.DecodeFloats(rounded, dst)
}

// sumSquaredDifferences does not use quant.Compare, whose order of summation depends on the processor.
func sumSquaredDifferences(a, b []float32, band *quant.Band) (sum float64) {
	for index := range a {
		difference, importance := float64(a[index])-float64(b[index]), 1.0
		if band.Importance != nil {
			importance = float64(band.Importance[index%band.Cols])
		}
		sum += float64(importance * difference * difference) // The conversion prevents a fused multiply-add.
	}
	return sum
}
