package views

import (
	"io/fs"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/tidwall/gjson"

	"qfs/internal/format"
	"qfs/internal/jsonedit"
	"qfs/internal/synth"
	"qfs/tensorcodec"
)

func readConfigList(tree fs.FS, key string) []string {
	return jsonedit.ToStrings(readConfigValue(tree, "quantization_config."+key))
}

func TestSkipListContainsUnquantizedExperts(t *testing.T) {
	const experts = "model.layers.0.mlp.experts"
	for _, synthetic := range []synth.Checkpoint{synth.MoE(smallSize), synth.Qwen35(smallSize)} {
		tree := generateCheckpoint(t, synthetic)
		if list := readConfigList(buildView(t, tree, "{base: fp8-block128, keep: '*.experts'}"), "ignored_layers"); !slices.Contains(list, experts) {
			t.Errorf("got %q", list)
		}
		v := buildView(t, tree, "{base: nvfp4, keep: '*.experts.*'}")
		list := readConfigList(v, "ignore")
		if skipList := must(Open(v, Options{})).checkpoint.Quantization.CompileSkipList(); !skipList.Contains(experts+".0.gate_proj") || skipList.Contains("model.layers.0.self_attn.q_proj") {
			t.Errorf("got %q", list)
		}
	}
}

func TestStaleConfigAndMetadataAreReplaced(t *testing.T) {
	tree := generateCheckpoint(t, synth.DeepSeekV4(smallSize))
	tree["qfs.json"] = &fstest.MapFile{Data: []byte("inherited")}
	v := buildView(t, tree, "fp8-block128")
	assertJSONEqual(t, readConfigValue(v, "{expert_dtype,quantization_config.scale_fmt}"), `{"expert_dtype": "fp8"}`)
	assertJSONEqual(t, readConfigValue(buildView(t, tree, "mxfp4"), "{expert_dtype,quantization_config.scale_fmt}"), `{}`)
	assertJSONEqual(t, readConfigValue(buildView(t, tree, "{base: fp8-block128, only: '*.experts'}"), "expert_dtype"), `"fp8"`)
	assertJSONEqual(t, readConfigValue(buildView(t, tree, "{base: fp8-block128, only: '*.wo_a'}"), "[expert_dtype,quantization_config.scale_fmt]"), `["fp4", "ue8m0"]`)
	assertJSONEqual(t, gjson.GetBytes(must(fs.ReadFile(v, "qfs.json")), "recipe"), `{"rules": [{"role": "projections", "scheme": "fp8-block", "block": "128x128"}]}`)
	// With the experts kept, every scale is copied and remains a power of two.
	assertJSONEqual(t, readConfigValue(buildView(t, tree, "{base: fp8-block128, keep: '*.experts'}"), "quantization_config.scale_fmt"), `"ue8m0"`)
}

func TestMixedSchemesUseSeparateConfigGroups(t *testing.T) {
	v := buildView(t, generateCheckpoint(t, synth.MoE(smallSize)), "{base: fp8-block128, rules: [{role: experts, scheme: nvfp4}, {match: lm_head, scheme: int8}]}")
	assertJSONEqual(t, readConfigValue(v, "quantization_config.[format,config_groups.@values.#.[format,targets]]"), `["mixed-precision", [
		["nvfp4-pack-quantized", ["re:(.*\\.)?layers\\.\\d+\\.mlp\\.experts\\.\\d+\\.[\\w.]+$"]], ["int-quantized", ["lm_head"]],
		["float-quantized", ["re:(.*\\.)?layers\\.\\d+\\.self_attn\\.(k_proj|o_proj|q_proj|qkv_proj|v_proj)$"]]]]`)
	if _, ok := readTensors(v)["model.layers.0.self_attn.q_proj.weight_scale"]; !ok {
		t.Error("the block FP8 module has no weight_scale tensor, which compressed-tensors requires")
	}
}

