package quant

import "math"

// Difference accumulates how decoded values b differ from a. The sums and
// MaxAbsDiff cover the positions where both are finite.
type Difference struct {
	// ValueCount is the number of positions compared.
	ValueCount                     int64
	SumSqA, SumSqB, SumSqDiff, Dot float64
	// MaxAbsDiff is 0 only if all finite values are equal.
	MaxAbsDiff float64
	// NonFiniteA and NonFiniteB count each side's NaNs and infinities.
	NonFiniteA, NonFiniteB int64
	// NonFiniteMismatch counts the positions where a side is not finite and the
	// other differs from it. NaN equals NaN.
	NonFiniteMismatch int64
	// Flushed counts the positions where b is zero and a is not.
	Flushed int64
}

// Add merges other into d.
func (d *Difference) Add(other Difference) {
	d.ValueCount += other.ValueCount
	d.SumSqA += other.SumSqA
	d.SumSqB += other.SumSqB
	d.SumSqDiff += other.SumSqDiff
	d.Dot += other.Dot
	d.MaxAbsDiff = max(d.MaxAbsDiff, other.MaxAbsDiff)
	d.NonFiniteA += other.NonFiniteA
	d.NonFiniteB += other.NonFiniteB
	d.NonFiniteMismatch += other.NonFiniteMismatch
	d.Flushed += other.Flushed
}

// AddValues accumulates one position. delta is b - a, which the caller may know
// more precisely than float64 represents a and b, as with 64-bit integers.
func (d *Difference) AddValues(a, b, delta float64) {
	d.ValueCount++
	if b == 0 && a != 0 {
		d.Flushed++
	}
	isFiniteA, isFiniteB := math.Abs(a) <= math.MaxFloat64, math.Abs(b) <= math.MaxFloat64
	if isFiniteA && isFiniteB {
		d.MaxAbsDiff = max(d.MaxAbsDiff, math.Abs(delta))
		d.SumSqA += a * a
		d.SumSqB += b * b
		d.SumSqDiff += delta * delta
		d.Dot += a * b
		return
	}
	if !isFiniteA {
		d.NonFiniteA++
	}
	if !isFiniteB {
		d.NonFiniteB++
	}
	if bothNaN := math.IsNaN(a) && math.IsNaN(b); a != b && !bothNaN {
		d.NonFiniteMismatch++
	}
}

// RelError returns the norm of b - a divided by the norm of a: 0 for equal
// values, and infinity if only a is all zeros.
func (d *Difference) RelError() float64 {
	if d.MaxAbsDiff == 0 {
		return 0
	}
	return math.Sqrt(d.SumSqDiff / d.SumSqA)
}

// Cosine returns the cosine similarity: 1 for equal values, and NaN if only one
// side is all zeros.
func (d *Difference) Cosine() float64 {
	if d.MaxAbsDiff == 0 {
		return 1
	}
	return max(-1, min(1, d.Dot/(math.Sqrt(d.SumSqA)*math.Sqrt(d.SumSqB))))
}
