package format

import (
	"qfs/internal/family"
	"qfs/quant"
)

// transformers merges split experts, and reshapes some other weights, while it loads
// them. For all of those it ignores targets and ignore, and assumes the scheme of the
// first group that has "experts" in a regular expression. An 8-bit float scheme
// multiplies by a scale if there is one. Any other scheme drops unpacked weights.
const (
	passThroughGroupName = "TRANSFORMERS_PASS_THROUGH"
	// passThroughTarget matches no layer.
	passThroughTarget = "re:^transformers-experts$"
)

// analyzeCollectedWeights reports whether a first FP8 group must precede the others,
// or how transformers would misread the weights that it merges or reshapes.
func analyzeCollectedWeights(model *Model) (needsPassThrough bool, defect string) {
	var packedFormat quant.Format
	hasUnpacked, hasOtherThanFP8 := model.Architecture.Flags.Has(family.CollectsTensors), false
	for module := range model.iterateUnits() {
		format := module.Format
		hasOtherThanFP8 = hasOtherThanFP8 || module.IsQuantized && format.Code != quant.E4M3
		switch {
		case !module.Traits.Has(family.Collected) && (!module.Traits.Has(family.Merged) || module.IsStacked && !module.IsQuantized):
		case !module.IsQuantized || format.Code.Bits() == 8 && format.Block.Cols == 0:
			hasUnpacked = true
		case format.Code.Bits() == 8:
			defect = "cannot apply block scales to the routed experts of a compressed-tensors checkpoint"
		case format.Global != quant.NoGlobal:
			defect = "ignores the global scale of NVFP4 routed experts"
		case packedFormat.Code != quant.None && packedFormat != format:
			defect = "assumes one scheme for the routed experts of all layers"
		default:
			packedFormat = format
		}
	}
	if defect == "" && hasUnpacked && packedFormat.Code != quant.None {
		defect = "drops unpacked weights that it merges at load if any routed experts are 4-bit"
	}
	return defect == "" && hasUnpacked && hasOtherThanFP8, defect
}

// FindMergeDefect returns how transformers would misread the weights that it merges
// at load under compressed-tensors, or "".
func (m *Model) FindMergeDefect() string {
	_, defect := analyzeCollectedWeights(m)
	return defect
}
