package quant

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
)

// The expected digests and errors are those of llama.cpp build 9222 on x86-64, from
// ggml_quantize_chunk and dequantize_row_*.

func TestGGMLBlocksHaveLlamaCppBytes(t *testing.T) {
	inputs := [][]float32{generateGGMLWeights(), generateGGMLEdgeCases()}
	forEachKernelSet(t, func(t *testing.T, _ *kernels) {
		for elem, expected := range map[Elem][]string{
			Q8_0: {"6bc1e985888b6e65", "d4f210a0faa34706"}, Q4_0: {"e3514c4607f5b0a2", "e0306162c04d6500"},
			Q5_0: {"fda8de63062c14a2", "63476b1fdc5d89a3"}, Q5_1: {"a7a5dc28aac394d7", "9e7ff32e6cdc1867"},
			Q4_1: {"46e1098c62329e6b", "a08c1cd549c08f19"},
		} {
			for i, values := range inputs {
				if actual := computeDigest(mustConvert(t, newSuperBlockRows(values), NewGGMLEncoder(elem)).Codes); actual != expected[i] {
					t.Errorf("%v of input %d has digest %s, expected %s", elem, i, actual, expected[i])
				}
			}
		}
	})
}

func TestGGMLBlocksDecodeToLlamaCppValues(t *testing.T) {
	for elem, expected := range map[Elem]string{
		Q8_0: "2aa566d198436f95", Q4_0: "d8ba0e0e000136b8", Q5_0: "00e69fb2be73b4aa", Q5_1: "2794ee66680afb95",
		Q4K: "bda040cc150d5c6c", Q5K: "81f7e19d21a5822c", Q6K: "aa75d38fbcb3f09a", GGMLMXFP4: "c7a7ef653da20e10", Q4_1: "23b3982769f44791",
	} {
		if actual := computeDigest(asBytes(decodeToFloats(t, generateFiniteBlocks(elem)))); actual != expected {
			t.Errorf("%v decodes to digest %s, expected %s", elem, actual, expected)
		}
	}
}

func TestKQuantErrorsAreBelowLlamaCpps(t *testing.T) {
	values := generateGGMLWeights()
	for elem, limits := range map[Elem][2]float64{Q4K: {0.1681, 0.0129053}, Q5K: {0.0426861, 0.00331116}, Q6K: {0.0111508, 1.64339e-05}} {
		var plainError, weightedError float64
		for i, decoded := range decodeToFloats(t, mustConvert(t, newSuperBlockRows(values), NewGGMLEncoder(elem))) {
			// These are the weights that llama.cpp's searches minimize.
			value, subBlock := float64(values[i]), values[i&^31:][:32]
			weight := value * value
			if elem != Q6K {
				weight = math.Abs(value) + math.Sqrt(compare(subBlock, subBlock).SumSqA/32)
			}
			squaredError := math.Pow(value-float64(decoded), 2)
			plainError, weightedError = plainError+squaredError, weightedError+weight*squaredError
		}
		if plainError > limits[0] || weightedError > limits[1] {
			t.Errorf("%v has squared errors %g and, weighted, %g; expected at most %g", elem, plainError, weightedError, limits)
		}
	}
}

// The digests are of the portable kernels' output on x86-64.
func TestKQuantBytesAreEqualOnEveryMachine(t *testing.T) {
	src := newSuperBlockRows(slices.Concat(generateGGMLWeights(), generateGGMLEdgeCases()))
	forEachKernelSet(t, func(t *testing.T, _ *kernels) {
		for elem, expected := range map[Elem]string{Q4K: "5e8e1811c8386f50", Q5K: "078e37b348d40bf4", Q6K: "9695c1992c9a3790"} {
			if actual := computeDigest(mustConvert(t, src, NewGGMLEncoder(elem)).Codes); actual != expected {
				t.Errorf("%v has digest %s, expected %s", elem, actual, expected)
			}
		}
	})
}

func TestKQuantEdgeCasesDecodeNearTheirValues(t *testing.T) {
	for _, elem := range []Elem{Q4K, Q5K, Q6K} {
		for index, values := range slices.Collect(slices.Chunk(generateGGMLEdgeCases(), superBlockLength)) {
			src := newSuperBlockRows(values)
			maxAbs, _ := MaxAbs(src)
			// One step of a grid from -maxAbs to maxAbs, or the precision of an F16 unit.
			tolerance := float64(maxAbs) / float64(int(1)<<(elem.Bits()-1))
			if slices.Min(values) == slices.Max(values) {
				tolerance = float64(maxAbs) / 256
			}
			if maxAbs > 0 {
				tolerance += 0x1p-20
			}
			if difference := Compare(src, mustConvert(t, src, NewGGMLEncoder(elem))); difference.MaxAbsDiff > tolerance || difference.NonFiniteB > 0 {
				t.Errorf("%v case %d with maximum %g: %+v, expected a difference of at most %g", elem, index, maxAbs, difference, tolerance)
			}
		}
	}
}

