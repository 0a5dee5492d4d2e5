package quant

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"unsafe"
)

// These tests compare intermediate sums as well as results, because near ties are rare.
// Every slice passed to a kernel ends at a guard page.

const maxTestBlockWidth = 130

func TestTransposeBatchesPutsEachBlockInOneLane(t *testing.T) {
	buffers, random := newGuardedBuffers(t), newSeededRand(7)
	for width := 1; width <= maxTestBlockWidth; width++ {
		values := buffers[0].copyFloats(generateNormalFloats(random, (1+width%3)*searchLaneCount*width, 1))
		var signed, magnitudes []float32
		for batch := range slices.Chunk(values, searchLaneCount*width) {
			for column := range width {
				for block := range slices.Chunk(batch, width) {
					signed, magnitudes = append(signed, block[column]), append(magnitudes, max(block[column], -block[column]))
				}
			}
		}
		for mask, expected := range map[uint32][]float32{allBits: signed, absMask: magnitudes} {
			for _, set := range allSets {
				actual := buffers[1].copyFloats(make([]float32, len(values)))
				set.transposeBatches(actual, values, width, mask)
				requireFloats(t, fmt.Sprintf("%s, width %d, mask %#x", set.name, width, mask), actual, expected)
			}
		}
	}
}

func TestFP4SearchKernelsMatchPortableKernels(t *testing.T) {
	buffers, importanceBuffer, random := newGuardedBuffers(t), newGuardedBuffer(t, 1<<16), newSeededRand(4)
	for width := 1; width <= maxTestBlockWidth; width++ {
		blockCount := searchLaneCount * (1 + width%3)
		columns := buffers[0].copyFloats(generateImportance(random, blockCount*width, 1))
		scales, candidates := buffers[1].copyFloats(generateScales(random, blockCount)), buffers[2].copyFloats(generateScales(random, blockCount))
		scales[0], scales[1] = 0x1p-140, float32(math.Inf(1))
		for _, importance := range [][]float32{nil, importanceBuffer.copyFloats(generateImportance(random, len(columns), 1))} {
			evaluate := func(set *kernels) []float32 {
				initialErrors, kernel := slices.Repeat([]float32{float32(width)}, blockCount), set.evaluateE2M1
				if importance != nil {
					kernel = set.evaluateWeightedE2M1
				}
				minErrors, best := buffers[3].copyFloats(initialErrors), buffers[4].copyFloats(initialErrors)
				kernel(minErrors, best, candidates, scales, columns, importance, width)
				return slices.Concat(minErrors, best)
			}
			for _, set := range allSets[1:] {
				requireFloats(t, fmt.Sprintf("%s, width %d, weighted: %v", set.name, width, importance != nil), evaluate(set), evaluate(portable))
			}
		}
	}
}

// generateInt4Lanes returns transposed blocks, with another magnitude or pattern in each
// lane, and their maxima.
func generateInt4Lanes(width int) (columns []float32, maxima searchLanes) {
	deviations := searchLanes{0, 1e-45, 1e-42, 1e-38, 1e-20, 1e-7, 0.02, 1, 300, 1e20, 5e37, 1, 1, 1, 1, 1}
	columns = generateNormalFloats(newSeededRand(uint64(width)), searchLaneCount*width, 1)
	for i, value := range columns {
		lane := i % searchLaneCount
		switch lane {
		case 11:
			value = max(value, -value)
		case 12:
			value = min(value, -value)
		case 13:
			value = 0.3
		case 14:
			value = float32(math.Round(float64(value*4))) / 2
		case 15:
			value = float32(math.Pow(float64(value), 41))
		}
		columns[i] = value * deviations[lane]
		maxima[lane] = max(maxima[lane], columns[i], -columns[i])
	}
	return columns, maxima
}

func TestInt4SearchKernelsMatchPortableKernels(t *testing.T) {
	buffers := newGuardedBuffers(t)
	stepCounts := buffers[0].copyFloats(slices.Concat(int4StepCounts, int4ImportanceStepCounts))
	for width := 1; width <= maxTestBlockWidth; width++ {
		input, maxima := generateInt4Lanes(width)
		for _, scale := range []Elem{F32, BF16, F16} {
			for _, isAsymmetric := range []bool{false, true} {
				search := func(set *kernels) []float32 {
					batch := &int4Batch{maxima: maxima, maxInverseFactor: 0x1p-64 / minPositive[scale], inverseWidth: 1 / float32(width)}
					columns, importance, normalize := buffers[1].copyFloats(input), buffers[2].copyFloats(input), set.normalizeSymmetric
					if isAsymmetric {
						normalize = set.normalizeAsymmetric
					}
					normalize(batch, columns)
					set.estimateImportance(batch, columns, importance)
					set.fitInt4(batch, columns, importance, stepCounts)
					return slices.Concat(unsafe.Slice(&batch.maxima[0], unsafe.Sizeof(*batch)/4), columns, importance)
				}
				expected := search(portable)
				for _, set := range allSets[1:] {
					requireFloats(t, fmt.Sprintf("%s, width %d, %v scales, asymmetric: %v", set.name, width, scale, isAsymmetric), search(set), expected)
				}
			}
		}
	}
}

func TestAsymmetricEncoderMatchesPortableKernel(t *testing.T) {
	buffers, random := newGuardedBuffers(t), newSeededRand(8)
	allValues, allScales, allZeroPoints := generateNormalFloats(random, 1<<11, 4), generateScales(random, 1<<11), make([]float32, 1<<11)
	allValues[3], allValues[4] = math.MaxFloat32, -math.MaxFloat32
	for i := range allZeroPoints {
		allZeroPoints[i] = float32(random.IntN(16) - 8)
	}
	forEachLength(func(label string, count int, shift uint) {
		values, runCount := buffers[0].copyFloats(allValues[:count]), countRuns(count, shift)
		scales, zeroPoints := buffers[1].copyFloats(allScales[:runCount]), buffers[2].copyFloats(allZeroPoints[:runCount])
		expected := newPoisonedBytes(Int4.Bytes(count))
		portable.encodeAsymmetric(values, expected, scales, zeroPoints, shift)
		for _, set := range allSets[1:] {
			actual := buffers[3].copyBytes(newPoisonedBytes(len(expected)))
			set.encodeAsymmetric(values, actual, scales, zeroPoints, shift)
			requireBytes(t, set.name+", "+label, actual, expected)
		}
	})
}
