package views

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/tidwall/gjson"

	"qfs/internal/synth"
	"qfs/tensorcodec"
)

// newRandomBytes returns a tensor of one-byte elements in [first, last].
func newRandomBytes(name string, dtype tensorcodec.DType, first, last int, shape ...int64) synth.Tensor {
	tensor := synth.New(name, dtype, shape...)
	tensor.Data = make([]byte, (&tensorcodec.Tensor{Shape: shape}).Elements())
	random := rand.New(rand.NewPCG(uint64(len(name)), uint64(len(tensor.Data))))
	for i := range tensor.Data {
		tensor.Data[i] = byte(first + random.IntN(last-first+1))
	}
	return tensor
}

// newScales returns an F32 tensor that cycles through seven multiples of unit.
func newScales(name string, unit float32, shape ...int64) synth.Tensor {
	tensor := synth.New(name, tensorcodec.F32, shape...)
	for i := range (&tensorcodec.Tensor{Shape: shape}).Elements() {
		tensor.Data = binary.LittleEndian.AppendUint32(tensor.Data, math.Float32bits(unit*float32(1+i%7)))
	}
	return tensor
}

// assertDecodedStacks checks that a view has only BF16 tensors of the given names and shapes, with the values of getExpected.
func assertDecodedStacks(t *testing.T, view fs.FS, shapes map[string][]int64, getExpected func(name string, expert, row, column int) float32) {
	t.Helper()
	tensors := readTensors(view)
	if actual, expected := slices.Sorted(maps.Keys(tensors)), slices.Sorted(maps.Keys(shapes)); !slices.Equal(actual, expected) {
		t.Fatalf("got tensors %q, expected %q", actual, expected)
	}
	for name, shape := range shapes {
		tensor, rowCount, columnCount := tensors[name], int(shape[1]), int(shape[2])
		if tensor.DType != tensorcodec.BF16 || !slices.Equal(tensor.Shape, shape) {
			t.Fatalf("%s: got %s %v, expected BF16 %v", name, tensor.DType, tensor.Shape, shape)
		}
		for i := range int(tensor.Elements()) {
			expected := getExpected(name, i/columnCount/rowCount, i/columnCount%rowCount, i%columnCount)
			if actual := tensor.getValue(i); !(math.Abs(float64(actual-expected)) <= math.Abs(float64(expected))/256) {
				t.Fatalf("%s[%d]: got %v, expected %v", name, i, actual, expected)
			}
		}
	}
	if config := string(must(fs.ReadFile(view, "config.json"))); strings.Contains(config, "quant") {
		t.Errorf("stale config: %s", config)
	}
}

func assertWeightsClose(t *testing.T, view fs.FS, expected map[string]matrix, maxError float64) {
	t.Helper()
	actual := decodeWeights(view)
	if len(actual) != len(expected) || len(expected) == 0 {
		t.Fatalf("got %d weights, expected %d", len(actual), len(expected))
	}
	for name, weight := range expected {
		if relativeError := computeRelativeError(weight, actual[name]); !(relativeError <= maxError) {
			t.Errorf("%s: relative error %v, expected at most %v", name, relativeError, maxError)
		}
	}
}

const (
	llama4GateUp = "language_model.model.layers.0.feed_forward.experts.gate_up_proj"
	llama4Down   = "language_model.model.layers.0.feed_forward.experts.down_proj"
)

func formatModelOptConfig(modelType string, hiddenSize int64, algorithm string) string {
	return fmt.Sprintf(`{"model_type": %q, "hidden_size": %d, "quantization_config": {"quant_method": "modelopt", "quant_algo": %q}}`, modelType, hiddenSize, algorithm)
}

