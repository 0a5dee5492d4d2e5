package transform

import (
	"encoding/binary"
	"fmt"
	"math"

	"qfs/internal/checkpoint"
	"qfs/quant"
)

// MapValues returns the float32 matrix of the results of compute for each value of source.
func MapValues(source checkpoint.Matrix, compute func(float32) float32) checkpoint.Matrix {
	return &valueMapping{derived{source}, compute}
}

type valueMapping struct {
	derived
	compute func(float32) float32
}

func (m *valueMapping) ReadRows(firstRow, rowCount int, _ quant.Elem, use func(*quant.Band) error) error {
	return m.Matrix.ReadRows(firstRow, rowCount, quant.F32, func(stored *quant.Band) error {
		return useDecoded(stored, quant.F32, func(band *quant.Band) error {
			for data := band.Codes; len(data) > 0; data = data[4:] {
				value := math.Float32frombits(binary.LittleEndian.Uint32(data))
				binary.LittleEndian.PutUint32(data, math.Float32bits(m.compute(value)))
			}
			return use(band)
		})
	})
}

// NewConstant returns a matrix of one column that contains values.
func NewConstant(name string, values []float32) checkpoint.Matrix {
	matrix := &constant{name: name}
	for _, value := range values {
		matrix.data = binary.LittleEndian.AppendUint32(matrix.data, math.Float32bits(value))
	}
	return matrix
}

type constant struct {
	name string
	data []byte
}

func (m *constant) Name() string { return m.name }

func (m *constant) Shape() (rowCount, columnCount int) { return len(m.data) / 4, 1 }

func (m *constant) ReadRows(firstRow, rowCount int, _ quant.Elem, use func(*quant.Band) error) error {
	return use(quant.NewFloatBand(quant.F32, rowCount, 1, m.data[4*firstRow:][:4*rowCount]))
}

func (m *constant) PrefetchRows(_, _ int) {}

func (m *constant) StoredFormat() (checkpoint.StoredFormat, bool) {
	return checkpoint.StoredFormat{}, false
}

func (m *constant) Errorf(template string, args ...any) error {
	return fmt.Errorf("%s: %w", m.name, fmt.Errorf(template, args...))
}
