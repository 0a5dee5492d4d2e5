package synth

import (
	"encoding/binary"
	"math/rand/v2"
	"strings"

	"qfs/tensorcodec"
)

const qweightGroupSize = 128

// AWQ returns the model with random 4-bit projections in AutoAWQ's GEMM layout.
func (c Checkpoint) AWQ() Checkpoint {
	c.Tensors = c.replaceProjections(func(module string, rowCount, columnCount int64) []Tensor {
		return append(newGroupTensors(module, rowCount, columnCount), New(module+".qweight", tensorcodec.I32, columnCount, rowCount/8))
	})
	return c.withConfigValue("quantization_config", map[string]any{
		"quant_method": "awq", "version": "gemm", "bits": 4, "group_size": qweightGroupSize, "zero_point": true,
	})
}

// GPTQ returns the model with random 4-bit projections in AutoGPTQ's layout. With
// hasActivationOrder, the inputs are assigned to groups in random order.
func (c Checkpoint) GPTQ(hasActivationOrder bool) Checkpoint {
	random := rand.New(rand.NewPCG(c.Seed, 0))
	c.Tensors = c.replaceProjections(func(module string, rowCount, columnCount int64) []Tensor {
		groupIndex := New(module+".g_idx", tensorcodec.I32, columnCount)
		for input, position := range random.Perm(int(columnCount)) {
			if !hasActivationOrder {
				position = input
			}
			groupIndex.Data = binary.LittleEndian.AppendUint32(groupIndex.Data, uint32(position/qweightGroupSize))
		}
		return append(newGroupTensors(module, rowCount, columnCount), New(module+".qweight", tensorcodec.I32, columnCount/8, rowCount), groupIndex)
	})
	return c.withConfigValue("quantization_config", map[string]any{
		"quant_method": "gptq", "bits": 4, "group_size": qweightGroupSize, "sym": false, "desc_act": hasActivationOrder,
	})
}

func newGroupTensors(module string, rowCount, columnCount int64) []Tensor {
	groupCount := (columnCount + qweightGroupSize - 1) / qweightGroupSize
	scales := New(module+".scales", tensorcodec.F16, groupCount, rowCount)
	scales.Values = newScaleDistribution(weightDeviation / 6)
	return []Tensor{New(module+".qzeros", tensorcodec.I32, groupCount, rowCount/8), scales}
}

// hasPackedWords reports whether any bits are valid in the tensor.
func (t Tensor) hasPackedWords() bool {
	return strings.HasSuffix(t.Name, ".qweight") || strings.HasSuffix(t.Name, ".qzeros")
}
