package main

import (
	"fmt"
	"math"

	asm "github.com/mmcloughlin/avo/build"
)

// minifloat contains the rounding parameters of a small float format.
type minifloat struct {
	bits, fractionBits int
	minNormal, maxAbs  float32
}

var (
	e4m3 = minifloat{bits: 8, fractionBits: 3, minNormal: 0x1p-6, maxAbs: 448}
	e2m1 = minifloat{bits: 4, fractionBits: 1, minNormal: 1, maxAbs: 6}
)

// countDroppedBits returns the number of float32 significand bits that the format
// lacks.
func (f minifloat) countDroppedBits() int { return significandBits - f.fractionBits }

// newAbsClamp returns a function that computes min(|v|, maxAbs).
func (s *instructionSet) newAbsClamp(maxAbs float32) func(vector) vector {
	upperBound := s.splatFloat(maxAbs)
	if s.isAVX512() {
		const selectMinAbs, clearSign = 2, 8
		return func(v vector) vector { return s.apply(asm.VRANGEPS, v, upperBound, imm(selectMinAbs|clearSign)) }
	}
	absMask := s.splat(signBit - 1)
	return func(v vector) vector { return s.apply(asm.VPMINSD, s.apply(asm.VANDPS, v, absMask), upperBound) }
}

// newRounder returns a function that puts each number's unsigned code in the low
// half of its lane. It adds a power of two for which the sum's ulp equals the
// format's spacing, so the addition rounds to nearest even. The addend's low bits
// contain the base code of that binade.
func (s *instructionSet) newRounder(format minifloat) func(vector) vector {
	clamp, lowerBound := s.newAbsClamp(format.maxAbs), s.splatFloat(format.minNormal)
	minExponent, maxExponent := getExponent(format.minNormal), getExponent(format.maxAbs)
	addend := func(exponent int) uint32 {
		return uint32((exponent+format.countDroppedBits())<<significandBits + (exponent-minExponent)<<format.fractionBits)
	}
	var addends func(exponents vector) vector
	if maxExponent-minExponent < s.lanes {
		table := s.loadTable(fmt.Sprintf("addends%d", format.bits), func(lane int) uint32 {
			return addend(minExponent + (lane-minExponent)&(s.lanes-1))
		})
		addends = func(exponents vector) vector { return s.apply(asm.VPERMD, exponents, table) }
	} else {
		slope, intercept := s.splat(addend(1)-addend(0)), s.splat(addend(0))
		addends = func(exponents vector) vector {
			return s.apply(asm.VPADDD, s.apply(asm.VPMULLD, exponents, slope), intercept)
		}
	}
	return func(v vector) vector {
		clamped := clamp(v)
		return s.apply(asm.VADDPS, clamped, addends(s.apply(asm.VPSRLD, s.apply(asm.VPMAXSD, clamped, lowerBound), imm(significandBits))))
	}
}

func getExponent(number float32) int { return int(math.Float32bits(number) >> significandBits) }

// newLowWordPacker returns a function that packs the low 16 bits of two vectors'
// lanes, in the order of VPACKUSDW.
func (s *instructionSet) newLowWordPacker() func(a, b vector) vector {
	if !s.isAVX512() {
		low := s.splat(0xffff)
		return func(a, b vector) vector {
			return s.apply(asm.VPACKUSDW, s.apply(asm.VANDPS, a, low), s.apply(asm.VANDPS, b, low))
		}
	}
	order := s.loadTable("lowHalves", func(lane int) uint32 {
		word := uint32(lane/4*8 + lane%2*4 + lane/2%2*32)
		return word | (word+2)<<16
	})
	return func(a, b vector) vector { return applyInto(a, asm.VPERMT2W, order, b) }
}

func (s *instructionSet) emitEncodeMinifloat(field, name string, format minifloat, applyScale any) {
	s.beginKernel(field, name, codecSignature)
	round, pack, signs, store := s.newRounder(format), s.newLowWordPacker(), s.splat(0x80808080), s.newPackedStore(format.bits)
	s.emitCodecLoop(format.bits, func(b batch, scale func(int) vector) {
		var codeWords, signWords [2]vector
		for pair := range 2 {
			var scaled [2]vector
			for i := range scaled {
				scaled[i] = s.apply(applyScale, s.apply(asm.VMOVUPS, b.getValueAddress(2*pair+i)), scale(2*pair+i))
			}
			// Packing floats as saturating integers keeps their signs.
			signWords[pair] = s.apply(asm.VPACKSSDW, scaled[0], scaled[1])
			codeWords[pair] = pack(round(scaled[0]), round(scaled[1]))
		}
		sign := s.apply(asm.VANDPS, s.apply(asm.VPACKSSWB, signWords[0], signWords[1]), signs)
		if format.bits == 4 {
			sign = s.apply(asm.VPSRLW, sign, imm(4))
		}
		store(s.apply(asm.VORPS, s.apply(asm.VPACKUSWB, codeWords[0], codeWords[1]), sign), b.getCodeAddress(0))
	})
}
