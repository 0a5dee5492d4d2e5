package quant

import "math"

func updateMaxAbs(maxima, values []float32, shift uint) {
	for start := 0; start < len(values); start += 1 << shift {
		run, maxBits := sliceRun(values, start, shift), math.Float32bits(maxima[start>>shift])
		for ; len(run) >= 4; run = run[4:] {
			maxBits = max(maxBits, max(max(getAbsBits(run[0]), getAbsBits(run[1])),
				max(getAbsBits(run[2]), getAbsBits(run[3]))))
		}
		for _, value := range run {
			maxBits = max(maxBits, getAbsBits(value))
		}
		maxima[start>>shift] = math.Float32frombits(maxBits)
	}
}

func multiply(values []float32, factor float32) {
	for i := range values {
		values[i] *= factor
	}
}

func divide(values []float32, divisor float32) {
	for i := range values {
		values[i] /= divisor
	}
}

func reverseDivide(values []float32, dividend float32) {
	for i := range values {
		values[i] = dividend / values[i]
	}
}

func clampMin(values []float32, lowerBound float32) {
	for i, value := range values {
		if value < lowerBound {
			values[i] = lowerBound
		}
	}
}

func clampMax(values []float32, upperBound float32) {
	for i, value := range values {
		if value > upperBound {
			values[i] = upperBound
		}
	}
}

func replaceZero(values []float32, replacement float32) {
	for i, value := range values {
		if value == 0 {
			values[i] = replacement
		}
	}
}

func keepExponent(values []float32, carry int32) {
	for i, value := range values {
		values[i] = math.Float32frombits((math.Float32bits(value) + uint32(carry)) & exponentMask)
	}
}

func offsetE4M3(dst, src []byte, offset int) {
	for i, code := range src {
		dst[i] = byte(min(max(int(code)+offset, 1), 0x7e))
	}
}
