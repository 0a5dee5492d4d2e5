package checkpoint

import (
	"slices"

	"qfs/cache"
	"qfs/quant"
)

// Patch changes the values of a module or tensor as they are read. It is safe for concurrent use.
type Patch interface {
	Apply(region Region) error
}

// Region is consecutive whole rows of a weight, or of its transpose, for a [Patch] to modify.
type Region struct {
	// Values has RowCount rows of ColumnCount values, which start Stride values apart.
	Values                                  []float32
	Stride, FirstRow, RowCount, ColumnCount int
	IsTransposed                            bool

	// earlier is the weight with only the patches that precede the one being applied.
	earlier patchedWeight
}

// GetRow returns the values of the region's row of an index.
func (r Region) GetRow(index int) []float32 { return r.Values[index*r.Stride:][:r.ColumnCount] }

// GetInput returns the whole weight, never transposed, as it is before the patch.
func (r Region) GetInput() Matrix { return newPatchedMatrix(r.earlier.stored, false, r.earlier) }

// patchedWeight is a weight of shape [outputs, inputs], and the patches that apply to it in order.
type patchedWeight struct {
	stored  Matrix
	patches []Patch
}

// patchedMatrix has the outputs of its weights one after another: as rows or, if
// isTransposed, as columns. Its bands are float32.
type patchedMatrix struct {
	Matrix
	weights      []patchedWeight
	isTransposed bool
}

func newPatchedMatrix(stored Matrix, isTransposed bool, weights ...patchedWeight) Matrix {
	return &patchedMatrix{stored, weights, isTransposed}
}

// applyModulePatches returns stored, which consists of modules, with their patches. Modules may be nil.
func applyModulePatches(stored Matrix, isTransposed bool, modules ...*Module) Matrix {
	modules = slices.DeleteFunc(slices.Clone(modules), func(m *Module) bool { return m == nil })
	if !slices.ContainsFunc(modules, (*Module).IsPatched) {
		return stored
	}
	weights := make([]patchedWeight, len(modules))
	for i, m := range modules {
		if weights[i].stored = m.Matrix; m.IsPatched() {
			weights[i] = *m.patched
		}
	}
	return newPatchedMatrix(stored, isTransposed, weights...)
}

func (m *patchedMatrix) StoredFormat() (StoredFormat, bool) { return StoredFormat{}, false }

func (m *patchedMatrix) ReadRows(firstRow, rowCount int, _ quant.Elem, use func(*quant.Band) error) error {
	_, columnCount := m.Shape()
	buffer := cache.NewBuffer(quant.F32.Bytes(rowCount * columnCount))
	defer buffer.Release()
	err := m.Matrix.ReadRows(firstRow, rowCount, quant.F32, func(stored *quant.Band) error {
		return quant.DecodeFloats(quant.ViewAsFloats(buffer.Bytes), stored)
	})
	if err != nil {
		return err
	}
	values, firstOutput := quant.ViewAsFloats(buffer.Bytes), 0
	for _, weight := range m.weights {
		outputCount, _ := weight.stored.Shape()
		region := Region{Stride: columnCount, IsTransposed: m.isTransposed}
		if start, end := max(firstRow, firstOutput), min(firstRow+rowCount, firstOutput+outputCount); m.isTransposed {
			region.Values, region.FirstRow, region.RowCount, region.ColumnCount = values[firstOutput:], firstRow, rowCount, outputCount
		} else if start < end {
			region.Values, region.FirstRow, region.RowCount, region.ColumnCount = values[(start-firstRow)*columnCount:], start-firstOutput, end-start, columnCount
		}
		for i := 0; i < len(weight.patches) && region.RowCount > 0; i++ {
			region.earlier = patchedWeight{weight.stored, weight.patches[:i]}
			if err := weight.patches[i].Apply(region); err != nil {
				return err
			}
		}
		firstOutput += outputCount
	}
	return use(quant.NewFloatBand(quant.F32, rowCount, columnCount, buffer.Bytes))
}

// IsPatched reports whether a patch applies to the module, or to another of its stack.
func (m *Module) IsPatched() bool { return m.patched != nil }

// attachPatches wraps the matrices of a derived checkpoint. A stack is written as one
// tensor, so one patch makes all of its experts differ from the stored ones.
func (c *Checkpoint) attachPatches() {
	hasPatches := func(m *Module) bool { return len(c.patches[m.WeightName()]) > 0 }
	patchedStacks := map[*Stack]bool{}
	for _, stack := range c.Stacks {
		patchedStacks[stack] = slices.ContainsFunc(stack.Modules, hasPatches)
	}
	for _, m := range c.Modules {
		if hasPatches(m) || patchedStacks[m.Stack] {
			m.patched = &patchedWeight{m.Matrix, c.patches[m.WeightName()]}
			m.Matrix = applyModulePatches(m.Matrix, false, m)
		}
	}
	for _, stack := range c.Stacks {
		projectionCount := len(stack.Layout.Projections)
		for index, stored := range stack.experts {
			modules := stack.Modules[index%stack.ExpertCount*projectionCount:][:projectionCount]
			stack.experts[index] = applyModulePatches(stored, stack.isTransposed == (index < stack.ExpertCount), modules...)
		}
	}
	for _, t := range c.Tensors {
		if patches := c.patches[t.Name]; len(patches) > 0 && t.Storage() == nil {
			t.patched = &patchedWeight{NewFlatMatrix(t), patches}
		}
	}
}
