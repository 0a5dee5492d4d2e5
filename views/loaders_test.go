package views

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"qfs/internal/synth"
	"qfs/tensorcodec"
)

const guardKey = "transformers_weights"

func generateModel(t *testing.T, modelType string, tensors ...synth.Tensor) fstest.MapFS {
	return generateWithConfig(t, fmt.Sprintf(`{"model_type": %q, "hidden_size": 256}`, modelType), tensors...)
}

func generateGranite(t *testing.T) fstest.MapFS {
	const moe = "model.layers.0.block_sparse_moe."
	return generateModel(t, "granitemoe", newBF16Weight(moe+"input_linear", 2, 768, 256), newBF16Weight(moe+"output_linear", 2, 256, 384),
		newBF16Weight("model.layers.0.self_attn.o_proj", 256, 256))
}

func TestGuardIsSetOnlyIfTransformersWouldMisread(t *testing.T) {
	dense, moe := generateCheckpoint(t, synth.Llama(smallSize)), generateCheckpoint(t, synth.MoE(synth.Tiny))
	llama4, granite := generateCheckpoint(t, synth.Llama4(smallSize)), generateGranite(t)
	for _, test := range []struct {
		tree   fs.FS
		recipe string
		// defect is empty if the view needs no guard.
		defect string
	}{
		{dense, "nvfp4", ""},
		{dense, "fp8-1d-256", "TPU layout"},
		{dense, "{base: fp8-1d-256, config: {transformers_weights: null}}", ""},
		{moe, "int4", ""},
		{moe, "int8", ""},
		{moe, "fp8-block128", ""},
		{moe, "nvfp4", "global scale"},
		{moe, "{base: nvfp4, keep: '*.experts'}", ""},
		{moe, "{base: int4, keep: '*.0.mlp.experts'}", "drops unpacked weights"},
		{moe, "{base: int4, rules: [{role: experts, scheme: fp8-block}]}", "block scales"},
		{llama4, "fp8-block128", ""},
		{llama4, "nvfp4", ""},
		{granite, "fp8-dynamic", "routed experts"},
		{granite, "{base: fp8-dynamic, keep: '*.experts'}", ""},
		{generateModel(t, "llama", newBF16Weight(downProj, 192, 128)), "{base: fp8-block128, only: '*.down_proj'}", "wrong block size"},
		{generateModel(t, "rf_detr", newBF16Weight("transformer.decoder.layers.0.linear1", 128, 128)), "fp8-block128", "skip list"},
		{generateModel(t, "gpt2", newBF16Weight("h.0.attn.c_proj", 128, 128)), "{base: int8, only: '*.c_proj'}", "ignores the scales"},
	} {
		v := buildView(t, test.tree, test.recipe)
		guard := readConfigValue(v, guardKey).Str
		isListed := slices.ContainsFunc(v.Report().RejectingLoaders, func(loader string) bool { return strings.Contains(loader, "raise an error") })
		if !strings.Contains(guard, test.defect) || (guard != "") != (test.defect != "") || isListed != (guard != "") {
			t.Errorf("%s: the guard is %q and the report lists it: %t; expected the defect %q", test.recipe, guard, isListed, test.defect)
		}
		if readConfigValue(buildView(t, v, "bf16"), guardKey).Exists() {
			t.Errorf("%s: the bf16 view inherits the guard", test.recipe)
		}
	}
	if overlay := buildView(t, buildView(t, moe, "nvfp4"), "{base: int8, only: lm_head}"); !readConfigValue(overlay, guardKey).Exists() {
		t.Error("an overlay of NVFP4 experts has no guard")
	}
	if overlay := buildView(t, buildView(t, moe, "int4"), "{base: bf16, only: '*.0.mlp.experts'}"); !readConfigValue(overlay, guardKey).Exists() {
		t.Error("an overlay that decodes some 4-bit experts has no guard")
	}
	named := generateWithConfig(t, `{"transformers_weights": "model.safetensors"}`, newBF16Weight(downProj, 8, 8))
	assertJSONEqual(t, readConfigValue(buildView(t, named, "int8"), guardKey), `"model.safetensors"`)
}

