package views

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"qfs/internal/synth"
	"qfs/tensorcodec"
)

func TestShapeConstraints(t *testing.T) {
	const config = `{"num_attention_heads": 8, "num_key_value_heads": 2}`
	newQKVWeights := func(q, kv int64) []synth.Tensor {
		return []synth.Tensor{newBF16Weight("a.q_proj", q, 128), newBF16Weight("a.k_proj", kv, 128), newBF16Weight("a.v_proj", kv, 128)}
	}
	newSingleWeight := func(module string, rows, cols int64) []synth.Tensor {
		return []synth.Tensor{newBF16Weight(module, rows, cols)}
	}
	for name, test := range map[string]struct {
		recipe  string
		tensors []synth.Tensor
		// reason is the expected error substring, or empty if all tensors convert.
		reason string
	}{
		"block-aligned fused modules":   {"fp8-block128", newQKVWeights(256, 128), ""},
		"unaligned fused module":        {"fp8-block128", newQKVWeights(256, 64), "64 rows are not whole blocks"},
		"unaligned last fused module":   {"fp8-block128", []synth.Tensor{newBF16Weight("a.q_a_proj", 128, 128), newBF16Weight("a.kv_a_proj_with_mqa", 576, 128)}, ""},
		"misread by transformers":       {"fp8-block128", newSingleWeight("a.o_proj", 192, 128), "misread 192 as 2 blocks of 96"},
		"TPU view accepts any shape":    {"fp8-1d-256", newQKVWeights(192, 64), ""},
		"only overrides constraints":    {"{base: fp8-block128, only: 'a.*'}", newSingleWeight("a.experts.0.down_proj", 128, 64), ""},
		"unaligned expert columns":      {"fp8-block128", newSingleWeight("a.experts.0.down_proj", 128, 64), "64 columns are not whole blocks"},
		"stored fused":                  {"fp8-block128", newSingleWeight("a.gate_up_proj", 384, 128), "192 rows"},
		"indivisible group size":        {"int4", newSingleWeight("a.o_proj", 128, 144), "groups of 128"},
		"rows permuted by vLLM":         {"int8", newSingleWeight("attention.wq", 128, 128), "reorders"},
		"head-aligned blocks":           {"fp8-block128", newSingleWeight("attention.wq", 128, 128), ""},
		"indexer key projection":        {"int8", newSingleWeight("indexer.wk", 128, 128), "only as block FP8"},
		"unaligned rows per rank":       {"{base: fp8-block128, tp: 4}", newQKVWeights(256, 256), "each of 4 ranks"},
		"replicated KV heads":           {"{base: fp8-block128, tp: 4}", newQKVWeights(512, 256), ""},
		"unaligned columns per rank":    {"{base: int4, tp: 8}", newSingleWeight("a.o_proj", 128, 128), "each of 8 ranks"},
		"replicated weight":             {"{base: fp8-block128, tp: 8}", newSingleWeight("a.q_a_proj", 128, 128), ""},
		"fused with unquantized module": {"int8", append(newQKVWeights(128, 128), newBF16Weight("a.f_a_proj", 8, 128)), "fused with an unquantized module"},
	} {
		t.Run(name, func(t *testing.T) {
			v, err := tryBuildView(generateWithConfig(t, config, test.tensors...), test.recipe)
			switch {
			case test.reason != "":
				assertErrorContains(t, err, "no quantized tensor", test.reason)
			case err != nil || len(listQuantizedModules(v)) != len(test.tensors):
				t.Errorf("expected all tensors to be converted, error: %v", err)
			}
		})
	}
}

func TestQuantizedSourcePreservesModuleSelection(t *testing.T) {
	synthetic := synth.Checkpoint{Tensors: []synth.Tensor{newBF16Weight("a.o_proj", 192, 128), newBF16Weight("a.down_proj", 128, 128)}}.BlockFP8()
	synthetic.Tensors = append(synthetic.Tensors, newBF16Weight("b.down_proj", 128, 128))
	tree := generateCheckpoint(t, synthetic)
	if actual := listQuantizedModules(buildView(t, tree, "fp8-block128")); !slices.Equal(actual, []string{"a.down_proj", "a.o_proj"}) {
		t.Errorf("quantized modules with the source's block size: %q", actual)
	}
	v := buildView(t, buildView(t, tree, "fp8-1d-256"), "fp8-block128")
	if actual := listQuantizedModules(v); !slices.Equal(actual, []string{"a.down_proj"}) || readTensors(v)["a.o_proj.weight"].DType != tensorcodec.BF16 {
		t.Errorf("quantized modules with a different block size: %q", actual)
	}
}

