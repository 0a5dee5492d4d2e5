package main

import (
	"fmt"

	asm "github.com/mmcloughlin/avo/build"
)

func (s *instructionSet) emitEncoders() {
	s.emitEncodeF32()
	s.emitEncodeF16()
	s.emitEncodeBF16()
	s.emitEncodeE8M0()
	s.emitEncodeMinifloat("encode[E4M3]", "encodeE4M3", e4m3, asm.VDIVPS)
	s.emitEncodeMinifloat("encode[E2M1]", "encodeE2M1", e2m1, asm.VDIVPS)
	s.emitEncodeMinifloat("encodeE2M1Product", "encodeE2M1Product", e2m1, asm.VMULPS)
	for _, bits := range []int{8, 4} {
		s.beginKernel(fmt.Sprintf("encode[Int%d]", bits), fmt.Sprintf("encodeInt%d", bits), codecSignature)
		s.emitIntegerLoop(bits, nil)
	}
}

// newCanonicalNaNLoader returns a loader that replaces every NaN with nanBits.
func (s *instructionSet) newCanonicalNaNLoader() func(values memory) vector {
	nan := s.splat(nanBits)
	return func(values memory) vector {
		v := s.apply(asm.VMOVUPS, values)
		return s.blend(v, unordered, v, nan, v)
	}
}

func (s *instructionSet) emitEncodeF32() {
	s.beginKernel("encode[F32]", "encodeF32", codecSignature)
	read := s.newCanonicalNaNLoader()
	s.emitCodecLoop(32, func(b batch, _ func(int) vector) {
		for i := range 4 {
			asm.VMOVUPS(read(b.getValueAddress(i)), b.getCodeAddress(i))
		}
	})
}

func (s *instructionSet) emitEncodeF16() {
	s.beginKernel("encode[F16]", "encodeF16", codecSignature)
	read := s.newCanonicalNaNLoader()
	s.emitCodecLoop(16, func(b batch, _ func(int) vector) {
		for i := range 4 {
			asm.VCVTPS2PH(imm(0), read(b.getValueAddress(i)), b.getCodeAddress(i))
		}
	})
}

// emitEncodeBF16 rounds with integer arithmetic: VCVTNEPS2BF16 would flush
// subnormals.
func (s *instructionSet) emitEncodeBF16() {
	s.beginKernel("encode[BF16]", "encodeBF16", codecSignature)
	read, one, roundingBias, order := s.newCanonicalNaNLoader(), s.splat(1), s.splat(0x7fff), s.loadPackPermutation(2)
	round := func(values memory) vector {
		bits := read(values)
		odd := s.apply(asm.VANDPS, s.apply(asm.VPSRLD, bits, imm(16)), one)
		return s.apply(asm.VPSRLD, s.apply(asm.VPADDD, s.apply(asm.VPADDD, bits, roundingBias), odd), imm(16))
	}
	s.emitCodecLoop(16, func(b batch, _ func(int) vector) {
		for i := 0; i < 4; i += 2 {
			words := s.apply(asm.VPACKUSDW, round(b.getValueAddress(i)), round(b.getValueAddress(i+1)))
			asm.VMOVUPS(s.apply(asm.VPERMD, order, words), b.getCodeAddress(i))
		}
	})
}

func (s *instructionSet) emitEncodeE8M0() {
	s.beginKernel("encode[E8M0]", "encodeE8M0", codecSignature)
	lowByte, store := s.splat(0xff), s.newPackedStore(8)
	s.emitCodecLoop(8, func(b batch, _ func(int) vector) {
		exponent := func(i int) vector {
			return s.apply(asm.VANDPS, s.apply(asm.VPSRLD, s.apply(asm.VMOVUPS, b.getValueAddress(i)), imm(significandBits)), lowByte)
		}
		low := s.apply(asm.VPACKUSDW, exponent(0), exponent(1))
		store(s.apply(asm.VPACKUSWB, low, s.apply(asm.VPACKUSDW, exponent(2), exponent(3))), b.getCodeAddress(0))
	})
}

func (s *instructionSet) emitEncodeAsymmetric() {
	s.beginKernel("encodeAsymmetric", "encodeAsymmetric", "func(values []float32, codes []byte, scales, zeroPoints []float32, shift uint)")
	zeroPoints := loadSliceBase("zeroPoints")
	s.emitIntegerLoop(4, &zeroPoints)
}

// emitIntegerLoop emits the body of an integer encoder. zeroPoints may be nil.
func (s *instructionSet) emitIntegerLoop(bits int, zeroPoints *memory) {
	// VCVTPS2DQ converts any overflow to the minimum integer, so only the upper bound
	// needs a clamp.
	upperBound, store := s.splatFloat(float32(int(1)<<(bits-1)-1)), s.newPackedStore(bits)
	var lowerBound, bias vector
	if bits == 4 {
		lowerBound, bias = s.splat(0xf8f8f8f8), s.splat(0x08080808)
	}
	s.emitCodecLoop(bits, func(b batch, scale func(int) vector) {
		var zeroPoint func(int) vector
		if zeroPoints != nil {
			zeroPoint = b.newRunLoader(*zeroPoints)
		}
		round := func(i int) vector {
			scaled := s.apply(asm.VDIVPS, s.apply(asm.VMOVUPS, b.getValueAddress(i)), scale(i))
			if zeroPoint != nil {
				scaled = s.add(scaled, zeroPoint(i))
			}
			return s.apply(asm.VCVTPS2DQ, s.apply(asm.VMINPS, scaled, upperBound))
		}
		low := s.apply(asm.VPACKSSDW, round(0), round(1))
		codes := s.apply(asm.VPACKSSWB, low, s.apply(asm.VPACKSSDW, round(2), round(3)))
		if bits == 4 {
			codes = s.apply(asm.VPADDB, s.apply(asm.VPMAXSB, codes, lowerBound), bias)
		}
		store(codes, b.getCodeAddress(0))
	})
}

// loadPackPermutation returns the permutation that restores element order after
// packing sourceCount vectors. Pack instructions interleave their sources every 128
// bits.
func (s *instructionSet) loadPackPermutation(sourceCount int) vector {
	return s.loadTable(fmt.Sprintf("packOrder%d", sourceCount), func(lane int) uint32 {
		perSource, perSourcePer128 := s.lanes/sourceCount, 4/sourceCount
		source, indexInSource := lane/perSource, lane%perSource
		return uint32(indexInSource/perSourcePer128*4 + source*perSourcePer128 + indexInSource%perSourcePer128)
	})
}

// newPackedStore returns a function that stores four vectors that were packed to one
// code per byte.
func (s *instructionSet) newPackedStore(bits int) func(packed vector, codes memory) {
	order := s.loadPackPermutation(4)
	if bits == 8 {
		return func(packed vector, codes memory) { asm.VMOVUPS(s.apply(asm.VPERMD, order, packed), codes) }
	}
	nibbleMultipliers := s.splat(0x10011001)
	return func(packed vector, codes memory) {
		pairs := s.apply(asm.VPMADDUBSW, s.apply(asm.VPERMD, order, packed), nibbleMultipliers)
		if s.isAVX512() {
			asm.VPMOVWB(pairs, codes)
			return
		}
		halves := s.splitHalves(pairs)
		asm.VMOVUPS(applyInto(asm.XMM(), asm.VPACKUSWB, halves[0], halves[1]), codes)
	}
}
