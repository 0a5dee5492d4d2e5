package plan

import (
	"slices"

	"qfs/internal/checkpoint"
	"qfs/internal/format"
	"qfs/quant"
)

// findRepacks finds the modules whose stored codes are valid in their target.
// Formats with a global scale are decided at read time, since that depends on values.
func (b *builder) findRepacks() {
	type variantKey struct {
		target *format.Target
		scale  quant.Elem
	}
	variants := map[variantKey]*format.Target{}
	var tensors []format.Tensor
	for m, target := range b.iterateTargets() {
		if target.Global != quant.NoGlobal || !canCopyCodes(m, target) || target.HasPow2Scales() && !b.hasStoredPow2Scales(m) {
			continue
		}
		decision := &b.decisions[m.Index]
		// Narrowing a scale would change the values, and loaders read any float dtype.
		if target.Scale != m.Scale && target.Scale.Bits() == 16 && m.Scale.Bits() >= 16 && !target.HasExplicitScale {
			key := variantKey{target, m.Scale}
			if variants[key] == nil {
				variants[key] = new(*target)
				variants[key].Scale = m.Scale
			}
			decision.Target = variants[key]
		}
		decision.Action = ActionRepack
		if tensors = ListOutputTensors(tensors[:0], m, decision.Target); storesTensors(m, decision.Target, tensors) {
			decision.Action = ActionAlreadyEncoded
		}
	}
}

func canCopyCodes(m *checkpoint.Module, target *format.Target) bool {
	if target.HasZeroPoints() {
		return checkpoint.CanCopyAsymmetricCodes(m.Matrix, target.Format)
	}
	return checkpoint.CanCopyCodes(GetOutputMatrix(m, target), target.Format)
}

func (p *Plan) hasStoredPow2Scales(m *checkpoint.Module) bool {
	return m.Scale == quant.E8M0 || p.checkpoint.Quantization.Pow2
}

// storesTensors reports whether the source stores m as exactly these tensors of target.
func storesTensors(m *checkpoint.Module, target *format.Target, tensors []format.Tensor) bool {
	if m.Stack != nil && !StaysStacked(m.Stack, target) {
		return false
	}
	for _, expected := range tensors {
		stored := m.GetTensor(expected.Part)
		if stored == nil || stored.Name != GetOutputName(m, target, expected) || stored.DType != expected.DType || !slices.Equal(stored.Shape, expected.Shape) {
			return false
		}
	}
	return (m.Shape != nil) == (target.ShapeName != "")
}
