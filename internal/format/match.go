package format

import (
	"fmt"
	"slices"
	"strings"

	"qfs/quant"
	"qfs/tensorcodec"
)

// StoredTensors are the headers of the tensors that store a weight or a stack.
type StoredTensors struct {
	// Codes is always set. The others are nil if absent.
	Codes, Scales, ZeroPoints, GlobalScale, Shape, GroupIndex *tensorcodec.Tensor
	// CodeShape and ScaleShape are those of a single expert.
	CodeShape, ScaleShape []int64
	// ExpertCount is 0 unless the tensors store a stack.
	ExpertCount int
}

// Match is the encoding of some [StoredTensors].
type Match struct {
	// Encoding has the element types of the tensors.
	Encoding
	// ColumnCount is the number of weights per row, after unpacking.
	ColumnCount int
	// Errors is empty if the weight can be decoded.
	Errors []PartError
}

// PartError is the reason that one tensor of a weight cannot be decoded.
type PartError struct {
	Part Part
	Err  error
}

func (m Match) withError(part Part, template string, args ...any) Match {
	m.Errors = append(m.Errors, PartError{part, fmt.Errorf(template, args...)})
	return m
}

// MatchTensors finds the one encoding of the config that fits a module's tensors.
func (c *Config) MatchTensors(module string, tensors *StoredTensors) Match {
	codes, scales := tensors.Codes, tensors.Scales
	unmatched := Match{ColumnCount: int(tensors.CodeShape[1])}
	switch {
	case scales == nil && IsWideFloat(codes.DType):
		unmatched.Code = ToFloatElem(codes.DType)
		return unmatched
	case scales == nil:
		return unmatched.withError(PartCodes, "%s codes without a scale; the checkpoint is incomplete or uses an unsupported encoding", codes.DType)
	case !c.IsDeclared() && IsWideFloat(codes.DType):
		return unmatched.withError(PartScales, "the weight is %s, and no quantization_config says whether this scale is already applied", codes.DType)
	}
	encodings := c.Encodings
	if len(tensors.ScaleShape) < 2 && !c.Dialect.Spec().declaresEveryEncoding {
		// One scale per tensor is unambiguous under any config.
		encodings = append(newFP8Encodings(perTensor), encodings...)
	}
	var candidates []Encoding
	for _, encoding := range encodings {
		if c.fitsTensors(encoding, tensors) {
			candidates = append(candidates, encoding)
		}
	}
	if len(candidates) == 0 {
		return unmatched.withError(PartScales, "%s %v does not fit the weight, %s %v, in %s",
			scales.DType, scales.Shape, codes.DType, codes.Shape, c.describeEncodings())
	}
	if len(candidates) > 1 {
		candidates = filterByTarget(candidates, module)
	}
	for _, other := range candidates[1:] {
		if !areEquivalent(candidates[0], other, int(tensors.CodeShape[0]), tensors.countColumns(other)) {
			return unmatched.withError(PartScales, "fits both %s and %s, and the config does not say which",
				Describe(candidates[0].Format), Describe(other.Format))
		}
	}
	return c.applyEncoding(candidates[0], tensors)
}

func (t *StoredTensors) countColumns(encoding Encoding) int {
	if encoding.Code == quant.E4M3 {
		return int(t.CodeShape[1])
	}
	return int(t.CodeShape[1]) * t.Codes.DType.Bits() / encoding.Code.Bits()
}

// areEquivalent reports whether two encodings decode a matrix of this size identically.
func areEquivalent(a, b Encoding, rowCount, columnCount int) bool {
	clampBlock := func(blockLength, length int) int {
		if blockLength == 0 {
			return length
		}
		return min(blockLength, length)
	}
	return a.Code == b.Code && clampBlock(a.Block.Rows, rowCount) == clampBlock(b.Block.Rows, rowCount) &&
		clampBlock(a.Block.Cols, columnCount) == clampBlock(b.Block.Cols, columnCount)
}

