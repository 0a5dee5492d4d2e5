package quant

import (
	"fmt"
	"math"
	"slices"
	"testing"
)

// In these tests, every slice passed to a kernel ends at a guard page.

const maxTailLength = 4*vectorStep + 2

var testShifts = []uint{0, 3, 4, 5, 6, 7, singleRunShift}

func newGuardedBuffers(t *testing.T) (buffers [5]guardedBuffer) {
	t.Helper()
	for i := range buffers {
		buffers[i] = newGuardedBuffer(t, 1<<16)
	}
	return buffers
}

// forEachLength runs test on every tail length, and on some long inputs.
func forEachLength(test func(label string, count int, shift uint)) {
	for _, shift := range testShifts {
		for count := range maxTailLength {
			test(fmt.Sprintf("%d values, shift %d", count, shift), count, shift)
		}
		for count := 5 * vectorStep; count < 20*vectorStep; count += vectorStep + vectorStep/2 {
			test(fmt.Sprintf("%d values, shift %d", count, shift), count, shift)
		}
	}
}

func TestDecodersMatchPortableKernels(t *testing.T) {
	buffers, random := newGuardedBuffers(t), newSeededRand(1)
	allCodes, allScales := generateBytes(random, 1<<13), generateScales(random, 1<<11)
	for elem := F32; elem < elemCount; elem++ {
		forEachLength(func(label string, count int, shift uint) {
			codes, scales := buffers[0].copyBytes(allCodes[:elem.Bytes(count)]), buffers[1].copyFloats(allScales[:countRuns(count, shift)])
			expected := make([]float32, count)
			portable.decode[elem](expected, codes, scales, shift)
			for _, set := range allSets[1:] {
				actual := buffers[2].copyFloats(make([]float32, count))
				set.decode[elem](actual, codes, scales, shift)
				requireFloats(t, set.name+" "+elem.String()+", "+label, actual, expected)
			}
		})
	}
}

func TestEncodersMatchPortableKernels(t *testing.T) {
	buffers, random := newGuardedBuffers(t), newSeededRand(2)
	allValues, allScales := generateNormalFloats(random, 1<<11, 4), generateScales(random, 1<<11)
	check := func(elem Elem, kernel func(*kernels) codec) {
		forEachLength(func(label string, count int, shift uint) {
			values, scales := buffers[0].copyFloats(allValues[:count]), buffers[1].copyFloats(allScales[:countRuns(count, shift)])
			expected := make([]byte, elem.Bytes(count))
			kernel(portable)(values, expected, scales, shift)
			for _, set := range allSets[1:] {
				actual := buffers[2].copyBytes(newPoisonedBytes(len(expected)))
				kernel(set)(values, actual, scales, shift)
				requireBytes(t, set.name+" "+elem.String()+", "+label, actual, expected)
			}
		})
	}
	for _, elem := range []Elem{F32, F16, BF16, E8M0, E4M3, E2M1, Int8, Int4} {
		check(elem, func(set *kernels) codec { return set.encode[elem] })
	}
	check(E2M1, func(set *kernels) codec { return set.encodeE2M1Product })
}

func TestMaxAbsAndZeroPointKernelsMatchPortableKernels(t *testing.T) {
	buffers, random := newGuardedBuffers(t), newSeededRand(3)
	allValues, allZeroPoints, allScales := generateNormalFloats(random, 1<<11, 4), generateNormalFloats(random, 1<<11, 4), generateScales(random, 1<<11)
	allValues[100], allValues[700] = float32(math.Inf(-1)), getNaN()
	forEachLength(func(label string, count int, shift uint) {
		zeroPoints, scales := buffers[0].copyFloats(allZeroPoints[:countRuns(count, shift)]), buffers[1].copyFloats(allScales[:countRuns(count, shift)])
		expectedValues, expectedMaxima := slices.Clone(allValues[:count]), slices.Clone(scales)
		portable.updateMaxAbs(expectedMaxima, expectedValues, shift)
		portable.applyZeroPoints(expectedValues, zeroPoints, scales, shift)
		for _, set := range allSets[1:] {
			values, maxima := buffers[2].copyFloats(allValues[:count]), buffers[3].copyFloats(scales)
			set.updateMaxAbs(maxima, values, shift)
			requireFloats(t, set.name+" maxima, "+label, maxima, expectedMaxima)
			set.applyZeroPoints(values, zeroPoints, scales, shift)
			requireFloats(t, set.name+" zero points, "+label, values, expectedValues)
		}
	})
}

func TestElementwiseKernelsMatchPortableKernels(t *testing.T) {
	input := listEdgeCases(None)[:1<<17]
	operations := map[string]func(*kernels, []float32){
		"multiply":      func(set *kernels, values []float32) { set.multiply(values, 1.0/6) },
		"divide":        func(set *kernels, values []float32) { set.divide(values, 448) },
		"reverseDivide": func(set *kernels, values []float32) { set.reverseDivide(values, 1) },
		"clampMin":      func(set *kernels, values []float32) { set.clampMin(values, 1e-12) },
		"clampMax":      func(set *kernels, values []float32) { set.clampMax(values, math.MaxFloat32) },
		"replaceZero":   func(set *kernels, values []float32) { set.replaceZero(values, 1) },
		"keepExponent":  func(set *kernels, values []float32) { set.keepExponent(values, roundUpCarry) },
	}
	for _, code := range []Elem{E2M1, E4M3} {
		operations["keepExponent for "+code.String()] = func(set *kernels, values []float32) {
			set.keepExponent(values, microscaleCarry-maxCodeExponent[code]<<significandBits)
		}
	}
	for name, apply := range operations {
		requireMatchesPortable(t, name, input, apply)
	}
}

// requireMatchesPortable runs apply on a copy of input with each kernel set, and compares the results.
func requireMatchesPortable(t *testing.T, name string, input []float32, apply func(set *kernels, values []float32)) {
	t.Helper()
	expected, guarded := slices.Clone(input), newGuardedBuffer(t, 4*len(input))
	apply(portable, expected)
	for _, set := range allSets[1:] {
		actual := guarded.copyFloats(input)
		apply(set, actual)
		requireFloats(t, set.name+" "+name, actual, expected)
	}
}

func TestOffsetE4M3ClampsToPositiveFiniteCodes(t *testing.T) {
	buffers := newGuardedBuffers(t)
	codes := buffers[0].copyBytes(make([]byte, 128))
	for i := range codes {
		codes[i] = byte(i)
	}
	forEachKernelSet(t, func(t *testing.T, set *kernels) {
		for _, offset := range twoLevelImportanceCodeOffsets {
			actual := buffers[1].copyBytes(newPoisonedBytes(len(codes)))
			set.offsetE4M3(actual, codes, offset)
			for code, adjusted := range actual {
				if expected := min(max(code+offset, 1), 126); int(adjusted) != expected {
					t.Fatalf("code %d with offset %d is %d, expected %d", code, offset, adjusted, expected)
				}
			}
		}
	})
}
