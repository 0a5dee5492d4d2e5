package views

import (
	"bytes"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"qfs/internal/synth"
	"qfs/source"
	"qfs/tensorcodec"
	"qfs/views/internal/tile"
)

func TestMergedViewEqualsViewOfMergedCheckpoint(t *testing.T) {
	size := smallSize
	size.Vocabulary = 384
	model := synth.MoE(size)
	model.Config["norm_topk_prob"] = true
	tree := generateWithTokenizer(t, model)
	adapter := generateAdapter(t, "", listFactors(decodeWeights(tree), "k_proj", "1.up_proj", "lm_head")...)
	merged := writeMergedCheckpoint(t, tree, adapter, tensorcodec.F32)
	imatrix := ", imatrix: '" + writeImatrix(t, tree, nil) + "'"
	for _, view := range append(BuiltinViews(), "int4"+imatrix, "nvfp4"+imatrix, "gguf-q4_k_m"+imatrix) {
		actual, expected := buildView(t, tree, withAdapter(view), adapter), buildView(t, merged, "{base: "+view+"}")
		if name := actual.EntryPoint(); name != "." {
			if !bytes.Equal(must(fs.ReadFile(actual, name)), must(fs.ReadFile(expected, name))) {
				t.Errorf("%s differs from the view of the merged checkpoint", view)
			}
			continue
		}
		actualTensors, expectedTensors := readTensors(actual), readTensors(expected)
		for name, tensor := range expectedTensors {
			if tensor.DType == tensorcodec.F32 && strings.HasSuffix(name, ".weight") {
				tensor.DType, tensor.data = tensorcodec.BF16, roundToBF16Bytes(tensor.data)
				expectedTensors[name] = tensor
			}
		}
		assertTensorsEqual(t, actualTensors, expectedTensors)
	}
}

func TestRandomReadsMatchANaiveMerge(t *testing.T) {
	tree := generateCheckpoint(t, synth.Llama(smallSize))
	adapter := generateAdapter(t, "", listFactors(decodeWeights(tree), "_proj")...)
	for view, dtype := range map[string]tensorcodec.DType{"bf16": tensorcodec.BF16, "fp8-dynamic": tensorcodec.F32, "nvfp4": tensorcodec.F32} {
		expected := must(fs.ReadFile(buildView(t, writeMergedCheckpoint(t, tree, adapter, dtype), view), "model.safetensors"))
		s := openWithTiles(tree, tile.Options{CodesCacheBytes: 1 << 16, TileBytes: 7 * 256})
		s.openReference = func(string) (fs.FS, error) { return adapter, nil }
		checkRandomReads(t, must(s.View(must(ParseRecipe("test.yaml", []byte(withAdapter(view)))))), map[string][]byte{"model.safetensors": expected})
	}
}

// Each case would copy, cast or repack the source's bytes without an adapter.
func TestNoCopySkipsAnAdapter(t *testing.T) {
	moe := synth.MoE(smallSize)
	qwen3VL := synth.Llama4(smallSize)
	qwen3VL.Config["model_type"] = "qwen3_vl_moe"
	encode := func(c synth.Checkpoint, view string) fs.FS {
		return copyToMemory(t, buildView(t, generateCheckpoint(t, c), view))
	}
	for name, test := range map[string]struct {
		tree       fs.FS
		view       string
		errorBound float64
	}{
		"kept F16":        {generateCheckpoint(t, moe.F16()), "bf16, keep: '*'", 3e-4},
		"kept F32":        {generateCheckpoint(t, moe.F32()), "bf16, keep: '*'", 1e-7},
		"cast F16":        {generateCheckpoint(t, moe.F16()), "bf16", bf16Bound},
		"repack":          {generateCheckpoint(t, moe.BlockFP8()), "fp8-block128", e4m3Bound},
		"source rule":     {generateCheckpoint(t, moe.BlockFP8()), "bf16, rules: [{role: projections, scheme: source}]", bf16Bound},
		"overlay":         {generateCheckpoint(t, moe.BlockFP8()), "fp8-block128, only: '*.o_proj'", bf16Bound},
		"global scale":    {generateCheckpoint(t, moe.ModelOptNVFP4()), "nvfp4", 0.11},
		"MXFP4 stack":     {generateCheckpoint(t, synth.GPTOSS(smallSize)), "mxfp4", 0.15},
		"decoded MXFP4":   {generateCheckpoint(t, synth.GPTOSS(smallSize)), "bf16", bf16Bound},
		"stack":           {generateCheckpoint(t, synth.Qwen35(smallSize)), "bf16", bf16Bound},
		"transposed":      {generateCheckpoint(t, synth.Llama4(smallSize)), "bf16", bf16Bound},
		"split":           {generateCheckpoint(t, synth.Llama4(smallSize)), "fp8-dynamic", e4m3Bound},
		"restack":         {encode(synth.Llama4(smallSize), "fp8-dynamic"), "bf16", bf16Bound},
		"quantized stack": {encode(qwen3VL, "fp8-block128"), "fp8-block128", e4m3Bound},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			weights := decodeWeights(test.tree)
			tensors := listFactors(weights, "k_proj", "1.up_proj", "1.down_proj", "lm_head")
			for _, factor := range tensors {
				if module, ok := strings.CutSuffix(factor.Name[len(adapterPrefix):], ".lora_B.weight"); ok {
					magnitudes := newAdapterTensor(module+".lora_magnitude_vector", weights[module].rows)
					magnitudes.Values.Mean = 0.5
					tensors = append(tensors, magnitudes)
				}
			}
			adapter := generateAdapter(t, `, "use_dora": true`, tensors...)
			v := buildView(t, test.tree, "{lora: '0:-0.5', base: "+test.view+"}", adapter)
			assertWeightsNear(t, test.view, decodeWeights(v), mergeNaively(weights, adapter, -0.5), test.errorBound)
		})
	}
}

