package ggufmodel

import (
	"cmp"
	"strconv"
)

const (
	qwenHybridDefaults = `"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "rope_theta": 1e4, "partial_rotary_factor": 0.25,
		"num_attention_heads": 16, "head_dim": 256, "full_attention_interval": 4, "linear_conv_kernel_dim": 4,
		"linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32`
	qwenHybridMoEDefaults = qwenHybridDefaults + `, "hidden_size": 2048, "num_key_value_heads": 2, "moe_intermediate_size": 512,
		"shared_expert_intermediate_size": 512`
	qwen35Defaults = `{` + qwenHybridDefaults + `, "vocab_size": 248320, "hidden_size": 4096, "intermediate_size": 12288,
		"num_hidden_layers": 32, "num_key_value_heads": 4}`
	qwen35MoEDefaults = `{` + qwenHybridMoEDefaults + `, "vocab_size": 248320, "num_hidden_layers": 40, "num_experts": 256,
		"num_experts_per_tok": 8}`
	qwen3NextDefaults = `{` + qwenHybridMoEDefaults + `, "vocab_size": 151936, "intermediate_size": 5632, "num_hidden_layers": 48,
		"num_experts": 512, "num_experts_per_tok": 10}`
)

func describeQwen35(b *builder) { addQwen35Decoder(b, scope.addDenseMLP) }

func describeQwen35MoE(b *builder) { addQwen35Decoder(b, readQwenMoE(b, true)) }

func describeQwen3Next(b *builder) {
	b.require("norm_topk_prob", true)
	b.omit(nextNOmittedNote, "mtp.")
	isLinear := addQwenHybridDecoder(b, readDeltaNet(b).addFused, readQwenMoE(b, true))
	b.set("attention.recurrent_layers", isLinear)
}

func addQwen35Decoder(b *builder, addMLP func(scope)) {
	b.set("rope.dimension_sections", readRopeSections(b.findRope()))
	isLinear := addQwenHybridDecoder(b, readDeltaNet(b).addSeparate, addMLP)

	// transformers does not save these layers, whatever the config says.
	mtp := b.choosePrefix("layers.", "mtp.", "model.mtp.", "model.language_model.mtp.")
	for b.err == nil && b.hasPrefix(mtp+"layers."+strconv.Itoa(b.NextNCount)+".") {
		layer := b.addNextNLayer()
		layer.sourcePrefix = mtp
		layer.addWeight("nextn.eh_proj", "fc", b.hiddenSize, 2*b.hiddenSize)
		layer.addNorm("nextn.enorm", "pre_fc_norm_embedding", b.hiddenSize)
		layer.addNorm("nextn.hnorm", "pre_fc_norm_hidden", b.hiddenSize)
		layer.addNorm("nextn.shared_head_norm", "norm", b.hiddenSize)
		addQwenHybridLayer(layer.enter("layers."+strconv.Itoa(b.NextNCount-1)), addQwenGatedAttention, addMLP)
		isLinear = append(isLinear, false)
	}
	b.set("attention.recurrent_layers", isLinear)
}

// readRopeSections returns the frequencies per position axis, which llama.cpp pads to four.
func readRopeSections(rope config) []int32 {
	const key = "mrope_section"
	sections := []int32{11, 11, 10, 0}
	if rope.has(key) {
		values := rope.get(key).Array()
		if len(values) != 3 {
			rope.reject(key, "expected 3 integers")
			return sections
		}
		for index, value := range values {
			if sections[index] = int32(value.Int()); sections[index] <= 0 || float64(sections[index]) != value.Num {
				rope.reject(key, "expected 3 positive integers")
			}
		}
	}
	return sections
}

// addQwenHybridDecoder returns, for each layer, whether it has linear attention.
func addQwenHybridDecoder(b *builder, addLinearAttention, addMLP func(scope)) (isLinear []bool) {
	b.requireSiLU()
	b.require("attention_bias", false)
	b.setPartialRope(b.findRope())
	b.normTransforms = []transformFunc{addOne}
	interval := b.getInt("full_attention_interval")
	isLinear = b.readLayerTypes(linearAttention, interval)
	b.set("full_attention_interval", cmp.Or(findPeriod(isLinear, interval), interval))
	b.addDecoder(func(layer scope) {
		if isLinear[layer.layerIndex] {
			addQwenHybridLayer(layer, addLinearAttention, addMLP)
		} else {
			addQwenHybridLayer(layer, addQwenGatedAttention, addMLP)
		}
	})
	return isLinear
}

func addQwenHybridLayer(layer scope, addAttention, addMLP func(scope)) {
	layer.addLayerNorms("post_attention_norm")
	addAttention(layer)
	addMLP(layer)
}

func addQwenGatedAttention(layer scope) {
	layer.addAttention(attention{hasQKNorm: true, hasGate: true})
}
