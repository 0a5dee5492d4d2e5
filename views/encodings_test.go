package views

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"qfs/internal/synth"
	"qfs/tensorcodec"
	"qfs/views/internal/tile"
)

// The bound of a float format is half a ULP divided by sqrt(3): the RMS error of values
// just above a power of two.
const bf16Bound, e4m3Bound = 1.0 / 256 / 1.732, 1.0 / 16 / 1.732

// errorBounds are the maximum relative errors per view for normally distributed weights.
var errorBounds = map[string]float64{
	"bf16": bf16Bound, "fp8-block128": e4m3Bound, "fp8-1d-256": e4m3Bound, "fp8-tensor": e4m3Bound, "fp8-dynamic": e4m3Bound, "mxfp8": e4m3Bound,
	"int8": 0.012, "fp4-moe": 0.13, "int4": 0.125, "mxfp4": 0.135, "nvfp4": 0.1,
}

const downProj = "model.layers.0.mlp.down_proj"

// generateSingleModule returns a checkpoint with one 128x256 weight and its scale tensor.
func generateSingleModule(t *testing.T, quantization string, codes tensorcodec.DType, suffix string, scales tensorcodec.DType, shape ...int64) fs.FS {
	return generateWithConfig(t, `{"torch_dtype": "bfloat16", `+quantization+`}`,
		synth.New(downProj+".weight", codes, 128, 256), synth.New(downProj+"."+suffix, scales, shape...))
}

func generateSourcesForAllEncodings(t *testing.T) map[string]fs.FS {
	const e4m3, f32 = tensorcodec.F8E4M3, tensorcodec.F32
	formatMethodConfig := func(text string) string { return `"quantization_config": {"quant_method": ` + text + `}` }
	formatCompressedConfig := func(format, weights string) string {
		return formatMethodConfig(`"compressed-tensors", "format": "` + format + `", "config_groups": {"g": {"targets": ["Linear"], "weights": {"type": "float", "num_bits": 8, ` + weights + `}}}`)
	}
	qwen3VL := synth.Llama4(smallSize)
	qwen3VL.Config["model_type"] = "qwen3_vl_moe"
	moe := generateCheckpoint(t, synth.MoE(smallSize))
	nvfp4UnderFP8 := synth.MoE(smallSize).ModelOptNVFP4()
	nvfp4UnderFP8.Config["quantization_config"] = map[string]any{"quant_method": "fp8", "moe_quant_algo": "NVFP4"}
	sources := map[string]fs.FS{
		"f16": generateCheckpoint(t, synth.Llama(smallSize).F16()), "f32": generateCheckpoint(t, synth.Llama(smallSize).F32()),
		"block fp8": generateCheckpoint(t, synth.MoE(smallSize).BlockFP8()), "deepseek v4": generateCheckpoint(t, synth.DeepSeekV4(smallSize)),
		"modelopt nvfp4": generateCheckpoint(t, synth.MoE(smallSize).ModelOptNVFP4()), "gpt-oss": generateCheckpoint(t, synth.GPTOSS(smallSize)),
		"qwen3.5": generateCheckpoint(t, synth.Qwen35(smallSize)), "llama 4": generateCheckpoint(t, synth.Llama4(smallSize)), "qwen3-vl": generateCheckpoint(t, qwen3VL),
		"qwen3-vl fp8":    copyToMemory(t, buildView(t, generateCheckpoint(t, qwen3VL), "fp8-block128")),
		"llama 4 fp8":     copyToMemory(t, buildView(t, generateCheckpoint(t, synth.Llama4(smallSize)), "fp8-dynamic")),
		"nvfp4 under fp8": generateCheckpoint(t, nvfp4UnderFP8),
		"bf16 scales":     generateSingleModule(t, formatMethodConfig(`"fp8", "weight_block_size": [128, 128]`), e4m3, "weight_scale_inv", tensorcodec.BF16, 1, 2),
		"per tensor":      generateSingleModule(t, formatMethodConfig(`"fp8"`), e4m3, "weight_scale", f32),
		"e5m2":            generateSingleModule(t, formatMethodConfig(`"fp8"`), tensorcodec.F8E5M2, "weight_scale", f32, 1),
		"fbgemm":          generateSingleModule(t, formatMethodConfig(`"fbgemm_fp8"`), e4m3, "weight_scale", f32, 128, 1),
		"mistral":         generateSingleModule(t, `"quantization": {"qformat_weight": "fp8_e4m3"}`, e4m3, "qscale_weight", tensorcodec.BF16),
		"ct block":        generateSingleModule(t, formatCompressedConfig("float-quantized", `"strategy": "block", "block_structure": [128, 128]`), e4m3, "weight_scale", f32, 1, 2),
		"ct mxfp8":        generateSingleModule(t, formatCompressedConfig("mxfp8-quantized", `"strategy": "group", "group_size": 32`), e4m3, "weight_scale", tensorcodec.U8, 128, 8),
		"modelopt rows":   generateSingleModule(t, formatMethodConfig(`"modelopt", "quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"`), e4m3, "weight_scale", f32, 128),
		"modelopt blocks": generateSingleModule(t, formatMethodConfig(`"modelopt", "quant_algo": "FP8_PB_WO"`), e4m3, "weight_scale", f32, 1, 1, 2, 1),
		"modelopt mxfp8":  generateSingleModule(t, formatMethodConfig(`"modelopt", "quant_algo": "MXFP8"`), e4m3, "weight_scale", tensorcodec.U8, 128, 8),
		"int4 group 32":   copyToMemory(t, buildView(t, moe, "{base: int4, block: 1x32}")),
		"mixed":           copyToMemory(t, buildView(t, moe, "{base: fp8-block128, rules: [{role: experts, scheme: nvfp4}]}")),
	}
	for _, name := range []string{"block fp8", "deepseek v4", "modelopt nvfp4"} {
		sources["cast of "+name] = copyToMemory(t, buildView(t, sources[name], "bf16-cast"))
	}
	for view := range errorBounds {
		sources["view "+view] = copyToMemory(t, buildView(t, moe, view))
	}
	return sources
}