func TestPartialGroupsAreNeverPacked(t *testing.T) {
	_, err := tryBuildView(buildView(t, generateWithConfig(t, "{}", newBF16Weight("a.o_proj", 128, 100)), "fp8-1d-256"), "{base: int4, block: 1x256}")
	assertErrorContains(t, err, "100 columns")
}

func TestFP4SelectsLargestValidBlockSize(t *testing.T) {
	v := buildView(t, generateCheckpoint(t, synth.MoE(synth.Size{Layers: 1, Hidden: 256, Intermediate: 192, Experts: 1, Vocabulary: 8})), "fp4-moe")
	assertJSONEqual(t, readConfigValue(v, "quantization_config.moe_fp4_block_size"), "64")

	dense := generateCheckpoint(t, synth.Llama(smallSize))
	v = buildView(t, dense, "fp4-moe")
	assertTensorsEqual(t, readTensors(v), readTensors(buildView(t, dense, "fp8-1d-256")))
	if readConfigValue(v, "quantization_config.moe_weight_dtype").Exists() || !strings.Contains(fmt.Sprint(v.Notes()), "equals fp8-1d-256") {
		t.Errorf("notes %q, config %s", v.Notes(), readConfigValue(v, "quantization_config"))
	}
}

func TestBF16CastsOnlyConfiguredDType(t *testing.T) {
	const bias, other = "mlp.gate.e_score_correction_bias", "rope.inv_freq"
	for dtype, expected := range map[string][]tensorcodec.DType{
		"float32":  {tensorcodec.F32, tensorcodec.BF16},
		"float16":  {tensorcodec.F32, tensorcodec.F32},
		"bfloat16": {tensorcodec.F32, tensorcodec.F32},
	} {
		config := fmt.Sprintf(`{"text_config": {"dtype": %q}}`, dtype)
		v := buildView(t, generateWithConfig(t, config, synth.New(bias, tensorcodec.F32, 4), synth.New(other, tensorcodec.F32, 4)), "bf16")
		if tensors := readTensors(v); tensors[bias].DType != expected[0] || tensors[other].DType != expected[1] || readConfigValue(v, "text_config.dtype").Str != "bfloat16" {
			t.Errorf("%s: got %s and %s", dtype, tensors[bias].DType, tensors[other].DType)
		}
	}
}

func TestUnknownStackRequiresKeepPattern(t *testing.T) {
	tree := loadFixture(t, "core/unknown-stack/source")
	_, err := tryBuildView(tree, "fp8-block128")
	assertErrorContains(t, err, `--keep "*.experts"`)
	assertJSONEqual(t, readConfigValue(buildView(t, tree, "{base: fp8-block128, keep: '*.experts'}"), "quantization_config.ignored_layers"),
		`["layers.0.block_sparse_moe.experts", "lm_head", "model.layers.0.block_sparse_moe.experts"]`)
}

func TestReportGroupsModulesAndCountsWeights(t *testing.T) {
	synthetic := synth.MoE(synth.Size{Layers: 3, Hidden: 128, Intermediate: 128, Experts: 4, Vocabulary: 128})
	report := buildView(t, generateCheckpoint(t, synthetic), "{base: int8, keep: '*.layers.1.*'}").Report()
	expected := []ModuleSummary{
		{"model.layers.1.mlp.experts.{0-3}.up_proj", 4, 4 << 14, Treatment{false, "BF16", "BF16", "kept on request"}},
		{"model.layers.{0,2}.mlp.experts.{0-3}.up_proj", 8, 8 << 14, Treatment{true, "BF16", "int8", ""}},
	}
	actual := slices.DeleteFunc(report.Modules, func(m ModuleSummary) bool { return !strings.HasSuffix(m.Pattern, "up_proj") })
	slices.SortFunc(actual, func(a, b ModuleSummary) int { return a.Count - b.Count })
	if diff := cmp.Diff(expected, actual); diff != "" || report.WeightsConverted != 2*16<<14 || report.Weights != 50<<14+3*4*128 {
		t.Errorf("%d of %d weights: %s", report.WeightsConverted, report.Weights, diff)
	}
}
