package main

import (
	"log"

	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// laneKernel emits a kernel that processes a ggmlBatch, one vector of lanes at a time.
type laneKernel struct {
	*instructionSet
	batch gotypes.Component
	// laneOffset is the byte offset of the current vector within a laneArray.
	laneOffset reg.Register
	// displacement is added to laneOffset for the second vector of a pair.
	displacement int
	arrayBytes   int
}

// beginLaneKernel starts a function whose parameters are the batch and extraParams.
func (s *instructionSet) beginLaneKernel(name, extraParams string) *laneKernel {
	s.beginKernel(name, name, "func(batch *ggmlBatch, "+extraParams+")")
	batch := asm.Dereference(asm.Param("batch"))
	arrayBytes := resolveAddress(batch.Field("columns").Index(1).Index(0)).Disp - resolveAddress(batch.Field("columns").Index(0).Index(0)).Disp
	return &laneKernel{instructionSet: s, batch: batch, arrayBytes: arrayBytes}
}

func resolveAddress(component gotypes.Component) memory {
	basic, err := component.Resolve()
	if err != nil {
		log.Fatal(err)
	}
	return basic.Addr
}

// getAddress returns the current lanes of a laneArray field.
func (k *laneKernel) getAddress(field string) memory {
	return resolveAddress(k.batch.Field(field).Index(0)).Idx(k.laneOffset, 1).Offset(k.displacement)
}

func (k *laneKernel) loadField(field string) vector { return k.apply(asm.VMOVUPS, k.getAddress(field)) }

func (k *laneKernel) storeField(field string, v vector) { asm.VMOVUPS(v, k.getAddress(field)) }

// storeIfLess stores v in the lanes where a < b.
func (k *laneKernel) storeIfLess(field string, v, a, b vector) {
	k.storeField(field, k.blend(a, less, b, v, k.loadField(field)))
}

func (k *laneKernel) splatField(field string) vector {
	return k.apply(asm.VBROADCASTSS, resolveAddress(k.batch.Field(field)))
}

// emitLaneLoop emits the kernel's main loop and its return.
func (k *laneKernel) emitLaneLoop(body func()) { k.emitStridedLaneLoop(1, body) }

func (k *laneKernel) emitStridedLaneLoop(vectorCount int, body func()) {
	end := asm.GP64()
	asm.MOVQ(operand.U32(k.arrayBytes), end)
	emitForLoop("lanes", end, vectorCount*k.getVectorBytes(), func(laneOffset reg.Register) {
		k.laneOffset = laneOffset
		body()
	})
	emitReturn()
}

// emitPairLoop is emitLaneLoop for two vectors per iteration, whose dependency chains overlap.
func (k *laneKernel) emitPairLoop(body func(pair [2]*laneKernel)) {
	k.emitStridedLaneLoop(2, func() {
		second := *k
		second.displacement = k.getVectorBytes()
		body([2]*laneKernel{k, &second})
	})
}

// emitPairColumnLoop is emitColumnLoop for both vectors of a pair.
func (k *laneKernel) emitPairColumnLoop(label string, body func(index int, column, weight memory)) {
	k.emitColumnLoop(label, func(column, weight memory) {
		for index := range 2 {
			body(index, column.Offset(index*k.getVectorBytes()), weight.Offset(index*k.getVectorBytes()))
		}
	})
}

// emitColumnLoop runs body for each value of the current groups.
func (k *laneKernel) emitColumnLoop(label string, body func(column, weight memory)) {
	offset, end := copyRegister(k.laneOffset), asm.GP64()
	asm.IMUL3Q(operand.U32(k.arrayBytes), resolveAddress(k.batch.Field("groupLength")), end)
	getColumn := func(field string) memory {
		return resolveAddress(k.batch.Field(field).Index(0).Index(0)).Idx(offset, 1).Offset(k.displacement)
	}
	emitWhileLoop(label, offset, end, func() {
		body(getColumn("columns"), getColumn("weights"))
		asm.ADDQ(operand.U32(k.arrayBytes), offset)
	})
}

func (s *instructionSet) add(a vector, b value) vector      { return s.apply(asm.VADDPS, a, b) }
func (s *instructionSet) subtract(a vector, b value) vector { return s.apply(asm.VSUBPS, a, b) }
func (s *instructionSet) multiply(a vector, b value) vector { return s.apply(asm.VMULPS, a, b) }
func (s *instructionSet) divide(a vector, b value) vector   { return s.apply(asm.VDIVPS, a, b) }

func (s *instructionSet) computeAbs(v value) vector {
	return s.apply(asm.VANDPS, s.splat(signBit-1), v)
}

func accumulate(sum, term vector) { applyInto(sum, asm.VADDPS, sum, term) }
