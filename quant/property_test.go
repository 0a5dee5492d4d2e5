package quant

import (
	"flag"
	"math"
	"os"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	printKernelsAndExitIfRequested()
	// Defaults that make the properties repeatable. The command line overrides them.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "600", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

func drawOneOf[T any](t *rapid.T, label string, choices ...T) T {
	return rapid.SampledFrom(choices).Draw(t, label)
}

func drawShape(t *rapid.T) (rowCount, columnCount int) {
	columnCount = rapid.OneOf(rapid.IntRange(0, 300), rapid.SampledFrom([]int{64, 96, 256, 320, 768, 1000, 1024, 4096, 4608})).Draw(t, "cols")
	return rapid.IntRange(0, min(140, 20000/max(columnCount, 1))).Draw(t, "rows"), columnCount
}

func drawBlockCols(t *rapid.T) int {
	return drawOneOf(t, "block cols", 128, 32, 16, 0, 64, 256, 512, 48, 96, 1, 2, 7, 24)
}

// drawSource returns a band of any format. Most contain only finite values.
func drawSource(t *rapid.T, rowCount, columnCount int) *Band {
	random := newSeededRand(rapid.Uint64().Draw(t, "seed"))
	useRawBytes := rapid.IntRange(0, 9).Draw(t, "raw bytes") == 7
	fill := func(elem Elem, count int, deviation float64) []byte {
		if !useRawBytes && isWideFloat(elem) {
			values := generateNormalFloats(random, count, deviation)
			clear(values[:count/8])
			return encodeReferenceCodes(elem, values)
		}
		data := generateBytes(random, elem.Bytes(count))
		for i := 0; !useRawBytes && elem.Bits() == 8 && i < count; i++ {
			if value := decodeReferenceValue(elem, uint32(data[i])); !isFinite(value) || value > 1e6 {
				data[i] = 0
			}
		}
		return data
	}
	band := &Band{Rows: rowCount, Cols: columnCount}
	band.Code = drawOneOf(t, "code", BF16, E4M3, E2M1, Int4, F32, F16, Int8, E5M2, E4M3FNUZ, E5M2FNUZ, E8M0)
	band.Scale = drawOneOf(t, "scale", None, F32, BF16, F16, E4M3, E8M0)
	deviation := drawOneOf(t, "deviation", 0.02, 1, 300, 1e-6, 1e-20, 1e-39, 1e30, 3e4, 1e-44)
	for range rowCount {
		band.Codes = append(band.Codes, fill(band.Code, columnCount, deviation)...)
	}
	if band.Scale == None {
		return band
	}
	band.Block = Block{drawOneOf(t, "block rows", 1, 128, 0, 3, 64), drawBlockCols(t)}
	band.RowOffset = rapid.IntRange(0, max(band.Block.Rows-1, 0)).Draw(t, "row offset")
	band.Global, band.GlobalScale = drawOneOf(t, "global", NoGlobal, GlobalDivides, GlobalMultiplies), 0.7
	blockRowCount, blockColumnCount := band.Block.Grid(band.RowOffset+rowCount, columnCount)
	band.Scales = fill(band.Scale, blockRowCount*blockColumnCount, 0.1)
	if (band.Code == Int4 || band.Code == Int8) && rapid.Bool().Draw(t, "zero points") {
		band.ZeroPoints = generateBytes(random, blockRowCount*blockColumnCount)
	}
	return band
}

// drawImportance returns nil, or values whose ratios reach the ends of float32's range.
func drawImportance(t *rapid.T, columnCount int) []float32 {
	logDeviation := drawOneOf(t, "importance log deviation", 0, 1, 0, 4, 60)
	if logDeviation == 0 {
		return nil
	}
	return generateImportance(newSeededRand(rapid.Uint64().Draw(t, "importance seed")), columnCount, float64(logDeviation))
}

func drawEncoder(t *rapid.T) Encoder {
	method := drawOneOf(t, "method", FullRange, StoredScale, Asymmetric, TwoLevel, Cast, SixRange, Reciprocal, Microscale)
	floatType := drawOneOf(t, "float", F32, BF16, F16)
	enc := newEncoder(method, E4M3, floatType, drawOneOf(t, "target block rows", 1, 128, 1, 64, 5, 0), drawBlockCols(t))
	if enc.Block.Rows == 0 {
		enc.Block.Cols = 0
	}
	switch method {
	case Cast:
		return newEncoder(Cast, floatType, None, 0, 0)
	case Microscale:
		enc.Code, enc.Scale = drawOneOf(t, "target code", E2M1, E4M3), E8M0
	case TwoLevel:
		enc.Code, enc.Scale = E2M1, E4M3
	case StoredScale:
		enc.Code = drawOneOf(t, "target code", Int4, Int8, E4M3)
	case Asymmetric:
		enc.Code, enc.Block.Rows = Int4, 1
	case Reciprocal:
		enc.Code = E2M1
		fallthrough
	case FullRange, SixRange:
		if enc.Pow2 = rapid.Bool().Draw(t, "pow2"); enc.Pow2 {
			enc.Scale = drawOneOf(t, "pow2 scale", floatType, E8M0)
		}
	}
	enc.ModelElem = drawOneOf(t, "model type", F16, BF16, F32, None)
	enc.Search = enc.Block.Rows == 1 && (method == TwoLevel || enc.Code == Int4) && rapid.Bool().Draw(t, "search")
	return enc
}

func TestConvertEqualsTheReference(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rowCount, columnCount := drawShape(t)
		src, enc := drawSource(t, rowCount, columnCount), drawEncoder(t)
		src.Importance = drawImportance(t, columnCount)
		expected := naiveEncode(naiveDecode(src), src.Importance, rowCount, columnCount, enc)
		for _, set := range allSets {
			withKernels(set, func() {
				actual, err := convertTensor(src, enc)
				if (err != nil) != (expected == nil) {
					t.Fatalf("%s: error %v, expected an error: %v", set.name, err, expected == nil)
				}
				if err == nil {
					requireBand(t, set.name, actual, expected)
				}
			})
		}
	})
}

