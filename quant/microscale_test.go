package quant

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"testing"
)

// Each row's maximum is one BF16 magnitude below 1.75 x 2^127. From there on, the
// scale computation of compressed-tensors overflows.
func TestMXFP8MatchesCompressedTensors(t *testing.T) {
	const rowCount, columnCount = 0x7f60, 32
	// SHA-256 of weight_scale followed by weight, from calculate_qparams and
	// MXFP8QuantizationCompressor.compress of compressed-tensors 0.20.1.
	const expected = "93c8212f163b59db74404e6b61603711f9f12f0968fd57afe1cbbd653c208c49"
	var weights []byte
	for row := range rowCount {
		for col := range columnCount {
			magnitude, sign := max(row-3*col*col, 0), (row+col)%2
			weights = binary.LittleEndian.AppendUint16(weights, uint16(sign<<15|magnitude))
		}
	}
	forEachKernelSet(t, func(t *testing.T, _ *kernels) {
		band := mustConvert(t, NewFloatBand(BF16, rowCount, columnCount, weights), toMXFP8)
		if actual := fmt.Sprintf("%x", sha256.Sum256(slices.Concat(band.Scales, band.Codes))); actual != expected {
			t.Errorf("SHA-256 is %s, expected %s", actual, expected)
		}
	})
}
