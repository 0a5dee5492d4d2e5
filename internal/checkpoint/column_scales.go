package checkpoint

import (
	"encoding/binary"
	"math"
	"slices"

	"qfs/cache"
	"qfs/quant"
	"qfs/tensorcodec"
)

// ModelOpt quantizes an [inputs, outputs] expert as [outputs, inputs], and transposes
// the resulting tensors back. Each stored column then has its own scales, and a byte
// of FP4 codes contains two consecutive rows.

// hasPackedRows reports whether a stack's codes are [experts, inputs/2, outputs].
func (s *Stack) hasPackedRows() bool {
	codes, scales := s.Codes, s.Scales
	return codes.DType == tensorcodec.U8 && len(codes.Shape) == 3 && scales != nil && len(scales.Shape) == 3 &&
		scales.Shape[2] == codes.Shape[2] && scales.Shape[1] != codes.Shape[1]
}

// hasScalePerColumn reports whether 8-bit codes have one scale per stored column.
// For a square expert, a vector of scales belongs to the outputs.
func (s *Stack) hasScalePerColumn() bool {
	codes, scales := s.Codes, s.Scales
	if scales == nil || len(codes.Shape) != 3 || codes.Shape[2] == 1 || codes.DType == tensorcodec.U8 {
		return false
	}
	expertCount, rowCount, columnCount := codes.Shape[0], codes.Shape[1], codes.Shape[2]
	return slices.Equal(scales.Shape, []int64{expertCount, 1, columnCount}) ||
		slices.Equal(scales.Shape, []int64{expertCount, columnCount}) && (s.isTransposed || rowCount != columnCount)
}

// matchColumnEncoding is matchEncoding for the transposes of the stored tensors.
func (s *Stack) matchColumnEncoding() error {
	codeShape, scaleShape := []int64{s.Codes.Shape[2], s.Codes.Shape[1]}, slices.Clone(s.Scales.Shape[1:])
	slices.Reverse(scaleShape)
	err := s.matchEncoding(s.Name, codeShape, scaleShape)
	s.hasColumnScales, s.rowCount, s.columnCount = true, s.columnCount, s.rowCount
	s.Block = quant.Block{Rows: s.Block.Cols, Cols: s.Block.Rows}
	if err == nil && (s.Block.Cols != 1 || s.Code == quant.Int4 || s.Code == quant.Int8) {
		return s.Scales.Errorf("qfs cannot decode transposed %s codes with scales of shape %v", s.Code, s.Scales.Shape)
	}
	return err
}

// getPackedRowRange returns the bytes that contain some rows of FP4 codes.
func (s *Storage) getPackedRowRange(expert, firstRow, rowCount int) tensorRange {
	start, end := firstRow/2, (firstRow+rowCount+1)/2
	return tensorRange{s.Codes, int64(expert*s.rowCount/2+start) * int64(s.columnCount), (end - start) * s.columnCount}
}

var e2m1Values = [16]float32{0, 0.5, 1, 1.5, 2, 3, 4, 6, float32(math.Copysign(0, -1)), -0.5, -1, -1.5, -2, -3, -4, -6}

// decodeColumnScaled yields the float32 values of a band of a Storage with
// hasColumnScales, because the kernels need blocks and nibbles along rows.
func decodeColumnScaled(band *quant.Band, firstRow int, use func(*quant.Band) error) error {
	rowBytes, scaleCount := 4*band.Cols, len(band.Scales)/band.Scale.Bytes(1)
	buffer := cache.NewBuffer(band.Rows*rowBytes + 4*scaleCount)
	defer buffer.Release()
	values, scales := buffer.Bytes[:band.Rows*rowBytes], buffer.Bytes[band.Rows*rowBytes:]
	scaleBand := quant.NewFloatBand(band.Scale, scaleCount/band.Cols, band.Cols, band.Scales)
	if err := quant.Decode(scales, quant.F32, scaleBand); err != nil {
		return err
	}
	for i := 0; band.Global != quant.NoGlobal && i < scaleCount; i++ {
		if band.Global == quant.GlobalDivides {
			putFloat32(scales, i, getFloat32(scales, i)/band.GlobalScale)
		} else {
			putFloat32(scales, i, getFloat32(scales, i)*band.GlobalScale)
		}
	}
	if band.Code != quant.E2M1 {
		if err := quant.Decode(values, quant.F32, quant.NewFloatBand(band.Code, band.Rows, band.Cols, band.Codes)); err != nil {
			return err
		}
	}
	for row := range band.Rows {
		rowValues, rowScales := values[row*rowBytes:][:rowBytes], scales
		if band.Block.Rows > 0 {
			rowScales = scales[(band.RowOffset+row)/band.Block.Rows*rowBytes:]
		}
		if band.Code != quant.E2M1 {
			for column := range band.Cols {
				putFloat32(rowValues, column, getFloat32(rowValues, column)*getFloat32(rowScales, column))
			}
			continue
		}
		nibbleRow := firstRow%2 + row
		shift := uint(nibbleRow % 2 * 4)
		for column, pair := range band.Codes[nibbleRow/2*band.Cols:][:band.Cols] {
			putFloat32(rowValues, column, e2m1Values[pair>>shift&15]*getFloat32(rowScales, column))
		}
	}
	return use(quant.NewFloatBand(quant.F32, band.Rows, band.Cols, values))
}

func getFloat32(data []byte, index int) float32 {
	return math.Float32frombits(binary.LittleEndian.Uint32(data[4*index:]))
}

func putFloat32(data []byte, index int, value float32) {
	binary.LittleEndian.PutUint32(data[4*index:], math.Float32bits(value))
}
