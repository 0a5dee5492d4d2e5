package fold

import (
	"fmt"

	"qfs/internal/checkpoint"
	"qfs/quant"
)

const maxF16 = 65504

// Scaler is the folds of one module, as an imatrix.Scaler.
type Scaler struct {
	// Columns has the module as a consumer, and Rows as its producer. One of them may be nil.
	Columns, Rows *Fold
}

// CollectScalers returns the scaler of each module that folds change.
func CollectScalers(folds []*Fold) map[*checkpoint.Module]Scaler {
	scalers := map[*checkpoint.Module]Scaler{}
	for _, f := range folds {
		for _, consumer := range f.Consumers {
			scalers[consumer] = Scaler{f, scalers[consumer].Rows}
		}
		if f.Producer != nil {
			scalers[f.Producer] = Scaler{scalers[f.Producer].Columns, f}
		}
	}
	return scalers
}

// ComputeFactors returns what multiplies each column and each row of the module.
func (s Scaler) ComputeFactors() (columnFactors, rowFactors []float32, err error) {
	if f := s.Columns; f != nil {
		factors, _, err := f.computeFactors()
		if err != nil {
			return nil, nil, err
		}
		columnFactors = make([]float32, len(factors)*f.groupSize)
		for column := range columnFactors {
			columnFactors[column] = factors[f.getChannel(column)]
		}
	}
	if s.Rows != nil {
		rowFactors, _, err = s.Rows.computeFactors()
		for row, factor := range rowFactors {
			rowFactors[row] = 1 / factor
		}
	}
	return columnFactors, rowFactors, err
}

// CheckBand returns an error if a loader would decode a scaled weight to an infinity.
func (s Scaler) CheckBand(band *quant.Band) error {
	f := s.Columns
	if f == nil {
		f = s.Rows
	}
	if f.ModelElem != quant.F16 {
		return nil
	}
	// The encoder reports a value that is not finite.
	if maxAbs, _ := quant.MaxAbs(band); maxAbs > maxF16 {
		return fmt.Errorf("a weight becomes %g with the scales of the importance matrix, which overflows F16; --keep leaves the module unchanged", maxAbs)
	}
	return nil
}

// NewTensorMatrix returns the new values of Tensor, as a matrix of one column.
func (f *Fold) NewTensorMatrix() checkpoint.Matrix {
	return &tensorMatrix{checkpoint.NewFlatMatrix(f.Tensor), f}
}

type tensorMatrix struct {
	checkpoint.Matrix
	fold *Fold
}

func (m *tensorMatrix) StoredFormat() (checkpoint.StoredFormat, bool) {
	return checkpoint.StoredFormat{}, false
}

func (m *tensorMatrix) ReadRows(firstRow, rowCount int, _ quant.Elem, use func(*quant.Band) error) error {
	_, values, err := m.fold.computeFactors()
	if err != nil {
		return err
	}
	return use(newColumnBand(values[firstRow:][:rowCount]))
}
