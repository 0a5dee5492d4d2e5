package main

import (
	"fmt"
	"math"

	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

type (
	vector = reg.VecVirtual
	value  = operand.Op
	memory = operand.Mem
)

// The fields of a float32.
const (
	signBit         = 1 << 31
	exponentMask    = 0x7f800000
	significandBits = 23
	nanBits         = 0x7fc00000
)

// Predicates of VCMPPS.
const (
	equal     = operand.U8(0)
	less      = operand.U8(1)
	unordered = operand.U8(3)
	notLess   = operand.U8(5)
)

// instructionSet abstracts the differences between AVX2 and AVX-512.
type instructionSet struct {
	name           string
	lanes          int // float32 values in a vector
	dispatchTable  []string
	definedSymbols map[string]bool // data symbols
}

func (s *instructionSet) isAVX512() bool { return s.lanes == 16 }

func (s *instructionSet) getVectorBytes() int { return 4 * s.lanes }

func (s *instructionSet) newVector() vector { return newRegister(s.getVectorBytes()) }

func newRegister(bytes int) vector {
	switch bytes {
	case 64:
		return asm.ZMM()
	case 32:
		return asm.YMM()
	default:
		return asm.XMM()
	}
}

// emit calls an avo instruction of any arity.
func emit(instruction any, operands ...value) {
	switch call := instruction.(type) {
	case func(...value):
		call(operands...)
	case func(value, value):
		call(operands[0], operands[1])
	case func(value, value, value):
		call(operands[0], operands[1], operands[2])
	case func(value, value, value, value):
		call(operands[0], operands[1], operands[2], operands[3])
	default:
		panic(fmt.Sprintf("unsupported instruction type %T", instruction))
	}
}

// apply emits instruction with a new vector as its destination. Operands are in
// expression order, the reverse of Go assembly: apply(VSUBPS, a, b) is a - b.
func (s *instructionSet) apply(instruction any, operands ...value) vector {
	return applyInto(s.newVector(), instruction, operands...)
}

// applyInto is apply with an explicit destination.
func applyInto(result vector, instruction any, operands ...value) vector {
	reversed := []value{result}
	for _, next := range operands {
		reversed = append([]value{next}, reversed...)
	}
	emit(instruction, reversed...)
	return result
}

func imm(n int) value { return operand.U8(n) }

// defineData returns read-only memory that contains words.
func (s *instructionSet) defineData(name string, words ...uint32) memory {
	if !s.definedSymbols[name] {
		s.definedSymbols[name] = true
		asm.GLOBL(name, asm.RODATA|asm.NOPTR)
		for i, word := range words {
			asm.DATA(4*i, operand.U32(word))
		}
	}
	return operand.NewDataAddr(operand.NewStaticSymbol(name), 0)
}

// splat returns a vector with bits in every lane.
func (s *instructionSet) splat(bits uint32) vector {
	return s.apply(asm.VBROADCASTSS, s.defineData(fmt.Sprintf("bits%08x", bits), bits))
}

func (s *instructionSet) splatFloat(number float32) vector { return s.splat(math.Float32bits(number)) }

// loadTable returns a vector with getValue(lane) in each lane.
func (s *instructionSet) loadTable(name string, getValue func(lane int) uint32) vector {
	words := make([]uint32, s.lanes)
	for lane := range words {
		words[lane] = getValue(lane)
	}
	return s.apply(asm.VMOVUPS, s.defineData(name, words...))
}

// blend returns ifTrue in the lanes where a and b satisfy predicate, and ifFalse in
// the others.
func (s *instructionSet) blend(a vector, predicate operand.U8, b value, ifTrue value, ifFalse vector) vector {
	if !s.isAVX512() {
		return s.apply(asm.VBLENDVPS, ifFalse, ifTrue, s.apply(asm.VCMPPS, a, b, predicate))
	}
	mask, result := asm.K(), s.newVector()
	asm.VCMPPS(predicate, b, a, mask)
	asm.VBLENDMPS(ifTrue, ifFalse, mask, result)
	return result
}

// compareLanes sets the zero flag unless a and b satisfy predicate in some lane.
func (s *instructionSet) compareLanes(a vector, predicate operand.U8, b value) {
	if s.isAVX512() {
		mask := asm.K()
		asm.VCMPPS(predicate, b, a, mask)
		asm.KORTESTW(mask, mask)
	} else {
		mask := s.apply(asm.VCMPPS, a, b, predicate)
		asm.VTESTPS(mask, mask)
	}
}

// reduceTo128 combines the 128-bit lanes of v.
func (s *instructionSet) reduceTo128(combine any, v vector) vector {
	if s.isAVX512() {
		v = applyInto(asm.YMM(), combine, v.AsY(), applyInto(asm.YMM(), asm.VEXTRACTF64X4, v, imm(1)))
	}
	return applyInto(asm.XMM(), combine, v.AsX(), applyInto(asm.XMM(), asm.VEXTRACTF128, v.AsY(), imm(1)))
}

// reduceFour returns 128 bits, of which lane i combines all lanes of vectors[i].
func (s *instructionSet) reduceFour(combine any, vectors [4]vector) vector {
	merge := func(low, high any, a, b vector) vector {
		return s.apply(combine, s.apply(low, a, b), s.apply(high, a, b))
	}
	return s.reduceTo128(combine, merge(asm.VPUNPCKLQDQ, asm.VPUNPCKHQDQ,
		merge(asm.VPUNPCKLDQ, asm.VPUNPCKHDQ, vectors[0], vectors[1]), merge(asm.VPUNPCKLDQ, asm.VPUNPCKHDQ, vectors[2], vectors[3])))
}

// reduce combines all lanes, of 4 or 8 bytes each, into the lowest.
func (s *instructionSet) reduce(combine any, v vector, laneBytes int) vector {
	v = s.reduceTo128(combine, v)
	for distance := 8; distance >= laneBytes; distance /= 2 {
		applyInto(v, combine, v, applyInto(asm.XMM(), asm.VPSRLDQ, v, imm(distance)))
	}
	return v
}
