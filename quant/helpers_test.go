package quant

import (
	"bytes"
	"math"
	"math/rand/v2"
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

var (
	allSets  = listSupportedKernels()
	portable = allSets[0]
)

// withKernels runs body with set as the active kernel set.
func withKernels(set *kernels, body func()) {
	defer func(previous *kernels) { activeKernels = previous }(activeKernels)
	activeKernels = set
	body()
}

func forEachKernelSet(t *testing.T, test func(t *testing.T, set *kernels)) {
	t.Helper()
	for _, set := range allSets {
		t.Run(set.name, func(t *testing.T) { withKernels(set, func() { test(t, set) }) })
	}
}

// guardedBuffer is memory that is followed by an inaccessible guard page.
type guardedBuffer []byte

func newGuardedBuffer(t *testing.T, size int) guardedBuffer {
	t.Helper()
	size = roundUpToMultiple(size, os.Getpagesize())
	pages, err := unix.Mmap(-1, 0, size+os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := unix.Munmap(pages); err != nil {
			t.Error(err)
		}
	})
	if err := unix.Mprotect(pages[size:], unix.PROT_NONE); err != nil {
		t.Fatal(err)
	}
	return pages[:size:size]
}

// copyBytes returns a copy of content that ends at the guard page.
func (f guardedBuffer) copyBytes(content []byte) []byte {
	suffix := f[len(f)-len(content):]
	copy(suffix, content)
	return suffix
}

func (f guardedBuffer) copyFloats(content []float32) []float32 {
	return unsafe.Slice((*float32)(unsafe.Pointer(unsafe.SliceData(f.copyBytes(asBytes(content))))), len(content))
}

func newSeededRand(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

func generateBytes(random *rand.Rand, count int) []byte {
	content := make([]byte, count)
	for i := range content {
		content[i] = byte(random.Uint32())
	}
	return content
}

func generateNormalFloats(random *rand.Rand, count int, deviation float64) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(random.NormFloat64() * deviation)
	}
	return values
}

func generateScales(random *rand.Rand, count int) []float32 {
	scales := make([]float32, count)
	for i := range scales {
		scales[i] = float32(math.Exp(2 * random.NormFloat64()))
	}
	return scales
}

func generateImportance(random *rand.Rand, count int, logDeviation float64) []float32 {
	importance := make([]float32, count)
	for i := range importance {
		importance[i] = float32(min(max(math.Exp(logDeviation*random.NormFloat64()), math.SmallestNonzeroFloat32), math.MaxFloat32))
	}
	return importance
}

func newPoisonedBytes(count int) []byte { return bytes.Repeat([]byte{0xa5}, count) }

// countRuns returns the number of scales for count values.
func countRuns(count int, shift uint) int { return ceilDivide(count, 1<<shift) }

func newF32Band(rowCount, columnCount int, values []float32) *Band {
	return &Band{Format: Format{Code: F32}, Rows: rowCount, Cols: columnCount, Codes: asBytes(values)}
}

// newBand returns a band whose codes and scales are filled with a poison pattern.
func newBand(format Format, rowCount, columnCount int) *Band {
	blockRowCount, blockColumnCount := format.Block.Grid(rowCount, columnCount)
	return &Band{
		Format: format, Rows: rowCount, Cols: columnCount,
		Codes: newPoisonedBytes(rowCount * format.Code.Bytes(columnCount)), Scales: newPoisonedBytes(format.Scale.Bytes(blockRowCount * blockColumnCount)),
	}
}

// newDestination is newBand with the zero points that enc writes.
func newDestination(enc Encoder, rowCount, columnCount int) *Band {
	band := newBand(enc.Format, rowCount, columnCount)
	if enc.Method == Asymmetric {
		band.ZeroPoints = newPoisonedBytes(len(band.Scales) / enc.Scale.Bytes(1))
	}
	return band
}

// convertTensor converts a whole tensor as a caller would.
func convertTensor(src *Band, enc Encoder) (*Band, error) {
	dst := newDestination(enc, src.Rows, src.Cols)
	var tensorMax float32
	if enc.NeedsTensorMax() {
		var err error
		if tensorMax, err = MaxAbs(src); err != nil {
			return nil, err
		}
	}
	if enc.Method == TwoLevel {
		dst.GlobalScale = ComputeGlobalScale(tensorMax)
	}
	return dst, Convert(dst, src, enc, tensorMax)
}

