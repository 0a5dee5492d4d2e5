package plan

import (
	"qfs/internal/checkpoint"
	"qfs/internal/family"
	"qfs/internal/format"
	"qfs/quant"
	"qfs/tensorcodec"
	"qfs/views/recipe"
)

// CastsTensor reports whether a tensor that would otherwise be copied is cast to BF16.
func (p *Plan) CastsTensor(t *checkpoint.Tensor) bool {
	switch p.recipe.Cast {
	case recipe.CastFP8:
		if format.ToFloatElem(t.DType).Bits() != 8 {
			return false
		}
	case recipe.CastModel:
		if !p.CastsModel() || t.ModelDType() != p.checkpoint.DType || family.IsRoutingBias(t.Name) || t.Storage() != nil && t.Storage().IsQuantized() {
			return false
		}
	default:
		return false
	}
	return p.selectsTensor(t)
}

// selectsTensor reports whether the recipe's patterns allow a tensor to change.
func (p *Plan) selectsTensor(t *checkpoint.Tensor) bool {
	return !p.keepsTensor(t) && (p.recipe.Only == nil || findPattern(p.matchers.only, getTensorNames(t)) != nil)
}

// CastsModel reports whether tensors of the model's dtype are cast to BF16.
func (p *Plan) CastsModel() bool {
	return p.recipe.Cast == recipe.CastModel && p.checkpoint.DType != tensorcodec.BF16
}

// GetModelElem returns the float type in which loaders compute with the view.
func (p *Plan) GetModelElem() quant.Elem {
	if p.CastsModel() {
		return quant.BF16
	}
	return format.ToFloatElem(p.checkpoint.DType)
}
