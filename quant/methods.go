package quant

import (
	"fmt"
	"math"
)

// Carries for keepExponent.
const (
	// roundUpCarry rounds up to the next power of two.
	roundUpCarry = 1<<significandBits - 1
	// microscaleCarry rounds up only a significand of 1.75 or more. This is E2M1's
	// threshold, which compressed-tensors also applies to E4M3 codes.
	microscaleCarry = 1 << (significandBits - 2)
)

// maxCodeExponent is floor(log2) of the maximum value of each code type that
// Microscale supports, and 0 for the other types.
var maxCodeExponent = [elemCount]int32{E2M1: 2, E4M3: 8}

// computeScales implements every Method. On entry, blocks contains each block's
// maxAbs. On return, it contains the scales that the encode kernel applies, and
// q.encodedScales contains their stored form.
func (q *quantizer) computeScales(blocks, values []float32) error {
	k := q.kernels
	switch q.enc.Method {
	case FullRange:
		q.divideMaxima(blocks, maxE4M3)
		return q.storeUnrounded(blocks)
	case SixRange:
		if minMaxAbs := maxE2M1 * minPositive[q.band.Scale]; minMaxAbs > 1e-12 {
			clampNonzero(blocks, minMaxAbs)
		}
		k.clampMin(blocks, 1e-12)
		k.divide(blocks, maxE2M1)
		return q.storeUnrounded(blocks)
	case Reciprocal:
		isUnderflowPossible := clampNonzero(blocks, maxE2M1*minPositive[q.band.Scale])
		k.multiply(blocks, 1.0/maxE2M1)
		err := q.storeUnrounded(blocks)
		if q.divisors = q.divisors[:0]; isUnderflowPossible {
			q.divisors = append(q.divisors, blocks...)
		}
		k.reverseDivide(blocks, 1)
		k.clampMax(blocks, math.MaxFloat32)
		return err
	case Microscale:
		// The lower bound keeps the scale's exponent field from going below 0.
		exponentOffset := maxCodeExponent[q.band.Code] << significandBits
		k.clampMin(blocks, math.Float32frombits(uint32(exponentOffset)))
		k.keepExponent(blocks, microscaleCarry-exponentOffset)
		q.roundScales(blocks, blocks)
		if q.isSearching {
			q.searchMicroscale(blocks, values)
		}
		return nil
	case TwoLevel:
		k.multiply(blocks, q.band.GlobalScale)
		k.divide(blocks, maxE2M1)
		k.clampMin(blocks, minE4M3)
		q.roundScales(blocks, blocks)
		if q.isSearching {
			q.searchTwoLevel(blocks, values)
		}
		k.divide(blocks, q.band.GlobalScale)
		return nil
	default:
		if q.isSearching {
			q.searchInt4(blocks, values)
		} else {
			q.divideMaxima(blocks, maxScaledValue[q.band.Code])
		}
		q.roundScales(blocks, blocks)
		return q.checkScaleRange(blocks)
	}
}

// maxScaledValue is the value to which StoredScale maps a block's maxAbs.
var maxScaledValue = [elemCount]float32{E4M3: maxE4M3, Int8: 127.5, Int4: 7.5}

// divideMaxima replaces each maxAbs with maxAbs / divisor, but at least the minimum
// positive scale. A block of zeros gets a scale of 1.
func (q *quantizer) divideMaxima(blocks []float32, divisor float32) {
	q.kernels.replaceZero(blocks, divisor)
	q.kernels.divide(blocks, divisor)
	q.kernels.clampMin(blocks, minPositive[q.band.Scale])
}

// storeUnrounded encodes scales for storage, but leaves them unrounded for the
// encode kernel.
func (q *quantizer) storeUnrounded(scales []float32) error {
	if q.enc.Pow2 {
		q.kernels.keepExponent(scales, roundUpCarry)
	}
	rounded := q.roundedScales.getSlice(len(scales))
	q.roundScales(rounded, scales)
	return q.checkScaleRange(rounded)
}

func (q *quantizer) storeScales(scales []float32) {
	q.kernels.encode[q.band.Scale](scales, q.encodedScales.getSlice(q.band.Scale.Bytes(len(scales))), unitScale, singleRunShift)
}

// roundScales encodes scales for storage and decodes the result into rounded.
func (q *quantizer) roundScales(rounded, scales []float32) {
	q.storeScales(scales)
	q.kernels.decode[q.band.Scale](rounded, q.encodedScales, unitScale, singleRunShift)
}

func (q *quantizer) checkScaleRange(rounded []float32) error {
	if !q.allFinite(rounded) {
		return fmt.Errorf("contains weights too large for %v scales; use a wider scale type", q.band.Scale)
	}
	return nil
}
