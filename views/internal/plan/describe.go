package plan

import (
	"slices"

	"qfs/internal/checkpoint"
	"qfs/internal/family"
	"qfs/internal/format"
	"qfs/views/recipe"
)

// BaseCheckpoint returns the checkpoint whose quantization_config the view amends,
// or nil if the view gets a new one.
func (p *Plan) BaseCheckpoint() *checkpoint.Checkpoint {
	switch {
	case p.isOverlay:
		return p.checkpoint
	case p.reference != nil:
		return p.reference.checkpoint
	}
	return nil
}

// PreservesEncodings reports whether the source's quantization_config describes the view unchanged.
func (p *Plan) PreservesEncodings() bool {
	return p.recipe.Cast == recipe.CastFP8 ||
		p.isOverlay && !slices.ContainsFunc(p.decisions, func(d Decision) bool { return d.Action != ActionCopy })
}

// DropsTensor reports whether a tensor is omitted together with the source's quantization_config.
func (p *Plan) DropsTensor(t *checkpoint.Tensor) bool {
	return t.IsCalibrationState && !p.isOverlay && p.recipe.Cast != recipe.CastFP8
}

// DescribeModel returns what the view's config must describe.
func (p *Plan) DescribeModel() *format.Model {
	c := p.checkpoint
	model := &format.Model{Architecture: c.Architecture, Modules: make([]format.Module, len(c.Modules)), RequestsPow2: p.recipe.Scale == format.ScalePow2}
	model.FollowsReference = p.reference != nil && !p.isOverlay
	for i, m := range c.Modules {
		decision := &p.decisions[i]
		module := format.Module{
			Name: m.Name, Class: &m.Class, Target: decision.Target, IsQuantized: p.IsQuantized(m), IsStacked: m.Stack != nil,
			Format: p.getOutputFormat(m), HasPow2Scales: p.hasStoredPow2Scales(m), DiffersFromBase: p.differsFromBaseConfig(m),
		}
		if decision.Action == ActionEncode {
			module.HasPow2Scales = decision.Target.HasPow2Scales()
		}
		model.Modules[i] = module
	}
	classifier := c.Architecture.NewClassifier()
	for _, stack := range c.UnknownStacks {
		// vLLM names the layer "experts", whatever its tensors are called.
		experts := family.NewUnknownLayout(stack.Name).GetExpertsName(stack.Name)
		class := classifier.Classify(experts + ".0.down_proj")
		class.Experts = experts
		model.UnknownStacks = append(model.UnknownStacks, format.Module{Name: experts, Class: &class})
	}
	return model
}

func (p *Plan) differsFromBaseConfig(m *checkpoint.Module) bool {
	switch decision := &p.decisions[m.Index]; {
	case p.isOverlay:
		return decision.Action != ActionCopy && (decision.Target != nil || m.IsQuantized())
	case p.reference == nil:
		return false
	case decision.Target != nil:
		return !decision.followsReference
	}
	return p.reference.quantizes(m)
}
