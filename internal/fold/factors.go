package fold

import (
	"math"
	"slices"

	"qfs/internal/checkpoint"
	"qfs/internal/imatrix"
	"qfs/quant"
)

// The bounds of a factor. An F16 model has a higher minimum, because its activations can overflow.
const (
	maxFactor    = 16
	minFactor    = 1.0 / 16
	minF16Factor = 1.0 / 4
)

// Fold is a site with what determines its factors. Its methods are safe for concurrent use.
type Fold struct {
	*Site
	// Vector is that of a consumer.
	Vector *imatrix.Vector
	// IsFP4 selects stronger factors, which suit the uneven steps of E2M1.
	IsFP4 bool
	// TensorElem is the type in which Tensor is written, and ModelElem the one that loaders compute in.
	TensorElem, ModelElem quant.Elem
}

// computeFactors returns the factor of each channel, and the new values of Tensor.
func (f *Fold) computeFactors() (factors, tensorValues []float32, err error) {
	columnValues, err := f.Vector.Read()
	if err != nil {
		return nil, nil, err
	}
	meanSquares := make([]float64, len(columnValues)/f.groupSize)
	for column, value := range columnValues {
		meanSquares[f.getChannel(column)] += value
	}
	median, lowerBound := imatrix.FindMedian(meanSquares), minFactor
	if f.ModelElem == quant.F16 {
		lowerBound = minF16Factor
	}
	factors = make([]float32, len(meanSquares))
	for channel, value := range meanSquares {
		factors[channel] = float32(min(max(f.computePower(value/median), lowerBound), maxFactor))
	}
	if f.Tensor != nil {
		tensorValues, err = f.divideTensor(factors)
	}
	return factors, tensorValues, err
}

// computePower returns ratio^(1/4) or ratio^(11/64). It uses only square roots and products,
// because the last bit of math.Pow depends on the CPU.
func (f *Fold) computePower(ratio float64) float64 {
	fourthRoot := math.Sqrt(math.Sqrt(ratio))
	// A few rows of an MLP create and cancel the first token's massive activations. They read
	// single outlier channels, so those columns need more precision than their mean implies.
	if f.IsFP4 || f.isMLPInput {
		return fourthRoot
	}
	eighthRoot := math.Sqrt(fourthRoot)
	thirtySecondRoot := math.Sqrt(math.Sqrt(eighthRoot))
	return eighthRoot * thirtySecondRoot * math.Sqrt(thirtySecondRoot)
}

// divideTensor returns the rounded quotients of Tensor and factors. It changes each factor to
// the one that the rounded value implies, so that rounding adds no error.
func (f *Fold) divideTensor(factors []float32) ([]float32, error) {
	var originals []float32
	err := checkpoint.NewFlatMatrix(f.Tensor).ReadRows(0, len(factors), quant.F32, func(band *quant.Band) (err error) {
		originals, err = quant.DecodeValues(band)
		return err
	})
	if err != nil {
		return nil, err
	}
	quotients := slices.Clone(originals)
	for channel, factor := range factors {
		quotients[channel] = (originals[channel]+f.tensorOffset)/factor - f.tensorOffset
	}
	// A loader rounds the stored value to the model's type.
	for _, elem := range []quant.Elem{f.ModelElem, f.TensorElem} {
		if quotients, err = roundValues(quotients, elem); err != nil {
			return nil, err
		}
	}
	for channel, factor := range factors {
		original := originals[channel] + f.tensorOffset
		switch implied := original / (quotients[channel] + f.tensorOffset); {
		case original == 0:
		case implied >= factor/2 && implied <= 2*factor:
			factors[channel] = implied
		default:
			// The quotient overflows or underflows, or the value is not finite.
			factors[channel], quotients[channel] = 1, originals[channel]
		}
	}
	return quotients, nil
}

func newColumnBand(values []float32) *quant.Band {
	return quant.NewFloatBand(quant.F32, len(values), 1, quant.ViewAsBytes(values))
}

func roundValues(values []float32, elem quant.Elem) ([]float32, error) {
	rounded := quant.NewFloatBand(elem, len(values), 1, make([]byte, elem.Bytes(len(values))))
	if err := quant.Decode(rounded.Codes, elem, newColumnBand(values)); err != nil {
		return nil, err
	}
	return quant.DecodeValues(rounded)
}