func TestEverySourceToEveryView(t *testing.T) {
	for name, tree := range generateSourcesForAllEncodings(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			original := decodeWeights(tree)
			for view, errorBound := range errorBounds {
				v, err := tryBuildView(tree, view)
				if name == "gpt-oss" && view != "bf16" && view != "mxfp4" {
					assertErrorContains(t, err, "only as mxfp4")
					continue
				} else if err != nil {
					t.Fatalf("%s: %v", view, err)
				}
				result := copyToMemory(t, v)
				converted := decodeWeights(result)
				if len(converted) != len(original) || len(original) == 0 || (view == "bf16") != (len(listQuantizedModules(v)) == 0) {
					t.Errorf("%s: got %d weights, expected %d; %d quantized modules", view, len(converted), len(original), len(listQuantizedModules(v)))
				}
				for module, expected := range original {
					if actual := computeRelativeError(expected, converted[module]); !(actual <= errorBound) {
						t.Errorf("%s: %s has relative error %.4f, expected at most %v", view, module, actual, errorBound)
					}
				}
				// The output config must be sufficient to decode the output.
				if _, err := tryBuildView(result, "bf16"); err != nil {
					t.Errorf("%s does not load: %v", view, err)
				}
			}
		})
	}
}

func TestCompatibleSourceCodesAreCopied(t *testing.T) {
	const expert = "layers.0.ffn.experts.1.w2"
	v4 := generateCheckpoint(t, synth.DeepSeekV4(smallSize))
	modelOpt := generateCheckpoint(t, synth.Llama(smallSize).ModelOptNVFP4())
	floatScales := copyToMemory(t, buildView(t, generateCheckpoint(t, synth.MoE(smallSize)), "{base: fp4-moe, block: 1x32, scale: pow2}"))
	for _, test := range []struct {
		tree                fs.FS
		view, module, codes string
		tolerance           float64
	}{
		{v4, "mxfp4", expert, "weight_packed", 0},
		{v4, "fp8-block128", "layers.0.attn.wq_a", "weight", 0},
		{floatScales, "mxfp4", "model.layers.0.mlp.experts.0.up_proj", "weight_packed", 0},
		// Inverting the global scale adds a rounding error.
		{modelOpt, "nvfp4", "model.layers.0.mlp.up_proj", "weight_packed", 2e-7},
	} {
		v := buildView(t, test.tree, test.view)
		if actual := readTensors(v)[test.module+"."+test.codes].data; len(actual) == 0 || !bytes.Equal(actual, readTensors(test.tree)[test.module+".weight"].data) {
			t.Errorf("%s of %s was requantized, expected a copy of the source codes", test.view, test.module)
		}
		if actual := computeRelativeError(decodeWeights(test.tree)[test.module], decodeWeights(v)[test.module]); !(actual <= test.tolerance) {
			t.Errorf("%s of %s has relative error %v", test.view, test.module, actual)
		}
	}
	gptOSS := generateCheckpoint(t, synth.GPTOSS(smallSize))
	if v := buildView(t, gptOSS, "mxfp4"); v.layout.RewrittenShardCount != 0 || readConfigValue(v, "quantization_config.quant_method").Str != "mxfp4" {
		t.Errorf("gpt-oss was rewritten, or its quantization_config changed: %s", readConfigValue(v, "quantization_config"))
	}
	assertTensorsEqual(t, readTensors(buildView(t, buildView(t, buildView(t, gptOSS, "bf16"), "mxfp4"), "bf16")), readTensors(buildView(t, gptOSS, "bf16")))
}

