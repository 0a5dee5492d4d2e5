package plan

import (
	"fmt"
	"slices"
	"sync"

	"github.com/dustin/go-humanize/english"

	"qfs/internal/checkpoint"
	"qfs/internal/format"
	"qfs/internal/ggufmix"
	"qfs/internal/ggufmodel"
	"qfs/quant"
	"qfs/views/recipe"
)

// GGUFPlan is a GGUF recipe applied to a checkpoint. It is immutable and safe for concurrent use.
type GGUFPlan struct {
	Checkpoint *checkpoint.Checkpoint
	Model      *ggufmodel.Model
	Mix        *ggufmix.Mix
	// Tensors are indexed like the model's.
	Tensors    []GGUFTensor
	Importance Importance

	recipe    *recipe.Recipe
	notes     []string
	overrides typeOverrides
	getGroups func() [][]ggufPartIndex
}

// GGUFTensor is a tensor with its type.
type GGUFTensor struct {
	*ggufmodel.Tensor
	Type quant.Elem
	// Reason is empty if the mix chose Type.
	Reason string
}

// CountWeights returns the number of elements.
func (t *GGUFTensor) CountWeights() int64 {
	weightCount := int64(1)
	for _, length := range t.Dimensions {
		weightCount *= int64(length)
	}
	return weightCount
}

// Size returns the size in bytes, without padding.
func (t *GGUFTensor) Size() int64 { return int64(t.Type.Bytes(int(t.CountWeights()))) }

// BuildGGUF chooses the type of each tensor of model, which must describe c.
func BuildGGUF(c *checkpoint.Checkpoint, model *ggufmodel.Model, r *recipe.Recipe) (*GGUFPlan, error) {
	p := &GGUFPlan{Checkpoint: c, Model: model, Mix: ggufmix.Find(r.GGUF), recipe: r.Clone(), notes: slices.Clone(model.Notes)}
	if p.Mix == nil {
		return nil, fmt.Errorf("unknown GGUF mix %q", r.GGUF)
	}
	p.overrides = typeOverrides{p.recipe, compileMatchers(p.recipe)}
	p.getGroups = sync.OnceValue(func() [][]ggufPartIndex { return groupGGUFParts(model) })
	if err := p.overrides.checkPatterns(c, model); err != nil {
		return nil, err
	}
	fallbackCount := 0
	for i, mixType := range p.Mix.ChooseTypes(describeForMix(model, r)) {
		tensor, err := p.overrides.chooseType(model.Tensors[i], mixType)
		if err != nil {
			return nil, err
		}
		columnCount := tensor.Dimensions[0]
		if columnCount > format.MaxRowLength {
			return nil, tensor.Parts[0].Matrix.Errorf("rows of %d weights exceed the limit of %d", columnCount, format.MaxRowLength)
		}
		if fitted := ggufmix.FitType(tensor.Type, columnCount); fitted != tensor.Type {
			tensor.Type, tensor.Reason = fitted, fmt.Sprintf("%s needs rows of a multiple of %d", tensor.Type, tensor.Type.BlockLength())
			fallbackCount++
		}
		p.Tensors = append(p.Tensors, tensor)
	}
	if fallbackCount > 0 {
		p.notes = append(p.notes, fmt.Sprintf("a larger type is used for %s whose row length is no multiple of the block length, as in llama-quantize",
			english.Plural(fallbackCount, "tensor", "")))
	}
	return p, nil
}

func describeForMix(model *ggufmodel.Model, r *recipe.Recipe) *ggufmix.Model {
	names := make([]string, len(model.Tensors))
	for i, tensor := range model.Tensors {
		names[i] = tensor.Name
	}
	return &ggufmix.Model{
		Architecture: model.Architecture, TensorNames: names, HasImportanceMatrix: r.Imatrix() != recipe.Imatrix{},
		BlockCount: model.BlockCount, HeadCount: model.HeadCount, KVHeadCount: model.KVHeadCount, ExpertCount: model.ExpertCount,
	}
}

// Recipe returns the plan's own copy of the recipe, which the caller must not modify.
func (p *GGUFPlan) Recipe() *recipe.Recipe { return p.recipe }

// Notes returns what a user should know before loading the view.
func (p *GGUFPlan) Notes() []string { return slices.Clone(p.notes) }

// CountEligibleWeights returns the weights of the view's projections, and those that it quantizes.
func (p *GGUFPlan) CountEligibleWeights() (eligibleCount, quantizedCount int64) {
	for i := range p.Tensors {
		if tensor := &p.Tensors[i]; tensor.Parts[0].Module != nil && isEligible(tensor.Parts[0].Module) {
			if eligibleCount += tensor.CountWeights(); tensor.Type.IsGGMLBlock() {
				quantizedCount += tensor.CountWeights()
			}
		}
	}
	return eligibleCount, quantizedCount
}
