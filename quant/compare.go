package quant

import (
	"fmt"
	"math"
)

// Compare decodes two bands of any formats and measures their difference. MaxAbsDiff
// has float32 precision and saturates at math.MaxFloat32. Compare panics unless both
// bands are valid and have the same shape.
func Compare(a, b *Band) Difference {
	if errA, errB := a.validate(), b.validate(); errA != nil || errB != nil || a.Rows != b.Rows || a.Cols != b.Cols {
		panic(fmt.Sprintf("quant: cannot compare %d x %d (%v) with %d x %d (%v)", a.Rows, a.Cols, errA, b.Rows, b.Cols, errB))
	}
	var total Difference
	if a.Cols == 0 {
		return total
	}
	scratch := acquireWorkspace()
	defer scratch.release()
	left, right := &scratch.source, &scratch.secondSource
	left.reset(a)
	right.reset(b)
	chunkSize := left.getChunkSize()
	if left.isFlat() {
		chunkSize = right.getChunkSize()
	}
	for start := 0; start < a.Rows*a.Cols; start += chunkSize {
		total.Add(left.kernels.compare(left.read(start, chunkSize), right.read(start, chunkSize)))
	}
	total.MaxAbsDiff = min(total.MaxAbsDiff, math.MaxFloat32)
	return total
}

// compare sums in float64, where no square of a float32 overflows or underflows. It
// keeps the sums in locals, which is faster than calling AddValues per value.
func compare(a, b []float32) Difference {
	var (
		d                              Difference
		sumSqA, sumSqB, sumSqDiff, dot float64
		maxDiffBits                    uint32
	)
	b = b[:len(a)]
	for i, x := range a {
		y := b[i]
		if !isFinite(x) || !isFinite(y) {
			d.AddValues(float64(x), float64(y), math.NaN())
			continue
		}
		if getAbsBits(y) == 0 && getAbsBits(x) != 0 {
			d.Flushed++
		}
		maxDiffBits = max(maxDiffBits, getAbsBits(x-y))
		x64, y64 := float64(x), float64(y)
		sumSqA += x64 * x64
		sumSqB += y64 * y64
		sumSqDiff += (x64 - y64) * (x64 - y64)
		dot += x64 * y64
	}
	d.SumSqA, d.SumSqB, d.SumSqDiff, d.Dot = sumSqA, sumSqB, sumSqDiff, dot
	d.ValueCount, d.MaxAbsDiff = int64(len(a)), float64(math.Float32frombits(maxDiffBits))
	return d
}
