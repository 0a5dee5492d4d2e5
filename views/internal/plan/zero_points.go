package plan

import (
	"slices"

	"qfs/internal/checkpoint"
	"qfs/internal/format"
	"qfs/views/internal/compat"
)

// dropZeroPoints makes a fused group symmetric if a loader needs that, or if its source
// is symmetric and can be copied.
func (b *builder) dropZeroPoints() error {
	if !slices.ContainsFunc(b.ruleTargets, hasOptionalZeroPoints) {
		return nil
	}
	for _, group := range b.structure.groups {
		reason := b.explainSymmetric(group)
		var original, symmetric *format.Target
		for _, m := range group {
			if decision := &b.decisions[m.Index]; reason != "" && hasOptionalZeroPoints(decision.Target) {
				if decision.Target != original {
					original, symmetric = decision.Target, b.internTarget(decision.Target.WithoutZeroPoints())
				}
				decision.Target, decision.Reason = symmetric, "symmetric: "+reason
			}
		}
	}
	return nil
}

// matchRecipeConfig fixes a rule's tensor layout if the recipe's own config describes the
// encodings. Such a config cannot declare the zero points and block sizes that a plan would choose.
func (b *builder) matchRecipeConfig(target *format.Target) {
	if !b.recipe.SuppliesConfig() && b.recipe.QuantizationPatch()["config_groups"] == nil {
		return
	}
	if target.AllowsNarrowerBlock = false; hasOptionalZeroPoints(target) {
		*target = target.WithoutZeroPoints()
	}
}

func hasOptionalZeroPoints(target *format.Target) bool {
	return target != nil && target.HasZeroPoints() && !target.RequiresZeroPoints
}

// explainSymmetric returns "" if the group can have zero points.
func (b *builder) explainSymmetric(group []*checkpoint.Module) string {
	reason := "as in the source"
	for _, m := range group {
		target := b.decisions[m.Index].Target
		if !hasOptionalZeroPoints(target) {
			continue
		}
		if loaderReason := compat.ExplainSymmetric(m, target, b.structure.attention, b.recipe.TP); loaderReason != "" {
			return loaderReason
		}
		if !checkpoint.CanCopyCodes(m.Matrix, target.Format) {
			reason = ""
		}
	}
	return reason
}

// hasZeroPoints reports whether the view stores a module with zero points.
func (p *Plan) hasZeroPoints(m *checkpoint.Module) bool {
	if target := p.decisions[m.Index].Target; target != nil {
		return target.HasZeroPoints()
	}
	return p.IsQuantized(m) && m.Asymmetric
}
