package format

import (
	"slices"

	"qfs/quant"
	"qfs/tensorcodec"
)

// QWeightName is the name of the codes of an AWQ or GPTQ module.
const QWeightName = "qweight"

// maxGroupTableEntries bounds the distinct values of a row with a group index, which
// is decoded through a table of them.
const maxGroupTableEntries = 1 << 20

// Packing is how AWQ or GPTQ stores an [inputs, outputs] weight in 32-bit words:
//
//	qweight  GPTQ: [inputs*Bits/32, outputs], a little-endian bit stream down each column
//	         AWQ:  [inputs, outputs/8], with nibbles in the output order 0 2 4 6 1 3 5 7
//	qzeros   [groups, outputs*Bits/32], a bit stream along each row, in AWQ's order for AWQ
//	scales   [groups, outputs]
//	g_idx    [inputs], the group of each input; optional
//
// A value is (code - zero point) x scale, with unsigned codes and zero points.
type Packing struct {
	// Bits is 0 for every other encoding.
	Bits  int
	IsAWQ bool
	// IsSymmetric means that the config declares every zero point to be 1 << (Bits-1).
	IsSymmetric bool
	// HasSequentialGroups means that the config declares each g_idx to be in input order.
	HasSequentialGroups bool
	// ZeroWordOffsets[i%3] is added to word i of a row of qzeros, and then
	// ZeroPointOffset to each field, modulo 1 << Bits.
	ZeroWordOffsets [3]uint32
	ZeroPointOffset uint32
}

// CountWords returns the number of 32-bit words that store codeCount codes.
func (p Packing) CountWords(codeCount int) int { return (codeCount*p.Bits + 31) / 32 }

var qweightParts = map[string]Part{QWeightName: PartCodes, "scales": PartScales, "qzeros": PartZeroPoints, "g_idx": PartGroupIndex, "bias": PartBias}

// ClassifyQWeightTensor is ClassifyModuleTensor for an AWQ or GPTQ module.
func ClassifyQWeightTensor(leafName string) Part { return qweightParts[leafName] }

// getWeightShape returns the shape of the weight that 2-D codes store under a packing.
func (p Packing) getWeightShape(codeShape []int64) (outputCount, inputCount int) {
	if p.IsAWQ {
		return int(codeShape[1]) * 8, int(codeShape[0])
	}
	return int(codeShape[1]), int(codeShape[0]) * 32 / p.Bits
}

// MatchQWeight is MatchTensors for an AWQ or GPTQ module. It also returns the number of outputs.
func (c *Config) MatchQWeight(tensors *StoredTensors) (match Match, rowCount int) {
	codes, scales, zeroPoints := tensors.Codes, tensors.Scales, tensors.ZeroPoints
	match.Encoding = c.Encodings[len(c.Encodings)-1]
	rowCount, match.ColumnCount = match.Packing.getWeightShape(codes.Shape)
	switch {
	case scales == nil:
		return match.withError(PartCodes, "its module has no tensor named scales; the checkpoint is incomplete"), rowCount
	case zeroPoints == nil:
		return match.withError(PartCodes, "its module has no tensor named qzeros; the checkpoint is incomplete"), rowCount
	case codes.DType != tensorcodec.I32:
		return match.withError(PartCodes, "is %s, but qfs decodes only codes that are packed in I32", codes.DType), rowCount
	case !IsWideFloat(scales.DType):
		return match.withError(PartScales, "is %s, but must be F16, BF16 or F32", scales.DType), rowCount
	}
	candidates := slices.DeleteFunc(slices.Clone(c.Encodings), func(encoding Encoding) bool { return !fitsQWeight(encoding, tensors) })
	if len(candidates) == 0 {
		return match.withError(PartCodes, "%s %v, with scales %v and qzeros %s %v, does not fit the %s layout in %s",
			codes.DType, codes.Shape, scales.Shape, zeroPoints.DType, zeroPoints.Shape, c.method, c.describeEncodings()), rowCount
	}
	match.Encoding = candidates[0]
	match.Scale = ToFloatElem(scales.DType)
	_, match.ColumnCount = match.Packing.getWeightShape(codes.Shape)
	for _, other := range candidates[1:] {
		match.HasActivationOrder = match.HasActivationOrder && other.HasActivationOrder
		if other.Packing != match.Packing || !areEquivalent(match.Encoding, other, rowCount, match.ColumnCount) && tensors.GroupIndex == nil {
			return match.withError(PartCodes, "fits both %s and %s of the config's dynamic rules", match.describe(), other.describe()), rowCount
		}
	}
	if match.HasActivationOrder && tensors.GroupIndex == nil && scales.Shape[0] > 1 {
		return match.withError(PartCodes, "the config sets desc_act, but the module has no tensor named g_idx; the checkpoint is incomplete"), rowCount
	}
	return match.checkGroupIndex(tensors.GroupIndex), rowCount
}

func fitsQWeight(encoding Encoding, tensors *StoredTensors) bool {
	packing := encoding.Packing
	outputCount, inputCount := packing.getWeightShape(tensors.Codes.Shape)
	_, groupCount := encoding.Block.Grid(outputCount, inputCount)
	return inputCount*packing.Bits%32 == 0 && (packing.IsAWQ || packing.CountWords(inputCount) == int(tensors.Codes.Shape[0])) &&
		slices.Equal(tensors.Scales.Shape, []int64{int64(groupCount), int64(outputCount)}) && tensors.ZeroPoints.DType == tensorcodec.I32 &&
		slices.Equal(tensors.ZeroPoints.Shape, []int64{int64(groupCount), int64(packing.CountWords(outputCount))})
}

// checkGroupIndex checks the header of a group index, which may be nil.
func (m Match) checkGroupIndex(groupIndex *tensorcodec.Tensor) Match {
	_, groupCount := m.Block.Grid(1, m.ColumnCount)
	switch {
	case groupIndex == nil:
	case m.Packing.Bits == 0 && (!m.HasActivationOrder || m.Block.Rows != 1 || m.Code != quant.Int4 && m.Code != quant.Int8):
		return m.withError(PartGroupIndex, "needs groups of integer codes with actorder \"group\", but the config declares %s without it", m.describe())
	case groupIndex.DType != tensorcodec.I32 && groupIndex.DType != tensorcodec.I64 || !slices.Equal(groupIndex.Shape, []int64{int64(m.ColumnCount)}):
		return m.withError(PartGroupIndex, "must be %d integers, one per input, not %s %v", m.ColumnCount, groupIndex.DType, groupIndex.Shape)
	case groupCount<<m.Code.Bits() > maxGroupTableEntries:
		return m.withError(PartGroupIndex, "%d groups per row exceed the limit of %d", groupCount, maxGroupTableEntries>>m.Code.Bits())
	}
	return m
}
