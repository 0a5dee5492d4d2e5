package views

import (
	"bytes"
	"encoding/binary"
	"io/fs"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"qfs/internal/synth"
	"qfs/quant"
	"qfs/tensorcodec"
	"qfs/views/internal/tile"
)

// newBiasedLlama has two groups of two query heads, and a bias in every projection.
func newBiasedLlama() synth.Checkpoint {
	model := synth.Llama(smallSize)
	model.Config["num_key_value_heads"], model.Config["attention_bias"], model.Config["mlp_bias"] = 2, true, true
	for i := range len(model.Tensors) {
		tensor := &model.Tensors[i]
		if strings.Contains(tensor.Name, "k_proj") || strings.Contains(tensor.Name, "v_proj") {
			tensor.Shape[0] = 128
		}
		if module, ok := strings.CutSuffix(tensor.Name, "_proj.weight"); ok {
			model.Tensors = append(model.Tensors, synth.New(module+"_proj.bias", tensorcodec.BF16, tensor.Shape[0]))
		}
	}
	return model
}

// layerValues are the tensors of layer 0, by their names within it.
type layerValues map[string][]float32

const firstLayerPrefix = "model.layers.0."

func decodeLayer(tree fs.FS) layerValues {
	values := layerValues{}
	for name, tensor := range readTensors(tree) {
		if leaf, ok := strings.CutPrefix(name, firstLayerPrefix); ok && len(tensor.Shape) == 1 && tensor.DType != tensorcodec.I64 {
			for i := range int(tensor.Shape[0]) {
				values[leaf] = append(values[leaf], tensor.getValue(i))
			}
		}
	}
	for name, weight := range decodeWeights(tree) {
		values[strings.TrimPrefix(name, firstLayerPrefix)+".weight"] = weight.values
	}
	return values
}

func readFoldedValues(v *View) layerValues {
	values := layerValues{}
	for name, folded := range v.FoldedValues() {
		rowCount, columnCount := folded.Shape()
		data, floats := make([]byte, 4*rowCount*columnCount), make([]float32, rowCount*columnCount)
		must(0, folded.ReadRows(0, rowCount, quant.F32, func(band *quant.Band) error { return quant.Decode(data, quant.F32, band) }))
		must(binary.Decode(data, binary.LittleEndian, floats))
		values[strings.TrimPrefix(name, firstLayerPrefix)] = floats
	}
	return values
}

// computeOutputs returns the queries, the keys, and the outputs of the attention and of the MLP for one token.
func (l layerValues) computeOutputs() matrix {
	project := func(module string, input []float32) (output []float32) {
		output = slices.Clone(l[module+".bias"])
		for i, weight := range l[module+".weight"] {
			output[i/len(input)] += weight * input[i%len(input)]
		}
		return output
	}
	normalize := func(norm string) (output []float32) {
		random := rand.New(rand.NewPCG(3, 4))
		for _, weight := range l[norm+".weight"] {
			output = append(output, weight*float32(random.NormFloat64()))
		}
		return output
	}
	input := normalize("input_layernorm")
	value := project("self_attn.v_proj", input)
	outputs := slices.Concat(project("self_attn.q_proj", input), project("self_attn.k_proj", input),
		project("self_attn.o_proj", slices.Concat(value[:64], value[:64], value[64:], value[64:])))
	input = normalize("post_attention_layernorm")
	inner := project("mlp.up_proj", input)
	for i, gate := range project("mlp.gate_proj", input) {
		inner[i] *= float32(8 * math.Tanh(float64(gate)))
	}
	return newRow(append(outputs, project("mlp.down_proj", inner)...))
}

func newRow(values []float32) matrix { return matrix{1, len(values), values} }

func TestFoldPreservesTheLayersFunction(t *testing.T) {
	extremeF16 := newBiasedLlama().F16()
	for i := range extremeF16.Tensors {
		// Many quotients of these norms overflow.
		if tensor := &extremeF16.Tensors[i]; strings.HasSuffix(tensor.Name, "input_layernorm.weight") {
			tensor.Values = synth.NormalDistribution{Mean: 50000, Deviation: 1000}
		}
	}
	for name, model := range map[string]synth.Checkpoint{
		"BF16": newBiasedLlama(), "F16": newBiasedLlama().F16(), "extreme F16": extremeF16, "F32": newBiasedLlama().F32(), "FP8": newBiasedLlama().BlockFP8(),
	} {
		tree := generateCheckpoint(t, model)
		original, path := decodeLayer(tree), writeImatrix(t, tree, nil)
		expected := original.computeOutputs()
		for _, base := range []string{"int4", "nvfp4", "mxfp4"} {
			v := buildView(t, tree, "base: "+base+"\nimatrix: "+path)
			folded, stored := readFoldedValues(v), decodeLayer(v)
			if len(folded) != 11 {
				t.Fatalf("%s %s: got folded tensors %q, expected 7 weights, 2 norms and 2 biases", name, base, slices.Sorted(maps.Keys(folded)))
			}
			layer := maps.Clone(original)
			maps.Copy(layer, folded)
			if relativeError := computeRelativeError(expected, layer.computeOutputs()); !(relativeError < 1e-5) {
				t.Errorf("%s %s: the fold changes the outputs by %g", name, base, relativeError)
			}
			for leaf, values := range folded {
				maxError := 0.0
				if strings.HasSuffix(leaf, "_proj.weight") {
					maxError = 0.16
				}
				storedError, change := computeRelativeError(newRow(values), newRow(stored[leaf])), computeRelativeError(newRow(values), newRow(original[leaf]))
				if !(storedError <= maxError) || change < 0.2 {
					t.Errorf("%s %s: %s is stored with error %g, and the fold changes it by %g", name, base, leaf, storedError, change)
				}
			}
		}
	}
}