func TestModelOptNVFP4StacksOfLlama4(t *testing.T) {
	// The larger experts are read in several tiles and strips.
	for _, size := range []struct{ expertCount, hidden, intermediate int64 }{{3, 256, 128}, {1, 1664, 768}} {
		shapes := map[string][]int64{
			llama4GateUp: {size.expertCount, size.hidden, 2 * size.intermediate},
			llama4Down:   {size.expertCount, size.intermediate, size.hidden},
		}
		var tensors []synth.Tensor
		for name, shape := range shapes {
			tensors = append(tensors,
				newRandomBytes(name, tensorcodec.U8, 0, 255, shape[0], shape[1]/2, shape[2]),
				newRandomBytes(name+"_weight_scale", tensorcodec.F8E4M3, 0x30, 0x48, shape[0], shape[1]/16, shape[2]),
				newScales(name+"_weight_scale_2", 0.003), newScales(name+"_input_scale", 1))
		}
		config := formatModelOptConfig("llama4", size.hidden, "NVFP4")
		tree := openLocalCheckpoint(t, synth.Checkpoint{Tensors: tensors, Config: gjson.Parse(config).Value().(map[string]any)})
		stored := readTensors(tree)
		bf16 := buildView(t, tree, "bf16")
		assertDecodedStacks(t, bf16, shapes, func(name string, expert, row, column int) float32 {
			rowCount, columnCount := int(shapes[name][1]), int(shapes[name][2])
			code := stored[name].data[(expert*rowCount+row)/2*columnCount+column] >> (row % 2 * 4) & 15
			return decodeMinifloat(code, 2, 1) * stored[name+"_weight_scale"].getValue((expert*rowCount+row)/16*columnCount+column) * 0.003
		})
		_, fp8 := openViewWithSmallCache(t, tree, "fp8-dynamic")
		assertWeightsClose(t, fp8, decodeWeights(bf16), 0.04)
		if config := readConfigValue(fp8, "@this").Raw; strings.Contains(config, "modelopt") || strings.Contains(config, "NVFP4") {
			t.Errorf("stale config: %s", config)
		}
	}
}

func TestFP8StacksWithScalarAndVectorScales(t *testing.T) {
	const step = "model.layers.0.moe.up_proj.weight"
	getShared := func(int, int, int) int { return 0 }
	getExpert := func(expert, _, _ int) int { return expert }
	getRow := func(expert, row, _ int) int { return expert*256 + row }
	getColumn := func(expert, _, column int) int { return expert*256 + column }
	for _, test := range []struct {
		modelType, name, algorithm string
		scaleShape                 []int64
		getScaleIndex              func(expert, row, column int) int
	}{
		{"llama4", llama4GateUp, "FP8", nil, getShared},
		{"llama4", llama4GateUp, "FP8", []int64{3}, getExpert},
		{"llama4", llama4GateUp, "FP8", []int64{3, 1, 1}, getExpert},
		{"llama4", llama4GateUp, "FP8_PER_CHANNEL_PER_TOKEN", []int64{3, 256}, getColumn},
		{"llama4", llama4GateUp, "FP8_PER_CHANNEL_PER_TOKEN", []int64{3, 1, 256}, getColumn},
		{"unknown", "model.layers.0.mlp.experts.up_proj", "FP8", []int64{3}, getExpert},
		{"step3p5", step, "FP8", []int64{3}, getExpert},
		{"step3p5", step, "FP8_PER_CHANNEL_PER_TOKEN", []int64{3, 256}, getRow},
		{"step3p5", step, "FP8_PER_CHANNEL_PER_TOKEN", []int64{3, 256, 1}, getRow},
	} {
		t.Run(fmt.Sprint(test.modelType, test.scaleShape), func(t *testing.T) {
			prefix := test.name + "_"
			if test.name == step {
				prefix = strings.TrimSuffix(step, "weight")
			}
			tree := generateWithConfig(t, formatModelOptConfig(test.modelType, 256, test.algorithm),
				newRandomBytes(test.name, tensorcodec.F8E4M3, 0, 0x7e, 3, 256, 256),
				newScales(prefix+"weight_scale", 0.001, test.scaleShape...), newScales(prefix+"input_scale", 1, 3))
			stored := readTensors(tree)
			assertDecodedStacks(t, buildView(t, tree, "bf16"), map[string][]int64{test.name: {3, 256, 256}}, func(name string, expert, row, column int) float32 {
				return stored[name].getValue((expert*256+row)*256+column) * stored[prefix+"weight_scale"].getValue(test.getScaleIndex(expert, row, column))
			})
		})
	}
}

