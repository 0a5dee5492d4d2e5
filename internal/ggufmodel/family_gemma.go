package ggufmodel

const gemma3Defaults = `{"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
	"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
	"rms_norm_eps": 1e-6, "tie_word_embeddings": true, "query_pre_attn_scalar": 256, "sliding_window": 4096,
	"sliding_window_pattern": 6, "rope_theta": 1e6, "rope_local_base_freq": 1e4}`

func describeGemma3(b *builder) {
	b.require("hidden_activation", "gelu_pytorch_tanh")
	b.require("attention_bias", false)
	b.require("use_bidirectional_attention", false)
	b.requireNull("attn_logit_softcapping")
	// llama.cpp has no key for this, and recognizes the 27B model by its layer count.
	queryScalar := b.headSize
	if b.layerCount == 62 {
		queryScalar = b.hiddenSize / b.HeadCount
	}
	b.require("query_pre_attn_scalar", float64(queryScalar))
	if limit := b.getFloatOr("final_logit_softcapping", 0); limit != 0 {
		b.set("final_logit_softcapping", limit)
	}
	b.setSlidingWindow(b.getInt("sliding_window_pattern"), 6)
	setGemma3Rope(b)
	b.normTransforms = []transformFunc{addOne}
	b.addDecoder(func(layer scope) {
		layer.addLayerNorms("post_attention_norm")
		layer.addAttention(attention{hasQKNorm: true})
		layer.addNorm("ffn_norm", "pre_feedforward_layernorm", b.hiddenSize)
		layer.addNorm("post_ffw_norm", "post_feedforward_layernorm", b.hiddenSize)
		layer.addDenseMLP()
	})
}

// setGemma3Rope reads one set of settings per layer type. rope_scaling applies only to full attention.
func setGemma3Rope(b *builder) {
	byLayerType := b.getObject("rope_parameters")
	full, sliding := byLayerType.getObject(fullAttention), byLayerType.getObject(slidingAttention)
	if byLayerType.has("rope_type", "type", "rope_theta") {
		b.reject("rope_parameters", "expected one object for %s and one for %s", fullAttention, slidingAttention)
	}
	theta := full.getFloatOr("rope_theta", b.getFloat("rope_theta"))
	if b.has("rope_scaling") {
		full = b.getObject("rope_scaling")
	}
	b.setFullRope(b.addRopeDefaults(full))
	b.set("rope.freq_base", full.getFloatOr("rope_theta", theta))
	b.set("rope.freq_base_swa", sliding.getFloatOr("rope_theta", b.getFloat("rope_local_base_freq")))
	if ropeType, key := getRopeType(full); ropeType == "yarn" {
		full.reject(key, "llama.cpp would apply it to the layers with a sliding window too")
	}
	if ropeType, key := getRopeType(sliding); ropeType != "default" {
		sliding.reject(key, "llama.cpp does not scale the layers with a sliding window")
	}
}