// The shapes end chunks and batches at different rows, which must not change any block.
func TestGGMLEncodingDependsOnlyOnDecodedValues(t *testing.T) {
	for _, source := range append([]scheme{{"bf16", toBF16}}, quantizingSchemes...) {
		for _, columnCount := range []int{768, 4352} {
			src := mustConvert(t, newNormalBand(7, columnCount), source.Encoder)
			decoded := newSuperBlockRows(decodeToFloats(t, src))
			for _, target := range listGGMLSchemes() {
				requireBytes(t, source.name+" to "+target.name, mustConvert(t, src, target.Encoder).Codes, mustConvert(t, decoded, target.Encoder).Codes)
			}
		}
	}
}

func TestGGMLFloatTypesEqualCasts(t *testing.T) {
	src := newSuperBlockRows(generateGGMLEdgeCases()[:80*superBlockLength])
	for _, elem := range []Elem{F32, F16, BF16} {
		requireBytes(t, elem.String(), mustConvert(t, src, NewGGMLEncoder(elem)).Codes, mustConvert(t, src, newEncoder(Cast, elem, None, 0, 0)).Codes)
	}
}

func TestGGMLRejectsValuesOutsideTheRange(t *testing.T) {
	convertWithValue := func(elem Elem, value float32) error {
		values := generateGGMLWeights()[:19*superBlockLength]
		values[len(values)-3] = value
		_, err := convertTensor(newSuperBlockRows(values), NewGGMLEncoder(elem))
		return err
	}
	forEachKernelSet(t, func(t *testing.T, _ *kernels) {
		for _, elem := range ggmlEncodedElems {
			for _, value := range []float32{getNaN(), float32(math.Inf(1)), float32(math.Inf(-1))} {
				if err := convertWithValue(elem, value); !errors.Is(err, ErrNonFinite) {
					t.Errorf("%v of %g returned %v, expected ErrNonFinite", elem, value, err)
				}
			}
		}
		for elem, limits := range map[Elem][]float32{
			F16: {65520}, BF16: {3.3962e38}, Q8_0: {65520 * 127}, Q4_0: {65520 * 8}, Q5_0: {-65520 * 16}, Q5_1: {65520 * 31, -65520},
			Q4K: {65520 * 63 * 15, -65520 * 63}, Q5K: {65520 * 63 * 31, -65520 * 63}, Q6K: {65520 * 32 * q6KPeakScaleCode},
		} {
			for _, limit := range limits {
				if err := convertWithValue(elem, limit*0.99); err != nil {
					t.Errorf("%v of %g: %v", elem, limit*0.99, err)
				}
				for _, value := range []float32{limit * 1.001, math.MaxFloat32} {
					if err := convertWithValue(elem, value); err == nil || !strings.Contains(err.Error(), "outside the range of "+elem.String()) {
						t.Errorf("%v of %g returned %v, expected a range error", elem, value, err)
					}
				}
			}
		}
	})
}

func TestGGMLRejectsPartialBlocks(t *testing.T) {
	for _, elem := range ggmlBlockElems {
		src := mustConvert(t, newNormalBand(2, elem.BlockLength()*3/2), toMXFP4)
		if _, err := convertTensor(src, NewGGMLEncoder(elem)); err == nil || !strings.Contains(err.Error(), "do not divide") {
			t.Errorf("%v of %d columns returned %v, expected a shape error", elem, src.Cols, err)
		}
	}
}

func TestMXFP4RepackIsExact(t *testing.T) {
	src, encoder := mustConvert(t, newNormalBand(5, 96), toMXFP4), NewGGMLEncoder(GGMLMXFP4)
	src.Scales[0], src.Scales[1] = 0, 250
	if difference := Compare(src, mustConvert(t, src, encoder)); difference.MaxAbsDiff != 0 || difference.NonFiniteB > 0 {
		t.Errorf("the repacked values differ: %+v", difference)
	}
	src.Scales[7] = 0xff
	if _, err := convertTensor(src, encoder); !errors.Is(err, ErrNonFinite) {
		t.Errorf("a NaN scale returned %v, expected ErrNonFinite", err)
	}
	if _, err := convertTensor(newNormalBand(5, 96), encoder); err == nil {
		t.Error("a float source was accepted")
	}
}
