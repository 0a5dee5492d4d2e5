package plan

import (
	"qfs/internal/checkpoint"
	"qfs/internal/family"
	"qfs/internal/format"
	"qfs/quant"
)

// StaysStacked reports whether a stack is written as one 3-D tensor in target.
// stack may be nil.
func StaysStacked(stack *checkpoint.Stack, target *format.Target) bool {
	return stack != nil && target.Scheme.CanStack(target, stack.Layout.Quantized)
}

// GetOutputExpert returns one expert of a stack that stays stacked, in the
// orientation in which it is written.
func GetOutputExpert(stack *checkpoint.Stack, expert int, target *format.Target) checkpoint.Matrix {
	isBlocks := stack.Layout.Quantized == family.MXFP4Blocks && target.Scale != quant.None
	return stack.GetExpert(expert, stack.Layout.Transposed && !isBlocks)
}

// GetOutputMatrix returns the matrix that is written for m or, if its stack
// stays stacked, for the stack's first expert.
func GetOutputMatrix(m *checkpoint.Module, target *format.Target) checkpoint.Matrix {
	if StaysStacked(m.Stack, target) {
		return GetOutputExpert(m.Stack, 0, target)
	}
	return m.Matrix
}

// ListOutputTensors appends the tensors of m in target, or those of its whole
// stack if that stays stacked.
func ListOutputTensors(dst []format.Tensor, m *checkpoint.Module, target *format.Target) []format.Tensor {
	var shape format.Shape
	shape.RowCount, shape.ColumnCount = GetOutputMatrix(m, target).Shape()
	if StaysStacked(m.Stack, target) {
		shape.ExpertCount = m.Stack.ExpertCount
	}
	return target.Scheme.ListTensors(dst, target, shape)
}

// GetOutputName returns the full name of a tensor from [ListOutputTensors].
func GetOutputName(m *checkpoint.Module, target *format.Target, tensor format.Tensor) string {
	if StaysStacked(m.Stack, target) {
		return m.Stack.Name + tensor.Suffix
	}
	// Reuse the source's string: each view of a large model has about 100,000 names.
	if stored := m.GetTensor(tensor.Part); stored != nil && m.Stack == nil && stored.Name[len(m.Name)+1:] == tensor.Suffix {
		return stored.Name
	}
	return m.Name + "." + tensor.Suffix
}

// ListGlobalScaleGroup returns the modules that share the tensor-wide scale of m.
// For a format with a global scale, those are the modules that vLLM fuses with it.
func (p *Plan) ListGlobalScaleGroup(m *checkpoint.Module) (group []*checkpoint.Module) {
	hasGlobalScale := func(m *checkpoint.Module) bool { return p.GetDecision(m).OutputTarget().Global != quant.NoGlobal }
	parent, _ := family.SplitName(m.Name)
	if !hasGlobalScale(m) || m.Fusion == (family.Fusion{}) && !mayBeFused(m) {
		return p.checkpoint.Modules[m.Index : m.Index+1]
	}
	for _, sibling := range p.checkpoint.ListDescendants(parent) {
		siblingParent, _ := family.SplitName(sibling.Name)
		isFused := m.Fusion != (family.Fusion{}) || siblingParent == parent && mayBeFused(sibling) && sibling.Role == m.Role && sibling.ColumnCount == m.ColumnCount
		if sibling.Fusion == m.Fusion && isFused && hasGlobalScale(sibling) {
			group = append(group, sibling)
		}
	}
	return group
}

// mayBeFused is true for a projection that vLLM has no layer of its own for. Its
// generic backend fuses siblings that have the same input, whatever their names.
func mayBeFused(m *checkpoint.Module) bool {
	_, leaf := family.SplitName(m.Name)
	return m.Role.IsProjection() && m.Split == family.Replicated && !family.IsIndex(leaf)
}
