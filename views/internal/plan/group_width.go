package plan

import (
	"slices"

	"qfs/internal/checkpoint"
	"qfs/internal/family"
	"qfs/internal/format"
	"qfs/quant"
	"qfs/views/internal/compat"
)

// narrowBlocks gives each fused group the widest block that fits it, where the recipe
// leaves that open. A group that no block fits keeps its target.
func (b *builder) narrowBlocks() error {
	if !slices.ContainsFunc(b.ruleTargets, allowsNarrowerBlock) {
		return nil
	}
	isExcluded := b.findNarrowingExclusions()
	// transformers assumes one scheme for the routed experts of all layers.
	var experts []*checkpoint.Module
	for m, target := range b.iterateTargets() {
		if m.Role == family.RoutedExpert && allowsNarrowerBlock(target) {
			experts = append(experts, m)
		}
	}
	expertWidth := b.chooseGroupWidth(experts, 0, isExcluded)
	for _, group := range b.structure.groups {
		width := expertWidth
		switch group[0].Role {
		case family.RoutedExpert:
		case family.SharedExpert:
			width = b.chooseGroupWidth(group, expertWidth, isExcluded)
		default:
			width = b.chooseGroupWidth(group, 0, isExcluded)
		}
		for _, m := range group {
			if decision := &b.decisions[m.Index]; width > 0 && allowsNarrowerBlock(decision.Target) && width != decision.Target.Block.Cols {
				decision.Target = b.internTarget(withWidth(decision.Target, width))
			}
		}
	}
	return nil
}

func allowsNarrowerBlock(target *format.Target) bool {
	return target != nil && target.AllowsNarrowerBlock
}

func withWidth(target *format.Target, width int) format.Target {
	narrowed := *target
	narrowed.Block = quant.Block{Rows: 1, Cols: width}
	return narrowed
}

// chooseGroupWidth returns the width of the modules' stored codes, which are then copied,
// or else the widest that fits, or 0 if none does. A maxWidth of 0 is no limit.
func (b *builder) chooseGroupWidth(modules []*checkpoint.Module, maxWidth int, isExcluded func(*checkpoint.Module) bool) int {
	if len(modules) == 0 || slices.ContainsFunc(modules, func(m *checkpoint.Module) bool { return !allowsNarrowerBlock(b.decisions[m.Index].Target) }) {
		return 0
	}
	decision := b.decisions[modules[0].Index]
	widths := decision.Target.Scheme.Spec().GroupWidths
	if stored := modules[0].Block; slices.Contains(widths, stored.Cols) && b.fitsWidth(modules, stored.Cols) && !slices.ContainsFunc(modules, func(m *checkpoint.Module) bool {
		return m.Code != decision.Target.Code || m.Block != quant.Block{Rows: 1, Cols: stored.Cols}
	}) {
		return stored.Cols
	}
	if !decision.isForced && (!compat.FitsCPUKernel(modules) || slices.ContainsFunc(modules, isExcluded)) {
		widths = widths[:1]
	}
	for _, width := range widths {
		if (maxWidth == 0 || width <= maxWidth) && b.fitsWidth(modules, width) {
			return width
		}
	}
	return 0
}

func (b *builder) fitsWidth(modules []*checkpoint.Module, width int) bool {
	target := new(withWidth(b.decisions[modules[0].Index].Target, width).WithoutZeroPoints())
	return !slices.ContainsFunc(modules, func(m *checkpoint.Module) bool {
		return m.ColumnCount%width != 0 || compat.CheckShapeConstraints(m, target, b.structure.attention, max(b.recipe.TP, 1)).Reason != ""
	})
}

// findNarrowingExclusions returns a predicate for the modules that must stay unquantized,
// because transformers loads the view without them and not with them.
func (b *builder) findNarrowingExclusions() func(*checkpoint.Module) bool {
	mergesUnpacked := slices.ContainsFunc(b.checkpoint.Modules, func(m *checkpoint.Module) bool {
		return m.Traits.Has(family.Merged|family.Collected) && !allowsNarrowerBlock(b.decisions[m.Index].Target)
	})
	breaksTransformers := func(m *checkpoint.Module) bool {
		return compat.PackingBreaksTransformers(m, b.checkpoint.Architecture, mergesUnpacked)
	}
	isLoadable := false
	for _, group := range b.structure.groups {
		target := b.decisions[group[0].Index].Target
		if target == nil || allowsNarrowerBlock(target) && !b.fitsWidth(group, target.Block.Cols) {
			continue
		}
		if isLoadable = !allowsNarrowerBlock(target) || !slices.ContainsFunc(group, breaksTransformers); !isLoadable {
			break
		}
	}
	return func(m *checkpoint.Module) bool { return isLoadable && breaksTransformers(m) }
}
