package format

import (
	"qfs/internal/family"
	"qfs/quant"
	"qfs/tensorcodec"
)

// bf16Scheme writes unquantized weights. It is not registered, since no config describes it.
type bf16Scheme struct {
	blockScheme
	splitsStacks bool
}

var bf16Target, splitBF16Target = newBF16Target(false), newBF16Target(true)

func newBF16Target(splitsStacks bool) *Target {
	spec := Spec{Name: "bf16", Encoder: quant.Encoder{Format: quant.Format{Code: quant.BF16}}}
	return new(newDefaultTarget(&bf16Scheme{blockScheme{spec: spec}, splitsStacks}))
}

// GetBF16Target returns the shared target of unquantized weights. If splitsStacks,
// it writes one tensor per expert and projection.
func GetBF16Target(splitsStacks bool) *Target {
	if splitsStacks {
		return splitBF16Target
	}
	return bf16Target
}

func (s *bf16Scheme) CanStack(*Target, family.QuantizedForm) bool { return !s.splitsStacks }

func (*bf16Scheme) ListTensors(dst []Tensor, _ *Target, shape Shape) []Tensor {
	suffix := weightName
	if shape.ExpertCount > 0 {
		suffix = ""
	}
	return append(dst, shape.newTensor(PartCodes, suffix, tensorcodec.BF16, int64(shape.RowCount), int64(shape.ColumnCount)))
}
