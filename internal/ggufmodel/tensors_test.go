package ggufmodel

import (
	"math"
	"slices"
	"strings"
	"testing"

	"qfs/internal/checkpoint"
	"qfs/internal/synth"
	"qfs/quant"
)

func TestMismatchedTensorIsNamed(t *testing.T) {
	noConfig := newLlama()
	noConfig.Config = nil
	for expected, model := range map[string]synth.Checkpoint{
		"needs config.json":                                                     noConfig,
		"no tensor lm_head.weight":                                              withoutTensors(newLlama(), "lm_head"),
		"no tensor model.norm.weight":                                           withoutTensors(newLlama(), "model.norm"),
		"no tensor model.layers.0.self_attn.q_proj.bias":                        withSettings(newLlama(), `"attention_bias": true`),
		"no tensor model.layers.1.mlp.experts.10.up_proj.weight":                withoutTensors(newQwen3MoE(), "1.mlp.experts.10.up"),
		"score.weight: llama.cpp's llama architecture has no such tensor":       withTensor(newLlama(), "score.weight", 2, 128),
		"model.layers.0.mlp.up_proj.bias: llama.cpp's":                          withLayerTensor(newLlama(), "mlp.up_proj.bias", 64),
		"model.layers.1.mlp.down_proj.weight: llama.cpp's":                      withSettings(newLlama(), `"num_hidden_layers": 1`),
		"vision_tower.norm.weight: llama.cpp's":                                 withTensor(newLlama(), "vision_tower.norm.weight", 8),
		"experts.12.up_proj.weight: llama.cpp's":                                withLayerTensor(newQwen3MoE(), "mlp.experts.12.up_proj.weight", 64, 128),
		"model.embed_tokens has shape [8 128], but config.json implies [9 128]": withSettings(newLlama(), `"vocab_size": 9`),
		"model.norm.weight: has shape [64], but config.json implies [128]":      withTensor(newLlama(), "model.norm.weight", 64),
	} {
		model.Sparse = true
		if _, err := Describe(loadCheckpoint(t, model)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("error %v, expected %s", err, expected)
		}
	}
}

func TestTiedHead(t *testing.T) {
	tie := func(model synth.Checkpoint) synth.Checkpoint {
		return withSettings(model, `"tie_word_embeddings": true`)
	}
	for _, test := range []struct {
		model      synth.Checkpoint
		sourceName string
	}{
		{withoutTensors(tie(newLlama()), "lm_head"), ""},
		{tie(newLlama()), "lm_head"},
		{withoutTensors(tie(newGPTOSS()), "lm_head"), "model.embed_tokens"},
	} {
		actual := ""
		if head := mustDescribe(t, test.model).findTensor("output.weight"); head != nil {
			actual = head.Parts[0].SourceName()
		}
		if actual != test.sourceName {
			t.Errorf("%s: the head comes from %q, expected %q", test.model.Config["model_type"], actual, test.sourceName)
		}
	}
}

func TestMultimodalCheckpointGivesTextModel(t *testing.T) {
	for _, prefix := range []string{"language_model.model.", "model.language_model."} {
		source := withoutTensors(newLlama(), "lm_head")
		for index, tensor := range source.Tensors {
			source.Tensors[index].Name = prefix + strings.TrimPrefix(tensor.Name, "model.")
		}
		textConfig := withSettings(source, `"model_type": "mistral", "sliding_window": null`).Config
		source.Config = map[string]any{"model_type": "mistral3", "text_config": textConfig}
		model := mustDescribe(t, withTensor(source, "model.vision_tower.norm.weight", 8))
		if model.Architecture != "mistral3" || len(model.Tensors) != 20 || len(model.Notes) != 1 || !strings.Contains(model.Notes[0], "only the text model") {
			t.Errorf("%s: architecture %s with %d tensors and notes %q", prefix, model.Architecture, len(model.Tensors), model.Notes)
		}
	}
}

func TestRopeRowsAreInterleavedInEveryEncoding(t *testing.T) {
	var rows []int
	for row := range 128 {
		rows = append(rows, row/64*64+row%2*32+row%64/2)
	}
	for name, source := range map[string]synth.Checkpoint{"F16": newLlama().F16(), "FP8": newLlama().BlockFP8(), "NVFP4": newLlama().ModelOptNVFP4()} {
		part := mustDescribe(t, source).findTensor("blk.1.attn_k.weight").Parts[0]
		if !slices.Equal(readValues(t, part.Matrix), selectGroups(readValues(t, part.Module.Matrix), 128, rows...)) {
			t.Errorf("%s: wrong rows", name)
		}
	}
}

