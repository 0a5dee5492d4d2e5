package quant

import "math"

// Rounding to a narrow code is a table lookup. A key consists of a float32's leading
// bits and a sticky bit, which is set if any lower bit is. Every tie is exactly
// representable in the leading bits, so all numbers with the same key round to the
// same code.
const (
	keyShiftE4M3 = significandBits - 4
	keyShiftE2M1 = significandBits - 2
	keyShiftInt4 = significandBits - 3
)

// roundingMagic has an ulp of 1, so adding it rounds to the nearest integer, ties to even.
const roundingMagic = 0x1.8p23

// The code for each key and, for the search, that code's value.
var (
	codesE4M3   [1 << (33 - keyShiftE4M3)]byte
	codesE2M1   [1 << (33 - keyShiftE2M1)]byte
	codesInt4   [1 << (33 - keyShiftInt4)]byte
	roundedE2M1 [len(codesE2M1)]float32
)

func init() {
	for sign, direction := range [2]int{1, -1} {
		fillCodes(codesE4M3[:], keyShiftE4M3, byte(sign<<7), 1, 0x7e, e4m3ToFloat32)
		fillCodes(codesE2M1[:], keyShiftE2M1, byte(sign<<3), 1, 7, e2m1ToFloat32)
		fillCodes(codesInt4[:], keyShiftInt4, 8, direction, 7+sign, int4ToFloat32)
	}
	for key, code := range codesE2M1 {
		roundedE2M1[key] = e2m1ToFloat32(code)
	}
}

// fillCodes fills the keys of one sign. It starts at code, which encodes zero, and
// advances it by direction stepCount times. Each key gets the nearest code, with
// ties to even.
func fillCodes(codes []byte, keyShift uint, code byte, direction, stepCount int, toFloat32 func(byte) float32) {
	keysPerSign, key := uint32(len(codes)/2), uint32(0)
	if toFloat32(code+byte(direction)) < 0 {
		key = keysPerSign
	}
	last := key + keysPerSign
	for step := range stepCount + 1 {
		next, end := code+byte(direction), last
		if step < stepCount {
			end = getRoundingKey((toFloat32(code)+toFloat32(next))/2, keyShift) + uint32(next%2)
		}
		for ; key < end; key++ {
			codes[key] = code
		}
		code = next
	}
}

func getRoundingKey(value float32, shift uint) uint32 {
	bits := math.Float32bits(value)
	return bits>>shift + (bits+(1<<shift-1))>>shift
}

func roundE4M3(value float32) byte { return codesE4M3[getRoundingKey(value, keyShiftE4M3)] }

func roundE2M1(value float32) byte { return codesE2M1[getRoundingKey(value, keyShiftE2M1)] }

func roundInt4(value float32) byte { return codesInt4[getRoundingKey(value, keyShiftInt4)] }

func roundInt8(value float32) byte {
	const magicBits = 0x4b400000
	sum := int32(math.Float32bits(value + roundingMagic))
	return byte(min(max(sum, magicBits+math.MinInt8), magicBits+math.MaxInt8))
}