func (c *Config) fitsTensors(encoding Encoding, tensors *StoredTensors) bool {
	var codesFit bool
	switch dtype := tensors.Codes.DType; {
	case encoding.Packing.Bits > 0: // MatchQWeight handles those.
	case encoding.Packed:
		codesFit = dtype == tensorcodec.I32
	case encoding.Code == quant.E4M3:
		// bf16-cast stores FP8 codes in a wider float dtype.
		codesFit = ToFloatElem(dtype) != quant.None && dtype != tensorcodec.F8E8M0
	default:
		codesFit = dtype == tensorcodec.I8 || dtype == tensorcodec.U8 && encoding.Code == quant.E2M1
	}
	if !codesFit || c.getScaleElem(encoding, tensors) == quant.None || (tensors.GlobalScale != nil) != (encoding.Global != quant.NoGlobal) {
		return false
	}
	rank := len(tensors.ScaleShape)
	blockRowCount, blockColumnCount := encoding.Block.Grid(int(tensors.CodeShape[0]), tensors.countColumns(encoding))
	return rank != 3 && slices.Equal(tensors.ScaleShape, getScaleShape(blockRowCount, blockColumnCount, rank)) &&
		(rank >= 2 || encoding.Block == perTensor || encoding.Block == perRow && rank == 1)
}

func (c *Config) getScaleElem(encoding Encoding, tensors *StoredTensors) quant.Elem {
	// DeepSeek V4 and MXFP8 checkpoints may store E8M0 scales as U8.
	if tensors.Scales.DType == tensorcodec.U8 && (encoding.Scale == quant.E8M0 || c.Pow2) {
		return quant.E8M0
	}
	return ToFloatElem(tensors.Scales.DType)
}

func (c *Config) applyEncoding(encoding Encoding, tensors *StoredTensors) Match {
	match := Match{Encoding: encoding, ColumnCount: tensors.countColumns(encoding)}
	match.Scale = c.getScaleElem(encoding, tensors)
	if encoding.Code == quant.E4M3 {
		match.Code = ToFloatElem(tensors.Codes.DType)
	}
	if encoding.Asymmetric && tensors.ZeroPoints == nil {
		match = match.withError(PartCodes, "the config declares asymmetric codes, but weight_zero_point is missing")
	}
	if t := tensors.GlobalScale; t != nil && (t.Elements() != 1 && t.Elements() != int64(max(tensors.ExpertCount, 1)) || !IsWideFloat(t.DType)) {
		match = match.withError(PartGlobalScale, "must be one float per weight, not %s %v", t.DType, t.Shape)
	}
	if t := tensors.Shape; t != nil && (t.Elements() != 2 || t.DType != tensorcodec.I64 && t.DType != tensorcodec.I32) {
		match = match.withError(PartShape, "must be two integers, not %s %v", t.DType, t.Shape)
	}
	if t := tensors.ZeroPoints; t != nil && !match.fitsZeroPoints(tensors) {
		match = match.withError(PartZeroPoints, "%s %v are not zero points for %s", t.DType, t.Shape, Describe(match.Format))
	}
	return match.checkGroupIndex(tensors.GroupIndex)
}

func (m Match) fitsZeroPoints(tensors *StoredTensors) bool {
	zeroPoints := tensors.ZeroPoints
	blockRowCount, blockColumnCount := m.Block.Grid(int(tensors.CodeShape[0]), m.ColumnCount)
	switch {
	case m.Code != quant.Int8 && m.Code != quant.Int4:
		return false
	case m.Packed && zeroPoints.DType == tensorcodec.I32:
		codesPerWord := 32 / m.Code.Bits()
		return slices.Equal(zeroPoints.Shape, getScaleShape((blockRowCount+codesPerWord-1)/codesPerWord, blockColumnCount, 2))
	}
	return zeroPoints.DType == tensorcodec.I8 && slices.Equal(zeroPoints.Shape, tensors.Scales.Shape)
}

func (c *Config) describeEncodings() string {
	if !c.IsDeclared() {
		return "a checkpoint with no quantization_config to give the block size"
	}
	var names []string
	for _, encoding := range c.Encodings {
		names = append(names, encoding.describe())
	}
	return "any encoding that the config declares (" + strings.Join(slices.Compact(names), ", ") + ")"
}
