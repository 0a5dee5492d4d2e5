package synth

import (
	"fmt"

	"qfs/tensorcodec"
)

// DeepSeekV3 returns a sparse checkpoint with that model's names and shapes: 163
// shards, about 92,000 tensors and 690 GB of block FP8. A factor above 1
// multiplies its experts and shards.
func DeepSeekV3(factor int) Checkpoint {
	size := Size{Layers: 61, Hidden: 7168, Intermediate: 2048, Experts: 256 * int64(factor), Vocabulary: 129280}
	const denseLayers, denseIntermediate = 3, 18432
	c := Checkpoint{Config: size.newConfig("deepseek_v3"), Shards: 163 * factor, Sparse: true}
	c.Config["intermediate_size"] = denseIntermediate
	c.Config["moe_intermediate_size"] = size.Intermediate
	c.Config["n_routed_experts"] = size.Experts
	c.addBF16("model.embed_tokens.weight", size.Vocabulary, size.Hidden)
	for i := range size.Layers + 1 { // The last layer is for multi-token prediction.
		layer := fmt.Sprintf("model.layers.%d.", i)
		c.addNorms(layer, size.Hidden)
		c.addBF16(layer+"self_attn.q_a_proj.weight", 1536, size.Hidden)
		c.addBF16(layer+"self_attn.q_a_layernorm.weight", 1536)
		c.addBF16(layer+"self_attn.q_b_proj.weight", 24576, 1536)
		c.addBF16(layer+"self_attn.kv_a_proj_with_mqa.weight", 576, size.Hidden)
		c.addBF16(layer+"self_attn.kv_a_layernorm.weight", 512)
		c.addBF16(layer+"self_attn.kv_b_proj.weight", 32768, 512)
		c.addBF16(layer+"self_attn.o_proj.weight", size.Hidden, 16384)
		if i < denseLayers {
			c.addMLP(layer+"mlp.", size.Hidden, denseIntermediate)
			continue
		}
		c.Tensors = append(c.Tensors, New(layer+"mlp.gate.e_score_correction_bias", tensorcodec.F32, size.Experts))
		c.addMLP(layer+"mlp.shared_experts.", size.Hidden, size.Intermediate)
		c.addExperts(layer+"mlp.", size)
		if i == size.Layers {
			c.addBF16(layer+"embed_tokens.weight", size.Vocabulary, size.Hidden)
			c.addBF16(layer+"enorm.weight", size.Hidden)
			c.addBF16(layer+"hnorm.weight", size.Hidden)
			c.addBF16(layer+"eh_proj.weight", size.Hidden, 2*size.Hidden)
			c.addBF16(layer+"shared_head.norm.weight", size.Hidden)
			c.addBF16(layer+"shared_head.head.weight", size.Vocabulary, size.Hidden)
		}
	}
	c.addBF16("model.norm.weight", size.Hidden)
	c.addBF16("lm_head.weight", size.Vocabulary, size.Hidden)
	return c.BlockFP8()
}

// DeepSeekV4 returns a model with FP8 attention and FP4 experts, both with
// E8M0 scales. Its wo_a projections are BF16.
func DeepSeekV4(size Size) Checkpoint {
	c := Checkpoint{Config: size.newConfig("deepseek_v4")}
	config := newBlockFP8Config()
	config["scale_fmt"] = "ue8m0"
	c.Config["quantization_config"] = config
	c.Config["expert_dtype"] = "fp4"
	c.Config["n_routed_experts"] = size.Experts
	addFP8 := func(module string) {
		scale := New(module+".scale", tensorcodec.F8E8M0, countBlocks(size.Hidden), countBlocks(size.Hidden))
		scale.Values = newScaleDistribution(weightDeviation / fp8Deviation)
		c.Tensors = append(c.Tensors, New(module+".weight", tensorcodec.F8E4M3, size.Hidden, size.Hidden), scale)
	}
	addFP4 := func(module string, rowCount, columnCount int64) {
		c.Tensors = append(c.Tensors,
			New(module+".weight", tensorcodec.I8, rowCount, columnCount/2),
			New(module+".scale", tensorcodec.F8E8M0, rowCount, columnCount/32))
	}
	c.addBF16("embed.weight", size.Vocabulary, size.Hidden)
	for i := range size.Layers {
		layer := fmt.Sprintf("layers.%d.", i)
		c.addBF16(layer+"attn_norm.weight", size.Hidden)
		for _, name := range []string{"wq_a", "wq_b", "wkv", "wo_b"} {
			addFP8(layer + "attn." + name)
		}
		c.addBF16(layer+"attn.wo_a.weight", size.Hidden, size.Hidden)
		c.addBF16(layer+"ffn.gate.weight", size.Experts, size.Hidden)
		for expert := range size.Experts {
			prefix := fmt.Sprintf("%sffn.experts.%d.", layer, expert)
			addFP4(prefix+"w1", size.Intermediate, size.Hidden)
			addFP4(prefix+"w2", size.Hidden, size.Intermediate)
			addFP4(prefix+"w3", size.Intermediate, size.Hidden)
		}
	}
	c.addBF16("norm.weight", size.Hidden)
	c.addBF16("head.weight", size.Vocabulary, size.Hidden)
	return c
}
