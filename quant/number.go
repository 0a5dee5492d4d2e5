package quant

import (
	"math"

	"github.com/x448/float16"
)

// The fields of a float32.
const (
	signBit         = 1 << 31
	absMask         = signBit - 1
	allBits         = signBit | absMask
	exponentMask    = 0x7f800000
	significandBits = 23
	exponentBias    = 127
)

// Casts canonicalize every NaN to one of these. The sign and payload of a NaN
// product vary by CPU, and the output must not.
const (
	nanF32  = 0x7fc00000
	nanF16  = 0x7e00
	nanBF16 = 0x7fc0
)

// The range limits of the formats.
const (
	maxE4M3 = 448
	minE4M3 = 0x1p-9
	maxE2M1 = 6
	minE8M0 = 0x1p-127
)

func getAbsBits(value float32) uint32 { return math.Float32bits(value) &^ signBit }

func isFinite(value float32) bool { return getAbsBits(value) < exponentMask }

func isNaN(value float32) bool { return getAbsBits(value) > exponentMask }

func getNaN() float32 { return math.Float32frombits(nanF32) }

// minifloatToFloat32 decodes a sign, an exponent and a fraction. It treats every
// code as finite.
func minifloatToFloat32(code byte, exponentBits, fractionBits, bias int) float32 {
	fraction := int(code) & (1<<fractionBits - 1)
	exponent := int(code) >> fractionBits & (1<<exponentBits - 1)
	if exponent > 0 {
		fraction |= 1 << fractionBits
	}
	value := float32(math.Ldexp(float64(fraction), max(exponent, 1)-bias-fractionBits))
	if code>>(exponentBits+fractionBits)&1 != 0 {
		return -value
	}
	return value
}

func e4m3ToFloat32(code byte) float32 {
	if code&0x7f == 0x7f {
		return getNaN()
	}
	return minifloatToFloat32(code, 4, 3, 7)
}

func e5m2ToFloat32(code byte) float32 { return float16.Frombits(uint16(code) << 8).Float32() }

func e4m3FNUZToFloat32(code byte) float32 {
	if code == 0x80 {
		return getNaN()
	}
	return minifloatToFloat32(code, 4, 3, 8)
}

func e5m2FNUZToFloat32(code byte) float32 {
	if code == 0x80 {
		return getNaN()
	}
	return minifloatToFloat32(code, 5, 2, 16)
}

func e8m0ToFloat32(code byte) float32 {
	if code == 0xff {
		return getNaN()
	}
	return float32(math.Ldexp(1, int(code)-exponentBias))
}

func e2m1ToFloat32(code byte) float32 { return minifloatToFloat32(code, 2, 1, 1) }

func int8ToFloat32(code byte) float32 { return float32(int8(code)) }

func int4ToFloat32(code byte) float32 { return float32(int(code) - 8) }