func TestFusedLinearsShareGlobalScale(t *testing.T) {
	mismatchedScales := synth.MoE(smallSize).ModelOptNVFP4()
	for i, tensor := range mismatchedScales.Tensors {
		if strings.HasSuffix(tensor.Name, "weight_scale_2") {
			mismatchedScales.Tensors[i].Values.Mean *= 1 + float64(i)/16
		}
	}
	for _, synthetic := range []synth.Checkpoint{synth.MoE(smallSize).WithShardCount(99), mismatchedScales} {
		tree := generateCheckpoint(t, synthetic)
		v := buildView(t, tree, "nvfp4")
		tensors := readTensors(v)
		getGlobalScale := func(module string) float32 {
			return tensors["model.layers.0."+module+".weight_global_scale"].getValue(0)
		}
		if q := getGlobalScale("self_attn.q_proj"); q != getGlobalScale("self_attn.k_proj") || q != getGlobalScale("self_attn.v_proj") ||
			getGlobalScale("mlp.experts.0.gate_proj") != getGlobalScale("mlp.experts.0.up_proj") {
			t.Error("fused linear layers have different global scales")
		}
		original, converted := decodeWeights(tree), decodeWeights(v)
		for _, module := range []string{"mlp.experts.1.down_proj", "self_attn.o_proj"} {
			if expected := 2688 / computeGroupMaxAbs(original, "model.layers.0."+module, false); synthetic.Shards > 1 && getGlobalScale(module) != expected {
				t.Errorf("%s has global scale %v, expected the per-module scale %v", module, getGlobalScale(module), expected)
			}
		}
		for module, expected := range original {
			if actual := computeRelativeError(expected, converted[module]); !(actual <= errorBounds["nvfp4"]) {
				t.Errorf("%s has relative error %v", module, actual)
			}
		}
	}
}

func TestErrorAgainstLLMCompressor(t *testing.T) {
	tree := loadFixture(t, "ct-original")
	original := decodeWeights(tree)
	computeError := func(result fs.FS) float64 {
		var originalWeights, convertedWeights matrix
		for module, m := range decodeWeights(result) {
			if strings.HasSuffix(module, "_proj") {
				originalWeights.values, convertedWeights.values = append(originalWeights.values, original[module].values...), append(convertedWeights.values, m.values...)
			}
		}
		return computeRelativeError(originalWeights, convertedWeights)
	}
	for recipe, maxErrorRatio := range map[string]float64{
		"fp8-dynamic": 1.005, "int8": 1.005, "mxfp4": 1.005, "int4, search: false": 1.005, "nvfp4, search: false": 1.005,
		"int4, search: true": 1 - 0.075, "nvfp4, search: true": 1 - 0.09,
	} {
		view, _, _ := strings.Cut(recipe, ",")
		baselineError := computeError(loadFixture(t, "formats/ct-"+view+"/source"))
		if actual := computeError(buildView(t, tree, "{base: "+recipe+"}")); !(actual <= baselineError*maxErrorRatio) {
			t.Errorf("%s: relative error %.5f is %.4f times that of llm-compressor", recipe, actual, actual/baselineError)
		}
	}
}

