package compare

import (
	"encoding/binary"
	"math"

	"qfs/cache"
	"qfs/internal/checkpoint"
	"qfs/quant"
	"qfs/tensorcodec"
)

// This file compares the dtypes that float32 cannot represent. Such tensors are rare
// and small, so it uses scalar code.

// doubleDouble is the exact sum high + low, since a 64-bit integer does not fit in
// one float64.
type doubleDouble struct{ high, low float64 }

// isOpaqueDType reports whether dtype can be compared only with itself. A complex
// number counts as two values. Sub-byte floats, whose packing safetensors does not
// specify, are compared as bytes.
func isOpaqueDType(dtype tensorcodec.DType) bool { return dtype == tensorcodec.C64 || dtype.Bits() < 8 }

// getReadDType returns the dtype in which a tensor's bytes are read.
func getReadDType(dtype tensorcodec.DType) tensorcodec.DType {
	switch {
	case dtype == tensorcodec.C64:
		return tensorcodec.F32
	case dtype.Bits() < 8:
		return tensorcodec.U8
	}
	return dtype
}

func countValues(tensor *checkpoint.Tensor) int {
	return int(tensor.Size * 8 / int64(getReadDType(tensor.DType).Bits()))
}

func (p *pair) measureScalar(firstIndex, valueCount int) (quant.Difference, error) {
	var difference quant.Difference
	a, b := cache.NewBuffer(8*valueCount), cache.NewBuffer(8*valueCount)
	defer a.Release()
	defer b.Release()
	typeA, err := p.a.readValues(a.Bytes, firstIndex, valueCount)
	if err != nil {
		return difference, err
	}
	typeB, err := p.b.readValues(b.Bytes, firstIndex, valueCount)
	if err != nil {
		return difference, err
	}
	for i := range valueCount {
		x, y := decodeValue(typeA, a.Bytes, i), decodeValue(typeB, b.Bytes, i)
		difference.AddValues(x.high+x.low, y.high+y.low, (y.high-x.high)+(y.low-x.low))
	}
	return difference, nil
}

// readValues reads whole rows into dst and returns the dtype of the values in dst.
func (s *side) readValues(dst []byte, firstIndex, valueCount int) (tensorcodec.DType, error) {
	if s.matrix == nil {
		dtype := getReadDType(s.tensor.DType)
		width := dtype.Bits() / 8
		_, err := s.tensor.Shard.ReadAt(dst[:valueCount*width], s.tensor.Offset+int64(firstIndex*width))
		return dtype, err
	}
	_, columnCount := s.matrix.Shape()
	return tensorcodec.F32, s.matrix.ReadRows(firstIndex/columnCount, valueCount/columnCount, quant.F32, func(stored *quant.Band) error {
		return quant.Decode(dst[:4*valueCount], quant.F32, stored)
	})
}

// decodeValue loads 8 bytes, so data must have padding after the last value.
func decodeValue(dtype tensorcodec.DType, data []byte, index int) doubleDouble {
	const lowBits = 1<<32 - 1
	word, unusedBits := binary.LittleEndian.Uint64(data[index*dtype.Bits()/8:]), 64-dtype.Bits()
	switch dtype {
	case tensorcodec.F64:
		return doubleDouble{high: math.Float64frombits(word)}
	case tensorcodec.F32:
		return doubleDouble{high: float64(math.Float32frombits(uint32(word)))}
	case tensorcodec.I8, tensorcodec.I16, tensorcodec.I32, tensorcodec.I64:
		value := int64(word<<unusedBits) >> unusedBits
		return doubleDouble{float64(value - value%(lowBits+1)), float64(value % (lowBits + 1))}
	}
	value := word << unusedBits >> unusedBits
	return doubleDouble{float64(value &^ lowBits), float64(value & lowBits)}
}
