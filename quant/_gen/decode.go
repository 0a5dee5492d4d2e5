package main

import (
	"math"

	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/reg"
)

// A codeLoader emits a load of one vector of codes as float32.
type codeLoader func(codes memory) vector

func (s *instructionSet) emitDecoders() {
	s.emitDecoder("F32", 32, s.newDirectLoader(asm.VMOVUPS))
	s.emitDecoder("F16", 16, s.newDirectLoader(asm.VCVTPH2PS))
	s.emitDecoder("BF16", 16, s.newBF16Loader)
	s.emitDecoder("E5M2", 8, s.newE5M2Loader)
	s.emitDecoder("E4M3FNUZ", 8, func() codeLoader { return s.newFNUZLoader(3, 8) })
	s.emitDecoder("E5M2FNUZ", 8, func() codeLoader { return s.newFNUZLoader(2, 16) })
	s.emitDecoder("E8M0", 8, s.newE8M0Loader)
	s.emitDecoder("Int8", 8, s.newInt8Loader)
	s.emitDecoder("E2M1", 4, s.newE2M1Loader)
	s.emitDecoder("Int4", 4, s.newInt4Loader)
	s.emitDecodeE4M3()
	s.emitApplyZeroPoints()
}

// emitDecoder generates a decode kernel. newLoader emits the loads of its constants.
func (s *instructionSet) emitDecoder(elem string, bits int, newLoader func() codeLoader) {
	s.beginKernel("decode["+elem+"]", "decode"+elem, codecSignature)
	load := newLoader()
	s.emitCodecLoop(bits, func(b batch, scale func(int) vector) {
		for i := range 4 {
			asm.VMOVUPS(s.apply(asm.VMULPS, load(b.getCodeAddress(i)), scale(i)), b.getValueAddress(i))
		}
	})
}

func (s *instructionSet) newDirectLoader(instruction any) func() codeLoader {
	return func() codeLoader {
		return func(codes memory) vector { return s.apply(instruction, codes) }
	}
}

func (s *instructionSet) newBF16Loader() codeLoader {
	if s.isAVX512() {
		return func(codes memory) vector { return s.apply(asm.VPSLLD, s.apply(asm.VPMOVZXWD, codes), imm(16)) }
	}
	// The broadcast is only a load, so one shuffle replaces the extension and the shift.
	order := s.loadTable("bf16Order", func(lane int) uint32 { return 0x01008080 + 0x02020000*uint32(lane) })
	return func(codes memory) vector { return s.apply(asm.VPSHUFB, s.apply(asm.VBROADCASTI128, codes), order) }
}

func (s *instructionSet) newInt8Loader() codeLoader {
	return func(codes memory) vector { return s.apply(asm.VCVTDQ2PS, s.apply(asm.VPMOVSXBD, codes)) }
}

// newE5M2Loader reads the codes as the upper bytes of F16 values.
func (s *instructionSet) newE5M2Loader() codeLoader {
	return func(codes memory) vector {
		words := applyInto(newRegister(s.getVectorBytes()/2), asm.VPMOVZXBW, codes)
		return s.apply(asm.VCVTPH2PS, applyInto(words, asm.VPSLLW, words, imm(8)))
	}
}

// emitDecodeE4M3 shifts the codes' fields into F16 values scaled by 1/256, two
// vectors at a time, so that VCVTPH2PS handles subnormals.
func (s *instructionSet) emitDecodeE4M3() {
	s.beginKernel("decode[E4M3]", "decodeE4M3", codecSignature)
	fieldMask, lastBit, topExponent := s.splat(0xbf80bf80), s.splat(0x00800080), s.splat(0x40004000)
	rescale := s.splatFloat(256)
	s.emitCodecLoop(8, func(b batch, scale func(int) vector) {
		for i := 0; i < 4; i += 2 {
			words := s.apply(asm.VANDPS, s.apply(asm.VPSLLW, s.apply(asm.VPMOVSXBW, b.getCodeAddress(i)), imm(7)), fieldMask)
			// Only NaN, all ones, carries into the exponent's top bit and stays NaN.
			words = s.apply(asm.VORPS, words, s.apply(asm.VANDPS, s.apply(asm.VPADDW, words, lastBit), topExponent))
			for half, halves := range s.splitHalves(words) {
				values := s.apply(asm.VMULPS, s.apply(asm.VCVTPH2PS, halves), rescale)
				asm.VMOVUPS(s.apply(asm.VMULPS, values, scale(i+half)), b.getValueAddress(i+half))
			}
		}
	})
}

func (s *instructionSet) splitHalves(v vector) [2]value {
	if s.isAVX512() {
		return [2]value{v.AsY(), applyInto(asm.YMM(), asm.VEXTRACTF64X4, v, imm(1))}
	}
	return [2]value{v.AsX(), applyInto(asm.XMM(), asm.VEXTRACTF128, v, imm(1))}
}

