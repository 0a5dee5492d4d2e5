package compat

import (
	"cmp"
	"iter"
	"strings"

	"qfs/internal/checkpoint"
	"qfs/internal/family"
	"qfs/internal/format"
)

// View is what decides which loaders accept a view.
type View struct {
	Checkpoint *checkpoint.Checkpoint
	Model      *format.Model
	Dialect    *format.DialectSpec
	// HasFP4Experts means that the config declares DeepSeek V4's FP4 experts.
	HasFP4Experts bool
	// ConfigDefect is how transformers would misread the config itself, or "".
	ConfigDefect string
	// VLLMShapeError is the reason of a [Violation] that the view has and vLLM cannot load, or "".
	VLLMShapeError string
}

// Status is what one loader does with a view.
type Status struct {
	Loader string
	Loads  bool
	// Detail is a caveat if the view loads, and otherwise the reason that it does not.
	Detail string
}

func (s Status) String() string {
	if s.Detail == "" {
		return s.Loader
	}
	return s.Loader + " (" + s.Detail + ")"
}

// iterateTargets yields each module that the view encodes.
func (v *View) iterateTargets() iter.Seq2[*checkpoint.Module, *format.Target] {
	return func(yield func(*checkpoint.Module, *format.Target) bool) {
		for i := range v.Model.Modules {
			if target := v.Model.Modules[i].Target; target != nil && !yield(v.Checkpoint.Modules[i], target) {
				return
			}
		}
	}
}

// findTPULoader returns the loader of the narrowest TPU scheme in use, or "".
func (v *View) findTPULoader() (loader string) {
	minBits := 0
	for _, target := range v.iterateTargets() {
		if name := target.Scheme.Spec().Loaders.TPULoader; name != "" && (loader == "" || target.Code.Bits() < minBits) &&
			(!v.HasFP4Experts || target.Code.Bits() != 4) {
			loader, minBits = name, target.Code.Bits()
		}
	}
	return loader
}

// ListStatuses returns the status of each loader. isGuarded means that the view's
// config makes transformers raise an error, and defect is FindTransformersDefect's result.
func (v *View) ListStatuses(isGuarded bool, defect string) []Status {
	transformers := v.getTransformersStatus(isGuarded, defect)
	if loader := v.findTPULoader(); loader != "" {
		return []Status{{Loader: loader, Loads: true}, {Loader: "vLLM on GPUs and CPUs, and SGLang", Detail: "a TPU layout"}, transformers}
	}
	return []Status{transformers, v.getVLLMStatus(), v.getSGLangStatus()}
}

func (v *View) getVLLMStatus() Status {
	flags, status := v.Checkpoint.Architecture.Flags, Status{Loader: "vLLM", Detail: v.VLLMShapeError}
	var caveats []string
	switch {
	case flags.Has(family.InVLLM):
	case flags.Has(family.InVLLMUnconstructed):
		caveats = append(caveats, "untested for this model type")
	default:
		caveats = append(caveats, "only if it supports this model type; untested")
	}
	seen := map[*format.Spec]bool{}
	for m, target := range v.iterateTargets() {
		spec := target.Scheme.Spec()
		switch {
		case spec.Loaders.OnlyTransformers && v.Dialect.ReplacesLayers:
			status.Detail = "it expects the scale to be named weight_scale"
		case spec.Loaders.BlockKernels && v.Dialect.ReplacesLayers && flags.Has(family.VLLMRejectsBlockFP8):
			status.Detail = "it expects one scale per tensor in this model type; use fp8-dynamic"
		case m.Traits.Has(family.VLLMUnquantized) || m.Role == family.Embedding || m.Role == family.Head && v.Dialect.ReplacesLayers:
			status.Detail = "it builds " + m.Name + " unquantized"
		case !seen[spec] && spec.Loaders.VLLMCaveat != "" && !v.Dialect.DescribesOnlyStacks:
			seen[spec], caveats = true, append(caveats, spec.Loaders.VLLMCaveat)
		}
	}
	status.Loads = status.Detail == ""
	status.Detail = cmp.Or(status.Detail, strings.Join(caveats, "; "))
	return status
}

func (v *View) getSGLangStatus() Status {
	for m, target := range v.iterateTargets() {
		loaders := target.Scheme.Spec().Loaders
		kind, description := format.DenseLayers, "linear layers"
		if _, leaf := family.SplitName(m.Name); leaf == "kv_b_proj" {
			kind, description = format.LatentLayers, "latent attention"
		} else if m.Role == family.RoutedExpert {
			kind, description = format.ExpertLayers, "routed experts"
		}
		// Under compressed-tensors, SGLang takes the block size only from a target named Linear.
		lacksBlockSize := kind == format.LatentLayers && loaders.BlockKernels && v.Dialect.QuantizesEachLinear
		if loaders.SGLangRejects&kind != 0 || lacksBlockSize || loaders.OnlyTransformers && v.Dialect.ReplacesLayers {
			return Status{Loader: "SGLang", Detail: "it does not load " + description + " in " + target.String()}
		}
	}
	if detail := v.findUntiledLayer(); detail != "" {
		return Status{Loader: "SGLang", Detail: detail}
	}
	return Status{Loader: "SGLang", Loads: true, Detail: "by its source, if it supports this model type"}
}
