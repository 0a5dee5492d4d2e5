package quant

import "math"

// This file handles weights at both ends of a type's range. They are rare, so every
// instruction set shares this scalar code.

// minPositive is the lower bound of a nonzero block's scale, by scale type. E8M0
// scales are then rounded up to a power of two.
var minPositive = [elemCount]float32{F32: 0x1p-149, F16: 0x1p-24, BF16: 0x1p-133, E8M0: 0x1p-149}

// maxFinite is the largest float32 that rounds to a finite value of each type.
var maxFinite = [elemCount]float32{None: math.MaxFloat32, F32: math.MaxFloat32, F16: 0x1.ffdffep15, BF16: 0x1.fefffep127}

const (
	// maxRoundingGrowth bounds the ratio of a decoded value to its weight. Rounding the
	// code and rounding the scale each at most double it.
	maxRoundingGrowth = 4
	// minInvertibleMaxAbs is a maxAbs whose Reciprocal scale has a finite reciprocal.
	minInvertibleMaxAbs = 0x1p-125
)

// clampNonzero raises the nonzero maxima to lowerBound. It reports whether any of them
// was below that or below minInvertibleMaxAbs.
func clampNonzero(maxima []float32, lowerBound float32) (hasSmallMaximum bool) {
	thresholdBits := math.Float32bits(max(lowerBound, minInvertibleMaxAbs))
	for i, maxAbs := range maxima {
		// The subtraction wraps for 0, which excludes it.
		if math.Float32bits(maxAbs)-1 < thresholdBits-1 {
			maxima[i], hasSmallMaximum = max(maxAbs, lowerBound), true
		}
	}
	return hasSmallMaximum
}

// encodeByDivision rewrites the E2M1 codes of the blocks whose scale has no finite
// reciprocal. The parameters are those of writeCodes.
func (q *quantizer) encodeByDivision(firstRow int, values []float32, blockHeight int) {
	for i, value := range values {
		row, column := i/q.band.Cols, i%q.band.Cols
		scale := q.divisors[row/blockHeight*q.runs.blockColumnCount+column/q.runs.blockWidth]
		if scale > 0 && !isFinite(1/scale) {
			target, shift := q.band.locateCode(firstRow+row, column)
			*target = *target&^(0xf<<shift) | roundE2M1(value/scale)<<shift
		}
	}
}

// reduceOverflowingCodes replaces each code of dst that decodes to an infinity in
// modelElem with the next code toward zero. A weight that itself exceeds modelElem
// only has to stay finite in float32.
func (w *workspace) reduceOverflowingCodes(dst, src *Band, modelElem Elem) {
	w.source.reset(src)
	w.secondSource.reset(dst)
	for row := range dst.Rows {
		weights := w.source.read(row*dst.Cols, dst.Cols)
		for column, decoded := range w.secondSource.read(row*dst.Cols, dst.Cols) {
			if limit := math.Float32bits(maxFinite[modelElem]); isFinite(decoded) && (getAbsBits(decoded) <= limit || getAbsBits(weights[column]) > limit) {
				continue
			}
			// Float codes store a sign and a magnitude; integer codes increase with their value.
			target, shift := dst.locateCode(row, column)
			if decoded < 0 && (dst.Code == Int4 || dst.Code == Int8) {
				*target += 1 << shift
			} else {
				*target -= 1 << shift
			}
		}
	}
}

// locateCode returns the byte that contains a code of at most 8 bits, and its bit offset.
func (b *Band) locateCode(row, column int) (target *byte, shift int) {
	bitOffset := column * b.Code.Bits()
	return &b.Codes[row*b.Code.Bytes(b.Cols)+bitOffset/8], bitOffset % 8
}
