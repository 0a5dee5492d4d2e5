package quant

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
)

// listInt4SearchEncoders returns both Int4 searches with each scale type and block width.
func listInt4SearchEncoders(blockWidths ...int) (encoders []Encoder) {
	for _, scale := range []Elem{F32, BF16, F16} {
		for _, width := range blockWidths {
			encoders = append(encoders, newEncoder(Asymmetric, Int4, scale, 1, width), withSearch(newEncoder(StoredScale, Int4, scale, 1, width)))
		}
	}
	return encoders
}

// computeWeightedError returns the sum of importance x error^2. importance may be nil.
func computeWeightedError(src, dst *Band, importance []float32) (sum float64) {
	decoded := naiveDecode(dst)
	for i, weight := range naiveDecode(src) {
		squaredError := math.Pow(float64(decoded[i])-float64(weight), 2)
		if importance != nil {
			squaredError *= float64(importance[i%src.Cols])
		}
		sum += squaredError
	}
	return sum
}

func TestInt4SearchesEqualTheReferenceAtEveryWidth(t *testing.T) {
	for _, columnCount := range []int{384, 203} {
		src := newNormalBand(19, columnCount)
		for _, importance := range [][]float32{nil, generateImportance(newSeededRand(9), columnCount, 3)} {
			src.Importance = importance
			for _, enc := range listInt4SearchEncoders(0, 1, 7, 24, 32, 64, 128, 256) {
				expected := naiveEncode(naiveDecode(src), importance, src.Rows, src.Cols, enc)
				for _, set := range allSets {
					withKernels(set, func() { requireBand(t, fmt.Sprintf("%s, %+v", set.name, enc), mustConvert(t, src, enc), expected) })
				}
			}
		}
	}
}

func TestInt4SearchesKeepDegenerateBlocks(t *testing.T) {
	const width = 32
	outlier := make([]float32, width)
	outlier[5] = -3
	blocks := map[string][]float32{
		"zeros": make([]float32, width), "negative zeros": slices.Repeat([]float32{float32(math.Copysign(0, -1))}, width),
		"positive constant": slices.Repeat([]float32{0.37}, width), "negative constant": slices.Repeat([]float32{-0.37}, width),
		"one nonzero weight": outlier,
	}
	forEachKernelSet(t, func(t *testing.T, _ *kernels) {
		for name, weights := range blocks {
			src := newF32Band(1, width, weights)
			for _, importance := range [][]float32{nil, generateImportance(newSeededRand(10), width, 60)} {
				src.Importance = importance
				for _, enc := range listInt4SearchEncoders(width) {
					dst := mustConvert(t, src, enc)
					if scale := decodeReferenceValue(enc.Scale, getCode(enc.Scale, dst.Scales, 0)); scale <= 0 || weights[5] == 0 && scale != 1 {
						t.Errorf("%s, %+v: the scale is %g", name, enc, scale)
					}
					for i, decoded := range naiveDecode(dst) {
						// The tolerance is the rounding error of a BF16 scale.
						if math.Abs(float64(decoded-weights[i])) > math.Abs(float64(weights[i]))/256 {
							t.Fatalf("%s, %+v: %g decodes to %g", name, enc, weights[i], decoded)
						}
					}
				}
			}
		}
	})
}

// The grids include both one-sided ones, whose zero points are -8 and 7.
func TestAsymmetricRecoversEveryGridExactly(t *testing.T) {
	const width = 32
	var weights []float32
	var expectedZeroPoints []byte
	for zeroPoint := -8; zeroPoint <= 7; zeroPoint++ {
		expectedZeroPoints = append(expectedZeroPoints, byte(zeroPoint))
		for column := range width {
			weights = append(weights, float32(column%16-8-zeroPoint)*0x3p-10)
		}
	}
	forEachKernelSet(t, func(t *testing.T, _ *kernels) {
		dst := mustConvert(t, newF32Band(16, width, weights), toAsymmetricInt4)
		requireBytes(t, "zero points", dst.ZeroPoints, expectedZeroPoints)
		requireFloats(t, "weights", naiveDecode(dst), weights)
	})
}

