package ggufmodel

import (
	"strconv"

	"qfs/internal/transform"
)

const nextNOmittedNote = "the layers for multi-token prediction are omitted"

// addDecoder adds the embedding, the layers, the final norm and the head.
func (b *builder) addDecoder(addLayer func(scope)) {
	prefix := b.choosePrefix("embed_tokens.", "model.", "model.language_model.", "language_model.model.", "model.language_model.model.", "language_model.", "")
	b.layerPrefix = b.choosePrefix("0.", prefix+"layers.", prefix+"blocks.")
	root := scope{builder: b, sourcePrefix: prefix}
	embedding := root.addWeight("token_embd", "embed_tokens", b.vocabularySize, b.hiddenSize)
	root.addNorm("output_norm", "norm", b.hiddenSize)

	// transformers uses a stored head even if the config ties it.
	head := scope{builder: b, sourcePrefix: b.choosePrefix("lm_head.", "", "language_model.", "model.language_model.")}
	if !b.isTied || b.hasPrefix(head.sourcePrefix+"lm_head.") {
		head.addWeight("output", "lm_head", b.vocabularySize, b.hiddenSize)
	} else if b.Architecture == "qwen2moe" || b.Architecture == "gpt-oss" {
		// For these, llama.cpp does not fall back to the embedding.
		head.add("output.weight", embedding.Dimensions, embedding.Parts...)
	}
	for index := 0; index < b.layerCount && b.err == nil; index++ {
		addLayer(b.getLayer(index))
	}
	// This is last, because the shapes of the layers bound its size.
	if b.ropeFactors != nil && b.err == nil {
		const name = "rope_freqs.weight"
		factors := b.ropeFactors()
		root.add(name, []int{len(factors)}, Part{Matrix: transform.NewConstant(name, factors)})
	}
}

func (b *builder) getLayer(index int) scope {
	suffix := strconv.Itoa(index) + "."
	return scope{builder: b, targetPrefix: "blk." + suffix, sourcePrefix: b.layerPrefix + suffix, layerIndex: index}
}

// addNextNLayer counts one more layer for multi-token prediction, and returns it.
func (b *builder) addNextNLayer() scope {
	if b.BlockCount == maxLayerCount {
		b.reject("num_hidden_layers", "llama.cpp allows %d layers, including those for multi-token prediction", maxLayerCount)
	}
	b.BlockCount++
	b.NextNCount++
	b.set("block_count", b.BlockCount)
	b.set("nextn_predict_layers", b.NextNCount)
	return b.getLayer(b.BlockCount - 1)
}

// attention has the options of grouped-query attention.
type attention struct {
	hasQKVBias, hasOutputBias, hasQKNorm bool
	// hasGate means that q_proj has a gate's rows after those of each head.
	hasGate bool
	// interleavesRope means that llama.cpp rotates adjacent values of a head, where
	// transformers pairs the head's two halves.
	interleavesRope bool
}

func (s scope) addAttention(options attention) {
	if s.HeadCount%s.KVHeadCount != 0 {
		s.reject("num_key_value_heads", "expected a divisor of num_attention_heads, %d", s.HeadCount)
	}
	var ropeTransforms []transformFunc
	if options.interleavesRope {
		ropeTransforms = append(ropeTransforms, permuteRows(transform.SwapAxes(2, s.headSize/2, 1)))
	}
	outputSize, kvSize := s.HeadCount*s.headSize, s.KVHeadCount*s.headSize
	querySize := outputSize
	if options.hasGate {
		querySize *= 2
	}
	s = s.enter("self_attn")
	s.addLinear("attn_q", "q_proj", querySize, s.hiddenSize, options.hasQKVBias, ropeTransforms...)
	s.addLinear("attn_k", "k_proj", kvSize, s.hiddenSize, options.hasQKVBias, ropeTransforms...)
	s.addLinear("attn_v", "v_proj", kvSize, s.hiddenSize, options.hasQKVBias)
	s.addLinear("attn_output", "o_proj", s.hiddenSize, outputSize, options.hasOutputBias)
	if options.hasQKNorm {
		s.addNorm("attn_q_norm", "q_norm", s.headSize)
		s.addNorm("attn_k_norm", "k_norm", s.headSize)
	}
}

// addLayerNorms adds the norms before the attention and before the MLP.
func (s scope) addLayerNorms(mlpNormName string) {
	s.addNorm("attn_norm", "input_layernorm", s.hiddenSize)
	s.addNorm(mlpNormName, "post_attention_layernorm", s.hiddenSize)
}

// addGatedMLP adds the three projections in the scope. suffix ends their GGUF names.
func (s scope) addGatedMLP(suffix string, innerSize int, hasBias bool) {
	s.addLinear("ffn_gate"+suffix, "gate_proj", innerSize, s.hiddenSize, hasBias)
	s.addLinear("ffn_up"+suffix, "up_proj", innerSize, s.hiddenSize, hasBias)
	s.addLinear("ffn_down"+suffix, "down_proj", s.hiddenSize, innerSize, hasBias)
}

func (s scope) addDenseMLP() { s.enter("mlp").addGatedMLP("", s.getInt("intermediate_size"), false) }

func (b *builder) requireSiLU() { b.require("hidden_act", "silu", "swish") }
