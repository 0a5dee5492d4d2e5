package quant

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"
)

func encodeF32(values []float32, codes []byte, _ []float32, _ uint) {
	for i, value := range values {
		bits := math.Float32bits(value)
		if isNaN(value) {
			bits = nanF32
		}
		binary.LittleEndian.PutUint32(codes[4*i:4*i+4], bits)
	}
}

func encodeF16(values []float32, codes []byte, _ []float32, _ uint) {
	for i, value := range values {
		code := float16.Fromfloat32(value).Bits()
		if isNaN(value) {
			code = nanF16
		}
		binary.LittleEndian.PutUint16(codes[2*i:2*i+2], code)
	}
}

func encodeBF16(values []float32, codes []byte, _ []float32, _ uint) {
	for i, value := range values {
		bits := math.Float32bits(value)
		code := uint16((bits + 0x7fff + bits>>16&1) >> 16)
		if isNaN(value) {
			code = nanBF16
		}
		binary.LittleEndian.PutUint16(codes[2*i:2*i+2], code)
	}
}

// encodeE8M0 requires powers of two. Zero encodes as the minimum, 2^-127.
func encodeE8M0(values []float32, codes []byte, _ []float32, _ uint) {
	for i, value := range values {
		codes[i] = byte(math.Float32bits(value) >> significandBits)
	}
}

func encodeE4M3(values []float32, codes []byte, scales []float32, shift uint) {
	codes = codes[:len(values)]
	for i, value := range values {
		// Divide: a reciprocal changes the last bit, and with it the code.
		codes[i] = roundE4M3(value / scales[i>>(shift&63)])
	}
}

func encodeInt8(values []float32, codes []byte, scales []float32, shift uint) {
	codes = codes[:len(values)]
	for i, value := range values {
		codes[i] = roundInt8(value / scales[i>>(shift&63)])
	}
}

// The three 4-bit encoders are separate functions so that their rounding is inlined,
// which doubles their speed. An odd count leaves the last high nibble zero.

func encodeE2M1(values []float32, codes []byte, scales []float32, shift uint) {
	last := len(values) - 1
	for i := 1; i < len(values); i += 2 {
		codes[i>>1] = roundE2M1(values[i-1]/scales[(i-1)>>(shift&63)]) | roundE2M1(values[i]/scales[i>>(shift&63)])<<4
	}
	if len(values)%2 == 1 {
		codes[last/2] = roundE2M1(values[last] / scales[last>>shift])
	}
}

func encodeE2M1Product(values []float32, codes []byte, scales []float32, shift uint) {
	last := len(values) - 1
	for i := 1; i < len(values); i += 2 {
		codes[i>>1] = roundE2M1(values[i-1]*scales[(i-1)>>(shift&63)]) | roundE2M1(values[i]*scales[i>>(shift&63)])<<4
	}
	if len(values)%2 == 1 {
		codes[last/2] = roundE2M1(values[last] * scales[last>>shift])
	}
}

func encodeInt4(values []float32, codes []byte, scales []float32, shift uint) {
	last := len(values) - 1
	for i := 1; i < len(values); i += 2 {
		codes[i>>1] = roundInt4(values[i-1]/scales[(i-1)>>(shift&63)]) | roundInt4(values[i]/scales[i>>(shift&63)])<<4
	}
	if len(values)%2 == 1 {
		codes[last/2] = roundInt4(values[last] / scales[last>>shift])
	}
}