func TestInt4SearchesAreInvariantUnderPowersOfTwo(t *testing.T) {
	src, enc := newNormalBand(8, 256), toAsymmetricInt4
	expected := mustConvert(t, src, enc)
	for _, factor := range []float32{0x1p-100, 0x1p127} {
		weights := naiveDecode(src)
		multiply(weights, factor)
		actual := mustConvert(t, newF32Band(src.Rows, src.Cols, weights), enc)
		requireBytes(t, fmt.Sprintf("factor %g", factor), slices.Concat(actual.Codes, actual.ZeroPoints), slices.Concat(expected.Codes, expected.ZeroPoints))
	}
}

func TestZeroPointsLowerTheError(t *testing.T) {
	src := newNormalBand(64, 1024)
	plain := computeWeightedError(src, mustConvert(t, src, toInt4), nil)
	if ratio := computeWeightedError(src, mustConvert(t, src, toAsymmetricInt4), nil) / plain; ratio > 0.8 {
		t.Errorf("the squared error is %.3f times that of symmetric rounding, expected at most 0.8", ratio)
	}
}

func TestImportanceLowersTheWeightedError(t *testing.T) {
	src := newNormalBand(64, 1024)
	weighted := *src
	weighted.Importance = generateImportance(newSeededRand(11), src.Cols, 2)
	for enc, maxRatio := range map[Encoder]float64{toAsymmetricInt4: 0.85, withSearch(toInt4): 0.85, toInt4: 0.85, withSearch(toNVFP4): 0.85, toNVFP4: 0.85, toMXFP4: 0.98} {
		baseline := computeWeightedError(src, mustConvert(t, src, enc), weighted.Importance)
		if ratio := computeWeightedError(src, mustConvert(t, &weighted, enc), weighted.Importance) / baseline; ratio > maxRatio {
			t.Errorf("%+v: importance multiplies the weighted error by %.3f, expected at most %g", enc, ratio, maxRatio)
		}
	}
}

func TestImportanceAppliesToEverySourceFormatAndRowRange(t *testing.T) {
	const rowCount, columnCount, firstRow = 37, 768, 30
	importance := generateImportance(newSeededRand(12), columnCount, 2)
	for _, source := range []Encoder{toBF16, toBlockFP8, toAsymmetricInt4, toNVFP4, newEncoder(GGML, Q4K, None, 0, 0)} {
		src := mustConvert(t, newNormalBand(rowCount, columnCount), source)
		src.Importance = importance
		suffix := newF32Band(rowCount-firstRow, columnCount, decodeToFloats(t, src)[firstRow*columnCount:])
		suffix.Importance = importance
		for _, enc := range []Encoder{toAsymmetricInt4, toMXFP4} {
			actual := mustConvert(t, src, enc).Codes[firstRow*columnCount/2:]
			requireBytes(t, fmt.Sprintf("%v to %v", source.Code, enc.Code), actual, mustConvert(t, suffix, enc).Codes)
		}
	}
}

func TestInvalidImportanceAndMissingZeroPointsAreErrors(t *testing.T) {
	src := newNormalBand(2, 2)
	for message, importance := range map[string][]float32{
		"as many importance values, got 1": {1}, "got 0 for column 1": {1, 0}, "got -1 for column 0": {-1, 1},
		"got NaN for column 1": {1, getNaN()}, "got +Inf for column 1": {1, float32(math.Inf(1))}, "dst.ZeroPoints": nil,
	} {
		src.Importance = importance
		dst := newDestination(toAsymmetricInt4, 2, 2)
		if importance == nil {
			dst.ZeroPoints = nil
		}
		if err := Convert(dst, src, toAsymmetricInt4, 0); err == nil || !strings.Contains(err.Error(), message) {
			t.Errorf("error %v, expected one with %q", err, message)
		}
	}
}
