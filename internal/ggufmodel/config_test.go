package ggufmodel

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"qfs/internal/checkpoint"
	"qfs/internal/jsonedit"
	"qfs/internal/synth"
)

func TestDefaultsAreValidJSON(t *testing.T) {
	for modelType, family := range families {
		if err := jsonedit.CheckObject([]byte(family.defaults)); err != nil {
			t.Errorf("%s: %v", modelType, err)
		}
	}
}

func TestUnsupportedSettingIsNamed(t *testing.T) {
	const yarn = `"rope_scaling": {"type": "yarn", "factor": 4`
	for _, test := range []struct{ modelType, settings, expected string }{
		{"gpt2", ``, `model_type is "gpt2"; GGUF views support deepseek_v2,`},
		{"llava", `"text_config": {"model_type": "phi3"}`, `text_config.model_type is "phi3"`},
		{"llama", `"hidden_size": "wide"`, `hidden_size is "wide"; expected an integer`},
		{"llama", `"num_attention_heads": 0`, `num_attention_heads is 0`},
		{"llama", `"num_hidden_layers": 513`, `num_hidden_layers is 513; expected an integer from 1 to 512`},
		{"llama", `"num_key_value_heads": 3`, `num_key_value_heads is 3`},
		{"llama", `"rms_norm_eps": null`, `rms_norm_eps is null`},
		{"llama", `"hidden_act": "gelu"`, `hidden_act is "gelu"`},
		{"llama", `"partial_rotary_factor": 0.5`, `partial_rotary_factor is 0.5`},
		{"llama", `"rope_scaling": {"type": "longrope"}`, `rope_scaling.type is "longrope"`},
		{"llama", `"rope_parameters": {"rope_type": "linear"}`, `rope_parameters.factor is absent`},
		{"llama", yarn + `, "beta_fast": 0.5}`, `rope_scaling.beta_fast is 0.5; expected at least beta_slow, 1`},
		{"qwen2", yarn + `, "beta_fast": 8}`, `beta_fast is 8; transformers interpolates the frequencies of pairs [22 30], but llama.cpp would those of [17 30]`},
		{"qwen2", yarn + `, "truncate": false}`, `rope_scaling.truncate is false`},
		{"gpt_oss", yarn + `, "beta_slow": 4, "truncate": false}`, `rope_scaling.beta_slow is 4`},
		{"deepseek_v3", yarn + `, "beta_fast": 8, "mscale": 1, "mscale_all_dim": 1}`, `rope_scaling.beta_fast is 8`},
		{"deepseek_v3", `"num_hidden_layers": 48, "vocab_size": 128256`, `q_lora_rank is 1536; llama.cpp expects null`},
		{"deepseek_v2", `"topk_method": "group_limited_greedy", "n_group": 8, "topk_group": 3, "num_experts_per_tok": 6`, `topk_method is "group_limited_greedy"`},
		{"qwen2", `"rope_scaling": {"rope_type": "llama3"}`, `rope_scaling.rope_type is "llama3"`},
		{"qwen3", `"attention_bias": true`, `attention_bias is true`},
		{"qwen2_moe", `"norm_topk_prob": true`, `norm_topk_prob is true`},
		{"qwen3_moe", ``, `norm_topk_prob is false`},
		{"qwen2_moe", `"mlp_only_layers": [0]`, `mlp_only_layers is [ 0 ]`},
		{"mixtral", `"num_experts_per_tok": 9`, `num_experts_per_tok is 9; expected an integer from 1 to 8`},
		{"qwen3_5_text", `"linear_value_head_dim": 64`, `linear_value_head_dim is 64`},
		{"qwen3_5_text", `"layer_types": ["full_attention"]`, `for each of the 2 layers`},
		{"gemma3_text", ``, `query_pre_attn_scalar is 256; llama.cpp computes this model type only with 64`},
		{"gemma3_text", `"attn_logit_softcapping": 50`, `attn_logit_softcapping is 50`},
		{"gemma3_text", `"query_pre_attn_scalar": 64, ` + yarn + `}`, `rope_scaling.type is "yarn"`},
		{"gpt_oss", `"layer_types": ["full_attention", "sliding_attention"]`, `at a regular interval`},
		{"gpt_oss", `"swiglu_limit": 8`, `swiglu_limit is 8`},
		{"deepseek_v3", `"rope_interleave": false`, `rope_interleave is false`},
		{"deepseek_v3", `"scoring_func": "softmax"`, `scoring_func is "softmax"`},
		{"deepseek_v3", `"n_group": 7`, `n_group is 7`},
		{"deepseek_v3", yarn + `}`, `rope_scaling.mscale_all_dim is absent`},
		{"deepseek_v3", yarn + `, "mscale": 2, "mscale_all_dim": 1}`, `rope_scaling.mscale is 2`},
	} {
		model := withSettings(newLlama(), test.settings)
		model.Config["model_type"], model.Sparse = test.modelType, true
		if _, err := Describe(loadCheckpoint(t, model)); err == nil || !strings.Contains(err.Error(), test.expected) {
			t.Errorf("%s with %s: error %v, expected %s", test.modelType, test.settings, err, test.expected)
		}
	}
}

