package format

import (
	"fmt"

	"qfs/internal/family"
	"qfs/quant"
	"qfs/tensorcodec"
)

// blockScheme implements the schemes that store one tensor of codes and one of
// block scales. A scheme with another layout embeds it and overrides methods.
type blockScheme struct {
	spec Spec
	// matches implements MatchesEncoding. If it is nil, no encoding matches.
	matches func(Encoding, *DialectSpec) bool
}

func (s *blockScheme) Spec() *Spec { return &s.spec }

func (s *blockScheme) CheckShape(target *Target, columnCount int) error {
	if target.Code.Bits() != 4 {
		return nil
	}
	return checkGroupSizes(columnCount, max(target.Block.Cols, 1), target.CodesDType.Bits()/4)
}

func checkGroupSizes(columnCount int, groupSizes ...int) error {
	for _, groupSize := range groupSizes {
		if columnCount%groupSize != 0 {
			return fmt.Errorf("%d columns do not divide into groups of %d", columnCount, groupSize)
		}
	}
	return nil
}

func (s *blockScheme) CanStack(*Target, family.QuantizedForm) bool { return false }

func (s *blockScheme) ListTensors(dst []Tensor, target *Target, shape Shape) []Tensor {
	codesName, scalesName := target.CodesName, target.ScalesName
	if shape.ExpertCount > 0 {
		codesName, scalesName = "", stackScalesSuffix
	}
	storedColumnCount := shape.ColumnCount * target.Code.Bits() / target.CodesDType.Bits()
	dst = append(dst, shape.newTensor(PartCodes, codesName, target.CodesDType, int64(shape.RowCount), int64(storedColumnCount)))
	if target.GlobalScaleName != "" {
		dst = append(dst, shape.newTensor(PartGlobalScale, target.GlobalScaleName, tensorcodec.F32, 1))
	}
	dst = append(dst, newScalesTensor(target, shape, scalesName))
	if target.ShapeName != "" {
		dst = append(dst, shape.newTensor(PartShape, target.ShapeName, tensorcodec.I64, 2))
	}
	if target.HasZeroPoints() {
		dst = append(dst, newZeroPointsTensor(target, shape))
	}
	return dst
}

func newScalesTensor(target *Target, shape Shape, suffix string) Tensor {
	dtype := toDType(target.Scale)
	if target.Scale == quant.E8M0 && !target.TypedE8M0 {
		dtype = tensorcodec.U8
	}
	blockRowCount, blockColumnCount := target.Block.Grid(shape.RowCount, shape.ColumnCount)
	return shape.newTensor(PartScales, suffix, dtype, getScaleShape(blockRowCount, blockColumnCount, target.ScaleRank)...)
}

func (s *blockScheme) EncodeTile(dst, src *quant.Band, encoder quant.Encoder, tensorMaxAbs float32) error {
	return quant.Convert(dst, src, encoder, tensorMaxAbs)
}

func (s *blockScheme) MatchesEncoding(encoding Encoding, dialect *DialectSpec) bool {
	return s.matches != nil && encoding.Code == s.spec.Encoder.Code && encoding.Global == s.spec.Encoder.Global && s.matches(encoding, dialect)
}

func matchBlock(block quant.Block) func(Encoding, *DialectSpec) bool {
	return func(encoding Encoding, _ *DialectSpec) bool { return encoding.Block == block }
}
