package ggufmodel

import (
	"math"
	"slices"
	"testing"

	"qfs/internal/synth"
)

// computeFileFrequencies returns the frequency of each pair as llama.cpp derives it from the file.
func computeFileFrequencies(t *testing.T, model *Model, pairCount int) (frequencies []float64) {
	t.Helper()
	parameters := model.mapParameters()
	scaling := yarnScaling{
		theta: float64(parameters["rope.freq_base"].(float32)), factor: float64(parameters["rope.scaling.factor"].(float32)),
		contextLength: int(parameters["rope.scaling.original_context_length"].(uint32)), pairCount: pairCount,
	}.toLlamaCpp(model.Architecture)
	divisors := slices.Repeat([]float32{1}, pairCount)
	if tensor := model.findTensor("rope_freqs.weight"); tensor != nil {
		divisors = readValues(t, tensor.Parts[0].Matrix)
	}
	for pair, divisor := range divisors {
		frequencies = append(frequencies, math.Exp(-scaling.getLogStep()*float64(pair))*scaling.computeMultiplier(pair)/float64(divisor))
	}
	return frequencies
}

// requireFrequencies expects 32 pairs with base 50000 and factor 32, on the ramp from start to end.
func requireFrequencies(t *testing.T, actual []float64, start, end float64) {
	t.Helper()
	for pair := range 32 {
		progress := min(max((float64(pair)-start)/(end-start), 0), 1)
		if expected := math.Pow(50000, -float64(pair)/32) * (1 - progress*31/32); math.Abs(actual[pair]/expected-1) > 1e-4 {
			t.Errorf("pair %d has frequency %g, expected %g", pair, actual[pair], expected)
		}
	}
}

func withYaRN(model synth.Checkpoint, settings string) synth.Checkpoint {
	return withSettings(model, `"rope_theta": 50000, "rope_scaling": {"type": "yarn", "factor": 32, "original_max_position_embeddings": 4096, `+settings+`}`)
}

func TestYaRNRampIsReproduced(t *testing.T) {
	for _, test := range []struct {
		model      synth.Checkpoint
		settings   string
		start, end float64
	}{
		{newLlama(), `"beta_fast": 32`, 8, 20},
		{newLlama(), `"beta_fast": 4`, 15, 20},
		{newLlama(), `"truncate": false`, 8.914501, 19.164575},
		{newQwen3MoE(), `"beta_fast": 64, "beta_slow": 2`, 6, 18},
	} {
		t.Run(test.settings, func(t *testing.T) {
			requireFrequencies(t, computeFileFrequencies(t, mustDescribe(t, withYaRN(test.model, test.settings)), 32), test.start, test.end)
		})
	}
}

func TestYaRNMagnitudeIsReproduced(t *testing.T) {
	actual := mustDescribe(t, withYaRN(newLlama(), `"attention_factor": 1`)).mapParameters()["rope.scaling.attn_factor"]
	if expected := float32(1 / (1 + 0.1*math.Log(32))); actual != expected {
		t.Errorf("attn_factor is %v, expected %v", actual, expected)
	}
}

func TestKimiK2RampIsOnPadding(t *testing.T) {
	source := withSettings(withoutTensors(newLlama(), "self_attn"), `"model_type": "kimi_k2", "q_lora_rank": null, "kv_lora_rank": 32`)
	for name, shape := range map[string][]int64{
		"q_proj": {384, 128}, "kv_a_proj_with_mqa": {96, 128}, "kv_a_layernorm": {32}, "kv_b_proj": {512, 32}, "o_proj": {128, 256},
	} {
		source = withLayerTensor(source, "self_attn."+name+".weight", shape...)
	}
	model := mustDescribe(t, withYaRN(source, `"beta_fast": 1, "beta_slow": 1, "mscale": 1, "mscale_all_dim": 1`))
	requireFrequencies(t, slices.Delete(computeFileFrequencies(t, model, 48), 20, 36), 19, 20)
	checkPartsFillTensors(t, model)

	part, zeros := model.findTensor("blk.1.attn_q.weight").Parts[0], make([]float32, 32*128)
	rows := readValues(t, part.Module.Matrix)
	if expected := slices.Concat(rows[:168*128], zeros, rows[168*128:360*128], zeros, rows[360*128:]); !slices.Equal(readValues(t, part.Matrix), expected) {
		t.Error("attn_q does not have 32 rows of zeros after row 167 of each head")
	}
}