// newFNUZLoader shifts the fields into a float32 and corrects the bias with a
// multiplication. The bit pattern of negative zero encodes NaN.
func (s *instructionSet) newFNUZLoader(fractionBits, bias int) codeLoader {
	fieldMask, rebias := s.splat(signBit|0x7f<<(significandBits-fractionBits)), s.splat(uint32(254-bias)<<significandBits)
	nanCode, nan := s.splatFloat(-128), s.splat(nanBits)
	return func(codes memory) vector {
		code := s.apply(asm.VPMOVSXBD, codes)
		unscaled := s.apply(asm.VANDPS, s.apply(asm.VPSLLD, code, imm(significandBits-fractionBits)), fieldMask)
		return s.blend(s.apply(asm.VCVTDQ2PS, code), equal, nanCode, nan, s.apply(asm.VMULPS, unscaled, rebias))
	}
}

func (s *instructionSet) newE8M0Loader() codeLoader {
	minValue, infinity, nan := s.splat(1<<(significandBits-1)), s.splat(exponentMask), s.splat(nanBits)
	return func(codes memory) vector {
		power := s.apply(asm.VPMAXSD, s.apply(asm.VPSLLD, s.apply(asm.VPMOVZXBD, codes), imm(significandBits)), minValue)
		return s.blend(power, equal, infinity, nan, power)
	}
}

// newNibbleLoader returns a loader that puts a code in the low four bits of each
// lane. The upper bits are undefined.
func (s *instructionSet) newNibbleLoader() codeLoader {
	if s.isAVX512() {
		return func(codes memory) vector {
			pairs := s.apply(asm.VPMOVZXBQ, codes)
			return s.apply(asm.VORPS, pairs, s.apply(asm.VPSLLQ, pairs, imm(28)))
		}
	}
	shifts := s.loadTable("nibbleShifts", func(lane int) uint32 { return uint32(4 * lane) })
	return func(codes memory) vector { return s.apply(asm.VPSRLVD, s.apply(asm.VPBROADCASTD, codes), shifts) }
}

func (s *instructionSet) newE2M1Loader() codeLoader {
	magnitudes, read := [8]float32{0, .5, 1, 1.5, 2, 3, 4, 6}, s.newNibbleLoader()
	if s.isAVX512() {
		table := s.loadTable("valuesE2M1", func(code int) uint32 {
			return math.Float32bits(magnitudes[code&7]) | uint32(code&8)<<28
		})
		return func(codes memory) vector { return s.apply(asm.VPERMPS, read(codes), table) }
	}
	// An 8-lane table contains only magnitudes. XOR with the code shifted to the top
	// bits sets the sign, and the table entries cancel the other three bits.
	table := s.loadTable("valuesE2M1", func(code int) uint32 { return math.Float32bits(magnitudes[code]) ^ uint32(code)<<28 })
	return func(codes memory) vector {
		code := read(codes)
		return s.apply(asm.VXORPS, s.apply(asm.VPERMPS, code, table), s.apply(asm.VPSLLD, code, imm(28)))
	}
}

func (s *instructionSet) newInt4Loader() codeLoader {
	read := s.newNibbleLoader()
	if s.isAVX512() {
		table := s.loadTable("valuesInt4", func(code int) uint32 { return math.Float32bits(float32(code - 8)) })
		return func(codes memory) vector { return s.apply(asm.VPERMPS, read(codes), table) }
	}
	nibbleMask, bias := s.splat(15), s.splat(8)
	return func(codes memory) vector {
		return s.apply(asm.VCVTDQ2PS, s.apply(asm.VPSUBD, s.apply(asm.VANDPS, read(codes), nibbleMask), bias))
	}
}

func (s *instructionSet) emitApplyZeroPoints() {
	s.beginKernel("applyZeroPoints", "applyZeroPoints", "func(values, zeroPoints, scales []float32, shift uint)")
	b, zeroPoints, scales := batch{set: s, shift: loadIntParam("shift"), values: loadSliceBase("values")}, loadSliceBase("zeroPoints"), loadSliceBase("scales")
	emitForLoop("batch", loadSliceLength("values"), 4*s.lanes, func(index reg.Register) {
		b.index = index
		zeroPoint, scale := b.newRunLoader(zeroPoints), b.newRunLoader(scales)
		for i := range 4 {
			centered := s.apply(asm.VSUBPS, s.apply(asm.VMOVUPS, b.getValueAddress(i)), zeroPoint(i))
			asm.VMOVUPS(s.apply(asm.VMULPS, centered, scale(i)), b.getValueAddress(i))
		}
	})
	emitReturn()
}
