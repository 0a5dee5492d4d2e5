package synth

import (
	"fmt"

	"qfs/tensorcodec"
)

// Size contains a model's dimensions. In a mixture of experts, Intermediate is per
// expert. A dimension that is not a multiple of 128 produces partial blocks.
type Size struct{ Layers, Hidden, Intermediate, Experts, Vocabulary int64 }

// Tiny is a size for tests: a few megabytes, with no partial block in any view.
var Tiny = Size{Layers: 2, Hidden: 256, Intermediate: 256, Experts: 2, Vocabulary: 64}

// Llama returns a dense BF16 model.
func Llama(size Size) Checkpoint {
	c := newDecoderModel("llama", "", size, func(c *Checkpoint, layer string) {
		c.addMLP(layer+"mlp.", size.Hidden, size.Intermediate)
	})
	c.Config["architectures"] = []string{"LlamaForCausalLM"}
	return c
}

// MoE returns a BF16 mixture of experts, with Qwen3's tensor names.
func MoE(size Size) Checkpoint {
	c := newDecoderModel("qwen3_moe", "", size, func(c *Checkpoint, layer string) {
		c.addBF16(layer+"self_attn.q_norm.weight", headDim)
		c.addBF16(layer+"self_attn.k_norm.weight", headDim)
		c.addExperts(layer+"mlp.", size)
	})
	c.Config["architectures"] = []string{"Qwen3MoeForCausalLM"}
	c.Config["num_experts"] = size.Experts
	c.Config["num_experts_per_tok"] = min(size.Experts, 2)
	c.Config["moe_intermediate_size"] = size.Intermediate
	return c
}

// Qwen35 returns a BF16 model with stacked experts.
func Qwen35(size Size) Checkpoint {
	c := newDecoderModel("qwen3_5_moe_text", "", size, func(c *Checkpoint, layer string) {
		c.addBF16(layer+"mlp.gate.weight", size.Experts, size.Hidden)
		c.addBF16(layer+"mlp.experts.gate_up_proj", size.Experts, 2*size.Intermediate, size.Hidden)
		c.addBF16(layer+"mlp.experts.down_proj", size.Experts, size.Hidden, size.Intermediate)
	})
	c.Config["num_experts"] = size.Experts
	c.Config["moe_intermediate_size"] = size.Intermediate
	return c
}

// Llama4 returns a BF16 model with stacked, transposed experts.
func Llama4(size Size) Checkpoint {
	c := newDecoderModel("llama4", "language_model.", size, func(c *Checkpoint, layer string) {
		c.addBF16(layer+"feed_forward.router.weight", size.Experts, size.Hidden)
		c.addBF16(layer+"feed_forward.experts.gate_up_proj", size.Experts, size.Hidden, 2*size.Intermediate)
		c.addBF16(layer+"feed_forward.experts.down_proj", size.Experts, size.Intermediate, size.Hidden)
	})
	c.Config["num_local_experts"] = size.Experts
	return c
}

// GPTOSS returns a model with gpt-oss's stacked MXFP4 experts.
func GPTOSS(size Size) Checkpoint {
	c := newDecoderModel("gpt_oss", "", size, func(c *Checkpoint, layer string) {
		addStack := func(name string, rowCount, columnCount int64) {
			name = layer + "mlp.experts." + name
			c.addBF16(name+"_bias", size.Experts, rowCount)
			c.Tensors = append(c.Tensors,
				New(name+"_blocks", tensorcodec.U8, size.Experts, rowCount, columnCount/32, 16),
				New(name+"_scales", tensorcodec.U8, size.Experts, rowCount, columnCount/32))
		}
		c.addBF16(layer+"mlp.router.weight", size.Experts, size.Hidden)
		addStack("gate_up_proj", 2*size.Intermediate, size.Hidden)
		addStack("down_proj", size.Hidden, size.Intermediate)
	})
	c.Config["num_local_experts"] = size.Experts
	c.Config["quantization_config"] = map[string]any{"quant_method": "mxfp4"}
	return c
}

const headDim = 64

// newDecoderModel builds the tensors common to all families, and calls addMLP for
// each layer.
func newDecoderModel(modelType, prefix string, size Size, addMLP func(c *Checkpoint, layer string)) Checkpoint {
	heads := max(size.Hidden/headDim, 1)
	keyHeads := heads
	if heads%8 == 0 {
		keyHeads = heads / 4
	}
	c := Checkpoint{Config: size.newConfig(modelType)}
	c.Config["num_attention_heads"] = heads
	c.Config["num_key_value_heads"] = keyHeads
	c.Config["head_dim"] = headDim
	c.addBF16(prefix+"model.embed_tokens.weight", size.Vocabulary, size.Hidden)
	for i := range size.Layers {
		layer := fmt.Sprintf("%smodel.layers.%d.", prefix, i)
		c.addNorms(layer, size.Hidden)
		c.addBF16(layer+"self_attn.q_proj.weight", heads*headDim, size.Hidden)
		c.addBF16(layer+"self_attn.k_proj.weight", keyHeads*headDim, size.Hidden)
		c.addBF16(layer+"self_attn.v_proj.weight", keyHeads*headDim, size.Hidden)
		c.addBF16(layer+"self_attn.o_proj.weight", size.Hidden, heads*headDim)
		addMLP(&c, layer)
	}
	c.addBF16(prefix+"model.norm.weight", size.Hidden)
	c.addBF16(prefix+"lm_head.weight", size.Vocabulary, size.Hidden)
	return c
}

func (s Size) newConfig(modelType string) map[string]any {
	return map[string]any{
		"model_type": modelType, "torch_dtype": "bfloat16", "tie_word_embeddings": false,
		"num_hidden_layers": s.Layers, "hidden_size": s.Hidden,
		"intermediate_size": s.Intermediate, "vocab_size": s.Vocabulary,
	}
}

func (c *Checkpoint) addBF16(name string, shape ...int64) {
	c.Tensors = append(c.Tensors, New(name, tensorcodec.BF16, shape...))
}

func (c *Checkpoint) addNorms(layer string, hidden int64) {
	c.addBF16(layer+"input_layernorm.weight", hidden)
	c.addBF16(layer+"post_attention_layernorm.weight", hidden)
}

func (c *Checkpoint) addMLP(prefix string, hidden, intermediate int64) {
	c.addBF16(prefix+"gate_proj.weight", intermediate, hidden)
	c.addBF16(prefix+"up_proj.weight", intermediate, hidden)
	c.addBF16(prefix+"down_proj.weight", hidden, intermediate)
}

func (c *Checkpoint) addExperts(prefix string, size Size) {
	c.addBF16(prefix+"gate.weight", size.Experts, size.Hidden)
	for expert := range size.Experts {
		c.addMLP(fmt.Sprintf("%sexperts.%d.", prefix, expert), size.Hidden, size.Intermediate)
	}
}
