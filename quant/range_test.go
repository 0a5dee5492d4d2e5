package quant

import (
	"fmt"
	"math"
	"testing"
)

// listRangeEncoders returns every method with every code and scale type that it supports.
func listRangeEncoders(modelElem Elem) (encoders []Encoder) {
	for _, scale := range []Elem{F32, BF16, F16} {
		for _, code := range []Elem{Int4, Int8, E4M3} {
			encoders = append(encoders, newEncoder(StoredScale, code, scale, 1, 0))
		}
		encoders = append(encoders, withSearch(newEncoder(StoredScale, Int4, scale, 1, 32)), newEncoder(Asymmetric, Int4, scale, 1, 32))
		for _, enc := range []Encoder{newEncoder(FullRange, E4M3, scale, 1, 32), newEncoder(SixRange, E4M3, scale, 1, 32), newEncoder(Reciprocal, E2M1, scale, 1, 32)} {
			encoders = append(encoders, enc)
			enc.Pow2 = true
			encoders = append(encoders, enc)
		}
	}
	encoders = append(encoders, toMXFP4, toMXFP8, toNVFP4, withSearch(toNVFP4), toBlockFP8, newEncoder(FullRange, E4M3, F32, 0, 0))
	for i := range encoders {
		encoders[i].ModelElem = modelElem
	}
	return encoders
}

// newRampBand returns one row per maximum, with weights from -maximum to maximum.
func newRampBand(elem Elem, maxima ...float32) *Band {
	const columnCount = 32
	var values []float32
	for _, maximum := range maxima {
		for column := range columnCount {
			values = append(values, maximum*(float32(column)/15.5-1))
		}
	}
	return NewFloatBand(elem, len(maxima), columnCount, encodeReferenceCodes(elem, values))
}

func TestWeightsNearTheMaximumDecodeToFiniteValues(t *testing.T) {
	const maxRelativeError = 0.34 // the step from the E2M1 code 6 to 4
	for modelElem, maxCode := range map[Elem]uint32{F16: 0x7bff, BF16: 0x7f7f, F32: 0x7f7fffff} {
		var maxima []float32
		for step := range uint32(160) {
			maxima = append(maxima, decodeReferenceValue(modelElem, maxCode-step))
		}
		src := newRampBand(modelElem, maxima...)
		weights := naiveDecode(src)
		for _, enc := range listRangeEncoders(modelElem) {
			if enc.Scale == F16 && modelElem != F16 {
				continue // TestScaleTooLargeForItsTypeIsAnError covers these.
			}
			expected := naiveEncode(weights, nil, src.Rows, src.Cols, enc)
			for _, set := range allSets {
				withKernels(set, func() {
					actual, label := mustConvert(t, src, enc), fmt.Sprintf("%s, %+v", set.name, enc)
					requireBytes(t, label, actual.Codes, expected.Codes)
					for i, decoded := range naiveDecode(actual) {
						if !isFinite(naiveRound(modelElem, decoded)) || math.Abs(float64(decoded)-float64(weights[i])) > maxRelativeError*float64(maxima[0]) {
							t.Fatalf("%s: %g decodes to %g", label, weights[i], decoded)
						}
					}
				})
			}
		}
	}
}

func TestScaleUnderflowKeepsTheWeights(t *testing.T) {
	for modelElem, maxima := range map[Elem][]float32{F16: {0x1p-24, 0x1p-23, 0x3p-24}, BF16: {0x1p-133, 0x3p-133}, F32: {0x1p-149, 0x3p-149}} {
		src := newRampBand(modelElem, maxima...)
		for _, enc := range listRangeEncoders(modelElem) {
			// The other encoders have a lower bound on their scale that exceeds these weights.
			if enc.Scale != modelElem || modelElem != F16 && (enc.Pow2 || enc.Method == SixRange) {
				continue
			}
			forEachKernelSet(t, func(t *testing.T, _ *kernels) {
				requireBytes(t, fmt.Sprintf("%+v", enc), encodeReferenceCodes(modelElem, listAbsoluteValues(mustConvert(t, src, enc))), encodeReferenceCodes(modelElem, listAbsoluteValues(src)))
			})
		}
	}
}

// listAbsoluteValues discards signs, because integer codes have no negative zero.
func listAbsoluteValues(band *Band) []float32 {
	values := naiveDecode(band)
	for i, value := range values {
		values[i] = max(value, -value)
	}
	return values
}
