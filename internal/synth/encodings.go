package synth

import (
	"maps"
	"slices"
	"strings"

	"qfs/tensorcodec"
)

// F16 returns the model with every BF16 tensor as F16.
func (c Checkpoint) F16() Checkpoint { return c.withDType(tensorcodec.F16, "float16") }

// F32 returns the model with every BF16 tensor as F32.
func (c Checkpoint) F32() Checkpoint { return c.withDType(tensorcodec.F32, "float32") }

func (c Checkpoint) withDType(dtype tensorcodec.DType, torchName string) Checkpoint {
	c.Tensors = slices.Clone(c.Tensors)
	for i := range c.Tensors {
		if c.Tensors[i].DType == tensorcodec.BF16 {
			c.Tensors[i].DType = dtype
		}
	}
	return c.withConfigValue("torch_dtype", torchName)
}

// BlockFP8 returns the model with its projections in 128x128 block FP8. Codes
// and scales are drawn at random; they do not encode the BF16 model's values.
func (c Checkpoint) BlockFP8() Checkpoint {
	c.Tensors = c.replaceProjections(func(module string, rowCount, columnCount int64) []Tensor {
		return []Tensor{
			New(module+".weight", tensorcodec.F8E4M3, rowCount, columnCount),
			New(module+".weight_scale_inv", tensorcodec.F32, countBlocks(rowCount), countBlocks(columnCount)),
		}
	})
	return c.withConfigValue("quantization_config", newBlockFP8Config())
}

// ModelOptNVFP4 returns the model with random NVFP4 projections, declared as
// MIXED_PRECISION. All share one global scale, as fused linears must.
func (c Checkpoint) ModelOptNVFP4() Checkpoint {
	layers := map[string]any{}
	c.Tensors = c.replaceProjections(func(module string, rowCount, columnCount int64) []Tensor {
		layers[module] = map[string]any{"quant_algo": "NVFP4", "group_size": 16}
		return []Tensor{
			New(module+".weight", tensorcodec.U8, rowCount, columnCount/2),
			New(module+".weight_scale", tensorcodec.F8E4M3, rowCount, columnCount/16),
			{Name: module + ".weight_scale_2", DType: tensorcodec.F32, Values: NormalDistribution{Mean: 4e-5}},
			New(module+".input_scale", tensorcodec.F32),
		}
	})
	return c.withConfigValue("quantization_config", map[string]any{
		"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION",
		"ignore": []string{"lm_head", "*mlp.gate"}, "quantized_layers": layers,
	})
}

func (c Checkpoint) replaceProjections(encode func(module string, rowCount, columnCount int64) []Tensor) []Tensor {
	var tensors []Tensor
	for _, tensor := range c.Tensors {
		module, isWeight := strings.CutSuffix(tensor.Name, ".weight")
		if isWeight && strings.Contains(module, "_proj") && !strings.HasSuffix(module, "eh_proj") {
			tensors = append(tensors, encode(module, tensor.Shape[0], tensor.Shape[1])...)
		} else {
			tensors = append(tensors, tensor)
		}
	}
	return tensors
}

func (c Checkpoint) withConfigValue(key string, value any) Checkpoint {
	config := map[string]any{}
	maps.Copy(config, c.Config)
	config[key] = value
	c.Config = config
	return c
}

func newBlockFP8Config() map[string]any {
	return map[string]any{
		"quant_method": "fp8", "activation_scheme": "dynamic", "fmt": "e4m3", "weight_block_size": []int{128, 128},
	}
}

func countBlocks(length int64) int64 { return (length + 127) / 128 }
