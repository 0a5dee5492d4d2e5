package quant

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"
)

func newNormalBand(rowCount, columnCount int) *Band {
	return newF32Band(rowCount, columnCount, generateNormalFloats(newSeededRand(1), rowCount*columnCount, 0.02))
}

func TestNonFiniteWeightsAreRejected(t *testing.T) {
	const rowCount, columnCount = 40, 200
	sources := map[string]func(index int) *Band{
		"infinite weight": func(index int) *Band {
			values := make([]float32, rowCount*columnCount)
			values[index] = float32(math.Inf(-1))
			return newF32Band(rowCount, columnCount, values)
		},
		"NaN code": func(index int) *Band {
			band := mustConvert(t, newNormalBand(rowCount, columnCount), toBlockFP8)
			band.Codes[index] = 0xff
			return band
		},
		"NaN scale": func(index int) *Band {
			band := mustConvert(t, newNormalBand(rowCount, columnCount), toMXFP4)
			band.Scales[getBlockIndex(band, index/columnCount, index%columnCount)] = 0xff
			return band
		},
		"overflowing product": func(index int) *Band {
			band := mustConvert(t, newNormalBand(rowCount, columnCount), toMXFP4)
			band.Scales[getBlockIndex(band, index/columnCount, index%columnCount)], band.Codes[index/2] = 0xfe, 0x77
			return band
		},
	}
	forEachKernelSet(t, func(t *testing.T, _ *kernels) {
		for name, source := range sources {
			for _, index := range []int{0, 4321, rowCount*columnCount - 1} {
				src := source(index)
				for _, scheme := range quantizingSchemes {
					// A finite tensorMax must not mask a non-finite value in src.
					dst := newDestination(scheme.Encoder, rowCount, columnCount)
					dst.GlobalScale = 1
					if err := Convert(dst, src, scheme.Encoder, 1); !errors.Is(err, ErrNonFinite) {
						t.Errorf("%s at %d to %s: error %v", name, index, scheme.name, err)
					}
				}
			}
		}
	})
}

func TestScaleTooLargeForItsTypeIsAnError(t *testing.T) {
	src := newF32Band(1, 2, []float32{1e9, 1})
	for _, enc := range []Encoder{
		newEncoder(FullRange, E4M3, F16, 128, 128), newEncoder(Reciprocal, E2M1, F16, 1, 32),
		newEncoder(StoredScale, Int8, F16, 1, 0), withSearch(newEncoder(StoredScale, Int4, F16, 1, 128)), newEncoder(Asymmetric, Int4, F16, 1, 128),
	} {
		if _, err := convertTensor(src, enc); err == nil || !strings.Contains(err.Error(), "too large for F16 scales") {
			t.Errorf("%+v: error %v", enc, err)
		}
	}
}

func TestMalformedCallsAreErrors(t *testing.T) {
	corruptions := map[string]func(dst, src *Band, enc *Encoder){
		"codes need":           func(_, src *Band, _ *Encoder) { src.Codes = src.Codes[1:] },
		"scales need":          func(dst, _ *Band, _ *Encoder) { dst.Scales = dst.Scales[1:] },
		"zero points":          func(_, src *Band, _ *Encoder) { src.ZeroPoints = []byte{0} },
		"no decoder":           func(_, src *Band, _ *Encoder) { src.Code = None },
		"no encoder":           func(_, _ *Band, enc *Encoder) { enc.Code = Int8 },
		"encoder's format":     func(dst, _ *Band, _ *Encoder) { dst.Block.Cols = 32 },
		"cannot convert":       func(dst, _ *Band, _ *Encoder) { dst.Rows-- },
		"must not be negative": func(_, src *Band, _ *Encoder) { src.RowOffset = -1 },
		"positive number":      func(dst, _ *Band, _ *Encoder) { dst.GlobalScale = 0 },
	}
	for message, corrupt := range corruptions {
		src, enc := mustConvert(t, newNormalBand(4, 256), toInt4), toNVFP4
		dst := mustConvert(t, src, enc)
		corrupt(dst, src, &enc)
		if err := Convert(dst, src, enc, 1); err == nil || !strings.Contains(err.Error(), message) {
			t.Errorf("error %v, expected one with %q", err, message)
		}
	}
}

func TestComputeGlobalScale(t *testing.T) {
	for tensorMax, expected := range map[float32]float32{0: 1, 2: 1344, 1e-40: math.MaxFloat32} {
		if actual := ComputeGlobalScale(tensorMax); actual != expected {
			t.Errorf("ComputeGlobalScale(%g) = %g, expected %g", tensorMax, actual, expected)
		}
	}
}

func TestSearchLowersTheError(t *testing.T) {
	src := newNormalBand(64, 1024)
	for enc, minReduction := range map[Encoder]float64{toNVFP4: 0.09, toInt4: 0.04} {
		baseline, searched := Compare(src, mustConvert(t, src, enc)), Compare(src, mustConvert(t, src, withSearch(enc)))
		if actual := 1 - math.Sqrt(searched.SumSqDiff/baseline.SumSqDiff); actual < minReduction {
			t.Errorf("%v: the search reduces the error by %.3f, expected at least %.3f", enc.Code, actual, minReduction)
		}
	}
}

// Each column count reuses the scratch buffers of a larger one, whose stale values
// must not leak into the padding of a partial block.
func TestPartialBlocksIgnoreStaleScratch(t *testing.T) {
	const rowCount = 9
	for _, scheme := range quantizingSchemes {
		for _, columnCount := range []int{700, 333, 200, 136, 20} {
			src := newNormalBand(rowCount, columnCount)
			expected := naiveEncode(naiveDecode(src), nil, rowCount, columnCount, scheme.Encoder)
			for _, set := range allSets {
				withKernels(set, func() {
					actual, label := mustConvert(t, src, scheme.Encoder), fmt.Sprintf("%s, %s, %d columns", set.name, scheme.name, columnCount)
					requireBand(t, label, actual, expected)
				})
			}
		}
	}
}

func TestConcurrentConversionsMatchSequentialOutput(t *testing.T) {
	src := newNormalBand(130, 512)
	var group sync.WaitGroup
	for _, scheme := range quantizingSchemes {
		expected := mustConvert(t, src, scheme.Encoder)
		group.Go(func() {
			for range 4 {
				actual, err := convertTensor(src, scheme.Encoder)
				if err != nil || !bytes.Equal(actual.Codes, expected.Codes) || !bytes.Equal(actual.Scales, expected.Scales) {
					t.Errorf("%s: output differs from the sequential conversion (error: %v)", scheme.name, err)
				}
			}
		})
	}
	group.Wait()
}