func TestNVFP4StackWithAGlobalScalePerExpert(t *testing.T) {
	const module = "model.layers.0.moe.up_proj"
	tree := generateWithConfig(t, formatModelOptConfig("step3p5", 64, "NVFP4"),
		newRandomBytes(module+".weight", tensorcodec.U8, 0, 255, 3, 48, 32),
		newRandomBytes(module+".weight_scale", tensorcodec.F8E4M3, 0x30, 0x48, 3, 48, 4),
		newScales(module+".weight_scale_2", 0.003, 3), newScales(module+".input_scale", 1, 3))
	stored := readTensors(tree)
	assertDecodedStacks(t, buildView(t, tree, "bf16"), map[string][]int64{module + ".weight": {3, 48, 64}}, func(name string, expert, row, column int) float32 {
		index := (expert*48+row)*64 + column
		return decodeMinifloat(stored[name].getNibble(index), 2, 1) * stored[name+"_scale"].getValue(index/16) * stored[name+"_scale_2"].getValue(expert)
	})
}

func generateMXFP4Experts(t *testing.T, declaration, scaleName string) fstest.MapFS {
	t.Helper()
	var tensors []synth.Tensor
	for layer := range 2 {
		attention := fmt.Sprintf("model.layers.%d.self_attn.o_proj", layer)
		tensors = append(tensors, newRandomBytes(attention+".weight", tensorcodec.F8E4M3, 0, 0x7e, 128, 128), newScales(attention+".weight_scale_inv", 0.001, 1, 1))
		for _, projection := range []string{"gate_proj", "up_proj", "down_proj"} {
			module := fmt.Sprintf("model.layers.%d.mlp.experts.0.%s", layer, projection)
			tensors = append(tensors, newRandomBytes(module+".weight", tensorcodec.U8, 0, 255, 128, 64), newRandomBytes(module+scaleName, tensorcodec.U8, 118, 122, 128, 4))
		}
	}
	return generateWithConfig(t, `{"model_type": "mimo_v2", "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128], `+declaration+`}}`, tensors...)
}

func TestMXFP4ExpertsUnderAnFP8Config(t *testing.T) {
	for declaration, scaleName := range map[string]string{
		`"store_dtype": "mxfp4", "mxfp4_block_size": 32`: ".weight_scale",
		`"routed_experts_quant_method": "mxfp4"`:         ".weight_scale_inv",
	} {
		tree := generateMXFP4Experts(t, declaration, scaleName)
		expected := decodeWeights(tree)
		for recipe, maxError := range map[string]float64{"bf16": 0.004, "fp8-block128": 0.04, "{base: fp8-block128, only: '*.experts'}": 0.04} {
			view := buildView(t, tree, recipe)
			assertWeightsClose(t, view, expected, maxError)
			if config := readConfigValue(view, "@this").Raw; strings.Contains(config, "mxfp4") {
				t.Errorf("%s: stale config: %s", recipe, config)
			}
		}
		view := buildView(t, tree, "{base: bf16, only: '*.o_proj'}")
		assertWeightsClose(t, buildView(t, view, "bf16"), expected, 0.004)
		assertTensorsEqual(t, readTensors(buildView(t, tree, "like: '0'", tree)), readTensors(tree))
		_, err := tryBuildView(tree, "{base: fp8-block128, only: '*.layers.0.mlp.experts'}")
		assertErrorContains(t, err, "store_dtype")
	}
	_, err := tryBuildView(generateMXFP4Experts(t, `"store_dtype": "mxfp4", "mxfp4_block_size": 16`, ".weight_scale"), "bf16")
	assertErrorContains(t, err, "mxfp4_block_size 16")
}

