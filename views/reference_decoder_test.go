package views

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"math"
	"strings"

	"github.com/x448/float16"

	"qfs/tensorcodec"
)

// This reference decoder processes one element at a time and shares no code with
// the decoders that it checks.

type matrix struct {
	rows, cols int
	values     []float32
}

func (m matrix) transpose() matrix {
	result := matrix{m.cols, m.rows, make([]float32, len(m.values))}
	for i, value := range m.values {
		result.values[i%m.cols*m.rows+i/m.cols] = value
	}
	return result
}

func (m matrix) sliceRows(firstRow, rows int) matrix {
	return matrix{rows, m.cols, m.values[firstRow*m.cols:][:rows*m.cols]}
}

func decodeMinifloat(code byte, exponentBits, mantissaBits int) float32 {
	mantissa := float64(int(code) & (1<<mantissaBits - 1))
	exponent := int(code) >> mantissaBits & (1<<exponentBits - 1)
	if exponent > 0 {
		mantissa += float64(int(1) << mantissaBits)
	}
	value := math.Ldexp(mantissa, max(exponent, 1)-(1<<(exponentBits-1)-1)-mantissaBits)
	if code>>(exponentBits+mantissaBits)&1 == 1 {
		value = -value
	}
	return float32(value)
}

// getValue decodes element i as a float, an int8 or an E8M0 exponent.
func (t rawTensor) getValue(i int) float32 {
	switch t.DType {
	case tensorcodec.F32:
		return math.Float32frombits(binary.LittleEndian.Uint32(t.data[4*i:]))
	case tensorcodec.BF16:
		return math.Float32frombits(uint32(binary.LittleEndian.Uint16(t.data[2*i:])) << 16)
	case tensorcodec.F16:
		return float16.Frombits(binary.LittleEndian.Uint16(t.data[2*i:])).Float32()
	case tensorcodec.F8E4M3:
		return decodeMinifloat(t.data[i], 4, 3)
	case tensorcodec.F8E5M2:
		return decodeMinifloat(t.data[i], 5, 2)
	case tensorcodec.I8:
		return float32(int8(t.data[i]))
	}
	return float32(math.Ldexp(1, int(t.data[i])-127))
}

func (t rawTensor) getNibble(i int) byte { return t.data[i/2] >> (i % 2 * 4) & 15 }

func (tensors rawTensors) findBySuffix(prefix string, suffixes ...string) (rawTensor, bool) {
	for _, suffix := range suffixes {
		if t, ok := tensors[prefix+suffix]; ok {
			return t, true
		}
	}
	return rawTensor{}, false
}

// decode dequantizes codes into a matrix, flattening the leading dimensions into rows.
// The block length is inferred from the scale shape: 128, 256 or a divisor of the dimension.
func (tensors rawTensors) decode(codes rawTensor, prefix string, fp4InI8 bool) matrix {
	cols := int(codes.Shape[len(codes.Shape)-1])
	if len(codes.Shape) == 4 {
		cols *= int(codes.Shape[2])
	}
	rows, code := int(codes.Elements())/cols, codes.getValue
	switch {
	case codes.DType == tensorcodec.I32:
		cols, code = 8*cols, func(i int) float32 { return float32(codes.getNibble(i)) - 8 }
	case codes.DType == tensorcodec.U8, codes.DType == tensorcodec.I8 && fp4InI8:
		cols, code = 2*cols, func(i int) float32 { return decodeMinifloat(codes.getNibble(i), 2, 1) }
	}
	getScale := func(int, int) float32 { return 1 }
	if scales, ok := tensors.findBySuffix(prefix, ".weight_scale_inv", ".weight_scale", ".qscale_weight", ".scale", "_scales", "_scale_inv"); ok {
		blockColumnCount := 1
		if len(scales.Shape) > 1 {
			blockColumnCount = int(scales.Shape[max(1, min(len(scales.Shape)-1, 2))])
		}
		blockRowCount := int(scales.Elements()) / blockColumnCount
		inferBlockLength := func(length, blockCount int) int {
			for _, block := range []int{128, 256} {
				if codes.DType != tensorcodec.I32 && (length+block-1)/block == blockCount {
					return block
				}
			}
			return length / blockCount
		}
		height, width := inferBlockLength(rows, blockRowCount), inferBlockLength(cols, blockColumnCount)
		getScale = func(row, col int) float32 { return scales.getValue(row/height*blockColumnCount + col/width) }
	}
	divisor, hasDivisor := tensors[prefix+".weight_global_scale"]
	multiplier, hasMultiplier := tensors[prefix+".weight_scale_2"]
	getZeroPoint := func(int, int) float32 { return 0 }
	if zeroPoints, ok := tensors[prefix+".weight_zero_point"]; ok {
		groupCount := int(zeroPoints.Shape[1])
		getZeroPoint = func(row, col int) float32 {
			return float32(zeroPoints.getNibble(8*(row/8*groupCount+col/(cols/groupCount))+row%8)) - 8
		}
	}
	m := matrix{rows, cols, make([]float32, rows*cols)}
	for i := range m.values {
		scale := getScale(i/cols, i%cols)
		if hasDivisor {
			scale /= divisor.getValue(0)
		} else if hasMultiplier {
			scale *= multiplier.getValue(0)
		}
		m.values[i] = (code(i) - getZeroPoint(i/cols, i%cols)) * scale
	}
	return m
}

// decodeWeights decodes every 2-D weight and every expert, as [outputs, inputs].
func decodeWeights(tree fs.FS) map[string]matrix {
	tensors, weights := readTensors(tree), map[string]matrix{}
	modelType := readConfigValue(tree, "model_type").Str
	for name, codes := range tensors {
		module := strings.TrimSuffix(strings.TrimSuffix(name, ".weight_packed"), ".weight")
		stack := strings.TrimSuffix(name, "_blocks")
		if module != name && len(codes.Shape) == 2 {
			weights[module] = tensors.decode(codes, module, readConfigValue(tree, "expert_dtype").Str == "fp4")
		}
		if len(codes.Shape) < 3 || !strings.HasSuffix(stack, "_proj") {
			continue
		}
		stackMatrix, expertCount := tensors.decode(codes, stack, false), int(codes.Shape[0])
		experts, projection, _ := strings.Cut(stack, "experts.")
		for expert := range expertCount {
			m := stackMatrix.sliceRows(expert*stackMatrix.rows/expertCount, stackMatrix.rows/expertCount)
			if stack == name && (modelType == "llama4" || modelType == "gpt_oss" || modelType == "qwen3_vl_moe") {
				m = m.transpose()
			}
			prefix := fmt.Sprintf("%sexperts.%d.", experts, expert)
			if projection == "down_proj" || modelType == "gpt_oss" {
				weights[prefix+projection] = m
			} else {
				weights[prefix+"gate_proj"], weights[prefix+"up_proj"] = m.sliceRows(0, m.rows/2), m.sliceRows(m.rows/2, m.rows/2)
			}
		}
	}
	return weights
}

func computeRelativeError(a, b matrix) float64 {
	if a.rows != b.rows || a.cols != b.cols {
		return math.Inf(1)
	}
	var difference, norm float64
	for i, value := range a.values {
		delta := float64(b.values[i]) - float64(value)
		difference, norm = difference+delta*delta, norm+float64(value)*float64(value)
	}
	return math.Sqrt(difference / norm)
}
