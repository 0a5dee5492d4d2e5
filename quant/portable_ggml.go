package quant

import (
	"math"

	"github.com/x448/float16"
)

// Every product is converted to float32, which keeps the compiler from fusing it with
// an addition.

const (
	// minDivisor is the magnitude up to which a search treats a scale or a sum of squares
	// as zero. It is far below F16's range, and keeps every product with a reciprocal finite.
	minDivisor = 0x1p-60
	// minCodeVariance is the variance of a group's codes, relative to their mean square,
	// below which they are all equal and the rest is rounding error.
	minCodeVariance = 0x1p-16
	// belowHalf is the largest float32 under 0.5. Adding 0.5 would round it up to 1.
	belowHalf = 0x1.fffffep-2
)

// A blockPacker fills blocks of blockBytes each. It writes a block's F16 scale at its
// start, and its 32 codes at its end.
type blockPacker func(blocks, codes, scales []byte, blockBytes int)

// ggmlKernels is the part of the dispatch table that encodes GGML's block types. The
// number of values is a multiple of vectorStep.
type ggmlKernels struct {
	// invertAbove replaces each value with its reciprocal, or with 0 unless its
	// magnitude exceeds the operand.
	invertAbove elementwiseKernel
	// roundSigned writes int8 codes: value x inverse, rounded half away from zero.
	roundSigned codec
	// roundUnsigned writes (value - origin) x inverse + bias, truncated and clamped to
	// 0..maxCode. A result outside the range of int32 gives 0.
	roundUnsigned func(values []float32, codes []byte, inverses, origins []float32, shift uint, bias float32, maxCode int)
	// roundSymmetric is roundUnsigned for blocks of 32 values whose origin is 0.
	roundSymmetric func(values []float32, codes []byte, inverses []float32, bias float32, maxCode int)
	// findPeaks finds the first value of maximum magnitude in each block of 32 values. NaN
	// orders highest, and a zero is positive. len(peaks) is a multiple of 4.
	findPeaks func(peaks, values []float32)

	// subtract and mergeSigns combine each value with the operand of the same index, in
	// place. mergeSigns sets the sign bit where the operand has it.
	subtract, mergeSigns func(values, operands []float32)
	// chooseUnits gives each run of groupCount values, which is 8 or 16, the F16 unit that
	// maps its maximum magnitude to peakCode.
	chooseUnits func(units, values []float32, groupCount int, peakCode float32)

	packFourBitBlocks, packFiveBitBlocks, packEightBitBlocks blockPacker
	// These write only the codes of k-quant blocks.
	packSubBlockNibbles, packSixBitCodes func(blocks, codes []byte, blockBytes int)

	// findRanges must precede fitGrid and evaluateGrid.
	findRanges func(batch *ggmlBatch)
	// computeWeights weights each value's error by minWeight plus its square, relative to
	// the group's mean square.
	computeWeights func(batch *ggmlBatch, minWeight float32)
	// sumWeights sets the sums of weights that are already in the batch.
	sumWeights func(batch *ggmlBatch)
	// fitScale is fitGrid for a grid whose origin is 0. The scale may be negative.
	fitScale func(batch *ggmlBatch, stretch float32)
	// fitGrid assigns codes on the base grid, with its step divided by stretch about its
	// center and with phase added to each code. It then solves for the best scale and
	// origin by least squares.
	fitGrid func(batch *ggmlBatch, stretch, phase float32)
	// proposeGrid selects a storable grid near the fitted one, with scaleOffset added to
	// the scale code. It is a separate pass so that its divisions overlap.
	proposeGrid  func(batch *ggmlBatch, scaleOffset float32)
	evaluateGrid func(batch *ggmlBatch)
}

var portableGGMLKernels = ggmlKernels{
	invertAbove: invertAbove, roundSigned: roundSigned, roundUnsigned: roundUnsigned, roundSymmetric: roundSymmetric,
	findPeaks: findPeaks, packFourBitBlocks: packFourBitBlocks, packFiveBitBlocks: packFiveBitBlocks,
	findRanges: findRanges, computeWeights: computeWeights, fitGrid: fitGrid, proposeGrid: proposeGrid, evaluateGrid: evaluateGrid,
	sumWeights: sumWeights, fitScale: fitScale, subtract: subtract, mergeSigns: mergeSigns, chooseUnits: chooseUnits,
	packEightBitBlocks: packEightBitBlocks, packSubBlockNibbles: packSubBlockNibbles, packSixBitCodes: packSixBitCodes,
}

func getAbs(value float32) float32 { return math.Float32frombits(getAbsBits(value)) }

func divideIfAbove(dividend, divisor, threshold float32) float32 {
	if getAbs(divisor) > threshold {
		return dividend / divisor
	}
	return 0
}

// roundClamped clamps value and rounds it to the nearest integer, with ties to even.
func roundClamped(value, lowerBound, upperBound float32) float32 {
	const magic = 0x1.8p23
	if value < lowerBound {
		value = lowerBound
	} else if value > upperBound {
		value = upperBound
	}
	return float32(value+magic) - magic
}

func invertAbove(values []float32, threshold float32) {
	for i, value := range values {
		values[i] = divideIfAbove(1, value, threshold)
	}
}

func roundSigned(values []float32, codes []byte, inverses []float32, shift uint) {
	codes = codes[:len(values)]
	for i, value := range values {
		scaled := float32(value * inverses[i>>(shift&63)])
		codes[i] = byte(int32(scaled + math.Float32frombits(math.Float32bits(scaled)&signBit|math.Float32bits(belowHalf))))
	}
}

func truncateToCode(scaled float32, maxCode int) byte {
	if scaled > 0 && scaled < 0x1p31 {
		return byte(min(int(scaled), maxCode))
	}
	return 0
}

func roundUnsigned(values []float32, codes []byte, inverses, origins []float32, shift uint, bias float32, maxCode int) {
	codes = codes[:len(values)]
	for i, value := range values {
		codes[i] = truncateToCode(float32((value-origins[i>>(shift&63)])*inverses[i>>(shift&63)])+bias, maxCode)
	}
}

func roundSymmetric(values []float32, codes []byte, inverses []float32, bias float32, maxCode int) {
	codes = codes[:len(values)]
	for i, value := range values {
		codes[i] = truncateToCode(float32(value*inverses[i>>ggmlBlockShift])+bias, maxCode)
	}
}

func findPeaks(peaks, values []float32) {
	for block := range peaks {
		var peak float32
		for _, value := range values[ggmlBlockLength*block:][:ggmlBlockLength] {
			if getAbsBits(value) > getAbsBits(peak) {
				peak = value
			}
		}
		peaks[block] = peak
	}
}

func subtract(values, operands []float32) {
	for i := range values {
		values[i] -= operands[i]
	}
}

func mergeSigns(values, operands []float32) {
	for i, value := range values {
		values[i] = math.Float32frombits(math.Float32bits(value) | math.Float32bits(operands[i])&signBit)
	}
}

func chooseUnits(units, values []float32, groupCount int, peakCode float32) {
	for first := 0; first < len(values); first += groupCount {
		var maxBits uint32
		for _, value := range values[first:][:groupCount] {
			maxBits = max(maxBits, getAbsBits(value))
		}
		maxAbs := math.Float32frombits(maxBits)
		rounded := float16.Fromfloat32(maxAbs / peakCode)
		// A subnormal unit can round down far enough to clip the maximum.
		if rounded.Float32()*(peakCode+0.5) < maxAbs {
			rounded++
		}
		unit := rounded.Float32()
		for i := range groupCount {
			units[first+i] = unit
		}
	}
}
