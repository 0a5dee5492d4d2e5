package checkpoint

import (
	"strconv"
	"strings"

	"qfs/internal/family"
	"qfs/internal/format"
)

// Stack is a 3-D tensor with one or two projections of all routed experts of a layer.
type Stack struct {
	// Name is that of the unquantized tensor, such as "….experts.gate_up_proj".
	Name string
	*Storage
	Layout *family.StackLayout
	// Experts is the name of the layer's routed experts.
	Experts     string
	ExpertCount int
	// Modules are in the order of their bytes.
	Modules []*Module
	// isTransposed means that the stored experts are [inputs, outputs].
	isTransposed bool
	// experts has each expert in stored orientation, followed by each one transposed.
	experts []Matrix
	// siblingErrors are about tensors that are no part of any encoding.
	siblingErrors []error
}

// GetExpert returns all projections of one expert, as [inputs, outputs] if
// isTransposed and as [outputs, inputs] otherwise.
func (s *Stack) GetExpert(expert int, isTransposed bool) Matrix {
	if isTransposed != s.isTransposed {
		expert += s.ExpertCount
	}
	return s.experts[expert]
}

// findStackLayout returns nil unless a tensor has the weights or codes of a stack.
func (c *Checkpoint) findStackLayout(tensor *Tensor) (name string, layout *family.StackLayout) {
	name, isBlocks := strings.CutSuffix(tensor.Name, format.StackBlocksSuffix)
	if rank := len(tensor.Shape); tensor.Size == 0 || isBlocks && rank != 4 || !isBlocks && rank != 3 {
		return "", nil
	}
	layout = c.Architecture.FindStackLayout(name)
	// Decoding needs no layout: the scales of any stack have the orientation of its codes.
	if layout == nil && family.IsStackName(name) && c.findScaleTensor(tensor) != nil {
		layout = family.NewUnknownLayout(name)
	}
	return name, layout
}

func (c *Checkpoint) findStacks(classifier *family.Classifier) error {
	for index, tensor := range c.Tensors {
		if name, layout := c.findStackLayout(tensor); layout != nil && tensor.Stack == nil {
			c.Stacks = append(c.Stacks, c.newStack(name, layout, index))
		}
	}
	hiddenSize := int(c.GetSetting("hidden_size").Int())
	isLayerTransposed := map[string]bool{}
	for _, stack := range c.Stacks {
		if isTransposed, ok := stack.detectOrientation(hiddenSize); ok && stack.Layout.Quantized != family.Unconverted {
			isLayerTransposed[stack.Experts] = isTransposed
		}
	}
	for _, stack := range c.Stacks {
		stack.isTransposed = stack.Layout.Transposed && len(stack.Codes.Shape) == 3
		if isTransposed, ok := isLayerTransposed[stack.Experts]; ok {
			stack.isTransposed = isTransposed
		}
		if stack.hasScalePerColumn() {
			stack.Err = stack.matchColumnEncoding()
		}
		stack.recordDecodeError(append(stack.siblingErrors, stack.Err)...)
		if err := c.addExperts(stack, classifier); err != nil {
			return err
		}
	}
	return nil
}

// detectOrientation succeeds if exactly one dimension equals hiddenSize. Tools
// that save a model again do not always keep the orientation of its release.
func (s *Stack) detectOrientation(hiddenSize int) (isTransposed, ok bool) {
	hasHiddenRows := s.rowCount == hiddenSize
	return hasHiddenRows != s.Layout.HasHiddenOutputs(), hasHiddenRows != (s.columnCount == hiddenSize)
}

func (c *Checkpoint) newStack(name string, layout *family.StackLayout, codesIndex int) *Stack {
	codes := c.Tensors[codesIndex]
	storage := &Storage{Codes: codes, checkpoint: c}
	stack := &Stack{Name: name, Storage: storage, Layout: layout, Experts: layout.GetExpertsName(name), ExpertCount: int(codes.Shape[0])}
	var errs []error
	// The activation scales of a stack X.weight are named as those of a module X.
	prefix := name
	if module, ok := strings.CutSuffix(name, ".weight"); ok {
		prefix = module + "."
	}
	for _, tensor := range c.listSiblings(codesIndex, prefix) {
		suffix, hasStackName := strings.CutPrefix(tensor.Name, name)
		part := format.ClassifyStackTensor(suffix)
		if !hasStackName {
			if part = format.ClassifyModuleTensor(tensor.Name[len(prefix):]); part != format.PartActivationScale {
				continue
			}
		}
		switch {
		case part == format.PartBias:
		case storage.addTensor(tensor, part):
			tensor.Stack = stack
			tensor.IsCalibrationState = part == format.PartActivationScale && c.Quantization.IsDeclared()
		default:
			errs = append(errs, tensor.Errorf("qfs does not know how this tensor applies to the experts of %s", name))
		}
	}
	codeShape := []int64{codes.Shape[1], codes.Elements() / codes.Shape[0] / codes.Shape[1]}
	var scaleShape []int64
	if scales := storage.Scales; scales != nil {
		storage.hasSharedScale = scales.Elements() == 1
		if len(scales.Shape) > 0 && scales.Shape[0] == codes.Shape[0] {
			scaleShape = scales.Shape[1:]
		} else if !storage.hasSharedScale {
			errs = append(errs, scales.Errorf("shape %v is not that of scales for %d experts", scales.Shape, stack.ExpertCount))
		}
	}
	if stack.siblingErrors = errs; stack.hasPackedRows() {
		storage.Err = stack.matchColumnEncoding()
	} else {
		storage.Err = storage.matchEncoding(name, codeShape, scaleShape)
	}
	return stack
}

func (c *Checkpoint) addExperts(stack *Stack, classifier *family.Classifier) error {
	projections := stack.Layout.Projections
	outputCount := stack.rowCount
	if stack.isTransposed {
		outputCount = stack.columnCount
	}
	switch {
	case len(c.Modules)+stack.ExpertCount*len(projections) > MaxTensors:
		return stack.Codes.Errorf("%w", errTooManyTensors)
	case stack.rowCount*stack.columnCount > MaxExpertWeights:
		return stack.Codes.Errorf("an expert exceeds the limit of %d weights", MaxExpertWeights)
	case outputCount%len(projections) != 0:
		return stack.Codes.Errorf("shape %v does not divide into gate and up projections", stack.Codes.Shape)
	}
	stack.experts = make([]Matrix, 2*stack.ExpertCount)
	rowCount := outputCount / len(projections)
	for expert := range stack.ExpertCount {
		stack.experts[expert] = stack.sliceExpert(expert, false, 0, stack.rowCount)
		stack.experts[stack.ExpertCount+expert] = stack.sliceExpert(expert, true, 0, stack.columnCount)
		for index, projection := range projections {
			name := stack.Experts + "." + strconv.Itoa(expert) + "." + projection
			module := newModule(name, stack.sliceExpert(expert, stack.isTransposed, index*rowCount, rowCount), stack.Storage, classifier.Classify(name))
			module.Stack, module.Role, module.Experts, module.expert = stack, family.RoutedExpert, stack.Experts, expert
			stack.Modules = append(stack.Modules, module)
		}
	}
	c.Modules = append(c.Modules, stack.Modules...)
	return nil
}

// sliceExpert returns rows of an expert as stored or, if transposes, of its transpose.
func (s *Stack) sliceExpert(expert int, transposes bool, firstRow, rowCount int) Matrix {
	if transposes {
		return &transposedMatrix{expertKey{storage: s.Storage, expert: expert}, firstRow, rowCount}
	}
	return &storedMatrix{s.Storage, expert, firstRow, rowCount}
}
