package lora

import (
	"maps"
	"slices"
	"strings"

	"qfs/internal/checkpoint"
	"qfs/internal/format"
)

// modelPrefix is where PEFT's wrappers keep the base model.
const modelPrefix = "base_model.model."

// tensorKind is the function of one of a target's tensors.
type tensorKind uint8

const (
	factorA tensorKind = iota
	factorB
	embeddingFactorA
	embeddingFactorB
	factorBias
	magnitudes
	tokenRows
	tensorKindCount
)

var kindsBySuffix = map[string]tensorKind{
	".lora_A.weight": factorA, ".lora_B.weight": factorB, ".lora_B.bias": factorBias,
	".lora_embedding_A": embeddingFactorA, ".lora_embedding_B": embeddingFactorB,
	".lora_magnitude_vector": magnitudes, ".lora_magnitude_vector.weight": magnitudes,
	".token_adapter.trainable_tokens_delta": tokenRows,
}

// target is the tensors that adapt one module or parameter.
type target struct {
	// name is the module's in transformers.
	name string
	// depth counts the wrappers around this one. A module has one per targeted parameter.
	depth   int
	tensors [tensorKindCount]*checkpoint.Tensor
}

// errorf returns an error that names one of the target's tensors.
func (t *target) errorf(template string, args ...any) error {
	index := slices.IndexFunc(t.tensors[:], func(tensor *checkpoint.Tensor) bool { return tensor != nil })
	return t.tensors[index].Errorf(template, args...)
}

// savedTensor is a whole tensor that replaces one of the base model.
type savedTensor struct {
	*checkpoint.Tensor
	// name is the tensor's in transformers.
	name string
	// isCopy means that the tensor is in a module of modules_to_save, which PEFT trains as a
	// copy. Any other tensor is loaded into the base model, and so into a weight that is tied to it.
	isCopy bool
}

// groupTensors returns the adapter's targets and its other tensors, both sorted by name.
func (m *merger) groupTensors() (targets []*target, saved []savedTensor) {
	targetsByPath := map[string]*target{}
	for _, tensor := range m.files.Weights.Tensors {
		path, kind, isFactor := splitKind(strings.TrimPrefix(tensor.Name, modelPrefix))
		if !isFactor {
			saved = append(saved, m.describeSavedTensor(tensor, path))
			continue
		}
		t := targetsByPath[path]
		if t == nil {
			t = &target{name: path}
			for strings.HasSuffix(t.name, ".base_layer") {
				t.name, t.depth = strings.TrimSuffix(t.name, ".base_layer"), t.depth+1
			}
			targetsByPath[path] = t
		}
		if !format.IsWideFloat(tensor.DType) {
			m.addError(tensor.Errorf("has dtype %s; expected F32, F16 or BF16", tensor.DType))
		} else if other := t.tensors[kind]; other != nil {
			m.addError(tensor.Errorf("duplicates %s; remove one of them", other.Name))
		}
		t.tensors[kind] = tensor
	}
	for _, path := range slices.Sorted(maps.Keys(targetsByPath)) {
		targets = append(targets, targetsByPath[path])
	}
	return targets, saved
}

func splitKind(name string) (path string, kind tensorKind, isFactor bool) {
	for suffix, kind := range kindsBySuffix {
		if path, ok := strings.CutSuffix(name, suffix); ok {
			return path, kind, true
		}
	}
	return name, 0, false
}

// wrapperComponents are the attributes of PEFT's wrappers that contain the wrapped module.
var wrapperComponents = []string{"base_layer", "token_adapter", "original_module", "modules_to_save"}

func (m *merger) describeSavedTensor(tensor *checkpoint.Tensor, path string) savedTensor {
	components := strings.Split(path, ".")
	isOriginal := slices.Contains(components, "original_module")
	name := strings.Join(slices.DeleteFunc(components, func(c string) bool { return slices.Contains(wrapperComponents, c) }), ".")
	isInModule := func(module string) bool { return strings.Contains(name, module+".") }
	return savedTensor{tensor, name, !isOriginal && slices.ContainsFunc(m.config.savedModules, isInModule)}
}
