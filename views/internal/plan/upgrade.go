package plan

import (
	"cmp"
	"slices"

	"qfs/internal/checkpoint"
	"qfs/internal/ggufmodel"
	"qfs/quant"
	"qfs/views/recipe"
)

// Weight is a matrix with the encoder that a view gives it.
type Weight struct {
	Module  *checkpoint.Module
	Matrix  checkpoint.Matrix
	Encoder quant.Encoder
	// IsUpgradable means that the view rounds its values, and that no rule's pattern chose the encoder.
	IsUpgradable bool
}

// GetSelector returns the name by which a rule selects the weight, with all experts of its layer.
func (w Weight) GetSelector() string { return cmp.Or(w.Module.Experts, w.Module.Name) }

// CountGroups returns the number of groups of weights that must have the same scheme.
func (p *Plan) CountGroups() int { return len(p.groups) }

// ListGroupWeights returns the same modules in every plan of a checkpoint. The Encoder of a
// weight that is not quantized is that of the model's dtype.
func (p *Plan) ListGroupWeights(groupIndex int) (weights []Weight) {
	for _, m := range p.groups[groupIndex] {
		weight := Weight{Module: m, Matrix: p.Importance.GetMatrix(m), Encoder: quant.NewGGMLEncoder(getUnquantizedType(ggufmodel.Part{Module: m}))}
		if decision := p.GetDecision(m); decision.Target != nil {
			hasRulePattern := decision.pattern != findPattern(p.matchers.only, getModuleNames(m))
			weight.Encoder, weight.IsUpgradable = decision.Target.Encoder, !hasRulePattern && !keepsCodes(m, decision)
		}
		weights = append(weights, weight)
	}
	return weights
}

// keepsCodes reports whether the view stores the source's codes of m, with at most other
// scales. Any other scheme would round the values again.
func keepsCodes(m *checkpoint.Module, decision Decision) bool {
	stored, isStored := m.Matrix.StoredFormat()
	// A target with a global scale has ActionEncode, because its repack is decided at read time.
	return decision.Action != ActionEncode || isStored && decision.Target.Global != quant.NoGlobal && stored.Code == decision.Target.Code
}

// ListUpgradeSchemes returns the schemes, by increasing size, that can replace an encoder.
func (*Plan) ListUpgradeSchemes(encoder quant.Encoder) []string {
	if encoder.Code.Bits() >= 8 {
		return []string{recipe.SchemeKeep}
	}
	// The weights of int8 are more precise, but its activations make the model worse than FP8's do.
	return []string{"fp8-dynamic", recipe.SchemeKeep}
}

type ggufPartIndex struct{ tensor, part int }

// groupGGUFParts joins the parts that one name selects.
func groupGGUFParts(model *ggufmodel.Model) (groups [][]ggufPartIndex) {
	groupIndexes := map[string]int{}
	for tensorIndex, tensor := range model.Tensors {
		if tensor.IsF32 || slices.ContainsFunc(tensor.Parts, func(part ggufmodel.Part) bool { return part.Module == nil }) {
			continue
		}
		for partIndex, part := range tensor.Parts {
			name := Weight{Module: part.Module}.GetSelector()
			if _, ok := groupIndexes[name]; !ok {
				groupIndexes[name], groups = len(groups), append(groups, nil)
			}
			groups[groupIndexes[name]] = append(groups[groupIndexes[name]], ggufPartIndex{tensorIndex, partIndex})
		}
	}
	return groups
}

// CountGroups is like [Plan.CountGroups].
func (p *GGUFPlan) CountGroups() int { return len(p.getGroups()) }

// ListGroupWeights is like [Plan.ListGroupWeights].
func (p *GGUFPlan) ListGroupWeights(groupIndex int) (weights []Weight) {
	for _, index := range p.getGroups()[groupIndex] {
		tensor := &p.Tensors[index.tensor]
		part := tensor.Parts[index.part]
		override, _ := p.overrides.findOverride(part)
		isUpgradable := override == quant.None && tensor.Type.IsGGMLBlock() && !tensor.IsMXFP4
		weights = append(weights, Weight{part.Module, part.Matrix, quant.NewGGMLEncoder(tensor.Type), isUpgradable})
	}
	return weights
}

// ListUpgradeSchemes is like [Plan.ListUpgradeSchemes], but can include smaller schemes.
func (*GGUFPlan) ListUpgradeSchemes(quant.Encoder) []string {
	return []string{"q5_k", "q6_k", "q8_0", recipe.SchemeKeep}
}
