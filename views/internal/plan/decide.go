package plan

import (
	"cmp"

	"qfs/internal/checkpoint"
	"qfs/internal/family"
	"qfs/quant"
	"qfs/views/internal/compat"
	"qfs/views/recipe"
)

func (b *builder) decideModules() (err error) {
	for i, m := range b.checkpoint.Modules {
		if b.decisions[i], err = b.decideModule(m); err != nil {
			return err
		}
	}
	b.chooseBlockWidths()
	return nil
}

// decideCopy copies a module, unless its values differ from those of the source's tensors.
func decideCopy(m *checkpoint.Module, pattern *recipe.Pattern, reason string) Decision {
	decision := Decision{Action: ActionCopy, pattern: pattern, Reason: reason}
	// An unquantized tensor with patches is computed in its own dtype, which BF16 could narrow.
	if _, isStored := m.Matrix.StoredFormat(); !isStored && (m.IsQuantized() || !m.IsPatched()) {
		decision.Action = ActionDecode
	}
	return decision
}

func decideUnquantized(m *checkpoint.Module, pattern *recipe.Pattern, reason string) Decision {
	if m.IsQuantized() {
		return Decision{Action: ActionDecode, pattern: pattern, Reason: reason}
	}
	return decideCopy(m, pattern, reason)
}

// decideModule applies the first rule that selects the module.
func (b *builder) decideModule(m *checkpoint.Module) (Decision, error) {
	r := b.recipe
	if r.Cast == recipe.CastFP8 {
		return decideCopy(m, nil, "a cast applies no scale"), nil
	}
	names := getModuleNames(m)
	if pattern := findPattern(b.matchers.keep, names); pattern != nil {
		return decideUnquantized(m, pattern, "kept on request"), nil
	}
	onlyPattern := findPattern(b.matchers.only, names)
	if r.Only != nil && onlyPattern == nil {
		return decideCopy(m, nil, "not selected"), nil
	}
	ineligibleReason := b.explainIneligibility(m)
	for index := range r.Rules {
		rule := &r.Rules[index]
		pattern := findPattern(b.matchers.rules[index], names)
		if rule.Match != nil && pattern == nil || rule.Role != "" && (!rule.Role.Includes(m.Role) || ineligibleReason != "" && onlyPattern == nil) {
			continue
		}
		pattern = cmp.Or(pattern, onlyPattern)
		switch rule.Scheme {
		case recipe.SchemeKeep:
			return decideUnquantized(m, pattern, "kept by a rule"), nil
		case recipe.SchemeSource:
			return decideCopy(m, pattern, "copied by a rule"), nil
		case recipe.SchemeBF16:
			decision := decideUnquantized(m, pattern, "BF16 by a rule")
			if m.Code != quant.BF16 {
				decision.Action = ActionDecode
			}
			return decision, nil
		}
		return Decision{Action: ActionEncode, Target: b.ruleTargets[index], pattern: pattern, isForced: rule.Role == "" || onlyPattern != nil}, nil
	}
	switch {
	case b.reference != nil:
		return b.decideByReference(m, onlyPattern)
	case !r.Quantizes():
		return decideUnquantized(m, onlyPattern, "the view is unquantized"), nil
	}
	return decideUnquantized(m, onlyPattern, cmp.Or(ineligibleReason, reasonNoRule)), nil
}

const (
	reasonNoRule            = "no rule selects it"
	reasonSourceUnquantized = "unquantized in the source"
)

// explainIneligibility returns "" for the modules that a role selects by default.
func (b *builder) explainIneligibility(m *checkpoint.Module) string {
	// A publisher may quantize more than projections, but vLLM has no FP8 head or embedding.
	isSelected := m.Role.IsProjection() || m.IsQuantized() && m.Role != family.Head && m.Role != family.Embedding
	switch s := b.structure; {
	case !isSelected:
		return m.Role.String()
	case s.isQuantized && !m.IsQuantized():
		return reasonSourceUnquantized
	case s.stackForm == family.MXFP4Blocks && m.Stack == nil && !m.IsQuantized():
		return "this family quantizes only its experts"
	}
	return compat.ExplainUnquantizable(m, b.checkpoint.Architecture)
}

// chooseBlockWidths gives each target without a block size the widest one that
// divides the rows of all its modules.
func (b *builder) chooseBlockWidths() {
	for _, target := range b.ruleTargets {
		if target == nil || target.Scheme.Spec().BlockWidths == nil {
			continue
		}
		spec := target.Scheme.Spec()
		widths := spec.BlockWidths
		for m, moduleTarget := range b.iterateTargets() {
			for moduleTarget == target && len(widths) > 1 && m.ColumnCount%widths[0] != 0 {
				widths = widths[1:]
			}
		}
		target.Block = cmp.Or(target.Block, quant.Block{Rows: 1, Cols: widths[0]})
		if spec.UnusedNote != "" {
			b.noteUnusedScheme(spec)
		}
	}
}
