package plan

import (
	"cmp"
	"fmt"

	"qfs/internal/checkpoint"
	"qfs/internal/family"
	"qfs/internal/format"
)

// minCoverage is the share of eligible weights below which a view gets a note.
const minCoverage = 0.8

// isEligible is false for modules such as embeddings and towers, which no view converts by default.
func isEligible(m *checkpoint.Module) bool { return m.Role.IsProjection() || m.Role == family.Unknown }

// CountEligibleWeights returns the weights of all projections, and those that the view quantizes.
func (p *Plan) CountEligibleWeights() (eligibleCount, quantizedCount int64) {
	for _, m := range p.checkpoint.Modules {
		if isEligible(m) {
			if eligibleCount += m.WeightCount(); p.IsQuantized(m) {
				quantizedCount += m.WeightCount()
			}
		}
	}
	for _, stack := range p.checkpoint.UnknownStacks {
		eligibleCount += stack.Elements()
	}
	return eligibleCount, quantizedCount
}

// noteLowCoverage ignores the modules that the recipe itself leaves unquantized.
func (b *builder) noteLowCoverage() {
	if !b.recipe.Quantizes() || b.recipe.CopiesUnselected() || b.reference != nil {
		return
	}
	var eligibleCount, quantizedCount int64
	weightCounts, mainReason := map[string]int64{}, ""
	for i, m := range b.checkpoint.Modules {
		switch decision := &b.decisions[i]; {
		case !isEligible(m):
		case decision.Target != nil:
			eligibleCount, quantizedCount = eligibleCount+m.WeightCount(), quantizedCount+m.WeightCount()
		case decision.pattern == nil && decision.Reason != reasonNoRule:
			eligibleCount += m.WeightCount()
			if weightCounts[decision.Reason] += m.WeightCount(); weightCounts[decision.Reason] > weightCounts[mainReason] {
				mainReason = decision.Reason
			}
		}
	}
	if float64(quantizedCount) >= minCoverage*float64(eligibleCount) {
		return
	}
	b.remedies[reasonSourceUnquantized] = "to convert them too, export the bf16 view and convert that"
	b.remedies[family.Unknown.String()] = "a recipe rule with a match converts them"
	b.addNote("only %d%% of the eligible weights convert (%s); %s", 100*quantizedCount/eligibleCount, mainReason,
		cmp.Or(b.remedies[mainReason], "no setting converts them safely; qfs plan lists them"))
}

// suggestBlock returns a flag under which the shape of m would fit.
func suggestBlock(m *checkpoint.Module, target *format.Target) string {
	if spec := target.Scheme.Spec(); spec.ValidateBlock != nil && target.Block.Rows == 1 {
		for _, width := range []int{64, 32} {
			if width < target.Block.Cols && m.ColumnCount%width == 0 {
				return fmt.Sprintf("add --block 1x%d to convert them", width)
			}
		}
	}
	return "use --view fp8-dynamic or int8, which accept any shape"
}
