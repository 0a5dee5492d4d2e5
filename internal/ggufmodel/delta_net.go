package ggufmodel

import (
	"math"

	"qfs/internal/checkpoint"
	"qfs/internal/transform"
)

// deltaNet is the linear attention of Qwen3-Next and Qwen3.5.
type deltaNet struct {
	keyHeadCount, valueHeadCount, headSize, kernelSize int
	// keySize and valueSize cover all heads.
	keySize, valueSize int
}

var negateExponential = mapValues(func(value float32) float32 { return -float32(math.Exp(float64(value))) })

func readDeltaNet(b *builder) deltaNet {
	d := deltaNet{
		keyHeadCount: b.getInt("linear_num_key_heads"), valueHeadCount: b.getInt("linear_num_value_heads"),
		headSize: b.getInt("linear_key_head_dim"), kernelSize: b.getInt("linear_conv_kernel_dim"),
	}
	d.keySize, d.valueSize = d.keyHeadCount*d.headSize, d.valueHeadCount*d.headSize
	if b.getInt("linear_value_head_dim") != d.headSize {
		b.reject("linear_value_head_dim", "llama.cpp needs the value of linear_key_head_dim, %d", d.headSize)
	}
	if d.valueHeadCount%d.keyHeadCount != 0 {
		b.reject("linear_num_value_heads", "expected a multiple of linear_num_key_heads, %d", d.keyHeadCount)
	}
	b.set("ssm.conv_kernel", d.kernelSize)
	b.set("ssm.state_size", d.headSize)
	b.set("ssm.group_count", d.keyHeadCount)
	b.set("ssm.time_step_rank", d.valueHeadCount)
	b.set("ssm.inner_size", d.valueSize)
	return d
}

// addSeparate adds Qwen3.5's tensors. transformers groups the value heads by key head,
// and llama.cpp cycles through the key heads.
func (d deltaNet) addSeparate(layer scope) {
	groupSize := d.valueHeadCount / d.keyHeadCount
	// reorder permutes heads of rowsPerHead rows that start at firstRow.
	reorder := func(firstRow, rowsPerHead int) transformFunc {
		getSourceRow := transform.SwapAxes(d.keyHeadCount, groupSize, rowsPerHead)
		return permuteRows(func(row int) int {
			if row < firstRow {
				return row
			}
			return firstRow + getSourceRow(row-firstRow)
		})
	}
	s := layer.enter("linear_attn")
	s.addWeight("attn_qkv", "in_proj_qkv", 2*d.keySize+d.valueSize, s.hiddenSize, reorder(2*d.keySize, d.headSize))
	s.addWeight("attn_gate", "in_proj_z", d.valueSize, s.hiddenSize, reorder(0, d.headSize))
	s.addWeight("ssm_alpha", "in_proj_a", d.valueHeadCount, s.hiddenSize, reorder(0, 1))
	s.addWeight("ssm_beta", "in_proj_b", d.valueHeadCount, s.hiddenSize, reorder(0, 1))
	s.addWeight("ssm_out", "out_proj", s.hiddenSize, d.valueSize, func(m checkpoint.Matrix) checkpoint.Matrix {
		return transform.PermuteColumns(m, d.headSize, transform.SwapAxes(d.keyHeadCount, groupSize, 1))
	})
	d.addState(s, reorder(0, 1), reorder(2*d.keySize*d.kernelSize, d.headSize*d.kernelSize))
}

// addFused adds Qwen3-Next's tensors, where in_proj_qkvz has q, k, v and z for each key head.
func (d deltaNet) addFused(layer scope) {
	s := layer.enter("linear_attn")
	groupRowCount := d.valueSize / d.keyHeadCount
	qkvz := s.takeModule("in_proj_qkvz", 2*d.keySize+2*d.valueSize, s.hiddenSize)
	selectPart := func(firstRow, length int) Part {
		return qkvz.apply(selectRanges(firstRow, length, 2*d.headSize+2*groupRowCount, d.keyHeadCount))
	}
	s.add("attn_qkv.weight", []int{s.hiddenSize, 2*d.keySize + d.valueSize},
		selectPart(0, d.headSize), selectPart(d.headSize, d.headSize), selectPart(2*d.headSize, groupRowCount))
	s.add("attn_gate.weight", []int{s.hiddenSize, d.valueSize}, selectPart(2*d.headSize+groupRowCount, groupRowCount))
	s.addWeight("ssm_ba", "in_proj_ba", 2*d.valueHeadCount, s.hiddenSize)
	s.addWeight("ssm_out", "out_proj", s.hiddenSize, d.valueSize)
	keepOrder := func(m checkpoint.Matrix) checkpoint.Matrix { return m }
	d.addState(s, keepOrder, keepOrder)
}

// addState adds the tensors other than projections.
func (d deltaNet) addState(s scope, reorderHeads, reorderKernels transformFunc) {
	channelCount := 2*d.keySize + d.valueSize
	kernels := s.takeTensor("conv1d.weight", channelCount, 1, d.kernelSize)
	s.add("ssm_conv1d.weight", []int{d.kernelSize, channelCount}, kernels.apply(reorderKernels)).IsF32 = true
	s.addVector("ssm_a", "A_log", d.valueHeadCount, reorderHeads, negateExponential)
	s.addVector("ssm_dt.bias", "dt_bias", d.valueHeadCount, reorderHeads)
	// Unlike the family's other norms, this one does not add 1 to its weight.
	s.addVector("ssm_norm.weight", "norm.weight", d.headSize)
}
