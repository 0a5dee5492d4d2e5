package main

import (
	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// minRunLength is the minimum number of values that share a scale.
const minRunLength = 16

func loadIntParam(name string) reg.Register { return asm.Load(asm.Param(name), asm.GP64()) }

func loadSliceLength(name string) reg.Register { return asm.Load(asm.Param(name).Len(), asm.GP64()) }

func loadSliceBase(name string) memory {
	return memory{Base: asm.Load(asm.Param(name).Base(), asm.GP64())}
}

func copyRegister(src reg.Register) reg.Register {
	dst := asm.GP64()
	asm.MOVQ(src, dst)
	return dst
}

func advancePointer(pointer memory, bytes int) { asm.ADDQ(operand.U32(bytes), pointer.Base) }

// emitWhileLoop repeats body while index < end.
func emitWhileLoop(label string, index, end reg.Register, body func()) {
	asm.JMP(operand.LabelRef(label + "Test"))
	asm.Label(label)
	body()
	asm.Label(label + "Test")
	asm.CMPQ(index, end)
	asm.JLT(operand.LabelRef(label))
}

// emitForLoop runs body for index = 0, step, 2 x step... while index < end.
func emitForLoop(label string, end reg.Register, step int, body func(index reg.Register)) {
	index := asm.GP64()
	asm.XORQ(index, index)
	emitWhileLoop(label, index, end, func() {
		body(index)
		asm.ADDQ(operand.U32(step), index)
	})
}

func emitReturn() {
	asm.VZEROUPPER()
	asm.RET()
}

// batch is the four vectors that one iteration of a codec's loop processes.
type batch struct {
	set           *instructionSet
	index, shift  reg.Register
	values, codes memory
	codeBits      int
}

func (b batch) getValueAddress(i int) memory {
	return b.values.Idx(b.index, 4).Offset(i * b.set.getVectorBytes())
}

func (b batch) getCodeAddress(i int) memory { return b.codes.Offset(i * b.set.lanes * b.codeBits / 8) }

// newRunLoader returns a function that broadcasts the entry of array for the run of
// vector i. It must be called in ascending order of i.
func (b batch) newRunLoader(array memory) func(i int) vector {
	var entry vector
	return func(i int) vector {
		if offset := i * b.set.lanes; offset%minRunLength == 0 {
			run := asm.GP64()
			asm.LEAQ(memory{Base: b.index, Disp: offset}, run)
			asm.SHRXQ(b.shift, run, run)
			entry = b.set.apply(asm.VBROADCASTSS, array.Idx(run, 4))
		}
		return entry
	}
}

const codecSignature = "func(values []float32, codes []byte, scales []float32, shift uint)"

// emitCodecLoop emits a codec's main loop and its return.
func (s *instructionSet) emitCodecLoop(codeBits int, body func(b batch, scale func(i int) vector)) {
	b := batch{set: s, shift: loadIntParam("shift"), values: loadSliceBase("values"), codes: loadSliceBase("codes"), codeBits: codeBits}
	scales := loadSliceBase("scales")
	emitForLoop("batch", loadSliceLength("values"), 4*s.lanes, func(index reg.Register) {
		b.index = index
		body(b, b.newRunLoader(scales))
		advancePointer(b.codes, 4*s.lanes*codeBits/8)
	})
	emitReturn()
}
