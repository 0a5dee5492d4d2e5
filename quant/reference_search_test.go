package quant

import (
	"math"
	"slices"
)

// referenceBlock is one block of the naive implementation. importance may be nil, and width
// exceeds len(weights) in a partial block.
type referenceBlock struct {
	weights, importance []float32
	width               int
}

// truncate rounds a normal float32 toward zero, to bitCount significant bits.
func truncate(value float32, bitCount int) float32 {
	fraction, exponent := math.Frexp(float64(value))
	return float32(math.Ldexp(math.Trunc(math.Ldexp(fraction, bitCount)), exponent-bitCount))
}

func (b referenceBlock) listRelativeImportance() (relative []float32) {
	if b.importance == nil {
		return slices.Repeat([]float32{1}, len(b.weights))
	}
	maximum := slices.Max(b.importance)
	for _, value := range b.importance {
		relative = append(relative, truncate(max(value/maximum, 0x1p-30), 8))
	}
	return relative
}

func (b referenceBlock) searchE2M1(candidates []float32, globalScale float32) float32 {
	best, minError, importance := candidates[0], float32(math.Inf(1)), b.listRelativeImportance()
	for _, candidate := range candidates {
		var sum float32
		scale := candidate / globalScale
		for i, weight := range b.weights {
			residual := weight - float32(naiveRound(E2M1, weight*min(1/scale, math.MaxFloat32))*scale)
			sum += float32(float32(residual*residual) * importance[i])
		}
		if sum < minError {
			best, minError = candidate, sum
		}
	}
	return best
}

// searchInt4 rounds every product, so it also checks that the fused ones are exact.
func (b referenceBlock) searchInt4(enc Encoder) (scale, zeroPoint float32) {
	maxAbs, minScale := computeReferenceMaxAbs(b.weights), decodeReferenceValue(enc.Scale, 1)
	if maxAbs == 0 {
		return 1, 0
	}
	unit := float32(math.Pow(2, min(max(math.Logb(float64(maxAbs)), -126), 126)))
	var values []float32
	var low, high, squareSum float32
	for _, weight := range b.weights {
		value := truncate(weight/unit, 12)
		values, low, high, squareSum = append(values, value), min(low, value), max(high, value), squareSum+float32(value*value)
	}
	center, span := (high+low)/2, high-low
	if enc.Method != Asymmetric {
		center, span = 0, max(high*(16/7.5), -low*(16/8.5))
	}
	importance, stepCounts := b.listRelativeImportance(), []float32{13.5, 14.5, 15, 15.5, 16, 16.75, 18, 20}
	if b.importance == nil {
		stepCounts = []float32{14.75, 15.5, 16.25}
		for i, value := range values {
			importance[i] = truncate(float32(math.Sqrt(float64(squareSum*(1/float32(b.width)))))+max(value, -value), 8)
		}
	}
	var maxGain float32
	for _, stepCount := range stepCounts {
		inverse := truncate(min(stepCount*(1/span), unit/minScale), 12)
		candidate := naiveRound(Int4, -0.5-float32(center*inverse))
		var productSum, codeSquareSum float32
		for i, value := range values {
			code := min(max(float32(math.RoundToEven(float64(value*inverse))), -8-candidate), 7-candidate)
			productSum += float32(importance[i] * code * value)
			codeSquareSum += float32(importance[i] * code * code)
		}
		if gain := productSum / codeSquareSum * productSum; gain > maxGain {
			maxGain, scale, zeroPoint = gain, productSum/codeSquareSum*unit, candidate
		}
	}
	return naiveRound(enc.Scale, max(scale, minScale)), zeroPoint
}
