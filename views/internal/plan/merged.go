package plan

import (
	"slices"

	"qfs/internal/checkpoint"
	"qfs/views/recipe"
)

// decodeMergedGroups decodes a whole group if it would be copied, and an adapter changes a
// quantized module of it. Loaders cannot fuse a decoded module with one that is still quantized.
func (b *builder) decodeMergedGroups() error {
	isDecodedForMerge := func(m *checkpoint.Module) bool {
		return m.IsPatched() && m.IsQuantized() && b.GetDecision(m).Action == ActionDecode
	}
	for _, group := range b.structure.groups {
		index := slices.IndexFunc(group, isDecodedForMerge)
		if index < 0 {
			continue
		}
		if b.recipe.Cast == recipe.CastFP8 {
			return group[index].Codes.Errorf("an adapter changes this weight, so it has no stored codes to cast; use the view bf16")
		}
		for _, m := range group {
			if decision := &b.decisions[m.Index]; decision.Action == ActionCopy && m.IsQuantized() {
				decision.Action, decision.Reason = ActionDecode, "fused with a module that an adapter changes"
			}
		}
	}
	return nil
}
