package lora

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"qfs/internal/checkpoint"
	"qfs/internal/family"
	"qfs/internal/jsonedit"
)

const (
	tieKey, vocabularyKey = "tie_word_embeddings", "vocab_size"
	defaultHeadName       = "lm_head"
	// nestedPrefix starts the names of a nested language model, in older checkpoints its head's too.
	nestedPrefix = "language_model."
	// sampleBytes of a stored head decide whether it is a copy of the embedding.
	sampleBytes, comparedChunkBytes = 4096, 1 << 20
)

// tiedPair is an embedding and the output head that shares its weight.
type tiedPair struct {
	embedding *checkpoint.Module
	// head is nil unless the checkpoint stores a second copy of the weight.
	head *checkpoint.Module
	// headNames are the head's possible names in transformers.
	headNames []string
}

// findTiedPair returns nil unless the checkpoint has a tied head.
func (m *merger) findTiedPair() *tiedPair {
	c := m.base
	pair := &tiedPair{headNames: append(slices.Clone(c.Architecture.TiedNames), defaultHeadName, nestedPrefix+defaultHeadName)}
	vocabularySize, hiddenSize := int(c.GetSetting(vocabularyKey).Int()), int(c.GetSetting("hidden_size").Int())
	for _, module := range c.Modules {
		if module.Role == family.Embedding && module.RowCount == vocabularySize && (pair.embedding == nil || pair.embedding.ColumnCount != hiddenSize && module.ColumnCount == hiddenSize) {
			pair.embedding = module
		} else if module.Role == family.Head && module.RowCount == vocabularySize {
			pair.head = module
		}
	}
	// A config omits the key if it has the default, and then only a tied head is unstored.
	switch setting := c.GetSetting(tieKey); {
	case pair.embedding == nil || setting.Type == gjson.False || setting.Type == gjson.Null && pair.head != nil:
		return nil
	case pair.head != nil && !m.haveEqualBytes(pair.embedding.Codes, pair.head.Codes, sampleBytes):
		return nil // transformers does not tie weights that differ.
	}
	return pair
}

// getHeadTensorName returns the name under which loaders read the head's weight.
func (p *tiedPair) getHeadTensorName(nameInAdapter string) string {
	switch {
	case p.head != nil:
		return p.head.WeightName()
	case strings.HasPrefix(p.embedding.Name, nestedPrefix+"model."):
		return nestedPrefix + defaultHeadName + ".weight"
	case nameInAdapter != "":
		return nameInAdapter
	}
	return p.headNames[0] + ".weight"
}

// classifyTiedModule reports whether a name in transformers is that of the tied embedding or head.
func (m *merger) classifyTiedModule(name string) (isEmbedding, isHead bool) {
	if m.tied == nil {
		return false, false
	}
	if module := m.findModule(name); module != nil {
		return module == m.tied.embedding, module == m.tied.head
	}
	return false, slices.Contains(m.tied.headNames, name)
}

// listSharingModules returns the stored copies of the weight that transformers has under name.
func (m *merger) listSharingModules(name string) []*checkpoint.Module {
	if isEmbedding, isHead := m.classifyTiedModule(name); isEmbedding || isHead {
		return slices.DeleteFunc([]*checkpoint.Module{m.tied.embedding, m.tied.head}, func(module *checkpoint.Module) bool { return module == nil })
	}
	if module := m.findModule(name); module != nil {
		return []*checkpoint.Module{module}
	}
	return nil
}

// tiedReplacements are an adapter's tensors for one side of a tied pair. Either may be nil.
type tiedReplacements struct{ copied, loaded *savedTensor }

// replaceTiedPair unties the head if the adapter gives it other values than the embedding.
func (m *merger) replaceTiedPair(forEmbedding, forHead tiedReplacements) {
	embedding := cmp.Or(forEmbedding.copied, forEmbedding.loaded, forHead.loaded)
	head := cmp.Or(forHead.copied, forHead.loaded, forEmbedding.loaded)
	if m.config.ensuresTying && forHead.copied == nil {
		head = embedding
	}
	pair, nameInAdapter := m.tied, ""
	if own := cmp.Or(forHead.copied, forHead.loaded); own != nil {
		nameInAdapter = own.name
	}
	staysTied := embedding == head || embedding != nil && head != nil && m.haveEqualBytes(embedding.Tensor, head.Tensor, head.Size)
	switch name := pair.getHeadTensorName(nameInAdapter); {
	case pair.head != nil && head != nil:
		m.replaceTensor(pair.head.Codes, head.Tensor)
	case pair.head != nil || staysTied:
	case pair.embedding.IsQuantized():
		m.addError(cmp.Or(head, embedding).Errorf("unties the head from the quantized %s; use an export of the view bf16 as the source", pair.embedding.Codes.Name))
	case head == nil:
		m.derivation.DuplicateTensor(name, pair.embedding.Codes)
	case m.checkReplacement(pair.embedding.Codes, head.Tensor):
		m.derivation.ReplaceTensor(name, pair.embedding.Codes, head.Tensor)
	}
	if embedding != nil {
		m.replaceTensor(pair.embedding.Codes, embedding.Tensor)
	}
	if !staysTied {
		m.setConfigValue(tieKey, false)
	}
}

// setConfigValue sets a key wherever a config defines it. If one does not, it also adds the key where loaders look.
func (m *merger) setConfigValue(key string, value any) {
	m.derivation.EditConfigs(func(config jsonedit.Document) jsonedit.Document {
		isNested := config.Get("text_config").IsObject()
		if isNested {
			config = config.Set(value, "text_config", key)
		}
		if !isNested || key == tieKey || config.Get(key).Exists() {
			config = config.Set(value, key)
		}
		return config
	})
}

// haveEqualBytes compares two tensors' headers and their first maxBytes.
func (m *merger) haveEqualBytes(a, b *checkpoint.Tensor, maxBytes int64) bool {
	if a.DType != b.DType || !slices.Equal(a.Shape, b.Shape) {
		return false
	}
	size := min(a.Size, maxBytes)
	buffer := make([]byte, 2*min(size, comparedChunkBytes))
	for offset := int64(0); offset < size; offset += comparedChunkBytes {
		length := min(size-offset, comparedChunkBytes)
		_, errA := a.Shard.ReadAt(buffer[:length], a.Offset+offset)
		_, errB := b.Shard.ReadAt(buffer[length:2*length], b.Offset+offset)
		if m.addError(cmp.Or(errA, errB)); errA != nil || errB != nil || !bytes.Equal(buffer[:length], buffer[length:2*length]) {
			return false
		}
	}
	return true
}