func TestAdapterOnStacksMatchesANaiveMerge(t *testing.T) {
	// In smallSize, gate_up_proj is square, so only down_proj shows the orientation of the factors.
	const layer, width = "model.layers.0.mlp.experts", testRank * 2
	adapter := generateAdapter(t, `, "target_parameters": ["down_proj", "experts.gate_up_proj"]`,
		newAdapterTensor(layer+".base_layer.lora_A.weight", width, 256), newAdapterTensor(layer+".base_layer.lora_B.weight", 256, width),
		newAdapterTensor(layer+".lora_A.weight", width, 128), newAdapterTensor(layer+".lora_B.weight", 256, width))
	factors := readTensors(adapter)
	for _, model := range []synth.Checkpoint{synth.MoE(smallSize).BlockFP8(), synth.Qwen35(smallSize)} {
		tree := generateCheckpoint(t, model)
		expected := decodeWeights(tree)
		for projection, firstRow := range map[string]int{"gate_proj": 0, "up_proj": 128, "down_proj": 0} {
			path := adapterPrefix + layer
			if projection != "down_proj" {
				path += ".base_layer"
			}
			for expert := range 2 {
				module := fmt.Sprintf("%s.%d.%s", layer, expert, projection)
				a, b, weight := factors[path+".lora_A.weight"], factors[path+".lora_B.weight"], expected[module]
				expected[module] = addNaiveProduct(weight, testScale,
					func(row, k int) float32 { return b.getValue((firstRow+row)*width + k*2 + expert) },
					func(column, k int) float32 { return a.getValue((expert*testRank+k)*weight.cols + column) })
			}
		}
		assertWeightsNear(t, "bf16", decodeWeights(buildView(t, tree, withAdapter("bf16"), adapter)), expected, bf16Bound)
	}
}

func TestAdapterOnAnAWQSourceMatchesItsDecodedForm(t *testing.T) {
	const quantization = `"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": true, "version": "gemm"}`
	tree := generateWithConfig(t, `{"torch_dtype": "bfloat16", `+quantization+`}`, synth.New(downProj+".qweight", tensorcodec.I32, 256, 16),
		synth.New(downProj+".qzeros", tensorcodec.I32, 2, 16),
		synth.Tensor{Name: downProj + ".scales", DType: tensorcodec.F16, Shape: []int64{2, 128}, Values: synth.NormalDistribution{Mean: 1.0 / 256}})
	adapter := generateAdapter(t, "", newFactors(downProj, 128, 256)...)
	expected := mergeNaively(decodeWeights(buildView(t, tree, "bf16")), adapter, 1)
	assertWeightsNear(t, "bf16", decodeWeights(buildView(t, tree, withAdapter("bf16"), adapter)), expected, bf16Bound)
}

func TestOnlyShardsThatAnAdapterChangesAreRewritten(t *testing.T) {
	tree := generateCheckpoint(t, synth.Llama(synth.Tiny).WithShardCount(4))
	for _, tensors := range [][]synth.Tensor{newFactors(downProj, 256, 256), {newAdapterTensor(downProj+".weight", 256, 256)}} {
		v := buildView(t, tree, withAdapter("bf16"), generateAdapter(t, "", tensors...))
		for _, shard := range must(fs.Glob(v, "*.safetensors")) {
			isChanged := shard == readTensors(tree)[downProj+".weight"].shard
			if isAlias := must(source.OpenFile(v, shard)).(source.Alias).Origin() != nil; isAlias == isChanged {
				t.Errorf("%s: is an alias of the source's shard: %t", shard, isAlias)
			}
		}
	}
}

func TestOverlayDecodesTheGroupOfAMergedModule(t *testing.T) {
	tree := generateCheckpoint(t, synth.Llama(smallSize).BlockFP8())
	adapter := generateAdapter(t, "", listFactors(decodeWeights(tree), "k_proj", "up_proj")...)
	v := buildView(t, tree, withAdapter("fp8-block128, only: '*.o_proj'"), adapter)
	if actual, expected := listQuantizedModules(v), []string{downProj, "model.layers.0.self_attn.o_proj"}; !slices.Equal(actual, expected) {
		t.Errorf("got quantized modules %q, expected %q", actual, expected)
	}
}

func TestAdapterContentIdentifiesAView(t *testing.T) {
	tree := generateCheckpoint(t, synth.Llama(smallSize))
	adapter := generateAdapter(t, "", newFactors(downProj, 256, 128)...)
	retrained := copyToMemory(t, adapter)
	retrained["adapter_model.safetensors"].Data[1000]++
	identities := map[string]bool{}
	for _, recipe := range []string{"bf16", withAdapter("bf16"), "{lora: '0:2', base: bf16}", "{lora: '1', base: bf16}"} {
		v := buildView(t, tree, recipe, adapter, retrained)
		identities[must(v.Fingerprint())], identities[must(fs.Stat(v, "model.safetensors")).ModTime().String()] = true, true
	}
	if len(identities) != 8 {
		t.Errorf("4 views have only %d distinct fingerprints and mtimes", len(identities))
	}
}