func TestGPTOSSKeepsMXFP4Codes(t *testing.T) {
	model := mustDescribe(t, newGPTOSS())
	var oddRows []int
	for row := range 64 {
		oddRows = append(oddRows, 2*row+1)
	}
	up := model.findTensor("blk.1.ffn_up_exps.weight")
	part := up.Parts[10]
	if !up.IsMXFP4 || part.SourceName() != "model.layers.1.mlp.experts.10.gate_up_proj" {
		t.Fatalf("IsMXFP4 is %v, and part 10 comes from %s", up.IsMXFP4, part.SourceName())
	}
	err := part.Matrix.ReadRows(3, 5, quant.F32, func(band *quant.Band) error {
		if !band.IsMXFP4() {
			t.Errorf("format %+v, expected MXFP4", band.Format)
		}
		return nil
	})
	if err != nil || !slices.Equal(readValues(t, part.Matrix), selectGroups(readValues(t, part.Module.Matrix), 128, oddRows...)) {
		t.Errorf("expected the odd rows of gate_up_proj; error %v", err)
	}
	bias := model.findTensor("blk.1.ffn_up_exps.bias").Parts[0]
	if !slices.Equal(readValues(t, bias.Matrix)[640:704], selectGroups(readValues(t, checkpoint.NewFlatMatrix(bias.Tensor))[1280:], 1, oddRows...)) {
		t.Error("expected the odd values of gate_up_proj_bias")
	}
}

func TestQwen35ReordersValueHeads(t *testing.T) {
	model := mustDescribe(t, newQwen35())
	read := func(name string) (actual, source []float32) {
		part := model.findTensor("blk.0." + name).Parts[0]
		if part.Module != nil {
			return readValues(t, part.Matrix), readValues(t, part.Module.Matrix)
		}
		return readValues(t, part.Matrix), readValues(t, checkpoint.NewFlatMatrix(part.Tensor))
	}
	heads, qkvHeads := []int{0, 3, 1, 4, 2, 5}, []int{0, 1, 2, 3, 4, 7, 5, 8, 6, 9}
	for name, test := range map[string]struct {
		width int
		order []int
	}{
		"attn_qkv.weight": {16 * 128, qkvHeads}, "ssm_conv1d.weight": {16 * 4, qkvHeads}, "attn_gate.weight": {16 * 128, heads},
		"ssm_alpha.weight": {128, heads}, "ssm_beta.weight": {128, heads}, "ssm_dt.bias": {1, heads},
		"ssm_out.weight": {16, heads}, "ssm_norm.weight": {16, []int{0}},
	} {
		if actual, source := read(name); !slices.Equal(actual[:test.width*len(test.order)], selectGroups(source, test.width, test.order...)) {
			t.Errorf("%s: expected groups of %d values in the order %v", name, test.width, test.order)
		}
	}
	if actual, source := read("ssm_a"); actual[1] != -float32(math.Exp(float64(source[3]))) {
		t.Errorf("ssm_a is %v for A_log %v", actual, source)
	}
	if actual, source := read("post_attention_norm.weight"); actual[7] != source[7]+1 {
		t.Errorf("the norm has %v for a weight of %v", actual[7], source[7])
	}
}

func TestDeepSeekV3OmitsNextNLayer(t *testing.T) {
	model := mustDescribe(t, synth.DeepSeekV3(1))
	if len(model.Tensors) != 1086 || model.BlockCount != 61 || !slices.Equal(model.Notes, []string{nextNOmittedNote}) {
		t.Errorf("%d tensors in %d blocks with notes %q, expected 1086 in 61", len(model.Tensors), model.BlockCount, model.Notes)
	}
	checkPartsFillTensors(t, model)
}

func BenchmarkDescribeDeepSeekV3(b *testing.B) {
	source := loadCheckpoint(b, synth.DeepSeekV3(1))
	for b.Loop() {
		if _, err := Describe(source); err != nil {
			b.Fatal(err)
		}
	}
}
