package plan

import (
	"cmp"
	"fmt"
	"slices"

	"qfs/internal/family"
	"qfs/internal/format"
	"qfs/views/internal/compat"
	"qfs/views/recipe"
)

// builder has the only methods that modify a plan.
type builder struct {
	Plan
	structure *Structure
	// ruleTargets is indexed like the recipe's rules, with nil for those that do not quantize.
	ruleTargets []*format.Target
	// derivedTargets interns the targets that come from the reference, or are variants of a rule's.
	derivedTargets map[format.Target]*format.Target
	// remedies says, for a Decision.Reason, how to convert such modules.
	remedies map[string]string
}

// Build applies a recipe to a checkpoint. reference is nil unless the recipe has one.
func Build(structure *Structure, r *recipe.Recipe, reference *Reference) (*Plan, error) {
	c := structure.checkpoint
	r = r.Clone()
	b := &builder{
		Plan:      Plan{checkpoint: c, recipe: r, matchers: compileMatchers(r), reference: reference, groups: structure.groups, decisions: make([]Decision, len(c.Modules))},
		structure: structure, derivedTargets: map[format.Target]*format.Target{}, remedies: map[string]string{},
	}
	for _, step := range []func() error{
		b.resolveRules, b.checkRecipe, b.decideModules, b.decodeMergedGroups, b.checkRecognized, b.narrowBlocks, b.dropZeroPoints,
		b.unifyFusedGroups, b.applyShapeConstraints, b.checkDecisions,
	} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	b.isOverlay = b.detectOverlay()
	b.dialect = b.chooseDialect()
	b.adaptTargetsToDialect()
	b.findRepacks()
	b.findRestacks()
	b.noteLowCoverage()
	return new(b.Plan), nil
}

func (b *builder) addNote(template string, args ...any) {
	if note := fmt.Sprintf(template, args...); !slices.Contains(b.notes, note) {
		b.notes = append(b.notes, note)
	}
}

func (b *builder) internTarget(target format.Target) *format.Target {
	if b.derivedTargets[target] == nil {
		b.derivedTargets[target] = new(target)
	}
	return b.derivedTargets[target]
}

func (b *builder) resolveRules() error {
	for _, rule := range b.recipe.Rules {
		target, err := rule.ResolveTarget()
		if err != nil {
			return err
		}
		if target != nil {
			target.Scale = cmp.Or(target.Scale, format.ToFloatElem(b.checkpoint.DType))
			b.matchRecipeConfig(target)
		}
		b.ruleTargets = append(b.ruleTargets, target)
	}
	return nil
}

func (b *builder) detectOverlay() bool {
	for i, m := range b.checkpoint.Modules {
		if b.decisions[i].Action == ActionCopy && m.IsQuantized() {
			return true
		}
	}
	return b.recipe.CopiesUnselected() && b.checkpoint.CheckDecodable() != nil
}

func (b *builder) chooseDialect() format.Dialect {
	if base := b.BaseCheckpoint(); base != nil {
		return base.Quantization.Dialect
	}
	requirements := format.Requirements{Targets: b.ListTargets(), IsCustom: b.recipe.SuppliesConfig()}
	for m := range b.iterateTargets() {
		requirements.HasBlockStacks = requirements.HasBlockStacks || m.Stack != nil && m.Stack.Layout.Quantized == family.MXFP4Blocks
		requirements.NeedsInPlaceQuantization = requirements.NeedsInPlaceQuantization || compat.NeedsInPlaceQuantization(m, b.checkpoint.Architecture)
	}
	return format.ChooseDialect(requirements)
}

func (b *builder) adaptTargetsToDialect() {
	for _, target := range b.ruleTargets {
		if target != nil {
			target.ScalesName = cmp.Or(b.dialect.Spec().ScalesName, target.ScalesName)
			target.Pow2 = target.Pow2 || b.isOverlay && b.checkpoint.Quantization.RequiresPow2Scales(target)
		}
	}
}
