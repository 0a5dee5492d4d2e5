package quant

import (
	"math"
	"slices"
	"testing"
)

// listAllCodes returns all codes of elem, repeated to fill whole vectors. For F32 it
// returns a random sample.
func listAllCodes(elem Elem) (codes []byte, count int) {
	count = 1 << 16
	if elem == F32 {
		return generateBytes(newSeededRand(1), 4*count), count
	}
	codes = make([]byte, elem.Bytes(count))
	for i := range count {
		// The second term moves each narrow code through every lane.
		code := i
		if elem.Bits() < 16 {
			code = (i + i>>8) % (1 << elem.Bits())
		}
		putCode(elem, codes, i, uint32(code))
	}
	return codes, count
}

func TestEveryCodeDecodesToItsValue(t *testing.T) {
	for elem := F32; elem < elemCount; elem++ {
		codes, count := listAllCodes(elem)
		exact := naiveDecode(&Band{Format: Format{Code: elem}, Rows: 1, Cols: count, Codes: codes})
		t.Run(elem.String(), func(t *testing.T) {
			forEachKernelSet(t, func(t *testing.T, set *kernels) {
				actual, expected := make([]float32, count), make([]float32, count)
				for _, scale := range []float32{1, -0.0123, 0, 0x1p-130, 3e38, float32(math.Inf(1)), getNaN()} {
					for i, value := range exact {
						expected[i] = value * scale
					}
					set.decode[elem](actual, codes, []float32{scale}, singleRunShift)
					requireFloats(t, "decoded", actual, expected)
				}
			})
		})
	}
}

// listEdgeCases returns every BF16 and F16 value, and each midpoint between two
// codes of elem with its adjacent floats, in both signs.
func listEdgeCases(elem Elem) []float32 {
	var values []float32
	for code := range uint32(1 << 16) {
		values = append(values, math.Float32frombits(code<<16), decodeReferenceValue(F16, code))
	}
	magnitudes := magnitudeTables[elem]
	if elem == Int8 || elem == Int4 {
		for integer := range 131 {
			magnitudes = append(magnitudes, float64(integer))
		}
	}
	for i := 1; i < len(magnitudes); i++ {
		tie := math.Float32bits(float32((magnitudes[i-1] + magnitudes[i]) / 2))
		for _, bits := range []uint32{tie - 1, tie, tie + 1} {
			values = append(values, math.Float32frombits(bits), math.Float32frombits(bits|signBit))
		}
	}
	// Pad so that no edge case is in the tail, which the portable kernel processes.
	return append(values, make([]float32, vectorStep)...)
}

func TestCastsRoundToNearestEven(t *testing.T) {
	for _, elem := range []Elem{F32, F16, BF16} {
		values := append([]float32{math.Float32frombits(0x7f800001), math.Float32frombits(0xffffffff)}, listEdgeCases(elem)...)
		expected := encodeReferenceCodes(elem, values)
		t.Run(elem.String(), func(t *testing.T) {
			forEachKernelSet(t, func(t *testing.T, set *kernels) {
				actual := newPoisonedBytes(len(expected))
				set.encode[elem](values, actual, unitScale, singleRunShift)
				requireBytes(t, "codes", actual, expected)
			})
		})
	}
}

func TestEncodersRoundToNearestEvenAndSaturate(t *testing.T) {
	for _, elem := range []Elem{E4M3, E2M1, Int8, Int4} {
		values := slices.DeleteFunc(listEdgeCases(elem), isNaN)
		t.Run(elem.String(), func(t *testing.T) {
			for _, scale := range []float32{1, 3, 0.0123, 0x1.8p-135} {
				quotients, products := make([]float32, len(values)), make([]float32, len(values))
				for i, value := range values {
					quotients[i], products[i] = value/scale, value*scale
				}
				expected := encodeReferenceCodes(elem, quotients)
				for _, set := range allSets {
					actual := newPoisonedBytes(len(expected))
					set.encode[elem](values, actual, []float32{scale}, singleRunShift)
					requireBytes(t, set.name+" quotients", actual, expected)
					if elem == E2M1 {
						set.encodeE2M1Product(values, actual, []float32{scale}, singleRunShift)
						requireBytes(t, set.name+" products", actual, encodeReferenceCodes(elem, products))
					}
				}
			}
		})
	}
}

// Every BF16 magnitude is a block's maximum once, which covers the rounding,
// underflow and clamping of every scale.
func TestScalesMatchReferenceForEveryBF16Maximum(t *testing.T) {
	const count = 0x7f80
	values := make([]float32, 0, 2*count)
	for code := range uint32(count) {
		maxAbs := math.Float32frombits(code << 16)
		values = append(values, -maxAbs, maxAbs*0.3)
	}
	for _, scheme := range quantizingSchemes {
		enc := scheme.Encoder
		enc.Block, enc.Pow2 = Block{1, 0}, scheme.name == "fp8-tensor"
		expected := naiveEncode(values, nil, count, 2, enc)
		t.Run(scheme.name, func(t *testing.T) {
			forEachKernelSet(t, func(t *testing.T, _ *kernels) {
				actual := mustConvert(t, newF32Band(count, 2, values), enc)
				requireBytes(t, "scales", actual.Scales, expected.Scales)
				requireBytes(t, "codes", actual.Codes, expected.Codes)
			})
		})
	}
}
