package format

import (
	"fmt"
	"slices"

	"qfs/quant"
	"qfs/tensorcodec"
)

// MaxRowLength is the most weights per row of a matrix that is converted.
const MaxRowLength = 1 << 18

// Encoding is one way in which a checkpoint stores a weight.
type Encoding struct {
	// Format has a Scale only if the config fixes it. In a config, the code E4M3
	// means any 8-bit float.
	quant.Format
	// Packed integer codes are stored in 32-bit words, offset by half their range.
	Packed bool
	// Asymmetric codes need zero points.
	Asymmetric bool
	// HasActivationOrder means that a group index assigns the columns to groups.
	HasActivationOrder bool
	// Packing is set for AWQ and GPTQ. Their codes of 2 and 3 bits are read as Int4.
	Packing Packing
	// Targets are the modules that compressed-tensors assigns this encoding.
	Targets *ModuleList
}

var (
	perTensor = quant.Block{}
	perRow    = quant.Block{Rows: 1}
)

// Describe returns a format's name for messages, such as "E4M3 128x128".
func Describe(format quant.Format) string {
	if format.Scale == quant.None && format.Code.Bits() >= 16 {
		return format.Code.String()
	}
	return format.Code.String() + " " + describeBlock(format.Block)
}

func (e Encoding) describe() string {
	if e.Packing.Bits > 0 {
		return fmt.Sprintf("INT%d %s", e.Packing.Bits, describeBlock(e.Block))
	}
	return Describe(e.Format)
}

func describeBlock(block quant.Block) string {
	switch block {
	case perTensor:
		return "per tensor"
	case perRow:
		return "per row"
	}
	return fmt.Sprintf("%dx%d", block.Rows, block.Cols)
}

var elemsByDType = [...]quant.Elem{
	tensorcodec.F32: quant.F32, tensorcodec.F16: quant.F16, tensorcodec.BF16: quant.BF16,
	tensorcodec.F8E4M3: quant.E4M3, tensorcodec.F8E5M2: quant.E5M2, tensorcodec.F8E8M0: quant.E8M0,
	tensorcodec.F8E4M3FNUZ: quant.E4M3FNUZ, tensorcodec.F8E5M2FNUZ: quant.E5M2FNUZ,
	tensorcodec.U64: quant.None,
}

// ToFloatElem returns the element type of a float dtype of 8 to 32 bits, or quant.None.
func ToFloatElem(dtype tensorcodec.DType) quant.Elem { return elemsByDType[dtype] }

func toDType(elem quant.Elem) tensorcodec.DType {
	return tensorcodec.DType(slices.Index(elemsByDType[:], elem))
}

// IsWideFloat reports whether dtype is F16, BF16 or F32.
func IsWideFloat(dtype tensorcodec.DType) bool { return ToFloatElem(dtype).Bits() >= 16 }

// getScaleShape returns the shape of a tensor of the given rank with one scale per block.
func getScaleShape(blockRowCount, blockColumnCount, rank int) []int64 {
	switch rank {
	case 0:
		return []int64{}
	case 1:
		return []int64{int64(blockRowCount) * int64(blockColumnCount)}
	case 4:
		return []int64{int64(blockRowCount), 1, int64(blockColumnCount), 1}
	}
	return []int64{int64(blockRowCount), int64(blockColumnCount)}
}
