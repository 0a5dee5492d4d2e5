package compare

import (
	"cmp"
	"math"

	"qfs/quant"
)

// OutlierFactor is the ratio of measured to expected error at which a tensor is an
// outlier. Rounding a normal number to a float type stays below it, and a halved
// scale exceeds it even between two 4-bit schemes.
const OutlierFactor = 2.5

// classifyPair sets the Status of a measured pair.
func (p *pair) classifyPair() {
	if p.Status.IsMismatch() {
		return
	}
	// Either side may derive from the other, or both from a third checkpoint.
	p.ExpectedError = math.Hypot(p.a.estimateError(), p.b.estimateError())
	limit := OutlierFactor * p.ExpectedError
	hotspot := p.findHotspot(&p.Difference, p.worstBand, limit)
	if p.bulk != nil && p.bulk.RelError() > p.Difference.RelError() {
		p.Dominance = &Dominance{ValueCount: p.bulk.dominantCount, BulkRelError: p.bulk.RelError()}
		hotspot = cmp.Or(p.findHotspot(&p.bulk.Difference, p.bulk.worstBand, limit), hotspot)
	}
	switch {
	case p.NonFiniteMismatch > 0:
		p.Status = NonFinite
	case p.MaxAbsDiff == 0:
		p.Status = Equal
	case p.a.matrix == nil && p.a.tensor.DType.Bits() < 8:
		p.Status = Incomparable
	case !(p.RelError() < limit):
		p.Status = Outlier
	case hotspot != nil:
		// One incorrect scale among thousands barely changes the whole tensor's error.
		p.Status, p.Hotspot = Outlier, hotspot
	default:
		p.Status = Differs
	}
}

// findHotspot returns band if its relative error exceeds limit, and otherwise nil. It
// clamps the band's norm to at least the average of total: rows of tiny weights may
// harmlessly lose all their precision to a shared scale.
func (p *pair) findHotspot(total *quant.Difference, band bandDifference, limit float64) *Hotspot {
	average := total.SumSqA * float64(band.rowCount) / float64(p.rowCount)
	if p.columnCount > 1 && math.Sqrt(band.SumSqDiff/max(band.SumSqA, average)) > limit {
		return &Hotspot{band.firstRow, band.firstRow + band.rowCount - 1, band.RelError()}
	}
	return nil
}

// significandBits excludes the implicit leading bit.
var significandBits = map[quant.Elem]int{
	quant.F32: 23, quant.F16: 10, quant.BF16: 7, quant.E4M3: 3, quant.E4M3FNUZ: 3, quant.E5M2: 2, quant.E5M2FNUZ: 2,
}

// ggmlErrors are the relative errors of GGML's block types on normally distributed values.
var ggmlErrors = map[quant.Elem]float64{
	quant.Q8_0: 0.0054, quant.Q6K: 0.018, quant.Q5K: 0.036, quant.Q5_1: 0.038, quant.Q5_0: 0.043, quant.Q4K: 0.071, quant.Q4_1: 0.078, quant.Q4_0: 0.086,
	quant.GGMLMXFP4: 0.115,
}

// estimateError returns the relative error of encoding normally distributed values
// in this side's format.
func (s *side) estimateError() float64 {
	if s.matrix == nil {
		return 0
	}
	format := s.format
	if format.Code.IsGGMLBlock() {
		return ggmlErrors[format.Code]
	}
	if format.Scale != quant.None && format.Code.Bits() > 8 {
		// FP8 codes that were widened and not decoded.
		format.Code = quant.E4M3
	}
	switch format.Code {
	case quant.E8M0:
		return 0
	case quant.E2M1:
		if format.Block.Cols == 16 {
			return 0.095
		}
		return 0.115
	case quant.Int4, quant.Int8:
		// Uniform steps span the block's maxAbs, about sqrt(2 ln n) standard deviations.
		rowCount, columnCount := s.matrix.Shape()
		blockSize := cmp.Or(format.Block.Rows, rowCount) * cmp.Or(format.Block.Cols, columnCount)
		step := 2 * math.Sqrt(2*math.Log(float64(max(blockSize, 2)))) / float64(int(1)<<format.Code.Bits()-1)
		return step / math.Sqrt(12)
	}
	// The root mean square of a rounding error, averaged over a binade.
	return math.Ldexp(0.2123, -significandBits[format.Code])
}
