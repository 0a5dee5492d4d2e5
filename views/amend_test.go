package views

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"qfs/internal/jsonedit"
	"qfs/internal/synth"
	"qfs/tensorcodec"
)

func TestOverlayRemovesEveryAliasFromTheSkipList(t *testing.T) {
	tree := generateCheckpoint(t, synth.MoE(synth.Tiny))
	for view, key := range map[string]string{"fp8-dynamic": "ignore", "fp8-block128": "modules_to_not_convert"} {
		const layer = "['*.layers.0.self_attn.*', '*.layers.0.mlp.experts']"
		kept := buildView(t, tree, "{base: "+view+", keep: "+layer+"}")
		actual := readConfigList(buildView(t, kept, "{base: "+view+", only: "+layer+"}"), key)
		if expected := readConfigList(buildView(t, tree, view), key); !slices.Equal(slices.Sorted(slices.Values(actual)), expected) {
			t.Errorf("%s: the skip list is %q, expected %q", view, actual, expected)
		}
	}
}

const linearConfig = `{"quantization_config": {"quant_method": "compressed-tensors", "format": "int-quantized", "ignore": [%q],
	"config_groups": {"g": {"targets": ["Linear"], "weights": {"type": "int", "num_bits": 8, "strategy": "channel"}}}}}`

func TestLikeCompletesTheSkipListOfItsReference(t *testing.T) {
	for _, test := range []struct{ modelType, quantized, kept, expected string }{
		{"bert", "bert.encoder.layer.0.output.dense", "bert.embeddings.word_embeddings", "cls.predictions.decoder"},
		{"nemotron_h", "backbone.layers.1.mixer.o_proj", "backbone.layers.0.mixer.in_proj", "model.layers.0.mixer.in_proj"},
	} {
		tree := generateModel(t, test.modelType, newBF16Weight(test.quantized, 8, 8), newBF16Weight(test.kept, 8, 8))
		reference := fstest.MapFS{"config.json": {Data: fmt.Appendf(nil, linearConfig, test.kept)}}
		if list := readConfigList(buildView(t, tree, "like: '0'", reference), "ignore"); !slices.Contains(list, test.expected) {
			t.Errorf("%s: ignore is %q, expected it to contain %s", test.modelType, list, test.expected)
		}
	}
}

func TestOverlayReplacesTheLinearTarget(t *testing.T) {
	reference := fstest.MapFS{"config.json": {Data: fmt.Appendf(nil, linearConfig, "lm_head")}}
	published := buildView(t, generateCheckpoint(t, synth.Llama(smallSize)), "like: '0'", reference)
	overlay := buildView(t, published, "{base: fp8-dynamic, only: '*.self_attn.*'}")
	targets := jsonedit.ToStrings(readConfigValue(overlay, "quantization_config.config_groups.g.targets"))
	if isTarget := compileEntries(targets); slices.Contains(targets, "Linear") || !isTarget(downProj) || isTarget("model.layers.0.self_attn.qkv_proj") {
		t.Errorf("the source's group has the targets %q, expected only the MLP", targets)
	}
}

func TestNestedDecoderSuppliesRolesAndTiedHeads(t *testing.T) {
	const fc1 = "decoder.model.decoder.layers.0.fc1"
	tree := generateWithConfig(t, `{"model_type": "vision-encoder-decoder", "encoder": {"model_type": "vit"}, "decoder": {"model_type": "trocr"}}`,
		newBF16Weight(fc1, 128, 128))
	v := buildView(t, tree, "fp8-block128")
	if list := readConfigList(v, "modules_to_not_convert"); !slices.Contains(list, "decoder.output_projection") {
		t.Errorf("the skip list is %q, expected it to contain the decoder's tied head", list)
	}
}

func TestDrafterLayersHaveVLLMNames(t *testing.T) {
	tree := generateWithConfig(t, `{"model_type": "mimo", "num_hidden_layers": 2}`, newBF16Weight(downProj, 128, 128),
		newBF16Weight("model.mtp_layers.0.mlp.down_proj", 128, 128), newBF16Weight("model.layers.3.self_attn.o_proj", 128, 128))
	list := readConfigList(buildView(t, tree, "{base: fp8-block128, keep: ['*mtp_layers*', '*.o_proj']}"), "ignored_layers")
	for _, expected := range []string{"model.layers.2.mlp.down_proj", "model.layers.3.mtp_block.self_attn.o_proj"} {
		if !slices.Contains(list, expected) {
			t.Errorf("the skip list is %q, expected it to contain %s", list, expected)
		}
	}
}

func TestRemoteCodeWithUnlistedModulesIsUnverified(t *testing.T) {
	const config = `{"model_type": "bert", "auto_map": {"AutoModel": "modeling.Custom"}}`
	dense := newBF16Weight("encoder.layer.0.output.dense", 8, 8)
	if notes := buildView(t, generateWithConfig(t, config, dense), "int8").Notes(); len(notes) > 0 {
		t.Errorf("the notes are %q, expected none for listed modules", notes)
	}
	_, err := tryBuildView(generateWithConfig(t, config, dense, newBF16Weight("encoder.layer.0.mlp.gated_layers", 8, 8)), "int8")
	assertErrorContains(t, err, "gated_layers", "--keep")
}

