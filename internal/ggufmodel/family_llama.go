package ggufmodel

const (
	llamaDefaults = `{"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
		"num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 1e4}`
	mistralDefaults = `{"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
		"num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-6,
		"rope_theta": 1e4, "sliding_window": 4096}`
	mixtralDefaults = `{"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
		"num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
		"rope_theta": 1e6, "num_local_experts": 8, "num_experts_per_tok": 2}`
	ministral3Defaults = `{"vocab_size": 131072, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 34,
		"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262144,
		"rms_norm_eps": 1e-5, "rope_theta": 1e4, "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16,
		"original_max_position_embeddings": 16384, "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}}`
)

func describeLlama(b *builder) {
	hasMLPBias := b.getBool("mlp_bias")
	addLlamaDecoder(b, b.getBool("attention_bias"), func(layer scope) {
		layer.enter("mlp").addGatedMLP("", b.getInt("intermediate_size"), hasMLPBias)
	})
}

func describeMistral(b *builder) {
	b.limitContextToWindow()
	addLlamaDecoder(b, false, scope.addDenseMLP)
}

func describeMinistral3(b *builder) {
	rope := b.findRope()
	if ropeType, key := getRopeType(rope); ropeType != "yarn" {
		rope.reject(key, "llama.cpp computes this model type only with yarn")
	}
	b.set("attention.temperature_scale", rope.getFloatOr("llama_4_scaling_beta", 0))
	describeMistral(b)
}

func describeMixtral(b *builder) {
	b.limitContextToWindow()
	b.readExpertCounts()
	addLlamaDecoder(b, false, func(layer scope) {
		layer.sourcePrefix = b.choosePrefix("gate.", layer.sourcePrefix+"block_sparse_moe.", layer.sourcePrefix+"mlp.")
		layer.addRoutedExperts(b.getInt("intermediate_size"))
	})
}

func addLlamaDecoder(b *builder, hasAttentionBias bool, addMLP func(scope)) {
	b.requireSiLU()
	b.set("vocab_size", b.vocabularySize)
	b.set("rope.dimension_count", b.headSize)
	b.setFullRope(b.findRope())
	b.addDecoder(func(layer scope) {
		layer.addLayerNorms("ffn_norm")
		layer.addAttention(attention{hasQKVBias: hasAttentionBias, hasOutputBias: hasAttentionBias, interleavesRope: true})
		addMLP(layer)
	})
}
