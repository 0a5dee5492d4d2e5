package compat

import (
	"qfs/internal/checkpoint"
	"qfs/internal/family"
	"qfs/internal/format"
	"qfs/quant"
)

const (
	reasonUnnamed        = "vLLM gives it no name that a config could match"
	reasonSGLangPermuted = "SGLang reorders its rows, but not their scales"
)

// ExplainUnquantizable returns why some loader needs a module unquantized in every
// scheme, or "".
func ExplainUnquantizable(m *checkpoint.Module, architecture *family.Architecture) string {
	traits := m.Traits
	switch {
	case m.Stack != nil && m.Stack.Layout.Quantized == family.Unconverted,
		traits.Has(family.TransformersStacks) && !traits.Has(family.Merged) && !architecture.HasConvertibleStacks():
		return "no loader reads this model type's experts quantized"
	case traits.Has(family.Conv1D):
		return "model type " + architecture.Type + " stores its layers as Conv1D, which no loader quantizes"
	case traits.Has(family.TransformersUnquantized | family.KeptInFloat32):
		return "transformers builds it unquantized"
	case traits.Has(family.SharedWeight):
		return "transformers shares its weight between layers, but not its scales"
	case traits.Has(family.Reshaped):
		return "transformers reshapes it at load, but not its scales"
	case traits.Has(family.VLLMUnquantized):
		return "vLLM builds it unquantized"
	case traits.Has(family.VLLMUnnamed):
		return reasonUnnamed
	case traits.Has(family.SGLangPermutedRows):
		return reasonSGLangPermuted
	}
	return ""
}

// CheckSilentMisread returns how vLLM or SGLang would misread a module in target
// without an error, or "". Unlike transformers, they cannot be made to raise one.
func CheckSilentMisread(m *checkpoint.Module, target *format.Target, attention Attention, architecture *family.Architecture) string {
	traits, block, loaders := m.Traits, target.Block, target.Scheme.Spec().Loaders
	switch {
	case traits.Has(family.OnlyBlockFP8) && !loaders.BlockKernels && (loaders.TPULoader == "" || target.Code != quant.E4M3) && block.Rows != 0:
		return "vLLM or SGLang loads this module only as block FP8 or unquantized"
	case traits.Has(family.PermutedRows) && block.Rows%attention.headWidth != 0 && target.ScalesName != "qscale_weight":
		return "vLLM reorders the rows of each head, but not their scales"
	case traits.Has(family.SGLangPermutedRows) && block.Rows != 0:
		return reasonSGLangPermuted
	case traits.Has(family.Reordered) && block.Rows > 1:
		return "vLLM reorders its rows across blocks"
	case traits.Has(family.Reordered) && (target.GlobalScaleName != "" || target.ShapeName != ""):
		return "vLLM reorders every tensor of it by rows, which fails for this scheme"
	case traits.Has(family.VLLMUnnamed):
		return reasonUnnamed
	case traits.Has(family.VLLMUnskippable) && (loaders.BlockKernels || loaders.TPULoader != ""):
		return "vLLM ignores this model type's FP8 skip list"
	case loaders.BlockKernels && architecture.Flags.Has(family.VLLMRejectsBlockFP8) && architecture.Flags.Has(family.VLLMDropsScales):
		return "vLLM ignores this model type's block scales"
	case traits.Has(family.NoGlobalScale) && target.Global != quant.NoGlobal:
		return "vLLM fuses it with a module that has another global scale"
	case traits.Has(family.VLLMUnquantized) && architecture.Flags.Has(family.VLLMDropsScales):
		return "vLLM builds it unquantized, and ignores its scale"
	}
	return ""
}

// NeedsInPlaceQuantization reports whether transformers loads a quantized module
// only under a dialect that quantizes each linear layer in place.
func NeedsInPlaceQuantization(m *checkpoint.Module, architecture *family.Architecture) bool {
	return m.Traits.Has(family.LinearSubclass) || m.Role == family.RoutedExpert && architecture.Flags.Has(family.ExpertsAsLinears)
}