func TestMaxAbsEqualsTheReference(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rowCount, columnCount := drawShape(t)
		src := drawSource(t, rowCount, columnCount)
		expected := computeReferenceMaxAbs(naiveDecode(src))
		for _, set := range allSets {
			withKernels(set, func() {
				if actual, err := MaxAbs(src); (err == nil) != isFinite(expected) || err == nil && actual != expected {
					t.Fatalf("%s: %g, %v; expected %g", set.name, actual, err, expected)
				}
			})
		}
	})
}

func computeReferenceDifference(left, right []float32) (d Difference) {
	d.ValueCount = int64(len(left))
	for i := range left {
		a, b := float64(left[i]), float64(right[i])
		isNonFiniteA, isNonFiniteB := math.IsNaN(a) || math.IsInf(a, 0), math.IsNaN(b) || math.IsInf(b, 0)
		count := func(counter *int64, condition bool) {
			if condition {
				*counter++
			}
		}
		count(&d.NonFiniteA, isNonFiniteA)
		count(&d.NonFiniteB, isNonFiniteB)
		count(&d.NonFiniteMismatch, (isNonFiniteA || isNonFiniteB) && a != b && (!math.IsNaN(a) || !math.IsNaN(b)))
		count(&d.Flushed, a != 0 && b == 0)
		if !isNonFiniteA && !isNonFiniteB {
			d.SumSqA, d.SumSqB, d.SumSqDiff, d.Dot = d.SumSqA+a*a, d.SumSqB+b*b, d.SumSqDiff+(a-b)*(a-b), d.Dot+a*b
			d.MaxAbsDiff = max(d.MaxAbsDiff, float64(float32(min(math.Abs(a-b), math.MaxFloat32))))
		}
	}
	return d
}

func requireDifference(t testReporter, label string, actual, expected Difference) {
	t.Helper()
	isClose := func(actual, expected, size float64) bool { return math.Abs(actual-expected) <= 1e-9*size }
	exact := actual
	exact.SumSqA, exact.SumSqB, exact.SumSqDiff, exact.Dot = expected.SumSqA, expected.SumSqB, expected.SumSqDiff, expected.Dot
	if exact != expected || !isClose(actual.SumSqA, expected.SumSqA, expected.SumSqA) || !isClose(actual.SumSqB, expected.SumSqB, expected.SumSqB) ||
		!isClose(actual.SumSqDiff, expected.SumSqDiff, expected.SumSqDiff) || !isClose(actual.Dot, expected.Dot, math.Sqrt(expected.SumSqA*expected.SumSqB)) {
		t.Fatalf("%s:\n got %+v\nexpected %+v", label, actual, expected)
	}
}

func TestCompareEqualsTheReference(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rowCount, columnCount := drawShape(t)
		a, b := drawSource(t, rowCount, columnCount), drawSource(t, rowCount, columnCount)
		expected := computeReferenceDifference(naiveDecode(a), naiveDecode(b))
		for _, set := range allSets {
			withKernels(set, func() { requireDifference(t, set.name, Compare(a, b), expected) })
		}
	})
}
