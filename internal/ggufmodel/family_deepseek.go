package ggufmodel

import "qfs/internal/transform"

const (
	latentAttentionDefaults = `"kv_lora_rank": 512, "q_lora_rank": 1536, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
		"v_head_dim": 128, "rms_norm_eps": 1e-6, "rope_theta": 1e4`
	deepSeekV2Defaults = `{` + latentAttentionDefaults + `, "vocab_size": 102400, "hidden_size": 4096, "intermediate_size": 11008,
		"num_hidden_layers": 32, "num_attention_heads": 32, "max_position_embeddings": 2048, "moe_intermediate_size": 1407,
		"n_routed_experts": 64, "n_shared_experts": 2, "routed_scaling_factor": 1}`
	deepSeekV3Defaults = `{` + latentAttentionDefaults + `, "vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432,
		"num_hidden_layers": 61, "num_attention_heads": 128, "max_position_embeddings": 4096, "moe_intermediate_size": 2048,
		"n_routed_experts": 256, "n_shared_experts": 1, "routed_scaling_factor": 2.5, "num_experts_per_tok": 8, "n_group": 8,
		"topk_group": 4, "first_k_dense_replace": 3, "norm_topk_prob": true, "num_nextn_predict_layers": 1}`
)

func describeDeepSeekV2(b *builder) {
	b.require("scoring_func", "softmax")
	b.require("topk_method", "greedy", "group_limited_greedy")
	b.require("norm_topk_prob", false)
	moe := b.readDeepSeekMoE(softmaxGating, b.getCount("first_k_dense_replace"))
	// The best k experts are always in the k groups with the highest maxima.
	if b.get("topk_method").Str == "group_limited_greedy" && b.getInt("topk_group") < min(b.getInt("n_group"), b.getInt("num_experts_per_tok")) {
		b.reject("topk_method", `llama.cpp ranks a group of experts by its two highest scores instead of its highest, so tokens would use other experts; set it to "greedy" to accept routing without groups`)
	}
	addDeepSeekDecoder(b, moe)
}

func describeDeepSeekV3(b *builder) {
	addDeepSeekDecoder(b, b.readDeepSeekMoE(sigmoidGating, b.getCount("first_k_dense_replace")))
}

func addDeepSeekDecoder(b *builder, moe deepSeekMoE) {
	b.set("vocab_size", b.vocabularySize)
	latent := readLatentAttention(b)
	b.addDecoder(func(layer scope) {
		layer.addLayerNorms("ffn_norm")
		latent.add(layer.enter("self_attn"))
		moe.addMLP(layer)
	})
	nextNCount := b.getCount("num_nextn_predict_layers", "num_mtp_layers")
	for index := range min(nextNCount, maxLayerCount) {
		b.omit(nextNOmittedNote, b.getLayer(b.layerCount+index).sourcePrefix)
	}
}

// latentAttention has the sizes of multi-head latent attention. queryRank is 0 if
// queries are not compressed.
type latentAttention struct{ queryRank, kvRank, unrotatedSize, rotatedSize, valueSize int }

func readLatentAttention(b *builder) latentAttention {
	a := latentAttention{
		queryRank: b.getCount("q_lora_rank"), kvRank: b.getInt("kv_lora_rank"), valueSize: b.getInt("v_head_dim"),
		unrotatedSize: b.getInt("qk_nope_head_dim"), rotatedSize: b.getInt("qk_rope_head_dim"),
	}
	b.require("attention_bias", false)
	b.require("rope_interleave", true)
	if isLite := b.layerCount == 26 || b.layerCount == 27 || b.layerCount == 48 && b.vocabularySize == 128256; isLite && a.queryRank > 0 {
		b.reject("q_lora_rank", "llama.cpp expects null for a model with %d layers", b.layerCount)
	}
	// llama.cpp attends to the latent vector, as one head of keys and values.
	b.KVHeadCount, b.headSize = 1, a.rotatedSize
	b.set("attention.head_count_kv", b.KVHeadCount)
	a.setLengths(b, a.rotatedSize)
	rope := b.findRope()
	if ropeType, key := getRopeType(rope); ropeType == "linear" {
		rope.reject(key, "llama.cpp would scale the attention of this model type as for yarn")
	}
	b.setFullRope(rope)
	if b.ropePadding.length > 0 {
		a.setLengths(b, a.rotatedSize+b.ropePadding.length)
	}
	return a
}

func (a latentAttention) setLengths(b *builder, paddedRotatedSize int) {
	b.set("attention.key_length", a.kvRank+paddedRotatedSize)
	b.set("attention.value_length", a.kvRank)
	b.set("attention.key_length_mla", a.unrotatedSize+paddedRotatedSize)
	b.set("attention.value_length_mla", a.valueSize)
	b.set("attention.q_lora_rank", a.queryRank)
	b.set("attention.kv_lora_rank", a.kvRank)
	b.set("rope.dimension_count", paddedRotatedSize)
}

func (a latentAttention) add(s scope) {
	querySize, padQuery := s.HeadCount*(a.unrotatedSize+a.rotatedSize), s.ropePadding.listTransforms(a.unrotatedSize, a.rotatedSize)
	if a.queryRank == 0 {
		s.addWeight("attn_q", "q_proj", querySize, s.hiddenSize, padQuery...)
	} else {
		s.addWeight("attn_q_a", "q_a_proj", a.queryRank, s.hiddenSize)
		s.addNorm("attn_q_a_norm", "q_a_layernorm", a.queryRank)
		s.addWeight("attn_q_b", "q_b_proj", querySize, a.queryRank, padQuery...)
	}
	s.addWeight("attn_kv_a_mqa", "kv_a_proj_with_mqa", a.kvRank+a.rotatedSize, s.hiddenSize, s.ropePadding.listTransforms(a.kvRank, a.rotatedSize)...)
	s.addNorm("attn_kv_a_norm", "kv_a_layernorm", a.kvRank)

	// kv_b_proj has the key rows and the value rows of each head. llama.cpp applies the
	// key rows to the query instead, so it needs their transpose.
	headRowCount := a.unrotatedSize + a.valueSize
	kv := s.takeModule("kv_b_proj", s.HeadCount*headRowCount, a.kvRank)
	var keyParts []Part
	for head := 0; head < s.HeadCount && s.err == nil; head++ {
		keyParts = append(keyParts, kv.apply(selectRanges(head*headRowCount, a.unrotatedSize, 0, 1), transform.Transpose))
	}
	s.add("attn_k_b.weight", []int{a.unrotatedSize, a.kvRank, s.HeadCount}, keyParts...)
	s.add("attn_v_b.weight", []int{a.kvRank, a.valueSize, s.HeadCount}, kv.apply(selectRanges(a.unrotatedSize, a.valueSize, headRowCount, s.HeadCount)))
	s.addWeight("attn_output", "o_proj", s.hiddenSize, s.HeadCount*a.valueSize)
}
