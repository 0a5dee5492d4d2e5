package ggufmodel

import "slices"

const gptOSSDefaults = `{"vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36,
	"num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64, "max_position_embeddings": 131072,
	"rms_norm_eps": 1e-5, "sliding_window": 128, "num_local_experts": 128, "num_experts_per_tok": 4, "rope_theta": 150000,
	"rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096}}`

func describeGPTOSS(b *builder) {
	b.require("attention_bias", true)
	b.require("swiglu_alpha", 1.702)
	b.require("swiglu_limit", 7.0)
	b.setFullRope(b.findRope())
	b.setSlidingWindow(2, 2)
	b.readExpertCounts()
	innerSize := b.getInt("intermediate_size")
	b.set("expert_feed_forward_length", innerSize)
	b.addDecoder(func(layer scope) {
		layer.addLayerNorms("post_attention_norm")
		layer.addAttention(attention{hasQKVBias: true, hasOutputBias: true})
		layer.addVector("attn_sinks.weight", "self_attn.sinks", b.HeadCount)
		addGPTOSSExperts(layer.enter("mlp"), innerSize)
	})
}

func addGPTOSSExperts(s scope, innerSize int) {
	s.addWeight("ffn_gate_inp", "router", s.ExpertCount, s.hiddenSize).IsF32 = true
	s.addVector("ffn_gate_inp.bias", "router.bias", s.ExpertCount)
	addStack := func(target string, rowCount, columnCount int, parts []Part, bias Part) {
		s.add(target+".weight", []int{columnCount, rowCount, s.ExpertCount}, parts...).IsMXFP4 = s.err == nil && hasMXFP4Codes(parts)
		s.add(target+".bias", []int{rowCount, s.ExpertCount}, bias).IsF32 = true
	}

	// The gate has the even rows, and the up projection the odd ones.
	gateUp := s.takeExperts(2*innerSize, s.hiddenSize, "gate_up_proj")
	gateUpBias := s.takeTensor("experts.gate_up_proj_bias", s.ExpertCount, 2*innerSize)
	for firstRow, target := range []string{"ffn_gate_exps", "ffn_up_exps"} {
		parts := make([]Part, len(gateUp))
		for expert, part := range gateUp {
			parts[expert] = part.apply(selectRanges(firstRow, 1, 2, innerSize))
		}
		addStack(target, innerSize, s.hiddenSize, parts, gateUpBias.apply(selectRanges(firstRow, 1, 2, s.ExpertCount*innerSize)))
	}
	addStack("ffn_down_exps", s.hiddenSize, innerSize, s.takeExperts(s.hiddenSize, innerSize, "down_proj"),
		s.takeTensor("experts.down_proj_bias", s.ExpertCount, s.hiddenSize))
}

func hasMXFP4Codes(parts []Part) bool {
	return !slices.ContainsFunc(parts, func(part Part) bool {
		stored, ok := part.Module.Matrix.StoredFormat()
		return !ok || !stored.HasRawCodes || !stored.IsMXFP4()
	})
}
