package main

import (
	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/reg"
)

// emitCompareFinite assumes finite input. A non-finite value makes its sum
// non-finite.
func (s *instructionSet) emitCompareFinite() {
	s.beginKernel("compareFinite", "compareFinite",
		"func(a, b []float32) (sumSqA, sumSqB, sumSqDiff, dot float64, maxAbsDiff float32, flushed uint32)")
	left, right := loadSliceBase("a"), loadSliceBase("b")
	absMask, maxAbsDiff, flushed := s.splat(signBit-1), s.splat(0), s.splat(0)
	// Each half of a vector has separate accumulators, which also hides FMA latency.
	var totals [2][4]vector
	for i := range 8 {
		totals[i/4][i%4] = s.splat(0)
	}
	emitForLoop("vector", loadSliceLength("a"), s.lanes, func(index reg.Register) {
		for half, total := range totals {
			a := s.apply(asm.VCVTPS2PD, left.Idx(index, 4).Offset(half*s.getVectorBytes()/2))
			b := s.apply(asm.VCVTPS2PD, right.Idx(index, 4).Offset(half*s.getVectorBytes()/2))
			difference := s.apply(asm.VSUBPD, a, b)
			for i, factors := range [4][2]vector{{a, a}, {b, b}, {difference, difference}, {a, b}} {
				applyInto(total[i], asm.VFMADD231PD, factors[0], factors[1])
			}
		}
		a, b := s.apply(asm.VMOVUPS, left.Idx(index, 4)), s.apply(asm.VMOVUPS, right.Idx(index, 4))
		applyInto(maxAbsDiff, asm.VPMAXSD, maxAbsDiff, s.apply(asm.VANDPS, s.apply(asm.VSUBPS, a, b), absMask))
		// Negating a magnitude sets the top bit unless it is zero.
		zero := s.splat(0)
		testNonZero := func(v vector) vector { return s.apply(asm.VPSUBD, zero, s.apply(asm.VANDPS, v, absMask)) }
		applyInto(flushed, asm.VPADDD, flushed, s.apply(asm.VPSRLD, s.apply(asm.VANDNPS, testNonZero(b), testNonZero(a)), imm(31)))
	})
	var results []vector
	for i := range 4 {
		results = append(results, s.reduce(asm.VADDPD, s.apply(asm.VADDPD, totals[0][i], totals[1][i]), 8))
	}
	results = append(results, s.reduce(asm.VPMAXSD, maxAbsDiff, 4))
	flushedCount := asm.GP32()
	asm.VMOVD(s.reduce(asm.VPADDD, flushed, 4), flushedCount)
	asm.VZEROUPPER()
	for i, result := range results {
		asm.Store(result, asm.ReturnIndex(i))
	}
	asm.Store(flushedCount, asm.Return("flushed"))
	asm.RET()
}
