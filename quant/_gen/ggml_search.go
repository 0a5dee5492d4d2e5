package main

import (
	"slices"

	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
)

const (
	minDivisor = 0x1p-60
	// roundToEven is the rounding mode of VROUNDPS and VRNDSCALEPS, without the inexact exception.
	roundToEven = 8
)

func (s *instructionSet) round(v vector) vector {
	if s.isAVX512() {
		return s.apply(asm.VRNDSCALEPS, v, imm(roundToEven))
	}
	return s.apply(asm.VROUNDPS, v, imm(roundToEven))
}

// newClampedRounder returns a function that clamps a value and rounds it to even.
func (s *instructionSet) newClampedRounder(lowerBound, upperBound vector) func(vector) vector {
	return func(v vector) vector {
		return s.round(s.apply(asm.VMINPS, s.apply(asm.VMAXPS, v, lowerBound), upperBound))
	}
}

// gridPass emits the parts of a pass that assigns codes to one vector of groups.
type gridPass struct {
	// sums are zeroed before the first visit.
	sums []vector
	// toCode maps a value to its unrounded code. It must be monotonic.
	toCode func(v vector) vector
	visit  func(column, weight memory, round func(vector) vector)
	finish func()
}

// emitGridPasses emits the kernel's main loop and its return. It omits the clamp where the
// minimum and maximum of every group round to codes from minCode to maxCode.
func (k *laneKernel) emitGridPasses(minCode, maxCode vector, beginPass func(k *laneKernel) gridPass) {
	k.emitPairLoop(func(pair [2]*laneKernel) {
		passes := [2]gridPass{beginPass(pair[0]), beginPass(pair[1])}
		centerCode, maxDistance := k.multiply(k.add(minCode, maxCode), k.splatFloat(0.5)), k.splat(0)
		for i, pass := range passes {
			for _, field := range []string{"minima", "maxima"} {
				// An integer comparison orders NaN highest.
				applyInto(maxDistance, asm.VPMAXSD, maxDistance, k.computeAbs(k.subtract(pass.toCode(pair[i].loadField(field)), centerCode)))
			}
		}
		k.compareLanes(maxDistance, notLess, k.add(k.subtract(maxCode, centerCode), k.splatFloat(0.5)))
		for _, sum := range slices.Concat(passes[0].sums, passes[1].sums) {
			asm.VBROADCASTSS(k.defineData("bits00000000", 0), sum)
		}
		asm.JEQ(operand.LabelRef("inRange"))
		k.emitPairColumnLoop("clamped", func(i int, column, weight memory) {
			passes[i].visit(column, weight, k.newClampedRounder(minCode, maxCode))
		})
		asm.JMP(operand.LabelRef("finish"))
		asm.Label("inRange")
		k.emitPairColumnLoop("unclamped", func(i int, column, weight memory) { passes[i].visit(column, weight, k.round) })
		asm.Label("finish")
		passes[0].finish()
		passes[1].finish()
	})
}

