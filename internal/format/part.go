package format

import "sync"

// Part is the function of a tensor within a stored weight.
type Part uint8

// The parts.
const (
	PartUnknown Part = iota
	PartCodes
	PartScales
	PartZeroPoints
	PartGlobalScale
	// PartShape is compressed-tensors' record of the unpacked shape.
	PartShape
	// PartActivationScale is a scale of inputs or outputs, which decoding drops.
	PartActivationScale
	PartBias
	// PartGroupIndex assigns each column to a group of scales.
	PartGroupIndex
)

const (
	weightName        = "weight"
	stackScalesSuffix = "_scale_inv"
)

// getModuleParts adds the names that schemes write to those that qfs only reads.
var getModuleParts = sync.OnceValue(func() map[string]Part {
	parts := map[string]Part{
		"bias": PartBias, "qscale_weight": PartScales, "scale": PartScales,
		zeroPointsName: PartZeroPoints, "weight_scale_2": PartGlobalScale, "weight_g_idx": PartGroupIndex,
	}
	for _, name := range []string{
		"input_scale", "input_zero_point", "input_global_scale", "input_scale_ub", "activation_scale", "qscale_act",
		"output_scale", "output_zero_point", "k_scale", "v_scale",
	} {
		parts[name] = PartActivationScale
	}
	for _, scheme := range schemes {
		layout := scheme.Spec().Layout
		parts[layout.CodesName], parts[layout.ScalesName] = PartCodes, PartScales
		parts[layout.GlobalScaleName], parts[layout.ShapeName] = PartGlobalScale, PartShape
	}
	delete(parts, "")
	return parts
})

// ClassifyModuleTensor returns the part of a tensor by the last component of its name.
func ClassifyModuleTensor(leafName string) Part { return getModuleParts()[leafName] }

var stackParts = map[string]Part{
	"": PartCodes, StackBlocksSuffix: PartCodes, "_bias": PartBias,
	stackBlockScalesSuffix: PartScales, stackScalesSuffix: PartScales, "_scale": PartScales, "_weight_scale": PartScales,
	"_weight_scale_2": PartGlobalScale, "_scale_2": PartGlobalScale, "_input_scale": PartActivationScale, "_activation_scale": PartActivationScale,
}

// ClassifyStackTensor returns the part of a tensor by what follows its stack's name.
func ClassifyStackTensor(suffix string) Part { return stackParts[suffix] }
