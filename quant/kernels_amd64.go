package quant

import (
	"math"

	"golang.org/x/sys/cpu"
)

// assembly is an instruction set's generated code. It does no bounds checks, and
// requires multiples of vectorStep values in runs of at least one vector.
type assembly struct {
	kernels
	vectorBytes int
	// compareFinite is compare for finite values.
	compareFinite func(a, b []float32) (sumSqA, sumSqB, sumSqDiff, dot float64, maxAbsDiff float32, flushed uint32)
	// transposeAligned is indexed by element size. It requires a row count that fills
	// whole vectors and a column count that fills multiples of 16 bytes.
	transposeAligned [5]func(dst, src []byte, rowCount, columnCount, dstStride, srcStride int)
}

func listVectorKernels() []*kernels {
	// x/sys/cpu has no flag for F16C, which every CPU with these features has.
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA || !cpu.X86.HasBMI2 {
		return nil
	}
	sets := []*kernels{newAVX2Assembly().wrapKernels()}
	if cpu.X86.HasAVX512F && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512VL {
		sets = append(sets, newAVX512Assembly().wrapKernels())
	}
	return sets
}

// wrapKernels returns kernels that check bounds and fall back to the portable
// implementation for input that the assembly does not support.
func (a *assembly) wrapKernels() *kernels {
	set, fallbacks := a.kernels, newPortableKernels()
	for elem := range elemCount {
		set.decode[elem] = wrapCodec(elem, a.decode[elem], fallbacks.decode[elem])
		set.encode[elem] = wrapCodec(elem, a.encode[elem], fallbacks.encode[elem])
	}
	set.encodeE2M1Product = wrapCodec(E2M1, a.encodeE2M1Product, fallbacks.encodeE2M1Product)
	set.applyZeroPoints, set.updateMaxAbs = a.applyZeroPointsWithFallback, a.updateMaxAbsWithFallback
	set.applyFactors = applyFactorsWithFallback
	set.compare, set.transpose = a.compareWithFallback, a.transposeWithFallback
	set.encodeAsymmetric, set.transposeBatches = a.encodeAsymmetricWithFallback, a.transposeBatchesWithFallback
	return &set
}

// countVectorized returns how many of count values the assembly processes. The
// remainder starts at a run boundary or is within one run, so its scale indexes can
// be relative to its own start.
func countVectorized(count int, shift uint) int {
	if shift < minVectorShift {
		return 0
	}
	return count &^ (vectorStep - 1)
}

func wrapCodec(elem Elem, vector, fallback codec) codec {
	if fallback == nil {
		return nil
	}
	bits := elem.Bits()
	return func(values []float32, codes []byte, scales []float32, shift uint) {
		vectorizedCount := countVectorized(len(values), shift)
		if vectorizedCount > 0 {
			_, _ = codes[vectorizedCount*bits/8-1], scales[(vectorizedCount-1)>>shift]
			vector(values[:vectorizedCount], codes, scales, shift)
		}
		if vectorizedCount < len(values) {
			fallback(values[vectorizedCount:], codes[vectorizedCount*bits/8:], scales[vectorizedCount>>shift:], shift)
		}
	}
}

func (a *assembly) applyZeroPointsWithFallback(values, zeroPoints, scales []float32, shift uint) {
	vectorizedCount := countVectorized(len(values), shift)
	if vectorizedCount > 0 {
		_, _ = zeroPoints[(vectorizedCount-1)>>shift], scales[(vectorizedCount-1)>>shift]
		a.applyZeroPoints(values[:vectorizedCount], zeroPoints, scales, shift)
	}
	applyZeroPoints(values[vectorizedCount:], zeroPoints[vectorizedCount>>shift:], scales[vectorizedCount>>shift:], shift)
}

func (a *assembly) encodeAsymmetricWithFallback(values []float32, codes []byte, scales, zeroPoints []float32, shift uint) {
	vectorizedCount := countVectorized(len(values), shift)
	if vectorizedCount > 0 {
		_, _, _ = codes[vectorizedCount/2-1], scales[(vectorizedCount-1)>>shift], zeroPoints[(vectorizedCount-1)>>shift]
		a.encodeAsymmetric(values[:vectorizedCount], codes, scales, zeroPoints, shift)
	}
	encodeAsymmetric(values[vectorizedCount:], codes[vectorizedCount/2:], scales[vectorizedCount>>shift:], zeroPoints[vectorizedCount>>shift:], shift)
}

func (a *assembly) transposeBatchesWithFallback(columns, values []float32, blockWidth int, mask uint32) {
	if blockWidth%4 != 0 {
		transposeBatches(columns, values, blockWidth, mask)
		return
	}
	a.transposeBatches(columns[:len(values)], values, blockWidth, mask)
}

func (a *assembly) updateMaxAbsWithFallback(maxima, values []float32, shift uint) {
	vectorizedCount := countVectorized(len(values), shift)
	if vectorizedCount > 0 {
		_ = maxima[(vectorizedCount-1)>>shift]
		a.updateMaxAbs(maxima, values[:vectorizedCount], shift)
	}
	updateMaxAbs(maxima[vectorizedCount>>shift:], values[vectorizedCount:], shift)
}

func (a *assembly) compareWithFallback(left, right []float32) Difference {
	var (
		d          Difference
		maxAbsDiff float32
		flushed    uint32
	)
	vectorizedCount := countVectorized(len(left), singleRunShift)
	d.SumSqA, d.SumSqB, d.SumSqDiff, d.Dot, maxAbsDiff, flushed = a.compareFinite(left[:vectorizedCount], right[:vectorizedCount])
	if sum := d.SumSqA + d.SumSqB; math.IsNaN(sum) || math.IsInf(sum, 0) {
		return compare(left, right)
	}
	d.ValueCount, d.MaxAbsDiff, d.Flushed = int64(vectorizedCount), float64(maxAbsDiff), int64(flushed)
	d.Add(compare(left[vectorizedCount:], right[vectorizedCount:]))
	return d
}

func (a *assembly) transposeWithFallback(dst, src []byte, rowCount, columnCount, dstStride, srcStride, elementBytes int) {
	var alignedRows, alignedCols int
	if elementBytes == 2 || elementBytes == 4 {
		alignedRows, alignedCols = rowCount-rowCount%(a.vectorBytes/elementBytes), columnCount-columnCount%(16/elementBytes)
	}
	if alignedRows == 0 || alignedCols == 0 {
		transpose(dst, src, rowCount, columnCount, dstStride, srcStride, elementBytes)
		return
	}
	_, _ = dst[(columnCount-1)*dstStride+rowCount*elementBytes-1], src[(rowCount-1)*srcStride+columnCount*elementBytes-1]
	a.transposeAligned[elementBytes](dst, src, alignedRows, alignedCols, dstStride, srcStride)
	if alignedCols < columnCount {
		transpose(dst[alignedCols*dstStride:], src[alignedCols*elementBytes:], alignedRows, columnCount-alignedCols, dstStride, srcStride, elementBytes)
	}
	if alignedRows < rowCount {
		transpose(dst[alignedRows*elementBytes:], src[alignedRows*srcStride:], rowCount-alignedRows, columnCount, dstStride, srcStride, elementBytes)
	}
}
