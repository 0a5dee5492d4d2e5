package ggufmodel

import (
	"fmt"
	"slices"

	"qfs/internal/checkpoint"
	"qfs/internal/filenames"
	"qfs/internal/format"
	"qfs/internal/transform"
)

// scope adds tensors by names that are relative to two prefixes.
type scope struct {
	*builder
	targetPrefix, sourcePrefix string
	layerIndex                 int
}

type transformFunc func(checkpoint.Matrix) checkpoint.Matrix

func permuteRows(getSourceRow transform.IndexMap) transformFunc {
	return func(m checkpoint.Matrix) checkpoint.Matrix { return transform.PermuteRows(m, getSourceRow) }
}

// selectRanges selects rangeCount ranges of length rows that start stride rows apart.
func selectRanges(firstRow, length, stride, rangeCount int) transformFunc {
	return func(m checkpoint.Matrix) checkpoint.Matrix {
		return transform.SelectRows(m, rangeCount*length, func(row int) int { return firstRow + row/length*stride + row%length })
	}
}

func mapValues(compute func(float32) float32) transformFunc {
	return func(m checkpoint.Matrix) checkpoint.Matrix { return transform.MapValues(m, compute) }
}

// addOne converts the weight of a norm that multiplies by 1 + weight.
var addOne = mapValues(func(value float32) float32 { return value + 1 })

// apply returns the part after transforms. A part without a matrix stays as it is.
func (p Part) apply(transforms ...transformFunc) Part {
	for _, wrap := range transforms {
		if p.Matrix != nil {
			p.Matrix = wrap(p.Matrix)
		}
	}
	return p
}

// enter returns the scope of a child module of the source.
func (s scope) enter(child string) scope {
	s.sourcePrefix += child + "."
	return s
}

func (b *builder) failMissing(name string) {
	b.fail(fmt.Errorf("the checkpoint has no tensor %s, which %s requires for model type %s", name, filenames.Config, b.modelType))
}

// takeModule returns a 2-D weight and marks it as used. After an error, the part is empty.
func (s scope) takeModule(name string, rowCount, columnCount int) Part {
	module := s.source.FindModule(s.sourcePrefix + name)
	if module == nil {
		s.failMissing(s.sourcePrefix + name + ".weight")
		return Part{}
	}
	return s.useModule(module, rowCount, columnCount)
}

func (b *builder) useModule(module *checkpoint.Module, rowCount, columnCount int) Part {
	if b.err == nil && (module.RowCount != rowCount || module.ColumnCount != columnCount) {
		b.fail(module.Codes.Errorf("%s has shape [%d %d], but %s implies [%d %d]",
			module.Name, module.RowCount, module.ColumnCount, filenames.Config, rowCount, columnCount))
	}
	if b.err != nil {
		return Part{}
	}
	b.usedModules[module.Index] = true
	return Part{Matrix: module.Matrix, Module: module}
}

// takeTensor is takeModule for a float tensor of any shape, as a matrix of one column.
func (s scope) takeTensor(name string, shape ...int) Part {
	index, ok := s.searchTensors(s.sourcePrefix + name)
	if !ok {
		s.failMissing(s.sourcePrefix + name)
		return Part{}
	}
	tensor := s.source.Tensors[index]
	if !slices.EqualFunc(tensor.Shape, shape, func(a int64, b int) bool { return a == int64(b) }) {
		s.fail(tensor.Errorf("has shape %v, but %s implies %v", tensor.Shape, filenames.Config, shape))
	} else if !format.IsWideFloat(tensor.DType) {
		s.fail(tensor.Errorf("has dtype %s; expected F32, F16 or BF16", tensor.DType))
	}
	if s.err != nil {
		return Part{}
	}
	s.usedTensors[tensor] = true
	return Part{Matrix: checkpoint.NewFlatMatrix(tensor), Tensor: tensor}
}

// add appends a tensor. dimensions are in GGML's order.
func (s scope) add(name string, dimensions []int, parts ...Part) *Tensor {
	tensor := &Tensor{Name: s.targetPrefix + name, Dimensions: dimensions, IsF32: len(dimensions) == 1, Parts: parts}
	s.Tensors = append(s.Tensors, tensor)
	return tensor
}

// addWeight adds the weight of a module. target and source have no suffix, and the
// shape is the source's.
func (s scope) addWeight(target, source string, rowCount, columnCount int, transforms ...transformFunc) *Tensor {
	part := s.takeModule(source, rowCount, columnCount).apply(transforms...)
	if part.Matrix != nil {
		rowCount, columnCount = part.Matrix.Shape()
	}
	return s.add(target+".weight", []int{columnCount, rowCount}, part)
}

// addVector adds a 1-D tensor. target and source include any suffix.
func (s scope) addVector(target, source string, length int, transforms ...transformFunc) {
	s.add(target, []int{length}, s.takeTensor(source, length).apply(transforms...))
}

// addLinear adds a weight and, if hasBias, its bias. rowTransforms apply to both.
func (s scope) addLinear(target, source string, rowCount, columnCount int, hasBias bool, rowTransforms ...transformFunc) {
	s.addWeight(target, source, rowCount, columnCount, rowTransforms...)
	if hasBias {
		s.addVector(target+".bias", source+".bias", rowCount, rowTransforms...)
	}
}

func (s scope) addNorm(target, source string, length int) {
	s.addVector(target+".weight", source+".weight", length, s.normTransforms...)
}
