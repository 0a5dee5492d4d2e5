package main

import (
	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func (s *instructionSet) emitScaleKernels() {
	s.emitUpdateMaxAbs()
	binary := func(instruction any) func(v, operand vector) vector {
		return func(v, operand vector) vector { return s.apply(instruction, v, operand) }
	}
	s.emitElementwise("multiply", "float32", binary(asm.VMULPS))
	s.emitElementwise("divide", "float32", binary(asm.VDIVPS))
	// These three take the operand first, so VMAXPS and VMINPS propagate a NaN value.
	s.emitElementwise("reverseDivide", "float32", func(v, dividend vector) vector { return s.apply(asm.VDIVPS, dividend, v) })
	s.emitElementwise("clampMin", "float32", func(v, lowerBound vector) vector { return s.apply(asm.VMAXPS, lowerBound, v) })
	s.emitElementwise("clampMax", "float32", func(v, upperBound vector) vector { return s.apply(asm.VMINPS, upperBound, v) })
	s.emitElementwise("replaceZero", "float32", func(v, replacement vector) vector {
		return s.blend(v, equal, s.splat(0), replacement, v)
	})
	s.emitElementwise("keepExponent", "int32", func(v, carry vector) vector {
		return s.apply(asm.VANDPS, s.apply(asm.VPADDD, v, carry), s.splat(exponentMask))
	})
	s.emitOffsetE4M3()
}

// emitElementwise generates a kernel that combines each value with one operand, in
// place.
func (s *instructionSet) emitElementwise(name, operandType string, combine func(v, operand vector) vector) {
	s.beginKernel(name, name, "func(values []float32, operand "+operandType+")")
	scalar := asm.XMM()
	if operandType == "float32" {
		asm.VMOVSS(getParamAddress("operand"), scalar)
	} else {
		asm.VMOVD(asm.Load(asm.Param("operand"), asm.GP32()), scalar)
	}
	values, broadcast := loadSliceBase("values"), s.apply(asm.VBROADCASTSS, scalar)
	emitForLoop("vector", loadSliceLength("values"), 2*s.lanes, func(index reg.Register) {
		for i := range 2 {
			address := values.Idx(index, 4).Offset(i * s.getVectorBytes())
			asm.VMOVUPS(combine(s.apply(asm.VMOVUPS, address), broadcast), address)
		}
	})
	emitReturn()
}

func getParamAddress(name string) memory {
	basic, err := asm.Param(name).Resolve()
	if err != nil {
		panic(err)
	}
	return basic.Addr
}

func (s *instructionSet) emitOffsetE4M3() {
	s.beginKernel("offsetE4M3", "offsetE4M3", "func(dst, src []byte, offset int)")
	offset := s.apply(asm.VPBROADCASTB, applyInto(asm.XMM(), asm.VMOVQ, loadIntParam("offset")))
	dst, src, minCode, maxCode := loadSliceBase("dst"), loadSliceBase("src"), s.splat(0x01010101), s.splat(0x7e7e7e7e)
	emitForLoop("vector", loadSliceLength("src"), s.getVectorBytes(), func(index reg.Register) {
		adjusted := s.apply(asm.VPADDSB, offset, src.Idx(index, 1))
		asm.VMOVUPS(s.apply(asm.VPMINSB, s.apply(asm.VPMAXSB, adjusted, minCode), maxCode), dst.Idx(index, 1))
	})
	emitReturn()
}

// emitUpdateMaxAbs compares magnitudes as integers, which orders NaN highest.
func (s *instructionSet) emitUpdateMaxAbs() {
	s.beginKernel("updateMaxAbs", "updateMaxAbs", "func(maxima, values []float32, shift uint)")
	maxima, values, runBytes, end := loadSliceBase("maxima"), loadSliceBase("values"), asm.GP64(), loadSliceLength("values")
	asm.MOVQ(operand.U32(4), runBytes)
	asm.SHLXQ(loadIntParam("shift"), runBytes, runBytes)
	asm.LEAQ(values.Idx(end, 4), end)
	absMask := s.splat(signBit - 1)
	// reduceMaxAbs returns the lane-wise maximum of count values. A tree reduction
	// avoids a long dependency chain.
	var reduceMaxAbs func(address memory, count int) vector
	reduceMaxAbs = func(address memory, count int) vector {
		if count == s.lanes {
			return s.apply(asm.VANDPS, absMask, address)
		}
		return s.apply(asm.VPMAXSD, reduceMaxAbs(address, count/2), reduceMaxAbs(address.Offset(2*count), count/2))
	}

	asm.Comment("Process four runs per iteration to share the reduction shuffles.")
	threeRunBytes, lastStart := asm.GP64(), copyRegister(end)
	asm.LEAQ(memory{Base: runBytes}.Idx(runBytes, 2), threeRunBytes)
	asm.SUBQ(threeRunBytes, lastStart)
	asm.SUBQ(runBytes, lastStart)
	asm.INCQ(lastStart)
	emitWhileLoop("fourRuns", values.Base, lastStart, func() {
		starts := [4]memory{values, values.Idx(runBytes, 1), values.Idx(runBytes, 2), values.Idx(threeRunBytes, 1)}
		runEnd := asm.GP64()
		asm.LEAQ(starts[1], runEnd)
		var runs [4]vector
		for i, start := range starts {
			runs[i] = reduceMaxAbs(start, minRunLength)
		}
		advancePointer(values, 4*minRunLength)
		emitWhileLoop("fourParts", values.Base, runEnd, func() {
			for i, start := range starts {
				applyInto(runs[i], asm.VPMAXSD, runs[i], reduceMaxAbs(start, minRunLength))
			}
			advancePointer(values, 4*minRunLength)
		})
		runMaxima := s.reduceFour(asm.VPMAXSD, runs)
		asm.VMOVUPS(applyInto(runMaxima, asm.VPMAXSD, runMaxima, maxima), maxima)
		asm.ADDQ(threeRunBytes, values.Base)
		advancePointer(maxima, 16)
	})

	asm.Comment("The number of 16-value runs is a multiple of 4, so any remaining run is a multiple of 32 values.")
	emitWhileLoop("oneRun", values.Base, end, func() {
		runEnd, run := asm.GP64(), s.apply(asm.VBROADCASTSS, maxima)
		asm.LEAQ(values.Idx(runBytes, 1), runEnd)
		asm.CMPQ(runEnd, end)
		asm.CMOVQGT(end, runEnd)
		emitWhileLoop("onePart", values.Base, runEnd, func() {
			applyInto(run, asm.VPMAXSD, run, reduceMaxAbs(values, 2*minRunLength))
			advancePointer(values, 8*minRunLength)
		})
		asm.VMOVSS(s.reduce(asm.VPMAXSD, run, 4), maxima)
		advancePointer(maxima, 4)
	})
	emitReturn()
}
