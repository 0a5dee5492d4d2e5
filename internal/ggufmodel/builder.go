package ggufmodel

import (
	"fmt"
	"slices"
	"strings"

	"qfs/internal/checkpoint"
)

// These limits are llama.cpp's.
const (
	maxLayerCount  = 512
	maxExpertCount = 1024
)

// builder accumulates a Model. Its config is that of the text model.
type builder struct {
	*Model
	config
	layerCount, hiddenSize, headSize int
	isTied                           bool
	// normTransforms apply to the weight of each norm.
	normTransforms []transformFunc
	// ropeFactors is nil, or computes rope_freqs.
	ropeFactors func() []float32
	ropePadding ropePadding

	// layerPrefix precedes the index in the names of a layer's tensors.
	layerPrefix string
	usedModules []bool
	usedTensors map[*checkpoint.Tensor]bool
	omissions   []omission
}

// parameter is a metadata entry whose key lacks the architecture's prefix.
type parameter struct {
	key   string
	value any
}

// omission permits unused tensors whose names start with prefix.
type omission struct{ prefix, note string }

// set adds or replaces a parameter. An int becomes a uint32, and a float64 a float32.
func (b *builder) set(key string, value any) {
	switch number := value.(type) {
	case int:
		value = uint32(number)
	case float64:
		value = float32(number)
	}
	if index := slices.IndexFunc(b.parameters, func(p parameter) bool { return p.key == key }); index >= 0 {
		b.parameters[index].value = value
		return
	}
	b.parameters = append(b.parameters, parameter{key, value})
}

func (b *builder) addNote(template string, args ...any) {
	if note := fmt.Sprintf(template, args...); !slices.Contains(b.Notes, note) {
		b.Notes = append(b.Notes, note)
	}
}

// omit permits unused tensors with one of prefixes. The model gets note if there are any.
func (b *builder) omit(note string, prefixes ...string) {
	for _, prefix := range prefixes {
		b.omissions = append(b.omissions, omission{prefix, note})
	}
}

// readDimensions reads and sets the parameters that all families have.
func (b *builder) readDimensions() {
	b.layerCount = b.getIntInRange(1, maxLayerCount, "num_hidden_layers")
	b.vocabularySize, b.hiddenSize, b.HeadCount = b.getInt("vocab_size"), b.getInt("hidden_size"), b.getInt("num_attention_heads")
	b.BlockCount, b.KVHeadCount, b.headSize = b.layerCount, b.HeadCount, b.hiddenSize/b.HeadCount
	if b.has("num_key_value_heads") {
		b.KVHeadCount = b.getInt("num_key_value_heads")
	}
	if b.has("head_dim") {
		b.headSize = b.getInt("head_dim")
	}
	b.require("is_causal", true)
	b.set("block_count", b.BlockCount)
	b.set("context_length", b.getInt("max_position_embeddings"))
	b.set("embedding_length", b.hiddenSize)
	if b.has("intermediate_size") {
		b.set("feed_forward_length", b.getInt("intermediate_size"))
	}
	b.set("attention.head_count", b.HeadCount)
	b.set("attention.head_count_kv", b.KVHeadCount)
	b.set("attention.key_length", b.headSize)
	b.set("attention.value_length", b.headSize)
	b.set("attention.layer_norm_rms_epsilon", b.getFloat("rms_norm_eps"))
}

// hasPrefix reports whether the name of a source tensor starts with prefix.
func (b *builder) hasPrefix(prefix string) bool {
	index, _ := b.searchTensors(prefix)
	return index < len(b.source.Tensors) && strings.HasPrefix(b.source.Tensors[index].Name, prefix)
}

func (b *builder) searchTensors(name string) (index int, isPresent bool) {
	return slices.BinarySearchFunc(b.source.Tensors, name, func(t *checkpoint.Tensor, name string) int { return strings.Compare(t.Name, name) })
}

// choosePrefix returns the first candidate that occurs before suffix in a tensor's
// name, or else the first candidate.
func (b *builder) choosePrefix(suffix string, candidates ...string) string {
	index := slices.IndexFunc(candidates, func(prefix string) bool { return b.hasPrefix(prefix + suffix) })
	return candidates[max(index, 0)]
}

func (b *builder) checkUnusedTensors() {
	for _, module := range b.source.Modules {
		if !b.usedModules[module.Index] {
			b.checkOmitted(module.Codes)
		}
	}
	for _, tensor := range b.source.Tensors {
		// Old checkpoints store inv_freq, which transformers also recomputes.
		if tensor.Module == nil && tensor.Stack == nil && !tensor.IsCalibrationState && !b.usedTensors[tensor] &&
			!strings.HasSuffix(tensor.Name, "rotary_emb.inv_freq") {
			b.checkOmitted(tensor)
		}
	}
}

func (b *builder) checkOmitted(tensor *checkpoint.Tensor) {
	if b.err != nil {
		return
	}
	index := slices.IndexFunc(b.omissions, func(o omission) bool { return strings.HasPrefix(tensor.Name, o.prefix) })
	if index < 0 {
		b.fail(tensor.Errorf("llama.cpp's %s architecture has no such tensor with this config; remove it if the model does not need it", b.Architecture))
		return
	}
	b.addNote("%s", b.omissions[index].note)
}
