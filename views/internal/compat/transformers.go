package compat

import (
	"cmp"
	"slices"
	"strings"

	"qfs/internal/checkpoint"
	"qfs/internal/family"
	"qfs/internal/format"
	"qfs/tensorcodec"
)

// Transformers is the Status.Loader of transformers.
const Transformers = "transformers"

// FindTransformersDefect returns how transformers would misread the view without
// an error, as a predicate such as "ignores the scales of X", or "".
func (v *View) FindTransformersDefect() string {
	if !v.Dialect.ReplacesLayers && !v.Dialect.QuantizesEachLinear {
		return ""
	}
	if v.findTPULoader() != "" {
		return "misreads the scales of this TPU layout"
	}
	for m, target := range v.iterateTargets() {
		if defect := v.findModuleDefect(m, target); defect != "" {
			return defect
		}
	}
	if !slices.ContainsFunc(v.Model.Modules, func(module format.Module) bool { return module.IsQuantized }) {
		return ""
	}
	if v.Dialect.QuantizesEachLinear {
		return v.Model.FindMergeDefect()
	}
	// Its FP8 quantizer replaces ".scale", DeepSeek V4's name for scales, anywhere in a name.
	for _, tensor := range v.Checkpoint.Tensors {
		isOwnScale := tensor.Storage() != nil && (strings.HasSuffix(tensor.Name, ".scale") || strings.HasSuffix(tensor.Name, ".scales"))
		if !isOwnScale && strings.Contains(tensor.Name, ".scale") {
			return "mistakes " + tensor.Name + " for an FP8 scale"
		}
	}
	return v.ConfigDefect
}

func (v *View) findModuleDefect(m *checkpoint.Module, target *format.Target) string {
	architecture := v.Checkpoint.Architecture
	isLinearExpert := architecture.Flags.Has(family.ExpertsAsLinears) && v.Dialect.QuantizesEachLinear
	skippedTraits := family.Conv1D | family.TransformersUnquantized | family.Reshaped | family.SharedWeight
	if v.Dialect.ReplacesLayers {
		skippedTraits |= family.LinearSubclass | family.KeptInFloat32
	}
	switch {
	case m.Traits.Has(family.TransformersStacks) && !m.Traits.Has(family.Merged) && !isLinearExpert:
		return "does not load this model type's routed experts quantized"
	case m.Traits.Has(family.Merged) && target.HasZeroPoints():
		return "does not read the zero points of routed experts"
	case m.Traits.Has(skippedTraits), m.Role == family.Embedding && v.Dialect.ReplacesLayers:
		return "ignores the scales of " + m.Name
	case target.Block.Cols == 0:
		return ""
	case cmp.Or(checkInferredBlock(m.RowCount, target.Block.Rows), checkInferredBlock(m.ColumnCount, target.Block.Cols)) != "":
		return "derives the wrong block size from the shape of " + m.Name
	}
	return ""
}

func (v *View) getTransformersStatus(isGuarded bool, defect string) Status {
	status := Status{Loader: Transformers}
	if isGuarded {
		status.Detail = "config.json makes it raise an error"
		if defect != "" {
			status.Detail = "it " + defect + ", so " + status.Detail
		}
		return status
	}
	flags := v.Checkpoint.Architecture.Flags
	// generate calls the encoder before compressed-tensors has decoded its weights.
	caveat, isEncoderDecoder := "", v.Checkpoint.GetSetting("is_encoder_decoder").Bool()
	for m, target := range v.iterateTargets() {
		loaders := target.Scheme.Spec().Loaders
		switch {
		case v.Dialect.DescribesOnlyStacks:
		case flags.Has(family.TransformersRejectsQuantizers):
			status.Detail = "it loads no quantized checkpoint of this model type"
		case m.Traits.Has(family.ReadsWeight) && target.CodesName != "weight":
			status.Detail = "this model type needs unpacked weights; use an 8-bit view"
		case loaders.NeedsHalfPrecision && v.Checkpoint.DType == tensorcodec.F32:
			status.Detail = "it cannot run " + target.String() + " in a float32 model; convert the bf16 view instead"
		case m.Role == family.Embedding:
			status.Detail = "it does not load quantized embeddings"
		case v.Dialect.QuantizesEachLinear:
			if caveat = "with compressed-tensors"; isEncoderDecoder {
				caveat += "; run one forward pass before generate"
			}
		case flags.Has(family.TransformersRejectsFP8Experts) && strings.Contains(m.Name, ".experts."):
			status.Detail = "it cannot build this model type's experts as FP8 on a GPU; use fp8-dynamic"
		case loaders.BlockKernels && (isPartial(m.RowCount, target.Block.Rows) || isPartial(m.ColumnCount, target.Block.Cols)):
			caveat = "not on a CPU, where it rejects partial blocks"
		}
	}
	if !flags.Has(family.InTransformers) {
		caveat = "only with the model's own code; untested"
	}
	status.Loads = status.Detail == ""
	status.Detail = cmp.Or(status.Detail, caveat)
	return status
}

func isPartial(length, blockLength int) bool { return length > blockLength && length%blockLength != 0 }
