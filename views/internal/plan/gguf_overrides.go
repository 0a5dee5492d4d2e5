package plan

import (
	"errors"
	"fmt"

	"qfs/internal/checkpoint"
	"qfs/internal/format"
	"qfs/internal/ggufmodel"
	"qfs/quant"
	"qfs/views/recipe"
)

// typeOverrides applies a recipe's keep patterns and rules, which match source names, to GGUF tensors.
type typeOverrides struct {
	recipe   *recipe.Recipe
	matchers recipeMatchers
}

func getPartNames(part ggufmodel.Part) matchNames {
	switch {
	case part.Module != nil:
		return getModuleNames(part.Module)
	case part.Tensor != nil:
		return getTensorNames(part.Tensor)
	}
	return matchNames{}
}

// checkPatterns rejects a pattern that matches nothing, and a rule's pattern that can change no type.
func (o typeOverrides) checkPatterns(c *checkpoint.Checkpoint, model *ggufmodel.Model) error {
	errs := checkPatterns(c, o.matchers.keep, false)
	for _, matcher := range o.matchers.rules {
		errs = append(errs, checkPatterns(c, matcher, false)...)
	}
	if len(errs) > 0 || len(o.recipe.Rules) == 0 {
		return errors.Join(errs...)
	}
	var parts []ggufmodel.Part
	for _, tensor := range model.Tensors {
		if !tensor.IsF32 {
			parts = append(parts, tensor.Parts...)
		}
	}
	for i, matcher := range o.matchers.rules {
		if unmatched := matcher.ListUnmatched(iterateNames(parts, getPartNames)); len(unmatched) > 0 && o.recipe.Rules[i].Scheme != recipe.SchemeKeep {
			return fmt.Errorf("%s: %q matches only tensors that GGUF omits or stores as F32; remove the pattern", unmatched[0].Origin, unmatched[0].Text)
		}
	}
	return nil
}

// chooseType returns the tensor with mixType, unless llama.cpp or the recipe requires another type.
func (o typeOverrides) chooseType(tensor *ggufmodel.Tensor, mixType quant.Elem) (GGUFTensor, error) {
	result := GGUFTensor{Tensor: tensor, Type: mixType}
	if tensor.IsF32 {
		return GGUFTensor{tensor, quant.F32, "llama.cpp needs F32"}, nil
	}
	if tensor.IsMXFP4 {
		result.Type, result.Reason = quant.GGMLMXFP4, "codes are copied"
	}
	if len(o.recipe.Keep)+len(o.recipe.Rules) == 0 {
		return result, nil
	}
	first := tensor.Parts[0]
	firstType, reason := o.findOverride(first)
	for _, part := range tensor.Parts[1:] {
		if partType, _ := o.findOverride(part); partType != firstType {
			return result, fmt.Errorf("%s and %s are stored in the one GGUF tensor %s, so they must have the same type; match all experts, as %q does",
				first.SourceName(), part.SourceName(), tensor.Name, getPartNames(first)[1])
		}
	}
	if firstType != quant.None {
		result.Type, result.Reason = firstType, reason
	}
	return result, nil
}

// findOverride returns quant.None if the recipe does not select the part.
func (o typeOverrides) findOverride(part ggufmodel.Part) (elem quant.Elem, reason string) {
	names, m := getPartNames(part), part.Module
	if findPattern(o.matchers.keep, names) != nil {
		return getUnquantizedType(part), "kept on request"
	}
	for i, rule := range o.recipe.Rules {
		switch {
		case rule.Match != nil && findPattern(o.matchers.rules[i], names) == nil:
		case rule.Role != "" && (m == nil || !m.Role.IsProjection() || !rule.Role.Includes(m.Role)):
		case rule.Scheme == recipe.SchemeKeep:
			return getUnquantizedType(part), "kept by a rule"
		default:
			return format.FindGGMLTarget(rule.Scheme).Code, "set by a rule"
		}
	}
	return quant.None, ""
}

// getUnquantizedType returns the source's own type, or BF16 if that is quantized.
func getUnquantizedType(part ggufmodel.Part) quant.Elem {
	switch {
	case part.Module != nil && !part.Module.IsQuantized() && part.Module.Code.Bits() >= 16:
		return part.Module.Code
	case part.Tensor != nil && format.IsWideFloat(part.Tensor.DType):
		return format.ToFloatElem(part.Tensor.DType)
	}
	return quant.BF16
}
