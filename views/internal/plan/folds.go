package plan

import (
	"slices"

	"qfs/internal/checkpoint"
	"qfs/internal/fold"
	"qfs/internal/format"
	"qfs/internal/imatrix"
	"qfs/quant"
)

// selectFolds returns a fold for each site whose tensors may all change.
func (p *Plan) selectFolds(sites []*fold.Site, calibration *imatrix.Calibration) (folds []*fold.Fold) {
	modelElem := p.GetModelElem()
	keepsCacheScales := slices.ContainsFunc(p.checkpoint.Tensors, func(t *checkpoint.Tensor) bool {
		return t.IsCalibrationState && t.Storage() == nil && !p.DropsTensor(t)
	})
	for _, site := range sites {
		// A stored scale of the KV cache was measured on the original values.
		if !p.canFold(site) || site.IsCached && keepsCacheScales {
			continue
		}
		consumer := site.Consumers[0]
		f := &fold.Fold{Site: site, Vector: calibration.FindModuleVector(consumer), IsFP4: p.GetDecision(consumer).Target.Code == quant.E2M1, ModelElem: modelElem}
		if site.Tensor != nil {
			if f.TensorElem = format.ToFloatElem(site.Tensor.ModelDType()); p.CastsTensor(site.Tensor) {
				f.TensorElem = quant.BF16
			}
		}
		folds = append(folds, f)
	}
	return folds
}

// canFold is false if a fold would change a tensor that the recipe leaves as it is, or make one less precise.
func (p *Plan) canFold(site *fold.Site) bool {
	isUnsuitable := func(m *checkpoint.Module) bool {
		return p.Importance.GetUse(m)&Weighted == 0 || StaysStacked(m.Stack, p.GetDecision(m).Target)
	}
	if slices.ContainsFunc(site.Consumers, isUnsuitable) {
		return false
	}
	if m := site.Producer; m != nil {
		// Scales of single rows absorb a factor per row.
		target := p.GetDecision(m).Target
		return p.encodesValues(m) && target.Block.Rows == 1 && !StaysStacked(m.Stack, target)
	}
	return p.selectsTensor(site.Tensor)
}
