package family

import (
	"slices"
	"strings"
)

// QuantizedForm is how a stack of experts is stored once it is quantized.
type QuantizedForm uint8

// The forms.
const (
	// SplitExperts is one module per expert and projection, gate first.
	SplitExperts QuantizedForm = iota
	// StayStacked keeps block FP8 stacked. Other schemes are split.
	StayStacked
	// MXFP4Blocks is gpt-oss's _blocks and _scales, with gate and up interleaved.
	MXFP4Blocks
	// Unconverted stacks have no quantized form that a loader reads.
	Unconverted
)

// StackLayout describes one of a family's 3-D expert tensors.
type StackLayout struct {
	// Suffix is the tensor's name, relative to the parent of the layer's experts.
	Suffix string
	// Projections names the modules that each expert contains, in row order.
	Projections []string
	Quantized   QuantizedForm
	// Transposed means that an unquantized expert is [inputs, outputs].
	Transposed bool
	// Restacks means that loaders read unquantized experts only from this stack.
	Restacks bool
}

const expertsComponent = "experts"

// GetExpertsName returns the name of the routed experts that a stack contains.
func (l *StackLayout) GetExpertsName(stackName string) string {
	return strings.TrimSuffix(stackName, l.Suffix) + expertsComponent
}

// GetStackName is the inverse of GetExpertsName.
func (l *StackLayout) GetStackName(experts string) string {
	return strings.TrimSuffix(experts, expertsComponent) + l.Suffix
}

// HasHiddenOutputs reports whether the stack's outputs, not its inputs, have the hidden size.
func (l *StackLayout) HasHiddenOutputs() bool {
	return l.Projections[0] == "down_proj" || l.Projections[0] == "w2"
}

// FindStackLayout returns the layout with the longest suffix of a tensor's name, or nil.
func (a *Architecture) FindStackLayout(tensorName string) (longest *StackLayout) {
	for _, layout := range a.Stacks {
		parent, ok := strings.CutSuffix(tensorName, layout.Suffix)
		if ok && strings.HasSuffix(parent, ".") && (longest == nil || len(layout.Suffix) > len(longest.Suffix)) {
			longest = layout
		}
	}
	return longest
}

// HasConvertibleStacks reports whether some loader reads the family's stacks quantized.
func (a *Architecture) HasConvertibleStacks() bool {
	return slices.ContainsFunc(a.Stacks, func(layout *StackLayout) bool { return layout.Quantized != Unconverted })
}

// NewUnknownLayout returns the layout of a stack that can only be copied or decoded.
func NewUnknownLayout(tensorName string) *StackLayout {
	parent, leaf := SplitName(strings.TrimSuffix(tensorName, ".weight"))
	suffix := strings.TrimPrefix(tensorName[len(parent):], ".")
	if index := strings.Index(tensorName, "."+expertsComponent+"."); index >= 0 {
		suffix = tensorName[index+1:]
	}
	return &StackLayout{Suffix: suffix, Projections: []string{leaf}, Quantized: Unconverted}
}

// IsStackName reports whether a tensor of this name that has more dimensions than
// a linear layer, or no .weight suffix, contains the weights of several experts.
func IsStackName(tensorName string) bool {
	return (strings.Contains(tensorName, "expert") || strings.Contains(tensorName, "moe.")) && !strings.Contains(tensorName, "bias")
}