func TestOldAndNewRopeSettingsAgree(t *testing.T) {
	old := mustDescribe(t, withSettings(newLlama(), `"rope_theta": 500, "rope_scaling": {"type": "yarn", "factor": 4}`)).mapParameters()
	current := mustDescribe(t, withSettings(newLlama(), `"rope_scaling": null,
		"rope_parameters": {"rope_type": "yarn", "rope_theta": 500, "factor": 4, "original_max_position_embeddings": 2048}`)).mapParameters()
	if difference := cmp.Diff(old, current); difference != "" {
		t.Error(difference)
	}
	if old["rope.freq_base"] != float32(500) || old["rope.scaling.factor"] != float32(4) {
		t.Errorf("parameters %v, expected base 500 and factor 4", old)
	}
}

func TestContextIsLimitedToUnsupportedWindow(t *testing.T) {
	mistral := withSettings(newLlama(), `"model_type": "mistral", "max_position_embeddings": 32768`)
	for _, test := range []struct {
		model         synth.Checkpoint
		settings      string
		contextLength uint32
	}{
		{mistral, ``, 4096},
		{mistral, `"sliding_window": null`, 32768},
		{newQwen3MoE(), `"sliding_window": 100`, 32768},
		{newQwen3MoE(), `"sliding_window": 100, "use_sliding_window": true`, 100},
	} {
		model := mustDescribe(t, withSettings(test.model, test.settings))
		if actual := model.mapParameters()["context_length"]; actual != test.contextLength || (len(model.Notes) == 1) != (actual != uint32(32768)) {
			t.Errorf("%s: context length %v with notes %q, expected %d", test.settings, actual, model.Notes, test.contextLength)
		}
	}
}

// FuzzConfig checks that any config gives an error, or parts that fill their tensors.
func FuzzConfig(f *testing.F) {
	var sources []*checkpoint.Checkpoint
	for index, model := range []synth.Checkpoint{newLlama(), newQwen3MoE(), newQwen35(), newGPTOSS()} {
		sources = append(sources, loadCheckpoint(f, model))
		for _, modelType := range ListModelTypes() {
			model.Config["model_type"] = modelType
			f.Add(uint(index), []byte(jsonedit.Marshal(model.Config)))
		}
	}
	f.Fuzz(func(t *testing.T, index uint, text []byte) {
		if jsonedit.CheckObject(text) != nil {
			return
		}
		source := sources[index%uint(len(sources))]
		source.Configs[0].Text = slices.Clone(text)
		if model, err := Describe(source); err == nil {
			checkPartsFillTensors(t, model)
		}
	})
}

func checkPartsFillTensors(t *testing.T, model *Model) {
	t.Helper()
	for _, tensor := range model.Tensors {
		expected, actual := 1, 0
		for _, length := range tensor.Dimensions {
			expected *= length
		}
		for _, part := range tensor.Parts {
			rowCount, columnCount := part.Matrix.Shape()
			if actual += rowCount * columnCount; columnCount != tensor.Dimensions[0] && (columnCount != 1 || !tensor.IsF32) {
				t.Errorf("%s %v has a part of %d columns", tensor.Name, tensor.Dimensions, columnCount)
			}
		}
		if actual != expected {
			t.Errorf("%s %v has %d values", tensor.Name, tensor.Dimensions, actual)
		}
	}
}