func TestModulesThatNoConfigCanDescribeAreRejected(t *testing.T) {
	tied := generateWithConfig(t, `{"model_type": "llama", "tie_word_embeddings": true}`, newBF16Weight("lm_head", 8, 8))
	_, err := tryBuildView(tied, "{base: int8, only: lm_head}")
	assertErrorContains(t, err, "lm_head", "tie_word_embeddings")
	name := strings.Replace(downProj, "0", "*", 1)
	_, err = tryBuildView(generateModel(t, "llama", newBF16Weight(name, 8, 8)), "int8")
	assertErrorContains(t, err, name, "cannot name")
}

func TestSharedWeightsStayUnquantizedUnderEveryName(t *testing.T) {
	for _, test := range []struct{ modelType, stored, quantized, tied string }{
		{"zamba", "model.layers.1.shared_transf.self_attn.o_proj", "model.layers.0.mamba.in_proj", "model.layers.3.shared_transf.self_attn.o_proj"},
		{"dab-detr", "bbox_predictor.layers.0", "model.encoder.layers.0.fc1", "model.decoder.bbox_embed.layers.0"},
		{"iquestloopcoder", "model.gate_projections.0", downProj, "model.gate_projections.0.gate_proj"},
	} {
		config := fmt.Sprintf(`{"model_type": %q, "num_hidden_layers": 4}`, test.modelType)
		tree := generateWithConfig(t, config, newBF16Weight(test.stored, 128, 128), newBF16Weight(test.quantized, 128, 128))
		list := readConfigList(buildView(t, tree, "fp8-block128"), "modules_to_not_convert")
		if !slices.Contains(list, test.stored) || !slices.Contains(list, test.tied) {
			t.Errorf("%s: the skip list is %q, expected it to contain %s and %s", test.modelType, list, test.stored, test.tied)
		}
	}
}

func TestFP8ViewIsRejectedIfVLLMDropsBlockScales(t *testing.T) {
	tree := generateModel(t, "minimax_m3_vl", newBF16Weight("language_model.model.layers.0.self_attn.o_proj", 128, 128))
	_, err := tryBuildView(tree, "fp8-block128")
	assertErrorContains(t, err, "vLLM ignores this model type's block scales")
}

func TestFP8ViewIsRejectedIfVLLMIgnoresTheSkipList(t *testing.T) {
	tree := generateModel(t, "gte", newBF16Weight("encoder.layer.0.mlp.down_proj", 128, 128))
	_, err := tryBuildView(tree, "fp8-block128")
	assertErrorContains(t, err, "vLLM ignores this model type's FP8 skip list")
	if names := listQuantizedModules(buildView(t, tree, "int8")); len(names) != 1 {
		t.Errorf("int8 quantizes %q, expected down_proj", names)
	}
}

func TestParameterNamedScaleNeedsTheGuard(t *testing.T) {
	tree := generateModel(t, "llama", newBF16Weight(downProj, 128, 128), synth.New("model.layers.0.layer_scale.scale", tensorcodec.BF16, 128))
	for view, expected := range map[string]bool{"fp8-block128": true, "fp8-dynamic": false} {
		if actual := readConfigValue(buildView(t, tree, view), "transformers_weights").Exists(); actual != expected {
			t.Errorf("%s: has a guard: %v, expected %v", view, actual, expected)
		}
		if readConfigValue(buildView(t, buildView(t, tree, view), "bf16"), "transformers_weights").Exists() {
			t.Errorf("the bf16 view of %s has a guard", view)
		}
	}
}

func TestSkipListHasAnEntryThatTransformersDoesNotRename(t *testing.T) {
	tree := generateModel(t, "paddleocr_vl", newBF16Weight(downProj, 128, 128), newBF16Weight("visual.vision_model.encoder.layers.0.mlp.fc1", 128, 128))
	if list := readConfigList(buildView(t, tree, "fp8-block128"), "modules_to_not_convert"); !slices.Contains(list, "^visual") {
		t.Errorf("the skip list is %q, expected it to contain ^visual", list)
	}
}

func TestSkipListNamesLinearLayersThatLoadFromABareParameter(t *testing.T) {
	const layer = "transformer.resblocks.0."
	tree := generateModel(t, "tipsv2_text_model", newBF16Weight(layer+"mlp.c_fc", 128, 128), synth.New(layer+"attn.in_proj_weight", tensorcodec.BF16, 384, 128))
	expected := `encoder.layers.\d+.self_attn.q_proj`
	if list := readConfigList(buildView(t, tree, "fp8-block128"), "modules_to_not_convert"); !slices.Contains(list, expected) {
		t.Errorf("the skip list is %q, expected it to contain %s", list, expected)
	}
	tree = generateModel(t, "tipsv2_text_model", newBF16Weight("encoder.layers.0.self_attn.q_proj", 128, 128))
	if list := readConfigList(buildView(t, tree, "fp8-block128"), "modules_to_not_convert"); slices.Contains(list, expected) {
		t.Errorf("the skip list %q matches a quantized layer", list)
	}
}
