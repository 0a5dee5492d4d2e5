package quant

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"
)

// sliceRun returns the values from start to the end of its run.
func sliceRun(values []float32, start int, shift uint) []float32 {
	return values[start:min(start+1<<shift, len(values))]
}

func decodeF32(values []float32, codes []byte, scales []float32, shift uint) {
	for i := range values {
		values[i] = math.Float32frombits(binary.LittleEndian.Uint32(codes[4*i:4*i+4])) * scales[i>>(shift&63)]
	}
}

func decodeF16(values []float32, codes []byte, scales []float32, shift uint) {
	for i := range values {
		values[i] = float16.Frombits(binary.LittleEndian.Uint16(codes[2*i:2*i+2])).Float32() * scales[i>>(shift&63)]
	}
}

func decodeBF16(values []float32, codes []byte, scales []float32, shift uint) {
	for start := 0; start < len(values); start += 1 << shift {
		run, source, scale := sliceRun(values, start, shift), codes[2*start:], scales[start>>shift]
		for ; len(run) >= 4 && len(source) >= 8; run, source = run[4:], source[8:] {
			packed := binary.LittleEndian.Uint64(source)
			run[0] = math.Float32frombits(uint32(packed)<<16) * scale
			run[1] = math.Float32frombits(uint32(packed>>16)<<16) * scale
			run[2] = math.Float32frombits(uint32(packed>>32)<<16) * scale
			run[3] = math.Float32frombits(uint32(packed>>48)<<16) * scale
		}
		for i := range run {
			run[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(source[2*i:]))<<16) * scale
		}
	}
}

func newByteDecoder(toFloat32 func(byte) float32) codec {
	table := new([256]float32)
	for code := range table {
		table[code] = toFloat32(byte(code))
	}
	return func(values []float32, codes []byte, scales []float32, shift uint) {
		for start := 0; start < len(values); start += 1 << shift {
			run, scale := sliceRun(values, start, shift), scales[start>>shift]
			for i, code := range codes[start:][:len(run)] {
				run[i] = table[code] * scale
			}
		}
	}
}

func newNibbleDecoder(toFloat32 func(byte) float32) codec {
	table := new([16]float32)
	for code := range table {
		table[code] = toFloat32(byte(code))
	}
	return func(values []float32, codes []byte, scales []float32, shift uint) {
		last := len(values) - 1
		for i := 0; i < last; i += 2 {
			pair := codes[i>>1]
			values[i] = table[pair&15] * scales[i>>(shift&63)]
			values[i+1] = table[pair>>4] * scales[(i+1)>>(shift&63)]
		}
		if len(values)%2 == 1 {
			values[last] = table[codes[last/2]&15] * scales[last>>shift]
		}
	}
}

func applyZeroPoints(values, zeroPoints, scales []float32, shift uint) {
	for i, value := range values {
		values[i] = (value - zeroPoints[i>>(shift&63)]) * scales[i>>(shift&63)]
	}
}
