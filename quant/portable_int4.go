package quant

import "math"

// The search truncates its operands so that the products in fitInt4's inner loop are exact
// in float32: 12 + 12 bits, and 8 + 4 + 12 bits. A fused multiply-add then has the same
// result as a product and a sum. Elsewhere, float32() conversions prevent fusion.
const (
	valueMask      = 0xfffff000 // 12 significant bits
	importanceMask = 0xffff0000 // 8 significant bits
)

// int4Kernels are the kernels of the Int4 search. columns and importance are transposed:
// they contain searchLaneCount values per column of a block.
type int4Kernels struct {
	// These divide columns by their units, in place, and compute the ranges in batch.
	normalizeAsymmetric, normalizeSymmetric func(batch *int4Batch, columns []float32)
	// estimateImportance derives importance from the magnitudes of normalized columns.
	estimateImportance func(batch *int4Batch, columns, importance []float32)
	// fitInt4 evaluates one candidate per step count, which is the number of code steps
	// in the range, and stores the first one with the maximum gain in batch.
	fitInt4 func(batch *int4Batch, columns, importance, stepCounts []float32)
	// encodeAsymmetric is encode[Int4], with a zero point added to each quotient.
	encodeAsymmetric func(values []float32, codes []byte, scales, zeroPoints []float32, shift uint)
}

var portableInt4Kernels = int4Kernels{
	normalizeAsymmetric: normalizeAsymmetric, normalizeSymmetric: normalizeSymmetric,
	estimateImportance: estimateImportance, fitInt4: fitInt4, encodeAsymmetric: encodeAsymmetric,
}

func maskBits(value float32, mask uint32) float32 {
	return math.Float32frombits(math.Float32bits(value) & mask)
}

func normalizeAsymmetric(batch *int4Batch, columns []float32) {
	for lane := range searchLaneCount {
		low, high := normalizeLane(batch, columns, lane)
		batch.centers[lane], batch.inverseRanges[lane] = (high+low)*0.5, 1/(high-low)
	}
}

// normalizeSymmetric uses the range for which 16 steps put the extreme weight half a step
// beyond its last code, 7 or -8, as they do in an asymmetric range.
func normalizeSymmetric(batch *int4Batch, columns []float32) {
	for lane := range searchLaneCount {
		low, high := normalizeLane(batch, columns, lane)
		batch.centers[lane], batch.inverseRanges[lane] = 0, 1/max(high*(16/7.5), low*(-16/8.5))
	}
}

// normalizeLane returns the minimum and the maximum of 0 and the normalized values.
func normalizeLane(batch *int4Batch, columns []float32, lane int) (low, high float32) {
	unit := min(max(maskBits(batch.maxima[lane], exponentMask), 0x1p-126), 0x1p126)
	factor, squareSum := 1/unit, float32(0)
	for i := lane; i < len(columns); i += searchLaneCount {
		value := maskBits(columns[i]*factor, valueMask)
		columns[i], squareSum = value, squareSum+float32(value*value)
		if value < low {
			low = value
		}
		if value > high {
			high = value
		}
	}
	batch.units[lane], batch.maxInverses[lane] = unit, float32(unit*0x1p64)*batch.maxInverseFactor
	batch.rootMeanSquares[lane] = float32(math.Sqrt(float64(squareSum * batch.inverseWidth)))
	return low, high
}

func estimateImportance(batch *int4Batch, columns, importance []float32) {
	for i, value := range columns {
		importance[i] = maskBits(batch.rootMeanSquares[i%searchLaneCount]+maskBits(value, absMask), importanceMask)
	}
}

func fitInt4(batch *int4Batch, columns, importance, stepCounts []float32) {
	importance = importance[:len(columns)]
	for lane := range searchLaneCount {
		var maxGain, bestScale, bestZeroPoint float32
		for _, stepCount := range stepCounts {
			inverse := maskBits(min(stepCount*batch.inverseRanges[lane], batch.maxInverses[lane]), valueMask)
			zeroPoint := min(max(-0.5-float32(batch.centers[lane]*inverse), -8), 7) + roundingMagic - roundingMagic
			// Positive floats order like their bits, and integer clamps are faster.
			minBits, maxBits := math.Float32bits(roundingMagic-8-zeroPoint), math.Float32bits(roundingMagic+7-zeroPoint)
			var productSum, squareSum float32
			for i := lane; i < len(columns); i += searchLaneCount {
				code := math.Float32frombits(min(max(math.Float32bits(columns[i]*inverse+roundingMagic), minBits), maxBits)) - roundingMagic
				weightedCode := code * importance[i]
				productSum += weightedCode * columns[i]
				squareSum += weightedCode * code
			}
			// The gain is NaN if every code is 0.
			if scale := productSum / squareSum; scale*productSum > maxGain {
				maxGain, bestScale, bestZeroPoint = scale*productSum, scale, zeroPoint
			}
		}
		batch.gains[lane], batch.scales[lane], batch.zeroPoints[lane] = maxGain, bestScale*batch.units[lane], bestZeroPoint
		if batch.maxima[lane] == 0 {
			batch.scales[lane] = 1
		}
	}
}

func encodeAsymmetric(values []float32, codes []byte, scales, zeroPoints []float32, shift uint) {
	clear(codes[:Int4.Bytes(len(values))])
	for i, value := range values {
		run := i >> (shift & 63)
		codes[i>>1] |= roundInt4(value/scales[run]+zeroPoints[run]) << (i & 1 * 4)
	}
}