func TestOverlayUpdatesSourceConfig(t *testing.T) {
	const oProj = "model.layers.0.self_attn.o_proj"
	dense := generateCheckpoint(t, synth.Llama(smallSize).WithShardCount(4))
	fp8 := copyToMemory(t, buildView(t, dense, "{base: fp8-block128, keep: '*.o_proj'}"))

	v := buildView(t, fp8, "{base: fp8-block128, only: '*.o_proj'}")
	assertTensorsEqual(t, readTensors(v), readTensors(buildView(t, dense, "fp8-block128")))
	if list := readConfigList(v, "ignored_layers"); slices.Contains(list, oProj) || !slices.Contains(list, "lm_head") || v.layout.RewrittenShardCount != 1 {
		t.Errorf("%d shards rewritten, skip list %q", v.layout.RewrittenShardCount, list)
	}
	if list := readConfigList(buildView(t, fp8, "{base: bf16, only: '*.down_proj'}"), "modules_to_not_convert"); !slices.Contains(list, downProj) {
		t.Errorf("the decoded module is missing from the skip list %q", list)
	}
	_, err := tryBuildView(fp8, "{base: fp8-tensor, only: '*.o_proj', config: {quantization_config: {fmt: e4m3}}}")
	assertErrorContains(t, err, "cannot describe fp8-tensor", "a recipe can supply")

	int4 := buildView(t, dense, "int4")
	v = buildView(t, int4, "{base: fp8-dynamic, only: lm_head}")
	assertJSONEqual(t, readConfigValue(v, "quantization_config.[format,ignore,config_groups.@values.#.targets]"),
		`["mixed-precision", ["model.embed_tokens", "qa_outputs", "score"], [["lm_head"], `+readConfigValue(int4, "quantization_config.config_groups.W4A16.targets").Raw+`]]`)
}

func TestOverlayUpdatesModelOptConfigFile(t *testing.T) {
	tree := loadFixture(t, "recipes/lm-head/source")
	tree["config.json"].Data = []byte(`{"torch_dtype": "bfloat16"}`)
	tree["hf_quant_config.json"] = &fstest.MapFile{Data: []byte(`{"quantization": {"quant_algo": "MIXED_PRECISION", "exclude_modules": ["*e*d*"],
		"quantized_layers": {"model.layers.0.mlp.experts.0.down_proj": {"quant_algo": "NVFP4"}}}}`)}
	v := buildView(t, tree, "{base: fp8-block128, only: lm_head}")
	// The glob also matches the embedding, which must remain excluded.
	assertJSONEqual(t, gjson.GetBytes(must(fs.ReadFile(v, "hf_quant_config.json")), "quantization.[exclude_modules,quantized_layers.lm_head]"),
		`[["model.embed_tokens"], {"quant_algo": "FP8_BLOCK128"}]`)
	if !strings.Contains(strings.Join(v.Notes(), ""), "patched vLLM") {
		t.Errorf("notes are %q, expected one about a patched vLLM", v.Notes())
	}
}

func TestOverlayCopiesUndecodableTensors(t *testing.T) {
	tree := generateWithConfig(t, `{"quantization_config": {"quant_method": "awq"}}`, synth.New(downProj+".qweight", tensorcodec.I32, 8, 8), newBF16Weight("lm_head", 128, 128))
	_, err := tryBuildView(tree, "{base: fp8-block128, only: lm_head}")
	assertErrorContains(t, err, "awq", "a recipe can supply")
	v := buildView(t, tree, "{base: fp8-block128, only: lm_head, config: {quantization_config: {quant_method: awq, head: fp8}}}")
	assertJSONEqual(t, readConfigValue(v, "quantization_config"), `{"quant_method": "awq", "head": "fp8"}`)
	assertTensorsEqual(t, readTensors(buildView(t, tree, "bf16-cast")), readTensors(tree))
}

func TestLikeReproducesEveryView(t *testing.T) {
	tree := generateCheckpoint(t, synth.MoE(smallSize))
	for _, recipe := range append(DefaultViews()[1:], "fp8-tensor", "{base: fp8-block128, scale: pow2, keep: '*.o_proj'}",
		"{base: fp8-dynamic, rules: [{role: experts, scheme: nvfp4}]}") {
		expectedFiles := copyToMemory(t, buildView(t, tree, recipe))
		for _, reference := range []fs.FS{expectedFiles, fstest.MapFS{"config.json": expectedFiles["config.json"]}} {
			v := buildView(t, tree, "like: '0'", reference)
			assertTensorsEqual(t, readTensors(v), readTensors(expectedFiles))
			assertJSONEqual(t, readConfigValue(v, "quantization_config"), readConfigValue(expectedFiles, "quantization_config").Raw)
		}
	}
}

