package ggufmodel

import (
	"encoding/binary"
	"encoding/json"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"qfs/internal/checkpoint"
	"qfs/internal/synth"
	"qfs/quant"
	"qfs/tensorcodec"
)

var smallSize = synth.Size{Layers: 2, Hidden: 128, Intermediate: 64, Experts: 12, Vocabulary: 8}

// withSettings returns model with the members of a JSON object added to its config.
func withSettings(model synth.Checkpoint, members string) synth.Checkpoint {
	model.Config = maps.Clone(model.Config)
	if err := json.Unmarshal([]byte("{"+members+"}"), &model.Config); err != nil {
		panic(err)
	}
	return model
}

func withTensor(model synth.Checkpoint, name string, shape ...int64) synth.Checkpoint {
	model = withoutTensors(model, name)
	model.Tensors = append(model.Tensors, synth.New(name, tensorcodec.BF16, shape...))
	return model
}

// withLayerTensor adds a tensor to each layer.
func withLayerTensor(model synth.Checkpoint, name string, shape ...int64) synth.Checkpoint {
	return withTensor(withTensor(model, "model.layers.0."+name, shape...), "model.layers.1."+name, shape...)
}

func withoutTensors(model synth.Checkpoint, substring string) synth.Checkpoint {
	model.Tensors = slices.DeleteFunc(slices.Clone(model.Tensors), func(t synth.Tensor) bool { return strings.Contains(t.Name, substring) })
	return model
}

func newLlama() synth.Checkpoint { return synth.Llama(smallSize) }

func newQwen3MoE() synth.Checkpoint {
	return withSettings(synth.MoE(smallSize), `"norm_topk_prob": true`)
}

func newGPTOSS() synth.Checkpoint {
	model := withSettings(synth.GPTOSS(smallSize), `"num_experts_per_tok": 2`)
	for _, projection := range []string{"q", "k", "v", "o"} {
		model = withLayerTensor(model, "self_attn."+projection+"_proj.bias", smallSize.Hidden)
	}
	return withLayerTensor(withLayerTensor(model, "self_attn.sinks", 2), "mlp.router.bias", smallSize.Experts)
}

// newQwen35 returns a model with stacked experts, whose first layer has linear attention.
func newQwen35() synth.Checkpoint {
	model := withSettings(withoutTensors(synth.Qwen35(smallSize), "layers.0.self_attn"), `"full_attention_interval": 2,
		"shared_expert_intermediate_size": 32, "linear_num_key_heads": 2, "linear_num_value_heads": 6,
		"linear_key_head_dim": 16, "linear_value_head_dim": 16`)
	for name, shape := range map[string][]int64{
		"in_proj_qkv.weight": {160, 128}, "in_proj_z.weight": {96, 128}, "in_proj_a.weight": {6, 128}, "in_proj_b.weight": {6, 128},
		"out_proj.weight": {128, 96}, "conv1d.weight": {160, 1, 4}, "A_log": {6}, "dt_bias": {6}, "norm.weight": {16},
	} {
		model = withTensor(model, "model.layers.0.linear_attn."+name, shape...)
	}
	for name, shape := range map[string][]int64{"q_proj": {256, 128}, "q_norm": {64}, "k_norm": {64}} {
		model = withTensor(model, "model.layers.1.self_attn."+name+".weight", shape...)
	}
	for name, shape := range map[string][]int64{"_gate": {1, 128}, ".gate_proj": {32, 128}, ".up_proj": {32, 128}, ".down_proj": {128, 32}} {
		model = withLayerTensor(model, "mlp.shared_expert"+name+".weight", shape...)
	}
	return model
}

func loadCheckpoint(t testing.TB, model synth.Checkpoint) *checkpoint.Checkpoint {
	t.Helper()
	directory := t.TempDir()
	if err := model.Write(directory); err != nil {
		t.Fatal(err)
	}
	source, err := checkpoint.Load(os.DirFS(directory))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = source.Close() })
	return source
}

func mustDescribe(t testing.TB, model synth.Checkpoint) *Model {
	t.Helper()
	described, err := Describe(loadCheckpoint(t, model))
	if err != nil {
		t.Fatal(err)
	}
	return described
}

func (m *Model) findTensor(name string) *Tensor {
	if index := slices.IndexFunc(m.Tensors, func(t *Tensor) bool { return t.Name == name }); index >= 0 {
		return m.Tensors[index]
	}
	return nil
}

func (m *Model) mapParameters() map[string]any {
	values := map[string]any{}
	for _, p := range m.parameters {
		values[p.key] = p.value
	}
	return values
}

// readValues returns the values of matrix in row-major order.
func readValues(t *testing.T, matrix checkpoint.Matrix) []float32 {
	t.Helper()
	rowCount, columnCount := matrix.Shape()
	data := make([]byte, 4*rowCount*columnCount)
	if err := matrix.ReadRows(0, rowCount, quant.F32, func(band *quant.Band) error { return quant.Decode(data, quant.F32, band) }); err != nil {
		t.Fatal(err)
	}
	values := make([]float32, rowCount*columnCount)
	for index := range values {
		values[index] = math.Float32frombits(binary.LittleEndian.Uint32(data[4*index:]))
	}
	return values
}

// selectGroups concatenates some groups of width values.
func selectGroups(values []float32, width int, groups ...int) (selected []float32) {
	for _, group := range groups {
		selected = append(selected, values[group*width:][:width]...)
	}
	return selected
}
