package ggufmodel

import "slices"

const (
	qwenDefaults = `"vocab_size": 151936, "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "rope_theta": 1e4,
		"sliding_window": 4096`
	qwenDenseDefaults = qwenDefaults + `, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
		"num_attention_heads": 32, "num_key_value_heads": 32, "max_window_layers": 28`
	qwen2Defaults    = `{` + qwenDenseDefaults + `}`
	qwen3Defaults    = `{` + qwenDenseDefaults + `, "head_dim": 128}`
	qwen2MoEDefaults = `{` + qwenDefaults + `, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 24,
		"num_attention_heads": 16, "num_key_value_heads": 16, "moe_intermediate_size": 1408, "qkv_bias": true,
		"shared_expert_intermediate_size": 5632, "num_experts": 60, "num_experts_per_tok": 4}`
	qwen3MoEDefaults = `{` + qwenDefaults + `, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
		"num_attention_heads": 32, "num_key_value_heads": 4, "moe_intermediate_size": 768, "num_experts": 128,
		"num_experts_per_tok": 8, "norm_topk_prob": false}`
)

func describeQwen2(b *builder) {
	addQwenDecoder(b, attention{hasQKVBias: true}, scope.addDenseMLP)
}

func describeQwen3(b *builder) {
	b.require("attention_bias", false)
	addQwenDecoder(b, attention{hasQKNorm: true}, scope.addDenseMLP)
}

func describeQwen2MoE(b *builder) {
	b.require("norm_topk_prob", false)
	addQwenDecoder(b, attention{hasQKVBias: b.getBool("qkv_bias")}, readQwenMoE(b, true))
}

func describeQwen3MoE(b *builder) {
	b.require("attention_bias", false)
	b.require("norm_topk_prob", true)
	addQwenDecoder(b, attention{hasQKNorm: true}, readQwenMoE(b, false))
}

func addQwenDecoder(b *builder, options attention, addMLP func(scope)) {
	b.requireSiLU()
	b.setFullRope(b.findRope())
	if hasQwenSlidingLayers(b) {
		b.limitContextToWindow()
	}
	b.addDecoder(func(layer scope) {
		layer.addLayerNorms("ffn_norm")
		layer.addAttention(options)
		addMLP(layer)
	})
}

func hasQwenSlidingLayers(b *builder) bool {
	switch {
	case !b.getBool("use_sliding_window"):
		return false
	case b.has("layer_types"):
		return slices.Contains(b.readLayerTypes(slidingAttention, 1), true)
	}
	return b.ExpertCount > 0 || b.getCount("max_window_layers") < b.layerCount
}

// readQwenMoE sets the parameters of the experts, and returns the function that adds a layer's.
func readQwenMoE(b *builder, hasSharedExpert bool) func(scope) {
	b.readExpertCounts()
	b.require("decoder_sparse_step", 1.0)
	if len(b.get("mlp_only_layers").Array()) > 0 {
		b.reject("mlp_only_layers", "llama.cpp needs experts in every layer of this model type")
	}
	innerSize, sharedSize := b.getInt("moe_intermediate_size"), 0
	b.set("expert_feed_forward_length", innerSize)
	if hasSharedExpert {
		sharedSize = b.getInt("shared_expert_intermediate_size")
		b.set("expert_shared_feed_forward_length", sharedSize)
	}
	return func(layer scope) {
		mlp := layer.enter("mlp")
		mlp.addRoutedExperts(innerSize)
		if hasSharedExpert {
			mlp.addWeight("ffn_gate_inp_shexp", "shared_expert_gate", 1, b.hiddenSize).IsF32 = true
			mlp.enter("shared_expert").addGatedMLP("_shexp", sharedSize, false)
		}
	}
}
