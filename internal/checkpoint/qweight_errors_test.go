package checkpoint

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"qfs/quant"
	"qfs/tensorcodec"
)

const (
	gptqSettings = `"quant_method": "gptq", "bits": 4, "group_size": 32`
	awqSettings  = `"quant_method": "awq", "bits": 4, "group_size": 32`
)

func TestUnsupportedQWeightsAreRejected(t *testing.T) {
	w := newGroupedWeight(rand.New(rand.NewPCG(1, 0)), 4, 32, 32, 64, false)
	gptq, awq := w.packGPTQ("m", 1, [3]uint32{}), w.packAWQ("m")
	without := func(index int) []storedTensor { return slices.Delete(slices.Clone(gptq), index, index+1) }
	with := func(tensors []storedTensor, name string, dtype tensorcodec.DType, shape ...int64) []storedTensor {
		return append(slices.Clone(tensors), storedTensor{Tensor: newTensor(name, dtype, shape...)})
	}
	for _, test := range []struct {
		settings  string
		tensors   []storedTensor
		substring string
	}{
		{awqSettings + `, "version": "GEMV"`, awq, `config.json: qfs cannot decode the awq layout "gemv"`},
		{awqSettings + `, "format": "gemv_fast"`, awq, "gemv_fast"},
		{awqSettings + `, "backend": "llm-awq"`, awq, "llm-awq"},
		{`"quant_method": "awq", "bits": 8, "group_size": 32`, awq, "only 4-bit"},
		{awqSettings, gptq, "model.safetensors: m.qweight: I32 [8 32], with scales [2 32]"},
		{awqSettings, with(awq, "mlp.act.scales", tensorcodec.F16, 64), "mlp.act.scales: AutoAWQ divides"},
		{gptqSettings, awq, "does not fit the gptq layout"},
		{gptqSettings + `, "checkpoint_format": "marlin"`, gptq, "marlin"},
		{gptqSettings + `, "checkpoint_format": "bitblas"`, gptq, "bitblas"},
		{gptqSettings + `, "is_marlin_format": true`, gptq, "Marlin"},
		{gptqSettings + `, "checkpoint_format": "gptq", "format": "gptq_v2"`, gptq, "correct the wrong one"},
		{gptqSettings + `, "rotation": "hadamard"`, gptq, "hadamard"},
		{gptqSettings + `, "dynamic": {"m": {"bits": 5}}`, gptq, `dynamic rule "m": bits is "5"`},
		{gptqSettings + `, "dynamic": {"m": {"group_size": 48}}`, without(3), "fits both INT4 1x48 and INT4 1x32"},
		{`"quant_method": "gptq", "bits": 4, "group_size": 0`, gptq, "group_size"},
		{`"quant_method": "gptq", "bits": 8, "group_size": 16`, gptq, "INT8 1x16"},
		{gptqSettings, without(0), "m.scales: m has no 2-D qweight"},
		{gptqSettings, without(1), "no tensor named qzeros"},
		{gptqSettings, without(2), "no tensor named scales"},
		{gptqSettings + `, "desc_act": true`, without(3), "no tensor named g_idx"},
		{gptqSettings, with(without(3), "m.g_idx", tensorcodec.I32, 32), "m.g_idx: must be 64 integers"},
		{gptqSettings, with(without(0), "m.qweight", tensorcodec.I16, 16, 32), "m.qweight: is I16"},
		{gptqSettings, with(without(2), "m.scales", tensorcodec.I32, 2, 32), "m.scales: is I32"},
		{gptqSettings, with(gptq, "m.workspace", tensorcodec.I32, 4), "m.workspace"},
		{gptqSettings, with(gptq, "m.weight", tensorcodec.F16, 32, 64), "stores module m"},
		{gptqSettings, w.packGPTQ("model.embed_tokens", 1, [3]uint32{}), "quantized embedding"},
	} {
		assertRejected(t, newModelTree(wrapSettings(test.settings), test.tensors...), test.substring)
	}
	tree := newModelTree(wrapSettings(gptqSettings), gptq...)
	tree["quantize_config.json"] = newTextFile(`{"checkpoint_format": "marlin"}`)
	assertRejected(t, tree, "checkpoint_format in quantize_config.json")
	tree["quantize_config.json"] = newTextFile(`{`)
	assertRejected(t, tree, "quantize_config.json")
}

func TestInvalidQWeightValuesFailTheRead(t *testing.T) {
	for _, test := range []struct {
		settings, substring string
		group               int
	}{
		{gptqSettings, "model.safetensors: m.g_idx: input 5 is in group 2, but m.scales has 2 groups", 2},
		{gptqSettings, "input 5 is in group -1", -1},
		{gptqSettings + `, "desc_act": false`, "m.g_idx: is in activation order", 1},
		{gptqSettings + `, "sym": true`, "model.safetensors: m.qzeros: output", 0},
	} {
		w := newGroupedWeight(rand.New(rand.NewPCG(1, 0)), 4, 32, 32, 64, false)
		w.groups[5] = test.group
		c := loadDecodable(t, newModelTree(wrapSettings(test.settings), w.packGPTQ("m", 1, [3]uint32{})...))
		for range 2 {
			if err := c.Modules[0].Matrix.ReadRows(0, 1, quant.F32, func(*quant.Band) error { return nil }); err == nil || !strings.Contains(err.Error(), test.substring) {
				t.Errorf("got error %v, expected it to contain %q", err, test.substring)
			}
		}
	}
}

func FuzzQWeightSettings(f *testing.F) {
	w := newGroupedWeight(rand.New(rand.NewPCG(1, 0)), 4, 32, 32, 64, true)
	tensors := slices.Concat(w.packGPTQ("g", 1, [3]uint32{}), w.packAWQ("a"))
	f.Add(gptqSettings+`, "dynamic": {"g": {"bits": 3, "group_size": -1, "sym": false}}`, `{"meta": {"quantizer": "gptqmodel:1.0"}}`)
	f.Add("", `{"w_bit": 4, "q_group_size": 40, "version": "GEMM"}`)
	f.Fuzz(func(t *testing.T, settings, sideConfig string) {
		tree := newModelTree(wrapSettings(settings), tensors...)
		tree["quantize_config.json"] = newTextFile(sideConfig)
		c, err := Load(tree)
		if err != nil {
			return
		}
		for _, m := range c.Modules {
			values := make([]byte, 4*m.WeightCount())
			err := m.Matrix.ReadRows(0, m.RowCount, quant.F32, func(band *quant.Band) error { return quant.Decode(values, quant.F32, band) })
			if err != nil && (strings.Contains(err.Error(), "panic") || !strings.Contains(err.Error(), "model.safetensors")) {
				t.Errorf("expected no error or one that names the shard, got %v", err)
			}
		}
	})
}
