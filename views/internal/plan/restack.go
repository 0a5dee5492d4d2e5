package plan

import (
	"slices"
	"strconv"

	"qfs/internal/checkpoint"
	"qfs/internal/family"
	"qfs/quant"
	"qfs/tensorcodec"
)

// Restack is a BF16 stack built from experts that the source stores split. Some
// families' loaders read unquantized experts only as stacks.
type Restack struct {
	name         string
	isTransposed bool
	// modules has projectionCount consecutive modules per expert.
	modules         []*checkpoint.Module
	projectionCount int
}

// GetRestack returns the stack that m is decoded into, or nil.
func (p *Plan) GetRestack(m *checkpoint.Module) *Restack { return p.restacks[m] }

// findRestacks gives unquantized experts the form in which loaders read them.
func (b *builder) findRestacks() {
	architecture := b.checkpoint.Architecture
	if architecture.Flags.Has(family.ExpertsAsLinears) && b.dialect.Spec().QuantizesEachLinear {
		b.splitUnquantizedStacks()
		return
	}
	layouts := slices.DeleteFunc(slices.Clone(architecture.Stacks), func(layout *family.StackLayout) bool { return !layout.Restacks })
	b.restacks = map[*checkpoint.Module]*Restack{}
	for _, group := range b.structure.groups {
		if len(layouts) == 0 || group[0].Role != family.RoutedExpert || group[0].Stack != nil {
			continue
		}
		var stacks []*Restack
		for _, layout := range layouts {
			stacks = append(stacks, b.collectExperts(group[0].Experts, layout))
		}
		if !coverExperts(stacks, len(group)) {
			continue
		}
		for _, stack := range stacks {
			for _, m := range stack.modules {
				b.restacks[m], b.decisions[m.Index].Action = stack, ActionDecode
			}
		}
	}
}

// splitUnquantizedStacks is for configs under which transformers builds one linear
// layer per expert, even an unquantized one.
func (b *builder) splitUnquantizedStacks() {
	for i, m := range b.checkpoint.Modules {
		if decision := &b.decisions[i]; m.Stack != nil && decision.Target == nil && !m.IsQuantized() && !b.isOverlay {
			decision.Action, decision.splitsStack = ActionDecode, true
		}
	}
}

// coverExperts reports whether stacks have equally many experts, and moduleCount modules in all.
func coverExperts(stacks []*Restack, moduleCount int) bool {
	expertCount := len(stacks[0].modules) / stacks[0].projectionCount
	for _, stack := range stacks {
		if moduleCount -= len(stack.modules); len(stack.modules) != expertCount*stack.projectionCount {
			return false
		}
	}
	return moduleCount == 0
}

// collectExperts takes experts from index 0 while they become BF16 and have one shape.
func (b *builder) collectExperts(experts string, layout *family.StackLayout) *Restack {
	projections := layout.Projections
	stack := &Restack{name: layout.GetStackName(experts), isTransposed: layout.Transposed, projectionCount: len(projections)}
	for index := 0; ; index++ {
		m := b.checkpoint.FindModule(experts + "." + strconv.Itoa(index/len(projections)) + "." + projections[index%len(projections)])
		if m == nil || !b.becomesBF16(m) || m.WeightCount()*int64(len(projections)) > checkpoint.MaxExpertWeights ||
			index > 0 && (m.RowCount != stack.modules[0].RowCount || m.ColumnCount != stack.modules[0].ColumnCount || m.Code != stack.modules[0].Code) {
			return stack
		}
		stack.modules = append(stack.modules, m)
	}
}

func (b *builder) becomesBF16(m *checkpoint.Module) bool {
	action := b.GetDecision(m).Action
	return action == ActionDecode && m.IsQuantized() || action == ActionCopy && m.Code == quant.BF16 && !m.IsQuantized() && !b.isOverlay
}

// FirstModule returns the module in whose shard the stack is written.
func (s *Restack) FirstModule() *checkpoint.Module { return s.modules[0] }

// Header returns the name, dtype and shape of the stack.
func (s *Restack) Header() tensorcodec.Tensor {
	m := s.modules[0]
	shape := []int64{int64(len(s.modules) / s.projectionCount), int64(m.RowCount * s.projectionCount), int64(m.ColumnCount)}
	if s.isTransposed {
		shape[1], shape[2] = shape[2], shape[1]
	}
	return tensorcodec.Tensor{Name: s.name, DType: tensorcodec.BF16, Shape: shape}
}

// ListMatrices returns the content of the stack, in byte order.
func (s *Restack) ListMatrices() (matrices []checkpoint.Matrix) {
	for index, m := range s.modules {
		switch {
		case !s.isTransposed:
			matrices = append(matrices, m.Matrix)
		case s.projectionCount == 1:
			matrices = append(matrices, checkpoint.NewTransposedMatrix(m, nil))
		case index%s.projectionCount == 0:
			matrices = append(matrices, checkpoint.NewTransposedMatrix(m, s.modules[index+1]))
		}
	}
	return matrices
}