func TestUnpackedExpertsGetALeadingFP8Group(t *testing.T) {
	moe := generateCheckpoint(t, synth.MoE(smallSize))
	for recipe, expected := range map[string]string{
		"int8":                            `["TRANSFORMERS_PASS_THROUGH", "W8A8"]`,
		"{base: int4, keep: '*.experts'}": `["TRANSFORMERS_PASS_THROUGH", "W4A16"]`,
		"int4":                            `["W4A16", "W4A16_"]`,
		"fp8-dynamic":                     `["FP8_DYNAMIC"]`,
	} {
		assertJSONEqual(t, readConfigValue(buildView(t, moe, recipe), "quantization_config.config_groups.@keys"), expected)
	}
	like := buildView(t, moe, "like: '0'", buildView(t, generateCheckpoint(t, synth.Llama(smallSize)), "int8"))
	assertJSONEqual(t, readConfigValue(like, "quantization_config.config_groups.@keys"), `["TRANSFORMERS_PASS_THROUGH", "W8A8"]`)
	// transformers concatenates these stacks at load.
	step := generateModel(t, "step3p7", newBF16Weight(downProj, 256, 256), newBF16Weight("model.layers.1.moe.up_proj", 2, 384, 256))
	keys := readConfigValue(buildView(t, step, "{base: int8, keep: '*.experts'}"), "quantization_config.config_groups.@keys")
	assertJSONEqual(t, keys, `["TRANSFORMERS_PASS_THROUGH", "W8A8"]`)
}

func TestStacksAreSplitAndRestacked(t *testing.T) {
	const moe = "model.layers.0.moe."
	step := generateModel(t, "step3p5", newBF16Weight(moe+"gate_proj", 2, 128, 256), newBF16Weight(moe+"up_proj", 2, 128, 256), newBF16Weight(moe+"down_proj", 2, 256, 128))
	for splitName, tree := range map[string]fs.FS{
		"model.layers.0.block_sparse_moe.experts.1.up_proj": generateGranite(t), moe + "experts.1.up_proj": step,
	} {
		quantized := buildView(t, tree, "int8")
		if readTensors(quantized)[splitName+".weight"].DType != tensorcodec.I8 {
			t.Errorf("the view has no INT8 tensor for %s", splitName)
		}
		original, restacked := readTensors(tree), readTensors(buildView(t, quantized, "bf16"))
		for name, expected := range original {
			if actual := restacked[name]; !slices.Equal(actual.Shape, expected.Shape) || len(restacked) != len(original) {
				t.Errorf("%s has the shape %v after a round trip, expected %v", name, actual.Shape, expected.Shape)
			} else if relativeError := computeRelativeError(original.decode(expected, "", false), restacked.decode(actual, "", false)); !(relativeError <= errorBounds["int8"]) {
				t.Errorf("%s has the relative error %v after a round trip", name, relativeError)
			}
		}
	}
}

func TestKeptLlama4ExpertsAreSplitUnderCompressedTensors(t *testing.T) {
	const experts = "language_model.model.layers.0.feed_forward.experts."
	synthetic := synth.Llama4(smallSize)
	tree := generateCheckpoint(t, synthetic)
	kept := buildView(t, tree, "{base: int8, keep: '*.experts'}")
	if readTensors(kept)[experts+"1.up_proj.weight"].DType != tensorcodec.BF16 {
		t.Error("the kept experts are not split into BF16 tensors")
	}
	if name := experts + "gate_up_proj"; !slices.Equal(readTensors(buildView(t, kept, "bf16"))[name].data, readTensors(tree)[name].data) {
		t.Errorf("the bf16 view does not restore %s", name)
	}
}

func TestMixedDecisionsInAStackAreRejected(t *testing.T) {
	reference := fstest.MapFS{"config.json": {Data: []byte(
		`{"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128], "ignored_layers": ["experts.0"]}}`)}}
	_, err := tryBuildView(generateCheckpoint(t, synth.Qwen35(smallSize)), "like: '0'", reference)
	assertErrorContains(t, err, "experts.0.", "experts.1.", "same scheme")
}

