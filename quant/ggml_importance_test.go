package quant

import (
	"math"
	"slices"
	"testing"
)

var ggmlImportanceElems = []Elem{Q4_0, Q4_1, Q5_0, Q5_1, Q4K, Q5K, Q6K}

// withGGMLImportance sets weights with a heavy tail, like the squared activations of a model.
func withGGMLImportance(band *Band) *Band {
	band.Importance = generateNormalFloats(newSeededRand(25), band.Cols, 1)
	for i, value := range band.Importance {
		square := float32(value * value)
		band.Importance[i] = float32(square*square) + 0.1
	}
	return band
}

// computeGGMLWeightedError returns the error of encoding src, weighted by importance.
func computeGGMLWeightedError(t *testing.T, src *Band, elem Elem, importance []float32) (sum float64) {
	t.Helper()
	values := decodeToFloats(t, src)
	for i, decoded := range decodeToFloats(t, mustConvert(t, src, NewGGMLEncoder(elem))) {
		difference := float64(values[i]) - float64(decoded)
		sum += float64(importance[i%src.Cols]) * difference * difference
	}
	return sum
}

// The limits are the errors of ggml_quantize_chunk in llama.cpp build 9222, with the same importance.
func TestGGMLWeightedErrorsAreBelowLlamaCpps(t *testing.T) {
	src := withGGMLImportance(newSuperBlockRows(generateGGMLWeights()))
	for elem, limit := range map[Elem]float64{
		Q4_0: 0.72168, Q4_1: 0.34974, Q5_0: 0.19697, Q5_1: 0.080294, Q4K: 0.38371, Q5K: 0.11139, Q6K: 0.031712,
	} {
		if actual := computeGGMLWeightedError(t, src, elem, src.Importance); actual > limit {
			t.Errorf("%v has a weighted error of %g, expected at most %g", elem, actual, limit)
		}
	}
}

// The digests are of the portable kernels' output on x86-64.
func TestGGMLBytesWithImportanceAreEqualOnEveryMachine(t *testing.T) {
	src := withGGMLImportance(newSuperBlockRows(slices.Concat(generateGGMLWeights(), generateGGMLEdgeCases())))
	forEachKernelSet(t, func(t *testing.T, _ *kernels) {
		for elem, expected := range map[Elem]string{
			Q4_0: "f38003841ab4b944", Q4_1: "20a38f1ef71957d0", Q5_0: "94a7fde5f00f5082", Q5_1: "46667f99abbbb6a0",
			Q4K: "3f084fec13d596d6", Q5K: "2b0968477b14c9d2", Q6K: "e3c97da8c1e3d8df",
		} {
			if actual := computeDigest(mustConvert(t, src, NewGGMLEncoder(elem)).Codes); actual != expected {
				t.Errorf("%v has digest %s, expected %s", elem, actual, expected)
			}
		}
	})
}

// Batches and chunks start at different columns in the two arrangements.
func TestGGMLImportanceFollowsColumns(t *testing.T) {
	for _, elem := range ggmlImportanceElems {
		for _, blockCount := range []int{3, 67} {
			src := withGGMLImportance(newNormalBand(7, blockCount*elem.BlockLength()))
			row := newF32Band(1, src.Rows*src.Cols, decodeToFloats(t, src))
			row.Importance = slices.Repeat(src.Importance, src.Rows)
			requireBytes(t, elem.String(), mustConvert(t, src, NewGGMLEncoder(elem)).Codes, mustConvert(t, row, NewGGMLEncoder(elem)).Codes)
		}
	}
}

func TestGGMLEdgeCasesTolerateExtremeImportance(t *testing.T) {
	importance := slices.Repeat([]float32{math.MaxFloat32, math.SmallestNonzeroFloat32, 1, 1e30}, superBlockLength/4)
	for _, elem := range ggmlImportanceElems {
		for index, values := range slices.Collect(slices.Chunk(generateGGMLEdgeCases(), superBlockLength)) {
			src := newSuperBlockRows(values)
			maxAbs, _ := MaxAbs(src)
			src.Importance = importance
			// Only every fourth column matters. It may be off by one step of the widest grid.
			tolerance := float64(maxAbs)/float64(int(1)<<(elem.Bits()-1)) + 0x1p-20
			for i, decoded := range decodeToFloats(t, mustConvert(t, src, NewGGMLEncoder(elem))) {
				if !isFinite(decoded) || i%4 == 0 && math.Abs(float64(decoded-values[i])) > tolerance {
					t.Fatalf("%v case %d: value %d is %g, expected %g within %g", elem, index, i, decoded, values[i], tolerance)
				}
			}
		}
	}
}
