package main

import (
	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/reg"
)

// emitApplyFactors generates one kernel, which both dispatch tables use.
func (s *instructionSet) emitApplyFactors() {
	if s.isAVX512() {
		return
	}
	s.beginKernel("applyFactors", "applyFactors", "func(values, columnFactors []float32, rowFactor float32)")
	values, columnFactors := loadSliceBase("values"), loadSliceBase("columnFactors")
	rowFactor := s.apply(asm.VBROADCASTSS, getParamAddress("rowFactor"))
	emitForLoop("vector", loadSliceLength("values"), 4*s.lanes, func(index reg.Register) {
		for i := range 4 {
			offset := i * s.getVectorBytes()
			address := values.Idx(index, 4).Offset(offset)
			product := s.apply(asm.VMULPS, s.apply(asm.VMOVUPS, address), columnFactors.Idx(index, 4).Offset(offset))
			asm.VMOVUPS(s.apply(asm.VMULPS, product, rowFactor), address)
		}
	})
	emitReturn()
}
