package quant

import (
	"crypto/sha256"
	"fmt"
	"math"
	"slices"
	"testing"
)

var (
	ggmlQuantizedElems = []Elem{Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4K, Q5K, Q6K}
	ggmlBlockElems     = append([]Elem{GGMLMXFP4}, ggmlQuantizedElems...)
	// ggmlEncodedElems lists the types that accept any source.
	ggmlEncodedElems = append([]Elem{F32, F16, BF16}, ggmlQuantizedElems...)
)

func listGGMLSchemes() (schemes []scheme) {
	for _, elem := range ggmlEncodedElems {
		schemes = append(schemes, scheme{"ggml-" + elem.String(), NewGGMLEncoder(elem)})
	}
	return schemes
}

func newSuperBlockRows(values []float32) *Band {
	return newF32Band(len(values)/superBlockLength, superBlockLength, values)
}

func decodeToFloats(t *testing.T, band *Band) []float32 {
	t.Helper()
	values := make([]float32, band.Rows*band.Cols)
	if err := Decode(asBytes(values), F32, band); err != nil {
		t.Fatal(err)
	}
	return values
}

func computeDigest(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content))[:16] }

// generateGGMLWeights returns BF16 values, among which ties are common. Their deviation
// varies by row and by column, as in a trained model.
func generateGGMLWeights() []float32 {
	values := generateNormalFloats(newSeededRand(20), 96*superBlockLength, 0.01)
	for i, value := range values {
		value *= float32(1 + i/superBlockLength%5)
		if i%97 == 0 {
			value *= 3
		}
		values[i] = math.Float32frombits(math.Float32bits(value) &^ 0xffff)
	}
	return values
}

// generateGGMLEdgeCases returns super-blocks of each pattern, at magnitudes from
// subnormal to near the limit of F16 scales.
func generateGGMLEdgeCases() (values []float32) {
	noise := generateNormalFloats(newSeededRand(21), superBlockLength, 0.25)
	patterns := []func(i int) float32{
		func(int) float32 { return 0 },
		func(int) float32 { return 1 },
		func(i int) float32 { return noise[i] },
		func(i int) float32 { return float32(1 - i%2*2) },
		func(i int) float32 { return float32(i%32) / 32 },
		func(i int) float32 { return 1 + float32(noise[i]/512) },
		func(i int) float32 { return noise[i] * float32(i/32%2) },
		func(i int) float32 { return float32(max(0, 1-i)) },
		func(i int) float32 { return float32(noise[i]/1024) + float32(max(0, 1-i)) },
		// Ties of Q8_0's rounding.
		func(i int) float32 { return float32(min(254, 254-i%32*7)) / 256 },
	}
	for _, magnitude := range []float32{0x1p-145, 0x1p-126, 0x1p-122, 0x1p-70, 0x1p-30, 0x1p-17, 0x1p-6, 1, 60000} {
		for _, pattern := range patterns {
			for i := range 2 * superBlockLength {
				values = append(values, pattern(i%superBlockLength)*magnitude*float32(1-i/superBlockLength*2))
			}
		}
	}
	return values
}

// generateFiniteBlocks returns random blocks. Clearing an exponent bit at each offset
// where a type stores an F16 keeps it finite.
func generateFiniteBlocks(elem Elem) *Band {
	const rowCount = 20
	blocks := generateBytes(newSeededRand(22), rowCount*elem.Bytes(superBlockLength))
	for block := range slices.Chunk(blocks, elem.Bytes(1)) {
		for _, offset := range []int{1, 3, len(block) - 1} {
			block[offset] &^= 0x40
		}
	}
	return NewFloatBand(elem, rowCount, superBlockLength, blocks)
}