func TestPlanEqualsTheTensorsWritten(t *testing.T) {
	for _, tree := range []fs.FS{generateCheckpoint(t, synth.Qwen35(smallSize)), generateCheckpoint(t, synth.Llama4(smallSize)), generateGranite(t)} {
		for _, recipe := range append(DefaultViews(), "{base: int4, keep: '*.experts'}") {
			v := buildView(t, tree, recipe)
			var written []string
			for _, m := range must(Open(v, Options{})).checkpoint.Modules {
				if m.IsQuantized() {
					written = append(written, m.Name)
				}
			}
			if planned := listQuantizedModules(v); !slices.Equal(written, planned) {
				t.Errorf("%s: the shards quantize %q, but the plan %q", recipe, written, planned)
			}
		}
	}
}

func TestUnknownModelTypeNeedsEveryRole(t *testing.T) {
	tensors := []synth.Tensor{newBF16Weight("h.0.o_proj", 8, 8), newBF16Weight("visual.q_proj", 8, 8), newBF16Weight("embed_in", 8, 8)}
	if v := buildView(t, generateModel(t, "novel", tensors...), "int8"); !slices.Equal(listQuantizedModules(v), []string{"h.0.o_proj"}) ||
		!strings.Contains(fmt.Sprint(v.Notes()), `"novel" is unverified`) {
		t.Errorf("converted %q with the notes %q, expected only h.0.o_proj and an unverified type", listQuantizedModules(v), v.Notes())
	}
	tree := generateModel(t, "novel", append(tensors, newBF16Weight("h.0.mystery", 8, 8), newBF16Weight("h.1.mystery", 8, 8))...)
	_, err := tryBuildView(tree, "int8")
	assertErrorContains(t, err, "h.{0-1}.mystery", "--keep 'h.*.mystery'", "--only", "--like")
	for _, recipe := range []string{"bf16", "{base: int8, keep: 'h.*.mystery'}", "{base: int8, only: 'h.*.mystery'}", "{base: int8, rules: [{match: '*.mystery', scheme: int8}]}"} {
		buildView(t, tree, recipe)
	}
	_, err = tryBuildView(generateModel(t, "novel", newBF16Weight("h.0.mystery", 8, 8)), "int8")
	assertErrorContains(t, err, "nothing else would be converted", "--only h.0.mystery")
}

func TestForcedSilentMisreadIsRejected(t *testing.T) {
	_, err := tryBuildView(generateModel(t, "", newBF16Weight("layers.0.attention.wq", 128, 128)), "{base: int8, only: '*.wq'}")
	assertErrorContains(t, err, "layers.0.attention.wq", "reorders the rows")
	const attention = "model.layers.0.self_attn."
	tree := generateModel(t, "llama", newBF16Weight(attention+"q_proj", 256, 128), newBF16Weight(attention+"k_proj", 64, 128), newBF16Weight(attention+"v_proj", 64, 128))
	_, err = tryBuildView(tree, "{base: fp8-block128, only: '*.self_attn.*'}")
	assertErrorContains(t, err, attention+"k_proj", "64 rows are not whole blocks")
}

func TestAmbiguousSkipEntryIsAnchored(t *testing.T) {
	// transformers would also apply the head's name, "decoder", to every name that starts with it.
	tree := generateModel(t, "", newBF16Weight("decoder.layers.0.o_proj", 128, 128), newBF16Weight("decoder", 128, 128))
	list := readConfigList(buildView(t, tree, "{base: fp8-block128, keep: decoder}"), "modules_to_not_convert")
	if slices.Contains(list, "decoder") || !slices.Contains(list, "decoder$") {
		t.Errorf("the skip list is %q, expected decoder$ instead of decoder", list)
	}
}

func TestLowCoverageNoteGivesReasonAndRemedy(t *testing.T) {
	tree := generateCheckpoint(t, synth.Llama(synth.Size{Layers: 1, Hidden: 192, Intermediate: 256, Vocabulary: 8}))
	notes := fmt.Sprint(buildView(t, tree, "{base: int4, block: 1x128}").Notes())
	for _, expected := range []string{"of the eligible weights", "192 columns", "--block 1x64"} {
		if !strings.Contains(notes, expected) {
			t.Errorf("the notes %s lack %q", notes, expected)
		}
	}
	for _, recipe := range []string{"int4", "{base: int4, block: 1x64}", "{base: int8, keep: '*.mlp.*'}"} {
		if notes := buildView(t, tree, recipe).Notes(); len(notes) > 0 {
			t.Errorf("%s has the notes %q, expected none", recipe, notes)
		}
	}
}

