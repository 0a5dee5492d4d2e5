package imatrix

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"qfs/internal/imatrix/imatrixtest"
	"qfs/internal/synth"
)

const deepSeekDirectory = "../../tests/testdata/gguf-cases/deepseek_v3/source"

func TestEachExpertGetsItsOwnVector(t *testing.T) {
	c, model := describeModel(t, synth.MoE(smallSize))
	content := imatrixtest.Generate(model)
	down := findEntry(content, "blk.1.ffn_down_exps.weight")
	clear(down.Sums[64:128])
	down.Counts[1] = 0
	for name, write := range formats {
		calibration := must(assignFile(encodeFile(write, content), model))
		_, isWeighted := calibration.WeightParts(findTensor(model, down.Name))
		for expert, hasData := range []bool{true, false, true} {
			vector := calibration.FindModuleVector(c.FindModule(fmt.Sprintf("model.layers.1.mlp.experts.%d.down_proj", expert)))
			if (vector != nil) != hasData || isWeighted[expert] != hasData {
				t.Fatalf("%s: expert %d has vector %v and isWeighted %v, expected data: %v", name, expert, vector, isWeighted[expert], hasData)
			}
			if hasData {
				assertProportional(t, name, must(vector.Read()), down.Sums[64*expert:][:64])
			}
		}
	}
}

func TestEntriesWithoutUsableDataGiveNoVector(t *testing.T) {
	c, model := describeModel(t, synth.Llama(smallSize))
	content := imatrixtest.Generate(model)
	clear(findEntry(content, "blk.0.attn_q.weight").Sums)
	findEntry(content, "blk.0.attn_k.weight").Counts[0] = minTokenCount - 1
	content = slices.DeleteFunc(content, func(entry imatrixtest.Entry) bool { return entry.Name == "blk.0.attn_v.weight" })
	calibration := must(assignFile(encodeFile(imatrixtest.WriteGGUF, content), model))
	for leaf, hasData := range map[string]bool{"q_proj": false, "k_proj": false, "v_proj": false, "o_proj": true} {
		if vector := calibration.FindModuleVector(c.FindModule("model.layers.0.self_attn." + leaf)); (vector != nil) != hasData {
			t.Errorf("%s has vector %v, expected data: %v", leaf, vector, hasData)
		}
	}
}

func TestVectorFollowsReorderedColumns(t *testing.T) {
	c, model := describeModel(t, newLinearAttentionModel())
	content := imatrixtest.Generate(model)
	// With the squares of one row as the entry, a column in the wrong position is visible.
	squareFirstRow := func(values, _ []float32) (squares []float32) {
		for _, value := range values[:96] {
			squares = append(squares, 1+1e4*value*value)
		}
		return squares
	}
	findEntry(content, "blk.0.ssm_out.weight").Sums = squareFirstRow(readMatrix(findTensor(model, "blk.0.ssm_out.weight").Parts[0].Matrix))
	module := c.FindModule("model.layers.0.linear_attn.out_proj")
	vector := must(assignFile(encodeFile(imatrixtest.WriteGGUF, content), model)).FindModuleVector(module)
	assertProportional(t, module.Name, must(vector.Read()), squareFirstRow(readMatrix(module.Matrix)))
}

func TestLatentAttentionHasOneVectorPerHead(t *testing.T) {
	c, model := describeDirectory(t, deepSeekDirectory)
	content := imatrixtest.Generate(model)
	value := findEntry(content, "blk.0.attn_v_b.weight")
	// llama-imatrix writes one count for all heads.
	value.Counts = value.Counts[:1]
	expectedSum := make([]float32, 256)
	for i := range value.Sums {
		value.Sums[i] = float32(1 + i*i%97)
		expectedSum[i%256] += value.Sums[i]
	}
	calibration := must(assignFile(encodeFile(imatrixtest.WriteGGUF, content), model))
	module := c.FindModule("model.layers.0.self_attn.kv_b_proj")
	assertProportional(t, module.Name, must(calibration.FindModuleVector(module).Read()), expectedSum)

	tensor := findTensor(model, value.Name)
	expectedValues, _ := readMatrix(tensor.Parts[0].Matrix)
	parts, _ := calibration.WeightParts(tensor)
	var allValues []float32
	for head, part := range parts {
		values, importance := readMatrix(part.Matrix)
		assertProportional(t, fmt.Sprint("head ", head), importance, value.Sums[256*head:][:256])
		allValues = append(allValues, values...)
	}
	if !slices.Equal(allValues, expectedValues) {
		t.Error("the parts of the heads differ from the whole tensor")
	}
}