func (s *instructionSet) emitFitGrid() {
	k := s.beginLaneKernel("fitGrid", "stretch, phase float32")
	zero, maxCode := k.splat(0), k.splatField("maxCode")
	k.emitGridPasses(zero, maxCode, func(k *laneKernel) (pass gridPass) {
		baseScale, centerCode := k.loadField("baseScales"), k.multiply(maxCode, k.splatFloat(0.5))
		inverse := k.divideIfAbove(k.splatParam("stretch"), baseScale, k.splatFloat(minDivisor))
		center := k.add(k.multiply(baseScale, centerCode), k.getAddress("baseOrigins"))
		bias := k.subtract(k.add(centerCode, k.splatParam("phase")), k.multiply(center, inverse))
		codeSum, codeSquareSum, productSum := k.newVector(), k.newVector(), k.newVector()
		pass.sums = []vector{codeSum, codeSquareSum, productSum}
		pass.toCode = func(v vector) vector { return k.add(k.multiply(v, inverse), bias) }
		pass.visit = func(column, weight memory, round func(vector) vector) {
			v := k.apply(asm.VMOVUPS, column)
			code := round(pass.toCode(v))
			weightedCode := k.multiply(code, weight)
			accumulate(codeSum, weightedCode)
			accumulate(codeSquareSum, k.multiply(weightedCode, code))
			accumulate(productSum, k.multiply(weightedCode, v))
		}
		pass.finish = func() {
			valueSum, diagonal := k.loadField("weightedValueSums"), k.multiply(codeSquareSum, k.getAddress("weightSums"))
			determinant := k.subtract(diagonal, k.multiply(codeSum, codeSum))
			origin := k.divide(k.subtract(k.multiply(codeSquareSum, valueSum), k.multiply(codeSum, productSum)), determinant)
			// VMINPS returns its second operand if the first is NaN.
			origin = k.blend(k.multiply(diagonal, k.splatFloat(0x1p-16)), less, determinant, k.apply(asm.VMINPS, origin, zero), zero)
			scale := k.divide(k.subtract(productSum, k.multiply(origin, codeSum)), codeSquareSum)
			gain := k.blend(zero, less, scale, k.add(k.multiply(scale, productSum), k.multiply(origin, valueSum)), zero)
			maxGain := k.loadField("gains")
			k.storeIfLess("scales", scale, maxGain, gain)
			k.storeIfLess("origins", origin, maxGain, gain)
			k.storeIfLess("gains", gain, maxGain, gain)
		}
		return pass
	})
}

func (s *instructionSet) emitProposeGrid() {
	k := s.beginLaneKernel("proposeGrid", "scaleOffset float32")
	zero, scaleOffset, centerCode := k.splat(0), k.splatParam("scaleOffset"), k.multiply(k.splatField("maxCode"), k.splatFloat(0.5))
	roundScaleCode := k.newClampedRounder(zero, k.splatField("maxScaleCode"))
	k.emitLaneLoop(func() {
		fittedScale, scaleUnit, originUnit := k.loadField("scales"), k.loadField("scaleUnits"), k.loadField("originUnits")
		scaleCode := roundScaleCode(k.add(k.divideIfAbove(fittedScale, scaleUnit, zero), scaleOffset))
		scale := k.multiply(scaleCode, scaleUnit)
		idealOffset := k.subtract(k.multiply(k.subtract(scale, fittedScale), centerCode), k.getAddress("origins"))
		k.storeField("candidateScaleCodes", scaleCode)
		k.storeField("candidateOriginCodes", roundScaleCode(k.divideIfAbove(idealOffset, originUnit, zero)))
		k.storeField("candidateInverses", k.divideIfAbove(k.splatFloat(1), scale, zero))
	})
}

func (s *instructionSet) emitEvaluateGrid() {
	k := s.beginLaneKernel("evaluateGrid", "")
	k.emitGridPasses(k.splatField("minCode"), k.splatField("maxCode"), func(k *laneKernel) (pass gridPass) {
		scale := k.multiply(k.loadField("candidateScaleCodes"), k.getAddress("scaleUnits"))
		offset := k.multiply(k.loadField("candidateOriginCodes"), k.getAddress("originUnits"))
		inverse, errorSum := k.loadField("candidateInverses"), k.newVector()
		pass.sums = []vector{errorSum}
		pass.toCode = func(v vector) vector { return k.multiply(k.add(offset, v), inverse) }
		pass.visit = func(column, weight memory, round func(vector) vector) {
			v := k.add(offset, column)
			// The product is exact: it has at most 11 + 7 + 5 significant bits.
			residual := applyInto(v, asm.VFNMADD231PS, round(k.multiply(v, inverse)), scale)
			accumulate(errorSum, k.multiply(k.multiply(residual, residual), weight))
		}
		pass.finish = func() {
			minError := k.loadField("errors")
			k.storeIfLess("scaleCodes", k.loadField("candidateScaleCodes"), errorSum, minError)
			k.storeIfLess("originCodes", k.loadField("candidateOriginCodes"), errorSum, minError)
			k.storeIfLess("errors", errorSum, errorSum, minError)
		}
		return pass
	})
}