func TestLoadersDependOnModelAndView(t *testing.T) {
	moe, llama := generateCheckpoint(t, synth.MoE(smallSize)), generateCheckpoint(t, synth.Llama(smallSize))
	for _, test := range []struct {
		tree             fs.FS
		recipe, expected string
	}{
		{llama, "int8", "transformers vLLM SGLang"},
		{llama, "int4", "transformers vLLM SGLang"},
		{generateModel(t, "llama", newBF16Weight(downProj, 192, 192)), "int4", "transformers vLLM"},
		{moe, "int8", "transformers vLLM"},
		{moe, "nvfp4", "vLLM SGLang"},
		{llama, "fp8-tensor", "transformers"},
		{generateCheckpoint(t, synth.Llama(smallSize).F32()), "nvfp4", "vLLM SGLang"},
		{generateModel(t, "t5", newBF16Weight("encoder.block.0.layer.0.SelfAttention.q", 128, 128)), "int4", "vLLM SGLang"},
		{generateModel(t, "mistral3", newBF16Weight("language_model."+downProj, 128, 128)), "fp8-block128", "transformers SGLang"},
		{generateModel(t, "qwen3_moe", newBF16Weight("model.layers.0.mlp.experts.0.down_proj", 128, 64)), "{base: fp8-block128, only: '*.experts'}", "transformers SGLang"},
		{generateModel(t, "dinov2", newBF16Weight("encoder.layer.0.mlp.fc1", 128, 128)), "int8", "vLLM SGLang"},
		{generateModel(t, "mamba2", newBF16Weight("backbone.layers.0.mixer.out_proj", 128, 128)), "int4", "vLLM SGLang"},
		{generateModel(t, "lfm2_moe", newBF16Weight("model.layers.0.feed_forward.experts.0.w2", 128, 128)), "fp8-block128", "vLLM SGLang"},
	} {
		var names []string
		for _, loader := range buildView(t, test.tree, test.recipe).Report().Loaders {
			names = append(names, strings.Fields(loader)[0])
		}
		if actual := strings.Join(names, " "); actual != test.expected {
			t.Errorf("%s loads in %q, expected %q", test.recipe, actual, test.expected)
		}
	}
}

func TestMambaProjectionWithPartialStateBlocksStaysUnquantized(t *testing.T) {
	const mixer = "backbone.layers.0.mixer."
	for stateSize, isKept := range map[int]bool{64: true, 128: false} {
		config := fmt.Sprintf(`{"model_type": "mamba2", "n_groups": 1, "state_size": %d}`, stateSize)
		tree := generateWithConfig(t, config, newBF16Weight(mixer+"in_proj", 512, 128), newBF16Weight(mixer+"out_proj", 128, 128))
		if list := readConfigList(buildView(t, tree, "fp8-block128"), "modules_to_not_convert"); slices.Contains(list, mixer+"in_proj") != isKept {
			t.Errorf("state_size %d: the skip list is %q; expected in_proj in it: %t", stateSize, list, isKept)
		}
	}
}

func TestSiblingsWithoutKnownFusionShareGlobalScale(t *testing.T) {
	const attention = "bert.encoder.layer.0.attention.self."
	query, key := newBF16Weight(attention+"query", 32, 32), newBF16Weight(attention+"key", 32, 32)
	key.Values.Mean = 1
	tensors := readTensors(buildView(t, generateModel(t, "bert-generation", query, key), "nvfp4"))
	if a, b := tensors[attention+"query.weight_global_scale"].getValue(0), tensors[attention+"key.weight_global_scale"].getValue(0); a != b {
		t.Errorf("the global scales of query and key are %v and %v, expected equal values", a, b)
	}
}

func TestLayerWithoutAVLLMNameIsSkippedByTheEmptyName(t *testing.T) {
	v := buildView(t, generateModel(t, "deepseek", newBF16Weight("model.layers.0.self_attn.o_proj", 128, 128), newBF16Weight(downProj, 128, 128)), "fp8-block128")
	if !slices.Contains(readConfigList(v, "ignored_layers"), "") || slices.Contains(readConfigList(v, "modules_to_not_convert"), "") {
		t.Errorf("the config is %s, expected the empty name only in ignored_layers", readConfigValue(v, "quantization_config|@ugly"))
	}
}
