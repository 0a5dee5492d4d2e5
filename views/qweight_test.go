package views

import (
	"bytes"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/tidwall/gjson"

	"qfs/internal/checkpoint"
	"qfs/internal/synth"
	"qfs/quant"
	"qfs/tensorcodec"
)

var qweightSize = synth.Size{Layers: 1, Hidden: 256, Intermediate: 256, Experts: 2, Vocabulary: 384}

// replaceWithFloat32 returns model with the exact values of tree's quantized modules in place of its own.
func replaceWithFloat32(t *testing.T, model synth.Checkpoint, tree fs.FS) synth.Checkpoint {
	t.Helper()
	c := must(checkpoint.Load(tree))
	model.Tensors = slices.Clone(model.Tensors)
	for i, tensor := range model.Tensors {
		if m := c.FindModule(strings.TrimSuffix(tensor.Name, ".weight")); m != nil && m.IsQuantized() {
			values := make([]byte, 4*m.WeightCount())
			if err := m.Matrix.ReadRows(0, m.RowCount, quant.F32, func(band *quant.Band) error { return quant.Decode(values, quant.F32, band) }); err != nil {
				t.Fatal(err)
			}
			model.Tensors[i].DType, model.Tensors[i].Data = tensorcodec.F32, values
		}
	}
	return model
}

func TestViewsOfQWeightsEqualThoseOfTheirValues(t *testing.T) {
	dense, moe := synth.Llama(qweightSize), synth.MoE(qweightSize)
	moe.Config["norm_topk_prob"] = true
	for name, test := range map[string]struct {
		original, quantized synth.Checkpoint
		views               []string
	}{
		"awq":       {dense, dense.AWQ(), []string{"fp8-block128", "nvfp4", "gguf-q8_0"}},
		"gptq":      {moe, moe.GPTQ(false), []string{"fp4-moe", "int8", "gguf-q4_0"}},
		"act-order": {dense, dense.GPTQ(true), []string{"int4", "fp8-tensor", "mxfp4", "gguf-f16"}},
	} {
		tree := generateWithTokenizer(t, test.quantized)
		floatTree := generateWithTokenizer(t, replaceWithFloat32(t, test.original, tree))
		for _, view := range test.views {
			t.Run(name+" "+view, func(t *testing.T) {
				actual, expected := buildView(t, tree, view), buildView(t, floatTree, view)
				if strings.HasPrefix(view, "gguf") {
					if !bytes.Equal(readEntryPoint(actual), readEntryPoint(expected)) {
						t.Error("the GGUF files differ")
					}
					return
				}
				assertTensorsEqual(t, readTensors(actual), readTensors(expected))
				assertJSONEqual(t, readConfigValue(actual, "@this"), readConfigValue(expected, "@this").Raw)
			})
		}
	}
}

// generateSymmetricGPTQ stores each zero point as the midpoint minus 1.
func generateSymmetricGPTQ(model synth.Checkpoint) synth.Checkpoint {
	model = model.GPTQ(false)
	model.Config["quantization_config"].(map[string]any)["sym"] = true
	for i, tensor := range model.Tensors {
		if strings.HasSuffix(tensor.Name, ".qzeros") {
			model.Tensors[i].Data = bytes.Repeat([]byte{0x77}, int(4*tensor.Shape[0]*tensor.Shape[1]))
		}
	}
	return model
}

func TestInt4PreservesTheValuesOfQWeights(t *testing.T) {
	dense, moe := synth.Llama(qweightSize), synth.MoE(qweightSize)
	for name, test := range map[string]struct {
		model  synth.Checkpoint
		recipe string
	}{
		"awq":                    {dense.AWQ(), "int4"},
		"gptq":                   {dense.GPTQ(false), "int4"},
		"awq experts":            {moe.AWQ(), "{base: int4, symmetric: false}"},
		"symmetric gptq experts": {generateSymmetricGPTQ(moe), "int4"},
		"symmetric gptq":         {generateSymmetricGPTQ(dense), "{base: int4, symmetric: true}"},
	} {
		t.Run(name, func(t *testing.T) {
			tree := generateCheckpoint(t, test.model)
			repacked := buildView(t, tree, test.recipe)
			describeInt4Modules(t, repacked)
			assertTensorsEqual(t, readTensors(buildView(t, repacked, "bf16")), readTensors(buildView(t, tree, "bf16")))
		})
	}
}

// generateAutoGPTQRelease has the settings only in a side config, a bias in every
// quantized layer, and no index for its oddly named shard.
func generateAutoGPTQRelease(t *testing.T, modelType string) fstest.MapFS {
	model := synth.Llama(qweightSize).GPTQ(true)
	model.Config["model_type"] = modelType
	delete(model.Config, "quantization_config")
	for _, module := range []string{"self_attn.q_proj", "self_attn.o_proj", "mlp.up_proj"} {
		model.Tensors = append(model.Tensors, synth.New("model.layers.0."+module+".bias", tensorcodec.BF16, 256))
	}
	tree := generateCheckpoint(t, model)
	tree["gptq_model-4bit-128g.safetensors"] = tree["model.safetensors"]
	delete(tree, "model.safetensors")
	tree["quantize_config.json"] = &fstest.MapFile{Data: []byte(`{"bits": 4, "group_size": 128, "desc_act": true}`)}
	return tree
}

func TestDecodedAutoGPTQReleaseIsAPlainCheckpoint(t *testing.T) {
	for modelType, expectedBiasCount := range map[string]int{"llama": 0, "qwen2": 1, "starcoder2": 3} {
		v := buildView(t, generateAutoGPTQRelease(t, modelType), "bf16")
		names := slices.Sorted(maps.Keys(readTensors(v)))
		indexedNames := slices.Sorted(maps.Keys(gjson.GetBytes(must(fs.ReadFile(v, "model.safetensors.index.json")), "weight_map").Map()))
		if len(names) != len(synth.Llama(qweightSize).Tensors)+expectedBiasCount || !slices.Equal(names, indexedNames) {
			t.Errorf("%s: got tensors %q and index %q, expected the original weights and %d biases in both", modelType, names, indexedNames, expectedBiasCount)
		}
		if _, err := fs.Stat(v, "quantize_config.json"); err == nil || readConfigValue(v, "quantization_config").Exists() {
			t.Errorf("%s: the view still declares a quantization", modelType)
		}
	}
}

func TestCopiedQWeightsKeepTheirSideConfig(t *testing.T) {
	tree := generateAutoGPTQRelease(t, "llama")
	for _, recipe := range []string{"bf16-cast", "{base: bf16, only: lm_head}"} {
		v := buildView(t, tree, recipe)
		assertTensorsEqual(t, readTensors(v), readTensors(tree))
		for _, name := range []string{"config.json", "quantize_config.json"} {
			assertJSONEqual(t, gjson.ParseBytes(must(fs.ReadFile(v, name))), string(tree[name].Data))
		}
	}
}

func TestViewsThatNeedAQWeightConfigAreRejected(t *testing.T) {
	for _, model := range []synth.Checkpoint{synth.Llama(smallSize).AWQ(), synth.Llama(smallSize).GPTQ(false)} {
		tree := generateCheckpoint(t, model)
		for _, recipe := range []string{"{base: bf16, only: '*.mlp.*'}", "{base: int8, only: lm_head}"} {
			_, err := tryBuildView(tree, recipe)
			assertErrorContains(t, err, "cannot convert only some modules")
		}
		_, err := tryBuildView(generateCheckpoint(t, synth.Llama(smallSize)), `like: "0"`, tree)
		assertErrorContains(t, err, "but does not write it")
	}
}