func mustConvert(tb testing.TB, src *Band, enc Encoder) *Band {
	tb.Helper()
	dst, err := convertTensor(src, enc)
	if err != nil {
		tb.Fatal(err)
	}
	return dst
}

type testReporter interface {
	Helper()
	Fatalf(format string, args ...any)
}

func requireBytes(t testReporter, label string, actual, expected []byte) {
	t.Helper()
	if len(actual) != len(expected) {
		t.Fatalf("%s: %d bytes, expected %d", label, len(actual), len(expected))
	}
	for i := range expected {
		if actual[i] != expected[i] {
			t.Fatalf("%s: byte %d of %d is %#02x, expected %#02x", label, i, len(expected), actual[i], expected[i])
		}
	}
}

func requireBand(t testReporter, label string, actual, expected *Band) {
	t.Helper()
	requireBytes(t, label+", scales", actual.Scales, expected.Scales)
	requireBytes(t, label+", zero points", actual.ZeroPoints, expected.ZeroPoints)
	requireBytes(t, label+", codes", actual.Codes, expected.Codes)
}

// requireFloats compares bit patterns, but treats all NaNs as equal.
func requireFloats(t testReporter, label string, actual, expected []float32) {
	t.Helper()
	for i := range expected {
		if bothNaN := isNaN(actual[i]) && isNaN(expected[i]); !bothNaN && math.Float32bits(actual[i]) != math.Float32bits(expected[i]) {
			t.Fatalf("%s: value %d of %d is %x, expected %x", label, i, len(expected), actual[i], expected[i])
		}
	}
}

func newEncoder(method Method, code, scale Elem, blockRows, blockCols int) Encoder {
	enc := Encoder{Method: method, Format: Format{Code: code, Scale: scale, Block: Block{blockRows, blockCols}}}
	if method == TwoLevel {
		enc.Global = GlobalDivides
	}
	return enc
}

func withSearch(enc Encoder) Encoder {
	enc.Search = true
	return enc
}

type scheme struct {
	name string
	Encoder
}

var (
	toBF16           = newEncoder(Cast, BF16, None, 0, 0)
	toBlockFP8       = newEncoder(FullRange, E4M3, F32, 128, 128)
	toInt4           = newEncoder(StoredScale, Int4, BF16, 1, 128)
	toAsymmetricInt4 = newEncoder(Asymmetric, Int4, BF16, 1, 128)
	toMXFP4          = newEncoder(Microscale, E2M1, E8M0, 1, 32)
	toMXFP8          = newEncoder(Microscale, E4M3, E8M0, 1, 32)
	toNVFP4          = newEncoder(TwoLevel, E2M1, E4M3, 1, 16)

	// quantizingSchemes lists the scaled encoders under test.
	quantizingSchemes = []scheme{
		{"fp8-block128", toBlockFP8},
		{"fp8-1d-256", newEncoder(SixRange, E4M3, F32, 1, 256)},
		{"fp8-tensor", newEncoder(FullRange, E4M3, F32, 0, 0)},
		{"fp8-dynamic", newEncoder(StoredScale, E4M3, BF16, 1, 0)},
		{"fp4-512", newEncoder(Reciprocal, E2M1, F32, 1, 512)},
		{"fp4-32", newEncoder(Reciprocal, E2M1, F32, 1, 32)},
		{"int8", newEncoder(StoredScale, Int8, BF16, 1, 0)},
		{"int4", toInt4},
		{"int4-32", newEncoder(StoredScale, Int4, BF16, 1, 32)},
		{"mxfp4", toMXFP4},
		{"mxfp8", toMXFP8},
		{"nvfp4", toNVFP4},
		{"int4-search", withSearch(toInt4)},
		{"int4-asymmetric", toAsymmetricInt4},
		{"int4-asymmetric-32", newEncoder(Asymmetric, Int4, BF16, 1, 32)},
		{"nvfp4-search", withSearch(toNVFP4)},
	}
)
