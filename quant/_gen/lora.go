package main

import (
	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// These equal the constants of package quant.
const panelWidth, productRowCount = 16, 4

// emitAddProduct keeps the sums of one panel's rows in registers. It multiplies and adds
// separately, as the portable code does.
func (s *instructionSet) emitAddProduct() {
	if s.isAVX512() {
		// A panel is one 512-bit vector, so four sums could not hide the latency of an addition.
		s.dispatchTable = append(s.dispatchTable, "set.addProduct = addProductAVX2")
		return
	}
	s.beginKernel("addProduct", "addProduct", "func(values []float32, stride int, left, panels []float32, rank int)")
	values, panels, strideBytes, rank := loadSliceBase("values"), loadSliceBase("panels"), loadIntParam("stride"), loadIntParam("rank")
	asm.SHLQ(imm(2), strideBytes)
	panelsEnd := loadSliceLength("panels")
	asm.LEAQ(panels.Idx(panelsEnd, 4), panelsEnd)
	// Each row of left is indexed from its end, so that the increment sets the loop's flags.
	var leftEnds [productRowCount]memory
	rowStart := loadSliceBase("left")
	for row := range leftEnds {
		leftEnds[row] = memory{Base: asm.GP64()}
		asm.LEAQ(rowStart.Idx(rank, 4), leftEnds[row].Base)
		rowStart = leftEnds[row]
	}
	asm.NEGQ(rank)
	emitWhileLoop("panel", panels.Base, panelsEnd, func() {
		sums := s.emitPanelSums(leftEnds, panels, copyRegister(rank))
		rowValues := memory{Base: copyRegister(values.Base)}
		for _, rowSums := range sums {
			for i, sum := range rowSums {
				address := rowValues.Offset(i * s.getVectorBytes())
				asm.VMOVUPS(applyInto(sum, asm.VADDPS, sum, address), address)
			}
			asm.ADDQ(strideBytes, rowValues.Base)
		}
		advancePointer(values, 4*panelWidth)
	})
	emitReturn()
}

// emitPanelSums advances panel to the next one, and index from minus the rank to zero.
func (s *instructionSet) emitPanelSums(leftEnds [productRowCount]memory, panel memory, index reg.Register) (sums [productRowCount][]vector) {
	vectorCount := panelWidth / s.lanes
	for row := range sums {
		for range vectorCount {
			sum := s.newVector()
			sums[row] = append(sums[row], applyInto(sum, asm.VXORPS, sum, sum))
		}
	}
	asm.Label("term")
	right := make([]vector, vectorCount)
	for i := range right {
		right[i] = s.apply(asm.VMOVUPS, panel.Offset(i*s.getVectorBytes()))
	}
	for row, rowSums := range sums {
		factor := s.apply(asm.VBROADCASTSS, leftEnds[row].Idx(index, 4))
		for i, sum := range rowSums {
			applyInto(sum, asm.VADDPS, sum, s.apply(asm.VMULPS, factor, right[i]))
		}
	}
	advancePointer(panel, 4*panelWidth)
	asm.INCQ(index)
	asm.JNZ(operand.LabelRef("term"))
	return sums
}
