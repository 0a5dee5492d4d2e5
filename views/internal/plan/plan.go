// Package plan applies a recipe to a checkpoint's headers. The result is an
// immutable [Plan] with one [Decision] per module.
package plan

import (
	"iter"
	"slices"

	"qfs/internal/checkpoint"
	"qfs/internal/format"
	"qfs/views/recipe"
)

// Action is what a view does to one module.
type Action uint8

// The actions.
const (
	// ActionCopy leaves every tensor as the source stores it.
	ActionCopy Action = iota
	// ActionDecode writes BF16.
	ActionDecode
	// ActionEncode quantizes the decoded values.
	ActionEncode
	// ActionRepack copies the codes, and converts the scales to the target's name and dtype.
	ActionRepack
	// ActionAlreadyEncoded is a repack that would change no tensor.
	ActionAlreadyEncoded
)

// Decision is the plan for one module. It is comparable.
type Decision struct {
	Action Action
	// isForced means that the user chose the scheme, so no loader constraint overrides it.
	isForced bool
	// followsReference means that the reference, not a rule, supplied Target.
	followsReference bool
	// splitsStack means that an unquantized stack is written as one tensor per expert.
	splitsStack bool
	// Target is nil for ActionCopy and ActionDecode.
	Target *format.Target
	// pattern is the user's pattern that selected the module, or nil.
	pattern *recipe.Pattern
	// Reason says why the module is not quantized, or has no zero points.
	Reason string
}

// OutputTarget returns the target in which a module that is not copied is written.
func (d Decision) OutputTarget() *format.Target {
	if d.Target == nil {
		return format.GetBF16Target(d.splitsStack)
	}
	return d.Target
}

// Plan is a recipe applied to a checkpoint. It is immutable and safe for concurrent use.
type Plan struct {
	Importance Importance

	checkpoint *checkpoint.Checkpoint
	recipe     *recipe.Recipe
	matchers   recipeMatchers
	// reference is nil unless the recipe has one.
	reference *Reference
	// decisions is indexed like the checkpoint's modules.
	decisions []Decision
	groups    [][]*checkpoint.Module
	restacks  map[*checkpoint.Module]*Restack
	isOverlay bool
	dialect   format.Dialect
	notes     []string

	vllmShapeError string
}

// VLLMShapeError returns why vLLM cannot load a shape that the recipe or the source forces, or "".
func (p *Plan) VLLMShapeError() string { return p.vllmShapeError }

// Checkpoint returns the source.
func (p *Plan) Checkpoint() *checkpoint.Checkpoint { return p.checkpoint }

// Recipe returns the plan's own copy of the recipe, which the caller must not modify.
func (p *Plan) Recipe() *recipe.Recipe { return p.recipe }

// Reference returns the checkpoint that the plan imitates, or nil.
func (p *Plan) Reference() *Reference { return p.reference }

// IsOverlay reports whether some quantized tensors of the source are copied, so
// that its config is amended instead of replaced.
func (p *Plan) IsOverlay() bool { return p.isOverlay }

// Dialect returns the syntax of the view's quantization_config.
func (p *Plan) Dialect() format.Dialect { return p.dialect }

// Notes returns what a user should know before loading the view.
func (p *Plan) Notes() []string { return slices.Clone(p.notes) }

// GetDecision returns the decision for a module of the checkpoint.
func (p *Plan) GetDecision(m *checkpoint.Module) Decision { return p.decisions[m.Index] }

// IsQuantized reports whether the view stores a module as codes.
func (p *Plan) IsQuantized(m *checkpoint.Module) bool {
	decision := &p.decisions[m.Index]
	return decision.Target != nil || decision.Action == ActionCopy && m.IsQuantized()
}

// ListTargets returns one target per scheme and block size in use, in module order.
func (p *Plan) ListTargets() (targets []*format.Target) {
	for _, target := range p.iterateTargets() {
		if !slices.ContainsFunc(targets, target.SharesConfigWith) {
			targets = append(targets, target)
		}
	}
	return targets
}

// iterateTargets yields each module that has a target.
func (p *Plan) iterateTargets() iter.Seq2[*checkpoint.Module, *format.Target] {
	return func(yield func(*checkpoint.Module, *format.Target) bool) {
		for i := range p.decisions {
			if target := p.decisions[i].Target; target != nil && !yield(p.checkpoint.Modules[i], target) {
				return
			}
		}
	}
}