func TestLikeExtendsSkipListAndRejectsCalibration(t *testing.T) {
	tree := generateCheckpoint(t, synth.Llama(smallSize))
	v := buildView(t, tree, "{like: '0', keep: '*.down_proj'}", generateCheckpoint(t, synth.Llama(smallSize).BlockFP8()))
	if list := readConfigList(v, "ignored_layers"); !slices.Contains(list, downProj) {
		t.Errorf("got %q", list)
	}
	_, err := tryBuildView(tree, "like: '0'", loadFixture(t, "formats/fp8-one-scale/source"))
	assertErrorContains(t, err, "calibration")
	_, err = tryBuildView(tree, "like: '0'", tree)
	assertErrorContains(t, err, "no quantization_config")
}

func TestRecipePatchesConfig(t *testing.T) {
	tree := generateWithConfig(t, `{"a": {"x": 1e3, "y": 2}, "b": 1, "b": 2, "c.d": NaN}`, newBF16Weight("norm", 2))
	actual := readCompactConfig(buildView(t, tree, "{base: bf16, config: {a: {y: null, z: 1.0}, b: [<s>], '7': x, 'e.*:': true}}"))
	if expected := `{"a":{"x":1e3,"z":1.0},"b":["<s>"],"c.d":NaN,"7":"x","e.*:":true}`; actual != expected {
		t.Errorf("got %s", actual)
	}
}

func TestOverlayRemovesModulesFromPreviousConfigGroup(t *testing.T) {
	mixed := buildView(t, generateCheckpoint(t, synth.Llama(smallSize)), "{base: int4, rules: [{match: '*.down_proj', scheme: fp8-dynamic}]}")
	assertJSONEqual(t, readConfigValue(buildView(t, mixed, "{base: int8, only: '*.down_proj'}"), "quantization_config.config_groups.@keys"), `["W8A8", "W4A16"]`)
}

func TestUnrepresentableConfigIsRejected(t *testing.T) {
	for _, layer := range []string{"0", "1"} {
		_, err := tryBuildView(generateCheckpoint(t, synth.GPTOSS(synth.Tiny)), "{base: mxfp4, keep: '*."+layer+".mlp.experts'}")
		assertErrorContains(t, err, "all experts are mxfp4")
	}
	_, err := tryBuildView(generateCheckpoint(t, synth.DeepSeekV4(synth.Tiny)), "{base: fp8-block128, only: '*.0.ffn.experts'}")
	assertErrorContains(t, err, "expert_dtype")
}

func TestLikeRejectsUnsupportedConfig(t *testing.T) {
	tree, int4 := generateCheckpoint(t, synth.Llama(smallSize)), jsonedit.Document(loadFixture(t, "formats/ct-int4/source")["config.json"].Data)
	buildGroupPath := func(keys ...string) []string {
		return append([]string{format.ConfigKey, "config_groups", "W4A16"}, keys...)
	}
	for expectedMessage, config := range map[string]jsonedit.Document{
		"calibration":                int4.Set("local", buildGroupPath("input_activations", "dynamic")...),
		"zero points":                int4.Set(false, buildGroupPath("weights", "symmetric")...).Set(8, buildGroupPath("weights", "num_bits")...),
		"only in the pack-quantized": int4.Set("int-quantized", buildGroupPath("format")...),
		"cannot compile":             int4.Set([]string{`re:.*layers\.(?!1)`}, format.ConfigKey, "ignore"),
	} {
		_, err := tryBuildView(tree, "like: '0'", fstest.MapFS{"config.json": {Data: config}})
		assertErrorContains(t, err, expectedMessage)
	}
	fbgemm := fstest.MapFS{"config.json": {Data: []byte(`{"quantization_config": {"quant_method": "fbgemm_fp8"}}`)}}
	if scales := readTensors(buildView(t, tree, "like: '0'", fbgemm))[downProj+".weight_scale"]; scales.DType != tensorcodec.F32 || !slices.Equal(scales.Shape, []int64{256, 1}) {
		t.Errorf("got %s %v", scales.DType, scales.Shape)
	}
}

func readCompactConfig(tree fs.FS) string {
	return strings.Join(strings.Fields(string(must(fs.ReadFile(tree, "config.json")))), "")
}

func TestConfigParsingMatchesPython(t *testing.T) {
	tree := loadFixture(t, "core/codes-in-bf16/source")
	tree["config.json"].Data = []byte(`{"quantization_config": null, "a": NaN, "b": -Infinity,
		"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}, "c": [Infinity, NaN, "NaN"]}`)
	if actual := readCompactConfig(buildView(t, tree, "bf16")); actual != `{"a":NaN,"b":-Infinity,"c":[Infinity,NaN,"NaN"]}` {
		t.Errorf("got %s", actual)
	}
}
