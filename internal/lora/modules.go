package lora

import (
	"errors"
	"math"
	"slices"

	"qfs/internal/checkpoint"
	"qfs/internal/family"
	"qfs/internal/format"
)

func (m *merger) patchTargets(targets []*target) {
	var expertTargets []*target
	for _, t := range targets {
		switch modules := m.listSharingModules(t.name); {
		case modules == nil || t.depth > 0:
			expertTargets = append(expertTargets, t)
		case t.tensors[tokenRows] != nil:
			m.addError(m.patchTokenRows(t, modules))
		default:
			m.addError(m.patchModules(t, modules))
		}
	}
	m.patchExpertLayers(expertTargets)
}

// patchModules adapts one weight, which modules are the stored copies of.
func (m *merger) patchModules(t *target, modules []*checkpoint.Module) error {
	module, a, b := modules[0], t.tensors[factorA], t.tensors[factorB]
	// PEFT overrides fan_in_fan_out by the class of the layer, and so does the table.
	isInputMajor := module.Traits.Has(family.Conv1D) || m.config.isFanInFanOut && !module.IsListed
	if a == nil && b == nil {
		a, b, isInputMajor = t.tensors[embeddingFactorA], t.tensors[embeddingFactorB], true
	} else if t.tensors[embeddingFactorA] != nil || t.tensors[embeddingFactorB] != nil {
		return t.errorf("the module also has the factors of an embedding; remove one pair")
	}
	outputCount, inputCount := module.RowCount, module.ColumnCount
	if isInputMajor {
		outputCount, inputCount = inputCount, outputCount
	}
	patternName := t.name
	if m.config.isTargetParameter(t.name + ".weight") {
		patternName += ".weight"
	}
	rank, scale, err := m.getScaling(t, patternName)
	if err == nil {
		err = checkFactors(t, a, b, m.config.isDoRA, m.config.hasLoRABias)
	}
	if err != nil {
		return err
	}
	err = errors.Join(checkShape(a, module.Name, rank, inputCount), checkShape(b, module.Name, outputCount, rank),
		checkShape(t.tensors[magnitudes], module.Name, outputCount), checkShape(t.tensors[factorBias], module.Name, outputCount))
	if err != nil {
		return err
	}
	if m.tied != nil && module == m.tied.embedding {
		m.addNote("the head is tied to the embedding, so the adapter's factors for either change both, as in PEFT's merge but unlike in training")
	}
	rows, columns := newFactorB(b, rank, 0, 1, scale), newFactorA(a, rank, 0)
	if isInputMajor {
		rows, columns = columns, rows
	}
	for _, module := range modules {
		m.addPatch(module, &lowRankPatch{rows, columns, m.factors})
		if m.config.isDoRA {
			m.addPatch(module, &magnitudePatch{magnitudes: t.tensors[magnitudes], isPerColumn: isInputMajor})
		}
	}
	return m.patchBias(t, outputCount, scale)
}

func (m *merger) getScaling(t *target, patternName string) (rank int, scale float32, err error) {
	rank, ratio := m.config.getScaling(patternName)
	if math.Abs(ratio*m.scale) > math.MaxFloat32 {
		return 0, 0, t.errorf("the scale %g exceeds the range of float32; use a smaller one", ratio*m.scale)
	}
	return rank, float32(ratio * m.scale), nil
}

func (m *merger) addPatch(module *checkpoint.Module, patch checkpoint.Patch) {
	if module.Err != nil {
		m.addError(module.Err)
	} else if module.ColumnCount > format.MaxRowLength {
		m.addError(module.Codes.Errorf("rows of %d weights exceed the limit of %d", module.ColumnCount, format.MaxRowLength))
	}
	m.derivation.AddPatch(module.WeightName(), patch)
}

func (m *merger) patchBias(t *target, outputCount int, scale float32) error {
	update := t.tensors[factorBias]
	if update == nil {
		return nil
	}
	bias := m.findTensor(t.name + ".bias")
	if bias == nil || bias.Elements() != int64(outputCount) || !format.IsWideFloat(bias.DType) {
		return update.Errorf("the source has no bias of %d floats to add this to; load the adapter on a view of the base model", outputCount)
	}
	m.derivation.AddPatch(bias.Name, &biasPatch{update, scale})
	return nil
}

// checkFactors returns an error unless a target has exactly the tensors that the config implies.
func checkFactors(t *target, a, b *checkpoint.Tensor, isDoRA, hasBias bool) error {
	switch {
	case a == nil || b == nil:
		return t.errorf("the adapter lacks one of the two factors of %s; save it again", t.name)
	case isDoRA != (t.tensors[magnitudes] != nil):
		return t.errorf("the presence of lora_magnitude_vector contradicts use_dora, which is %t; restore the matching config", isDoRA)
	case hasBias != (t.tensors[factorBias] != nil):
		return t.errorf("the presence of lora_B.bias contradicts lora_bias, which is %t; restore the matching config", hasBias)
	}
	return nil
}

// checkShape accepts a nil tensor.
func checkShape(tensor *checkpoint.Tensor, weightName string, expected ...int) error {
	if tensor == nil || hasShape(tensor, expected...) {
		return nil
	}
	return tensor.Errorf("has shape %v, but %s of the source and the adapter's config imply %v; use the base model and the config that it was trained with",
		tensor.Shape, weightName, expected)
}

func hasShape(tensor *checkpoint.Tensor, shape ...int) bool {
	return slices.EqualFunc(tensor.Shape, shape, func(a int64, b int) bool { return a == int64(b) })
}
