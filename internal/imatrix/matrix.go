package imatrix

import (
	"qfs/internal/checkpoint"
	"qfs/quant"
)

// cachedMatrixCount exceeds the number of weights that are read at the same time.
const cachedMatrixCount = 32

// bandVectors are what a band of a calibrated weight carries, for all of its rows.
type bandVectors struct{ importance, columnFactors, rowFactors []float32 }

// Scaler changes the values of a weight. Its methods are safe for concurrent use.
type Scaler interface {
	// ComputeFactors returns what multiplies each column and each row. Either may be nil.
	ComputeFactors() (columnFactors, rowFactors []float32, err error)
	// CheckBand returns an error if the scaled values cannot be used.
	CheckBand(*quant.Band) error
}

// WeightMatrix returns source with the importance that vector implies, after the factors of
// scaler. Either may be nil.
func (c *Calibration) WeightMatrix(source checkpoint.Matrix, vector *Vector, scaler Scaler) checkpoint.Matrix {
	return &weightedMatrix{source, c, vector, scaler}
}

type weightedMatrix struct {
	checkpoint.Matrix
	calibration *Calibration
	vector      *Vector
	scaler      Scaler
}

func (m *weightedMatrix) StoredFormat() (checkpoint.StoredFormat, bool) {
	stored, isStored := m.Matrix.StoredFormat()
	if !isStored || m.scaler != nil {
		return checkpoint.StoredFormat{}, false
	}
	stored.HasRawCodes = false
	return stored, true
}

func (m *weightedMatrix) ReadRows(firstRow, rowCount int, decodeElem quant.Elem, use func(*quant.Band) error) (err error) {
	vectors, isCached := m.calibration.vectorCache.Get(m)
	if !isCached {
		if vectors, err = m.computeBandVectors(); err != nil {
			return err
		}
		m.calibration.vectorCache.Add(m, vectors)
	}
	return m.Matrix.ReadRows(firstRow, rowCount, decodeElem, func(stored *quant.Band) error {
		band := *stored
		band.Importance, band.ColumnFactors = vectors.importance, vectors.columnFactors
		if vectors.rowFactors != nil {
			band.RowFactors = vectors.rowFactors[firstRow:][:rowCount]
		}
		if m.scaler != nil {
			if err := m.scaler.CheckBand(&band); err != nil {
				return m.Errorf("%w", err)
			}
		}
		return use(&band)
	})
}

func (m *weightedMatrix) computeBandVectors() (w *bandVectors, err error) {
	w = &bandVectors{}
	if m.scaler != nil {
		w.columnFactors, w.rowFactors, err = m.scaler.ComputeFactors()
	}
	if err != nil || m.vector == nil {
		return w, err
	}
	meanSquares, err := m.vector.Read()
	if err != nil {
		return nil, err
	}
	// The input of a column that is multiplied by a factor is divided by it.
	for column, factor := range w.columnFactors {
		meanSquares[column] /= float64(factor) * float64(factor)
	}
	w.importance = ComputeImportance(meanSquares)
	return w, nil
}