func TestFoldExponents(t *testing.T) {
	const outlierRatio = 4096
	tree := generateCheckpoint(t, newBiasedLlama())
	path := writeImatrix(t, tree, func(_ string, sums, _ []float32) {
		copy(sums, slices.Repeat([]float32{1}, len(sums)))
		sums[0] = outlierRatio
	})
	original := decodeLayer(tree)
	for base, exponents := range map[string]map[string]float64{
		"int4":  {"input_layernorm.weight": 11.0 / 64, "post_attention_layernorm.weight": 0.25, "mlp.up_proj.bias": 11.0 / 64},
		"nvfp4": {"input_layernorm.weight": 0.25, "post_attention_layernorm.weight": 0.25, "mlp.up_proj.bias": 0.25},
	} {
		folded := decodeLayer(buildView(t, tree, "base: "+base+"\nimatrix: "+path))
		for leaf, exponent := range exponents {
			factor, expected := float64(original[leaf][0]/folded[leaf][0]), math.Pow(outlierRatio, exponent)
			if !(math.Abs(factor/expected-1) < 0.01) {
				t.Errorf("%s: %s is divided by %g, expected %g", base, leaf, factor, expected)
			}
		}
	}
}

func TestFoldNeedsAllOfItsTensors(t *testing.T) {
	tree := generateCheckpoint(t, synth.Llama(smallSize))
	sourceTensors, path := readTensors(tree), writeImatrix(t, tree, nil)
	const attentionNorm, mlpNorm, value, up = "input_layernorm", "post_attention_layernorm", "self_attn.v_proj", "mlp.up_proj"
	for settings, expected := range map[string][]string{
		"":                           {attentionNorm, mlpNorm, value, up},
		"keep: '*down_proj'":         {attentionNorm, mlpNorm, value},
		"keep: '*self_attn.[qkv]_*'": {mlpNorm, up},
		"keep: '*input_layernorm'":   {mlpNorm, value, up},
		"only: '*.mlp.*'":            {up},
		"rules: [{match: '*o_proj', scheme: int8}]":                  {attentionNorm, mlpNorm, up},
		"rules: [{match: ['*gate_proj', '*up_proj'], scheme: int8}]": {attentionNorm, value, up},
		"rules: [{match: ['*gate_proj', '*up_proj'], scheme: bf16}]": {attentionNorm, value},
	} {
		v := buildView(t, tree, "base: int4\nimatrix: "+path+"\n"+settings)
		var actual []string
		for _, pattern := range v.Report().Imatrix.FoldedInto {
			actual = append(actual, strings.TrimSuffix(strings.TrimPrefix(pattern, firstLayerPrefix), ".weight"))
		}
		if !slices.Equal(actual, expected) {
			t.Errorf("%q: folds into %q, expected %q", settings, actual, expected)
		}
		folded := v.FoldedValues()
		for name, tensor := range readTensors(v) {
			if original := sourceTensors[name]; tensor.DType == tensorcodec.BF16 && original.data != nil && bytes.Equal(tensor.data, original.data) != (folded[name] == nil) {
				t.Errorf("%q: %s is folded: %v, and its bytes say otherwise", settings, name, folded[name] != nil)
			}
		}
	}
}