func TestZeroPointsAndPackedBytes(t *testing.T) {
	const rows, cols, group = 12, 16, 8
	getZeroPoint := func(row, col int) int { return (row+3*(col/group))%7 - 3 }
	getCode := func(row, col int) int { return (row*5+col)%15 - 7 }
	for _, bits := range []int{4, 8} {
		codesPerWord, offset := 32/bits, 1<<(bits-1)
		codes, zeroPoints := make([]uint32, rows*cols/codesPerWord), make([]uint32, (rows+codesPerWord-1)/codesPerWord*cols/group)
		expected := matrix{rows, cols, make([]float32, rows*cols)}
		for i := range expected.values {
			row, col := i/cols, i%cols
			codes[i/codesPerWord] |= uint32(getCode(row, col)+offset) << (i % codesPerWord * bits)
			zeroPoints[row/codesPerWord*(cols/group)+col/group] |= uint32(getZeroPoint(row, col)+offset) << (row % codesPerWord * bits)
			expected.values[i] = float32(getCode(row, col)-getZeroPoint(row, col)) / 4
		}
		newTensorWithData := func(suffix string, dtype tensorcodec.DType, values any, shape ...int64) synth.Tensor {
			return synth.Tensor{Name: downProj + "." + suffix, DType: dtype, Shape: shape, Data: must(binary.Append(nil, binary.LittleEndian, values))}
		}
		buildCheckpoint := func(recordedCols int64) fstest.MapFS {
			return generateWithConfig(t, fmt.Sprintf(`{"quantization_config": {"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups":
				{"g": {"targets": ["Linear"], "weights": {"type": "int", "num_bits": %d, "strategy": "group", "group_size": 8, "symmetric": false}}}}}`, bits),
				newTensorWithData("weight_packed", tensorcodec.I32, codes, rows, int64(cols/codesPerWord)),
				newTensorWithData("weight_zero_point", tensorcodec.I32, zeroPoints, int64(len(zeroPoints)/2), 2),
				newTensorWithData("weight_scale", tensorcodec.F32, slices.Repeat([]float32{0.25}, 2*rows), rows, 2),
				newTensorWithData("weight_shape", tensorcodec.I64, []int64{rows, recordedCols}, 2))
		}
		// Tile boundaries are not aligned to the packed zero-point words.
		v := must(openWithTiles(buildCheckpoint(cols), tile.Options{CodesCacheBytes: 1 << 20, TileBytes: 5 * 2 * cols}).View(must(LoadRecipe("bf16"))))
		if actual := decodeWeights(v)[downProj]; !slices.Equal(actual.values, expected.values) {
			t.Errorf("%d bits: got %v, expected %v", bits, actual.values, expected.values)
		}
		_, err := fs.ReadFile(buildView(t, buildCheckpoint(cols-1), "bf16"), "model.safetensors")
		assertErrorContains(t, err, downProj+".weight_shape", "padded")
	}
}

func TestStackLayoutFollowsModelFamily(t *testing.T) {
	const stack = "language_model.model.layers.0.feed_forward.experts."
	for modelType, expected := range map[string]string{"llama4": stack + "1.up_proj.weight_scale", "qwen3_vl_moe": stack + "gate_up_proj_scale_inv"} {
		synthetic := synth.Llama4(synth.Size{Layers: 1, Hidden: 384, Intermediate: 128, Experts: 11, Vocabulary: 8})
		synthetic.Config["model_type"] = modelType
		tree := generateCheckpoint(t, synthetic)
		quantized := buildView(t, tree, "fp8-block128")
		if _, ok := readTensors(quantized)[expected]; !ok {
			t.Errorf("%s: tensor %s is missing", modelType, expected)
		}
		original, roundTripped := readTensors(tree), readTensors(buildView(t, quantized, "bf16"))
		for name, tensor := range original {
			if !slices.Equal(roundTripped[name].Shape, tensor.Shape) || len(roundTripped) != len(original) {
				t.Errorf("%s: %s has shape %v after a round trip, expected %v", modelType, name, roundTripped[name].Shape, tensor.Shape)
			}
		}
	}
}

func TestStackTranspositionIsInferredFromShape(t *testing.T) {
	synthetic := synth.Qwen35(smallSize)
	original := decodeWeights(generateCheckpoint(t, synthetic))
	synthetic.Config["model_type"] = "qwen3_vl_moe"
	for module, actual := range decodeWeights(buildView(t, generateCheckpoint(t, synthetic), "fp8-block128")) {
		if actualError := computeRelativeError(original[module], actual); !(actualError <= errorBounds["fp8-block128"]) {
			t.Errorf("%s has relative error %v", module, actualError)
		}
	}
}

func TestFourBitSchemesSearchByDefault(t *testing.T) {
	tree := loadFixture(t, "ct-original")
	for view, search := range map[string]string{"int4": "true", "nvfp4": "true"} {
		computeError := func(recipe string) float64 {
			const module = "model.layers.0.mlp.down_proj"
			return computeRelativeError(decodeWeights(tree)[module], decodeWeights(buildView(t, tree, recipe))[module])
		}
		if computeError("base: "+view) != computeError("{base: "+view+", search: "+search+"}") {
			t.Errorf("%s does not default to search: %s", view, search)
		}
	}
}