func TestDeeplyNestedQuantizationConfigIsReadAndRemoved(t *testing.T) {
	const module = "model.layers.0.mlp.down_proj"
	tree := generateWithConfig(t, `{"a": {"b.c": {"d": {"e": 1, "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}}}}`,
		newRandomBytes(module+".weight", tensorcodec.F8E4M3, 0, 0x7e, 256, 256), newScales(module+".weight_scale_inv", 0.001, 2, 2))
	for _, recipe := range []string{"bf16", "fp8-dynamic"} {
		view := buildView(t, tree, recipe)
		assertWeightsClose(t, view, decodeWeights(tree), 0.04)
		assertJSONEqual(t, readConfigValue(view, "a"), `{"b.c": {"d": {"e": 1}}}`)
	}
}

func TestRepackEncodesATileWhoseScalesExceedF16(t *testing.T) {
	const module = "model.layers.0.mlp.down_proj"
	float16Model := generateWithConfig(t, `{"torch_dtype": "float16"}`, synth.New(module+".weight", tensorcodec.F16, 128, 128))
	reference := buildView(t, float16Model, "fp8-dynamic")
	for _, test := range []struct {
		unit                float32
		firstCode, lastCode int
	}{{2e-9, 0x70, 0x7e}, {2e4, 0x01, 0x20}} {
		tree := generateWithConfig(t, `{"quantization_config": {"quant_method": "fbgemm_fp8"}}`,
			newRandomBytes(module+".weight", tensorcodec.F8E4M3, test.firstCode, test.lastCode, 128, 128), newScales(module+".weight_scale", test.unit, 128, 1))
		view := buildView(t, tree, "like: '0'", reference)
		if dtype := readTensors(view)[module+".weight_scale"].DType; dtype != tensorcodec.F16 {
			t.Fatalf("got %s scales, expected F16", dtype)
		}
		assertWeightsClose(t, view, decodeWeights(tree), 0.04)
	}
}

func TestUnusedFP4NoteNamesOnlyAnEqualView(t *testing.T) {
	dense, moe := generateCheckpoint(t, synth.Llama(smallSize)), generateCheckpoint(t, synth.MoE(smallSize))
	for _, test := range []struct {
		tree             fs.FS
		recipe, expected string
	}{
		{dense, "fp4-moe", "no module is converted to FP4, so this view equals fp8-1d-256"},
		{dense, "{base: fp4-moe, scale: pow2}", "no module is converted to FP4"},
		{dense, "{base: fp4-moe, keep: '*.o_proj'}", "no module is converted to FP4"},
		{dense, "{base: fp8-dynamic, rules: [{role: experts, scheme: fp4-1d}]}", "no module is converted to FP4, so this view equals fp8-dynamic"},
		{moe, "{base: fp4-moe, keep: '*.experts'}", "no module is converted to FP4"},
		{moe, "{base: fp4-moe, rules: [{role: experts, scheme: fp4-1d, block: 1x32}]}", ""},
	} {
		notes := slices.DeleteFunc(buildView(t, test.tree, test.recipe).Notes(), func(note string) bool { return !strings.Contains(note, "FP4") })
		if actual := strings.Join(notes, "; "); actual != test.expected {
			t.Errorf("%s: got note %q, expected %q", test.recipe, actual, test.expected)
		}
	}
}

func TestActivationScaleOfAFloatStackIsDropped(t *testing.T) {
	tree := generateWithConfig(t, formatModelOptConfig("llama4", 64, "FP8"), synth.New(llama4Down, tensorcodec.BF16, 2, 32, 64), newScales(llama4Down+"_input_scale", 1))
	stored := readTensors(tree)
	assertDecodedStacks(t, buildView(t, tree, "bf16"), map[string][]int64{llama4Down: {2, 32, 64}}, func(name string, expert, row, column int) float32 {
		return stored[name].getValue((expert*32+row)*64 + column)
	})
}