func TestExpertsFoldOnlyDownIntoUp(t *testing.T) {
	model := synth.MoE(smallSize)
	model.Config["norm_topk_prob"] = true
	tree := generateCheckpoint(t, model)
	path := writeImatrix(t, tree, func(name string, _, counts []float32) {
		if strings.Contains(name, "_exps") {
			counts[1] = 0
		}
	})
	v := buildView(t, tree, "base: int4\nimatrix: "+path)
	expected := []string{firstLayerPrefix + "input_layernorm.weight", firstLayerPrefix + "self_attn.v_proj.weight", firstLayerPrefix + "mlp.experts.0.up_proj.weight"}
	if actual := v.Report().Imatrix.FoldedInto; !slices.Equal(actual, expected) {
		t.Errorf("folds into %q, expected %q", actual, expected)
	}
	if notes := strings.Join(v.Notes(), "\n"); !strings.Contains(notes, "no data for 3 modules, such as model.layers.0.mlp.experts.1.") {
		t.Errorf("got notes %q, expected one about expert 1", notes)
	}
	calibrated := readTensors(v)
	for name, tensor := range readTensors(buildView(t, tree, "int4")) {
		if strings.Contains(name, "experts") && strings.HasSuffix(name, "_packed") && bytes.Equal(tensor.data, calibrated[name].data) != strings.Contains(name, "experts.1.") {
			t.Errorf("%s: expected the matrix to change only the expert with data", name)
		}
	}
}

func TestOtherFamiliesGetTheWeightedSearchAlone(t *testing.T) {
	model := synth.Llama(smallSize)
	path := writeImatrix(t, generateCheckpoint(t, model), nil)
	model.Config["model_type"] = "helium"
	tree := generateCheckpoint(t, model)
	v := buildView(t, tree, "base: int4\nimatrix: "+path)
	if len(v.FoldedValues()) > 0 || !strings.Contains(strings.Join(v.Notes(), "\n"), "no valid fold") {
		t.Errorf("got %d folded tensors and notes %q, expected only a note", len(v.FoldedValues()), v.Notes())
	}
	calibrated := readTensors(v)
	for name, tensor := range readTensors(buildView(t, tree, "int4")) {
		if strings.HasSuffix(name, "_packed") && bytes.Equal(tensor.data, calibrated[name].data) {
			t.Errorf("the matrix does not change %s", name)
		}
	}
}

func TestCustomCodeIsNotFolded(t *testing.T) {
	model := synth.Llama(smallSize)
	model.Config["auto_map"] = map[string]string{"AutoModelForCausalLM": "modeling.Custom"}
	tree := generateCheckpoint(t, model)
	if v := buildView(t, tree, "base: int4\nimatrix: "+writeImatrix(t, tree, nil)); len(v.FoldedValues()) > 0 || v.ImatrixDigest() == "" {
		t.Errorf("got %d folded tensors and digest %q, expected the weighted search alone", len(v.FoldedValues()), v.ImatrixDigest())
	}
}

func TestFoldedBytesDoNotDependOnTiles(t *testing.T) {
	// Each norm has its own shard, which a view without folds would link.
	tree := generateCheckpoint(t, newBiasedLlama().WithShardCount(1000))
	for _, base := range []string{"int4", "nvfp4"} {
		text := "base: " + base + "\nimatrix: " + writeImatrix(t, tree, nil)
		s := openWithTiles(tree, tile.Options{CodesCacheBytes: 64 << 10, TileBytes: 100})
		tensors := readTensors(must(s.View(must(ParseRecipe("test.yaml", []byte(text))))))
		assertTensorsEqual(t, tensors, readTensors(buildView(t, tree, text)))
		if name := firstLayerPrefix + "input_layernorm.weight"; bytes.Equal(tensors[name].data, readTensors(tree)[name].data) {
			t.Errorf("%s: %s is unchanged", base, name)
		}
	}
}

func TestFoldThatOverflowsF16IsAnError(t *testing.T) {
	model := synth.Llama(smallSize).F16()
	index := slices.IndexFunc(model.Tensors, func(tensor synth.Tensor) bool { return strings.Contains(tensor.Name, "down_proj") })
	model.Tensors[index].Values = synth.NormalDistribution{Mean: 50000, Deviation: 1000}
	tree := generateCheckpoint(t, model)
	text := "base: int4\nimatrix: " + writeImatrix(t, tree, nil)
	_, err := fs.ReadFile(buildView(t, tree, text), "model.safetensors")
	assertErrorContains(t, err, "mlp.down_proj.weight", "overflows F16", "--keep")
	must(fs.ReadFile(buildView(t, tree, text+"\nkeep: '*down_proj'"), "model.safetensors"))
}

func TestStoredCacheScalePreventsTheValueFold(t *testing.T) {
	for _, hasScale := range []bool{false, true} {
		model := synth.Llama(smallSize)
		if hasScale {
			model.Tensors = append(model.Tensors, synth.New(firstLayerPrefix+"self_attn.v_scale", tensorcodec.F32, 1))
		}
		tree := copyToMemory(t, buildView(t, generateCheckpoint(t, model), "int8"))
		v := buildView(t, tree, "base: int4\nonly: '*self_attn.*_proj'\nimatrix: "+writeImatrix(t, tree, nil))
		if isFolded := v.FoldedValues()[firstLayerPrefix+"self_attn.o_proj.weight"] != nil; isFolded == hasScale {
			t.Errorf("with a v_scale: %v, o_proj is folded: %v", hasScale, isFolded)
		}
	}
}
