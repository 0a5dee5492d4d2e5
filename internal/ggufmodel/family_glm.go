package ggufmodel

import (
	"slices"

	"qfs/internal/jsonedit"
)

const (
	glmDefaults = `"rms_norm_eps": 1e-5, "rope_theta": 1e4, "n_shared_experts": 1, "n_group": 1, "topk_group": 1,
		"norm_topk_prob": true, "first_k_dense_replace": 1, "num_nextn_predict_layers": 1`
	glmMoEDefaults = `{` + glmDefaults + `, "vocab_size": 151552, "hidden_size": 4096, "intermediate_size": 10944,
		"num_hidden_layers": 46, "num_attention_heads": 96, "num_key_value_heads": 8, "max_position_embeddings": 131072,
		"partial_rotary_factor": 0.5, "moe_intermediate_size": 1408, "n_routed_experts": 128, "num_experts_per_tok": 8,
		"routed_scaling_factor": 1}`
	glmMoELiteDefaults = `{` + glmDefaults + `, "vocab_size": 154880, "hidden_size": 2048, "intermediate_size": 10240,
		"num_hidden_layers": 47, "num_attention_heads": 20, "max_position_embeddings": 202752, "moe_intermediate_size": 1536,
		"n_routed_experts": 64, "num_experts_per_tok": 4, "routed_scaling_factor": 1.8, "kv_lora_rank": 512,
		"q_lora_rank": 768, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64, "v_head_dim": 256}`
)

func describeGLMMoE(b *builder) {
	b.setPartialRope(b.findRope())
	moe := b.readDeepSeekMoE(sigmoidGating, b.getCount("first_k_dense_replace"))
	options := attention{hasQKVBias: b.getBool("attention_bias"), hasQKNorm: b.getBool("use_qk_norm")}
	addLayer := func(layer scope) {
		layer.addLayerNorms("post_attention_norm")
		layer.addAttention(options)
		moe.addMLP(layer)
	}
	b.addDecoder(addLayer)

	// transformers does not save these layers, whatever the config says.
	nextNCount := b.getCount("num_nextn_predict_layers", "num_mtp_layers")
	for b.err == nil && b.NextNCount < nextNCount && b.hasPrefix(b.getLayer(b.BlockCount).sourcePrefix) {
		layer := b.addNextNLayer()
		addLayer(layer)
		layer.addWeight("nextn.eh_proj", "eh_proj", b.hiddenSize, 2*b.hiddenSize)
		layer.addNorm("nextn.enorm", "enorm", b.hiddenSize)
		layer.addNorm("nextn.hnorm", "hnorm", b.hiddenSize)
		layer.addNorm("nextn.shared_head_norm", "shared_head.norm", b.hiddenSize)
		// Some releases share these two with the main model.
		if b.hasPrefix(layer.sourcePrefix + "embed_tokens.") {
			layer.addWeight("nextn.embed_tokens", "embed_tokens", b.vocabularySize, b.hiddenSize)
		}
		if b.hasPrefix(layer.sourcePrefix + "shared_head.head.") {
			layer.addWeight("nextn.shared_head_head", "shared_head.head", b.vocabularySize, b.hiddenSize)
		}
	}
}

func describeGLMMoELite(b *builder) {
	denseLayerCount := 1
	if b.has("mlp_layer_types") {
		layerTypes := jsonedit.ToStrings(b.get("mlp_layer_types"))
		denseLayerCount = slices.Index(append(layerTypes, "sparse"), "sparse")
		if len(layerTypes) != b.layerCount || slices.Contains(layerTypes[denseLayerCount:], "dense") {
			b.reject("mlp_layer_types", "llama.cpp needs %d layers, with all dense ones first", b.layerCount)
		}
	}
	addDeepSeekDecoder(b, b.readDeepSeekMoE(sigmoidGating, denseLayerCount))
}
