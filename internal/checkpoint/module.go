package checkpoint

import (
	"slices"
	"strings"

	"qfs/internal/family"
	"qfs/internal/format"
	"qfs/tensorcodec"
)

// Module is one 2-D weight of shape [outputs, inputs], however it is stored. Each
// expert of a stack is a module too, with the name that it would have if split.
type Module struct {
	Name string
	// Index is the module's index in the checkpoint's Modules.
	Index                 int
	RowCount, ColumnCount int
	Matrix                Matrix
	*Storage
	family.Class
	// Stack is nil if the module has its own tensors.
	Stack *Stack
	// expert is the module's index in Stack's first dimension.
	expert  int
	patched *patchedWeight
}

// WeightCount returns the number of weights.
func (m *Module) WeightCount() int64 { return int64(m.RowCount) * int64(m.ColumnCount) }

func newModule(name string, matrix Matrix, storage *Storage, class family.Class) *Module {
	module := &Module{Name: name, Matrix: matrix, Storage: storage, Class: class}
	module.RowCount, module.ColumnCount = matrix.Shape()
	return module
}

// findWeights groups the tensors into modules and stacks.
func (c *Checkpoint) findWeights() error {
	classifier := c.Architecture.NewClassifier()
	if err := c.findStacks(classifier); err != nil {
		return err
	}
	hasQWeights, hasBias := c.Quantization.Dialect.Spec().StoresQWeights && c.Quantization.Err == nil, c.newBiasPredicate()
	for index, tensor := range c.Tensors {
		switch name, leaf := family.SplitName(tensor.Name); {
		case len(tensor.Shape) != 2 || name == "" || tensor.Size == 0 || tensor.Module != nil:
		case format.ClassifyModuleTensor(leaf) == format.PartCodes:
			c.addModule(name, index, classifier)
		case leaf == format.QWeightName && hasQWeights:
			c.addQWeightModule(name, index, classifier.Classify(name), hasBias)
		}
	}
	slices.SortFunc(c.Modules, func(a, b *Module) int { return strings.Compare(a.Name, b.Name) })
	for i, m := range c.Modules {
		if m.Index = i; i > 0 && c.Modules[i-1].Name == m.Name {
			return m.Codes.Errorf("stores module %s, and so does %s", m.Name, c.Modules[i-1].Codes.Name)
		}
	}
	for _, tensor := range c.Tensors {
		c.checkUnassignedTensor(tensor)
		if c.Quantization.IsDeclared() && tensor.Storage() == nil && !tensor.IsCalibrationState {
			_, leaf := family.SplitName(tensor.Name)
			tensor.IsCalibrationState = c.Quantization.IsAttentionScale(leaf, tensor.Elements())
		}
	}
	return nil
}

// listSiblings returns the tensors whose names start with prefix, as the name of
// the tensor at index does. They are adjacent, because Tensors is sorted.
func (c *Checkpoint) listSiblings(index int, prefix string) []*Tensor {
	start, end := index, index
	for start > 0 && strings.HasPrefix(c.Tensors[start-1].Name, prefix) {
		start--
	}
	for end < len(c.Tensors) && strings.HasPrefix(c.Tensors[end].Name, prefix) {
		end++
	}
	return c.Tensors[start:end]
}

func (c *Checkpoint) addModule(name string, codesIndex int, classifier *family.Classifier) {
	codes := c.Tensors[codesIndex]
	storage := &Storage{Codes: codes, checkpoint: c}
	isFloatModel := !c.Quantization.IsDeclared() && format.IsWideFloat(codes.DType)
	isDecompressed := c.Quantization.IsDecompressed() && format.IsWideFloat(codes.DType)
	var unknownTensors, knownTensors []*Tensor
	for _, tensor := range c.listSiblings(codesIndex, codes.Name[:len(name)+1]) {
		leaf := tensor.Name[len(name)+1:]
		switch part := format.ClassifyModuleTensor(leaf); {
		case part == format.PartBias, strings.Contains(leaf, "."), leaf == "scale" && isFloatModel:
		case isDecompressed && part != format.PartCodes && part != format.PartUnknown:
			tensor.IsCalibrationState = true
		case storage.addTensor(tensor, part):
			tensor.IsCalibrationState = part == format.PartActivationScale && c.Quantization.IsDeclared()
			knownTensors = append(knownTensors, tensor)
		default:
			unknownTensors = append(unknownTensors, tensor)
		}
	}
	var scaleShape []int64
	if storage.Scales != nil {
		scaleShape = storage.Scales.Shape
	} else if isNeverCodes(codes.DType) && !c.Quantization.IsDeclared() {
		return
	}
	errs := []error{storage.matchEncoding(name, codes.Shape, scaleShape)}
	for _, tensor := range append(unknownTensors, knownTensors...) {
		_, leaf := family.SplitName(tensor.Name)
		isUnknown := slices.Contains(unknownTensors, tensor)
		if storage.Scales != nil && isUnknown || storage.Scales == nil && strings.HasPrefix(leaf, "weight_") && tensor != codes {
			errs = append(errs, tensor.Errorf("qfs does not know how this tensor applies to the weight of its module"))
		}
	}
	storage.recordDecodeError(errs...)
	module := newModule(name, &storedMatrix{storage: storage, rowCount: storage.rowCount}, storage, classifier.Classify(name))
	for _, tensor := range knownTensors {
		tensor.Module = module
	}
	c.Modules = append(c.Modules, module)
}

func isNeverCodes(dtype tensorcodec.DType) bool {
	return dtype.Bits() == 64 || dtype == tensorcodec.Bool
}

// checkUnassignedTensor detects codes that belong to no module or stack, which a
// view would otherwise copy as if they had been converted.
func (c *Checkpoint) checkUnassignedTensor(t *Tensor) {
	if t.Module != nil || t.Stack != nil || t.IsCalibrationState || c.Quantization.Err != nil || t.Size == 0 {
		return
	}
	_, leaf := family.SplitName(t.Name)
	// A 2-D tensor without the .weight suffix may contain concatenated experts.
	isStack := len(t.Shape) >= 3 && family.IsStackName(t.Name) || len(t.Shape) == 2 && leaf != "weight" && isConcatenatedExperts(t.Name)
	isFP8 := format.ToFloatElem(t.DType).Bits() == 8
	switch {
	case isStack && format.IsWideFloat(t.DType) && c.findScaleTensor(t) == nil:
		c.UnknownStacks = append(c.UnknownStacks, t)
	case isStack, leaf == format.QWeightName, leaf == "weight_packed", isFP8 && (leaf == "weight" || c.findScaleTensor(t) != nil),
		t.DType == tensorcodec.F4, leaf == "weight" && c.findScaleTensor(t) != nil:
		c.decodeErrors = append(c.decodeErrors, t.Errorf("%s %v is in a layout that qfs cannot decode", t.DType, t.Shape))
	case c.Quantization.Dialect.Spec().StoresQWeights:
		c.checkQWeightPart(t)
	}
}

func isConcatenatedExperts(tensorName string) bool {
	return strings.Contains(tensorName, ".experts.") && !strings.Contains(tensorName, "bias") && !strings.Contains(tensorName, "scale")
}

func (c *Checkpoint) findScaleTensor(t *Tensor) *Tensor {
	for _, suffix := range []string{"_scale_inv", "_scale", "_weight_scale"} {
		if index, ok := slices.BinarySearchFunc(c.Tensors, &Tensor{Tensor: tensorcodec.Tensor{Name: t.Name + suffix}}, compareTensorNames); ok {
			return c.Tensors[index]
		}
	}
	return nil
}
