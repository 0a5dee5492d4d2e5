package lora

import (
	"slices"
	"strconv"
	"strings"

	"qfs/internal/checkpoint"
	"qfs/internal/family"
	"qfs/internal/format"
)

// replaceTensors applies modules_to_save, trained biases and saved embeddings.
func (m *merger) replaceTensors(saved []savedTensor) {
	var forEmbedding, forHead tiedReplacements
	// PEFT can save a module twice: the trained copy takes precedence over the original.
	chosen := map[*checkpoint.Tensor]*savedTensor{}
	var originals []*checkpoint.Tensor
	for i := range saved {
		tensor := &saved[i]
		module, isWeight := strings.CutSuffix(tensor.name, ".weight")
		switch isEmbedding, isHead := m.classifyTiedModule(module); {
		case isWeight && isEmbedding:
			forEmbedding.add(tensor)
		case isWeight && isHead:
			forHead.add(tensor)
		default:
			original := m.findReplaceableTensor(tensor.name)
			if original == nil {
				m.addError(tensor.Errorf(noMatch))
			} else if chosen[original] == nil {
				chosen[original], originals = tensor, append(originals, original)
			} else if tensor.isCopy {
				chosen[original] = tensor
			}
		}
	}
	for _, original := range originals {
		m.replaceTensor(original, chosen[original].Tensor)
	}
	if m.tied != nil {
		m.replaceTiedPair(forEmbedding, forHead)
	}
	if m.resizedBy != nil {
		m.setConfigValue(vocabularyKey, m.resizedBy.Shape[0])
	}
}

func (r *tiedReplacements) add(tensor *savedTensor) {
	if tensor.isCopy {
		r.copied = tensor
	} else {
		r.loaded = tensor
	}
}

// findReplaceableTensor returns a tensor of the model, or the codes of a module, or nil.
func (m *merger) findReplaceableTensor(name string) *checkpoint.Tensor {
	if moduleName, isWeight := strings.CutSuffix(name, ".weight"); isWeight {
		if module := m.findModule(moduleName); module != nil && module.Stack == nil {
			return module.Codes
		}
	}
	// The orientation of a stack in transformers can differ from the stored one.
	if tensor := m.findTensor(name); tensor != nil && tensor.Storage() == nil {
		return tensor
	}
	return nil
}

func (m *merger) replaceTensor(original, stored *checkpoint.Tensor) {
	switch module := original.Module; {
	case !m.checkReplacement(original, stored):
	case module != nil && module.IsQuantized():
		// The module keeps its tensors, so that the source's quantization_config still describes it.
		m.derivation.RemovePatches(module.WeightName())
		m.addPatch(module, &rowPatch{tensor: stored})
	default:
		m.derivation.ReplaceTensor(original.Name, original, stored)
	}
}

// checkReplacement reports whether stored can replace original, and adds an error if not.
func (m *merger) checkReplacement(original, stored *checkpoint.Tensor) bool {
	shape, isQuantized := original.Shape, false
	if module := original.Module; module != nil {
		shape, isQuantized = []int64{int64(module.RowCount), int64(module.ColumnCount)}, module.IsQuantized()
	}
	isResized := m.spansVocabulary(original, shape) && len(stored.Shape) == len(shape) && stored.Size > 0 && slices.Equal(stored.Shape[1:], shape[1:]) && stored.Shape[0] != shape[0]
	switch {
	case !isResized && !slices.Equal(stored.Shape, shape):
		m.addError(stored.Errorf("has shape %v, but %s of the source has %v; use the base model that the adapter was trained on", stored.Shape, original.Name, shape))
	case isResized && isQuantized:
		m.addError(stored.Errorf("resizes the quantized %s; use an export of the view bf16 as the source", original.Name))
	case format.IsWideFloat(stored.DType) && (isQuantized || format.IsWideFloat(original.DType)), !isQuantized && stored.DType == original.DType:
		if isResized {
			m.resizedBy = stored
		}
		return true
	default:
		m.addError(stored.Errorf("has dtype %s, which cannot replace %s, of dtype %s; save the adapter in float32", stored.DType, original.Name, original.DType))
	}
	return false
}

// spansVocabulary reports whether a tensor is an embedding or part of a head, with one row per token.
func (m *merger) spansVocabulary(tensor *checkpoint.Tensor, shape []int64) bool {
	name, _ := family.SplitName(tensor.Name)
	module := m.base.FindModule(name)
	return len(shape) > 0 && shape[0] == m.base.GetSetting(vocabularyKey).Int() && module != nil && (module.Role == family.Embedding || module.Role == family.Head)
}

// checkVocabulary adds an error for each tensor of the original checkpoint that a resize has left behind.
func (m *merger) checkVocabulary(original *checkpoint.Checkpoint) {
	oldSize, newSize := original.GetSetting(vocabularyKey).Int(), m.resizedBy.Shape[0]
	for _, tensor := range m.base.Tensors {
		name, leaf := family.SplitName(tensor.Name)
		module, before := m.base.FindModule(name), original.FindModule(name)
		if module == nil || module.Role != family.Embedding && module.Role != family.Head || before != nil && int64(before.RowCount) != oldSize {
			continue
		}
		if (tensor == module.Codes || leaf == "bias") && len(tensor.Shape) > 0 && tensor.Shape[0] != newSize {
			m.addError(m.resizedBy.Errorf("has %d tokens, but %s has %d; save the adapter with save_embedding_layers=True", newSize, tensor.Name, tensor.Shape[0]))
		}
	}
}

// patchTokenRows applies trainable tokens, which are whole rows of an embedding or a head.
func (m *merger) patchTokenRows(t *target, modules []*checkpoint.Module) error {
	tensor, list := t.tensors[tokenRows], m.config.tokenIndexes
	if list.IsObject() {
		for module, indexes := range m.config.tokenIndexes.ForEach {
			if strings.HasSuffix(t.name, module.Str) {
				list = indexes
			}
		}
	}
	var rowIndexes []int
	for _, index := range list.Array() {
		if index.Raw != strconv.Itoa(int(index.Num)) || index.Num < 0 || int(index.Num) >= modules[0].RowCount {
			return tensor.Errorf("trainable_token_indices has %.80s, which is not one of the %d rows of %s; save the adapter with save_embedding_layers=True",
				index.Raw, modules[0].RowCount, modules[0].Name)
		}
		rowIndexes = append(rowIndexes, int(index.Num))
	}
	if t.tensors != ([tensorKindCount]*checkpoint.Tensor{tokenRows: tensor}) {
		return tensor.Errorf("the module also has LoRA factors; %s", mergeWithPEFT)
	}
	for _, module := range modules {
		m.addPatch(module, &rowPatch{tensor, rowIndexes})
	}
	return checkShape(tensor, modules[0].Name, len(rowIndexes), modules[0].ColumnCount)
}