func TestFusedEntriesServeTheirTensors(t *testing.T) {
	c, model := describeDirectory(t, deepSeekDirectory)
	content := slices.DeleteFunc(imatrixtest.Generate(model), func(entry imatrixtest.Entry) bool {
		return strings.Contains(entry.Name, "ffn_up_exps") || strings.Contains(entry.Name, "attn_k_b")
	})
	gateUp, latent := findEntry(content, "blk.1.ffn_gate_exps.weight"), findEntry(content, "blk.1.attn_v_b.weight")
	gateUp.Name = "blk.1.ffn_gate_up_exps.weight"
	*latent = imatrixtest.Entry{Name: "blk.1.attn_kv_b.weight", Sums: latent.Sums[:256], Counts: latent.Counts[:1]}
	calibration := must(assignFile(encodeFile(imatrixtest.WriteLegacy, content), model))
	for name, expected := range map[string][]float32{
		"mlp.experts.2.gate_proj": gateUp.Sums[512:768], "mlp.experts.2.up_proj": gateUp.Sums[512:768], "self_attn.kv_b_proj": latent.Sums,
	} {
		assertProportional(t, name, must(calibration.FindModuleVector(c.FindModule("model.layers.1."+name)).Read()), expected)
	}
}

func TestFileOfAnotherModelIsRejected(t *testing.T) {
	c, model := describeModel(t, synth.MoE(smallSize))
	resize := func(change func(*synth.Size)) synth.Checkpoint {
		size := smallSize
		change(&size)
		return synth.MoE(size)
	}
	for expectedName, other := range map[string]synth.Checkpoint{
		`"blk.0.ffn_down.weight"`:    synth.Llama(smallSize),
		`"blk.2.attn_k.weight"`:      resize(func(size *synth.Size) { size.Layers = 3 }),
		"blk.1.*":                    resize(func(size *synth.Size) { size.Layers = 1 }),
		"blk.0.attn_k.weight":        resize(func(size *synth.Size) { size.Hidden = 256 }),
		"blk.0.ffn_down_exps.weight": resize(func(size *synth.Size) { size.Experts = 6 }),
	} {
		_, otherModel := describeModel(t, other)
		for _, write := range formats {
			file := must(parseBytes(encodeFile(write, imatrixtest.Generate(otherModel))))
			_, err := file.Assign(model)
			assertErrorContains(t, err, "test.imatrix", expectedName, "another model")
			_, err = file.AssignByConvention(c)
			assertErrorContains(t, err, "test.imatrix", expectedName, "another model")
		}
	}
}

func TestConventionalNamesAgreeWithTheGGUFDescription(t *testing.T) {
	for _, name := range []string{"llama", "mixtral", "qwen3_moe", "gemma3", "glm4_moe", "deepseek_v3"} {
		c, model := describeDirectory(t, strings.Replace(deepSeekDirectory, "deepseek_v3", name, 1))
		content := slices.DeleteFunc(imatrixtest.Generate(model), func(entry imatrixtest.Entry) bool {
			return strings.HasPrefix(entry.Name, fmt.Sprintf("blk.%d.", model.BlockCount-model.NextNCount))
		})
		file := must(parseBytes(encodeFile(imatrixtest.WriteGGUF, content)))
		described, conventional := must(file.Assign(model)), must(file.AssignByConvention(c))
		for _, m := range c.Modules {
			expected, actual := described.FindModuleVector(m), conventional.FindModuleVector(m)
			if expected != nil && !strings.HasSuffix(m.Name, "kv_b_proj") && (actual == nil || !slices.Equal(must(actual.Read()), must(expected.Read()))) {
				t.Errorf("%s: %s has vector %v, expected %v", name, m.Name, actual, expected)
			}
		}
	}
}

func TestInvalidValuesAreRejected(t *testing.T) {
	_, model := describeModel(t, synth.MoE(smallSize))
	for _, value := range []float32{float32(math.NaN()), float32(math.Inf(1)), -1} {
		sums, counts := imatrixtest.Generate(model), imatrixtest.Generate(model)
		findEntry(sums, "blk.1.ffn_up_exps.weight").Sums[300] = value
		findEntry(counts, "blk.1.ffn_up_exps.weight").Counts[2] = value
		for _, file := range [][]byte{encodeFile(imatrixtest.WriteGGUF, sums), encodeFile(imatrixtest.WriteLegacy, sums), encodeFile(imatrixtest.WriteGGUF, counts)} {
			_, err := assignFile(file, model)
			assertErrorContains(t, err, "test.imatrix", "blk.1.ffn_up_exps.weight contains")
		}
	}
}

func TestImportanceIsBounded(t *testing.T) {
	actual := ComputeImportance([]float64{0, 0, 0, 0, 0, 0x1p-140, 0x1p-20, 0x1p-19, 0x1p-18, 0x1p127})
	if expected := []float32{5e-5, 5e-5, 5e-5, 5e-5, 5e-5, 5e-5, 0.25, 0.5, 1, 5e7}; !slices.Equal(actual, expected) {
		t.Errorf("got %v, expected %v", actual, expected)
	}
}

func TestMedianEqualsThatOfASort(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		values := make([]float64, 1+random.IntN(40))
		for i := range values {
			values[i] = float64(1 + random.IntN(12))
		}
		if actual, expected := FindMedian(values), slices.Sorted(slices.Values(values))[len(values)/2]; actual != expected {
			t.Fatalf("got median %g of %v, expected %g", actual, values, expected)
		}
	}
}
