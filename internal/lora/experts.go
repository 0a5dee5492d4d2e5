package lora

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"qfs/internal/checkpoint"
)

// expertParameter is a 3-D parameter of transformers' expert layers.
type expertParameter struct {
	name string
	// projections has the alternative lists of modules that one expert consists of, in row order.
	projections [][]string
}

// expertParameters are in the order of their declaration, in which PEFT nests its wrappers.
var expertParameters = []expertParameter{
	{"gate_up_proj", [][]string{{"gate_up_proj"}, {"gate_proj", "up_proj"}, {"w1", "w3"}}},
	{"gate_proj", [][]string{{"gate_proj"}, {"w1"}}},
	{"up_proj", [][]string{{"up_proj"}, {"w3"}}},
	{"down_proj", [][]string{{"down_proj"}, {"w2"}}},
}

// stackTarget is a target with the experts that it adapts.
type stackTarget struct {
	*target
	// experts has the modules of each expert, in row order.
	experts                       [][]*checkpoint.Module
	rank, outputCount, inputCount int
	scale                         float32
}

// patchExpertLayers adapts stacks, whether the source stores them stacked or split.
// targets are sorted by name, so those of a layer are adjacent.
func (m *merger) patchExpertLayers(targets []*target) {
	for len(targets) > 0 {
		count := 1
		for count < len(targets) && targets[count].name == targets[0].name {
			count++
		}
		m.addError(m.patchExpertLayer(targets[:count]))
		targets = targets[count:]
	}
}

func (m *merger) patchExpertLayer(targets []*target) error {
	stacks := make([]*stackTarget, len(targets))
	// A square expert fits both orientations, but one of a layer's parameters is rarely square.
	var fitsAsLinear, fitsSwapped = true, true
	for i, t := range targets {
		s, err := m.resolveStack(t)
		if err != nil {
			return err
		}
		a, b, width := t.tensors[factorA], t.tensors[factorB], s.rank*len(s.experts)
		stacks[i], fitsSwapped = s, fitsSwapped && hasShape(a, width, s.outputCount) && hasShape(b, s.inputCount, width)
		err = errors.Join(checkShape(a, t.name, width, s.inputCount), checkShape(b, t.name, s.outputCount, width))
		if fitsAsLinear = fitsAsLinear && err == nil; !fitsAsLinear && !fitsSwapped {
			return errors.Join(err, t.errorf("does not fit the experts of the source"))
		}
	}
	if fitsAsLinear && fitsSwapped {
		var err error
		if fitsSwapped, err = m.inferSwappedFactors(targets[0]); err != nil {
			return err
		}
	}
	for _, s := range stacks {
		m.patchStack(s, fitsSwapped)
	}
	return nil
}

// inferSwappedFactors reports whether A spans the outputs of square experts. PEFT goes by
// the parameter's axes, which Llama 4 transposes without declaring it.
func (m *merger) inferSwappedFactors(t *target) (bool, error) {
	version := make([]int, 3)
	_, _ = fmt.Sscanf(m.config.peftVersion, "%d.%d.%d", &version[0], &version[1], &version[2]) // a missing number is 0
	modelType := m.base.Architecture.Type
	switch {
	case slices.Compare(version, []int{0, 19, 1}) >= 0:
		return strings.HasPrefix(modelType, "llama4"), nil
	case modelType == "gpt_oss":
		return slices.Equal(version, []int{0, 19, 0}), nil
	}
	return false, t.errorf("the experts are square, and PEFT before 0.19.1 oriented their factors differently; with the release that trained it, %s", mergeWithPEFT)
}

func (m *merger) resolveStack(t *target) (*stackTarget, error) {
	layer := m.names.resolve(t.name, func(storedName string) bool {
		modules := m.base.ListDescendants(storedName + ".0")
		return len(modules) > 0 && modules[0].Experts == storedName
	})
	switch weight := m.findTensor(t.name + ".weight"); {
	case layer == "" && weight != nil && len(weight.Shape) != 2:
		return nil, t.errorf("adapts %s, of shape %v, and qfs merges only linear layers, embeddings and experts; %s", weight.Name, weight.Shape, mergeWithPEFT)
	case layer == "":
		return nil, t.errorf(noMatch)
	}
	var candidates []*stackTarget
	var names []string
	for _, parameter := range expertParameters {
		// A list may name the projections of a fused parameter too, for the model's dense layers.
		isPartOfFused := len(names) > 0 && names[0] == t.name+".gate_up_proj" && parameter.name != "down_proj"
		if name := t.name + "." + parameter.name; m.config.isTargetParameter(name) && !isPartOfFused {
			candidates, names = append(candidates, &stackTarget{target: t, experts: m.listExperts(layer, parameter)}), append(names, name)
		}
	}
	index := len(candidates) - 1 - t.depth
	if index < 0 || candidates[index].experts == nil {
		return nil, t.errorf("matches none of target_parameters %q in the experts %s; %s", m.config.targetParameters, layer, mergeWithPEFT)
	}
	s := candidates[index]
	s.inputCount = s.experts[0][0].ColumnCount
	s.outputCount = s.experts[0][0].RowCount * len(s.experts[0])
	var err error
	s.rank, s.scale, err = m.getScaling(t, names[index])
	return s, errors.Join(err, checkFactors(t, t.tensors[factorA], t.tensors[factorB], false, false))
}

// listExperts returns the modules of a parameter, or nil unless all have the same shape.
func (m *merger) listExperts(layer string, parameter expertParameter) (experts [][]*checkpoint.Module) {
	findProjection := func(expert int, name string) *checkpoint.Module {
		return m.base.FindModule(layer + "." + strconv.Itoa(expert) + "." + name)
	}
	index := slices.IndexFunc(parameter.projections, func(names []string) bool { return findProjection(0, names[0]) != nil })
	if index < 0 {
		return nil
	}
	names := parameter.projections[index]
	first := findProjection(0, names[0])
	for expert := 0; findProjection(expert, names[0]) != nil; expert++ {
		modules := make([]*checkpoint.Module, len(names))
		for i, name := range names {
			if modules[i] = findProjection(expert, name); modules[i] == nil || modules[i].RowCount != first.RowCount || modules[i].ColumnCount != first.ColumnCount {
				return nil
			}
		}
		experts = append(experts, modules)
	}
	return experts
}

func (m *merger) patchStack(s *stackTarget, isSwapped bool) {
	for expert, modules := range s.experts {
		outputs, inputs := newFactorB(s.tensors[factorB], s.rank, expert, len(s.experts), s.scale), newFactorA(s.tensors[factorA], s.rank, expert)
		if isSwapped {
			outputs, inputs = inputs, outputs
		}
		for i, module := range modules {
			m.addPatch(module, &lowRankPatch{outputs.slice(i*module.RowCount, module.RowCount), inputs, m.factors})
		}
	}
}
