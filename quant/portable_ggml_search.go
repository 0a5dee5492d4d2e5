package quant

// As in portable_ggml.go, every product that is added is first converted to float32.

func findRanges(b *ggmlBatch) {
	for lane := range batchLaneCount {
		minimum, maximum, peak := b.columns[0][lane], b.columns[0][lane], float32(0)
		for i := range b.columns[:b.groupLength] {
			value := b.columns[i][lane]
			if value < minimum {
				minimum = value
			}
			if value > maximum {
				maximum = value
			}
			if getAbsBits(value) > getAbsBits(peak) {
				peak = value
			}
		}
		b.minima[lane], b.maxima[lane], b.peaks[lane] = minimum, maximum, peak
	}
}

func computeWeights(b *ggmlBatch, minWeight float32) {
	for lane := range batchLaneCount {
		var squareSum, weightSum, weightedValueSum float32
		for i := range b.columns[:b.groupLength] {
			squareSum += float32(b.columns[i][lane] * b.columns[i][lane])
		}
		inverseMeanSquare := divideIfAbove(float32(b.groupLength), squareSum, minDivisor)
		for i := range b.columns[:b.groupLength] {
			value := b.columns[i][lane]
			weight := float32(float32(value*value)*inverseMeanSquare) + minWeight
			b.weights[i][lane] = weight
			weightSum += weight
			weightedValueSum += float32(weight * value)
		}
		b.weightSums[lane], b.weightedValueSums[lane] = weightSum, weightedValueSum
	}
}

func sumWeights(b *ggmlBatch) {
	for lane := range batchLaneCount {
		var weightSum, weightedValueSum float32
		for i := range b.columns[:b.groupLength] {
			weightSum += b.weights[i][lane]
			weightedValueSum += float32(b.weights[i][lane] * b.columns[i][lane])
		}
		b.weightSums[lane], b.weightedValueSums[lane] = weightSum, weightedValueSum
	}
}

func fitScale(b *ggmlBatch, stretch float32) {
	for lane := range batchLaneCount {
		inverse := divideIfAbove(stretch, b.baseScales[lane], minDivisor)
		var codeSquareSum, productSum float32
		for i := range b.columns[:b.groupLength] {
			value := b.columns[i][lane]
			code := roundClamped(float32(value*inverse), b.minCode, b.maxCode)
			weightedCode := float32(code * b.weights[i][lane])
			codeSquareSum += float32(weightedCode * code)
			productSum += float32(weightedCode * value)
		}
		scale := productSum / codeSquareSum
		if gain := scale * productSum; gain > b.gains[lane] {
			b.scales[lane], b.gains[lane] = scale, gain
		}
	}
}

func fitGrid(b *ggmlBatch, stretch, phase float32) {
	centerCode := float32(b.maxCode * 0.5)
	for lane := range batchLaneCount {
		inverse := divideIfAbove(stretch, b.baseScales[lane], minDivisor)
		center := float32(b.baseScales[lane]*centerCode) + b.baseOrigins[lane]
		bias := centerCode + phase - float32(center*inverse)
		var codeSum, codeSquareSum, productSum float32
		for i := range b.columns[:b.groupLength] {
			value := b.columns[i][lane]
			code := roundClamped(float32(value*inverse)+bias, 0, b.maxCode)
			weightedCode := float32(code * b.weights[i][lane])
			codeSum += weightedCode
			codeSquareSum += float32(weightedCode * code)
			productSum += float32(weightedCode * value)
		}
		weightSum, valueSum := b.weightSums[lane], b.weightedValueSums[lane]
		diagonal := float32(weightSum * codeSquareSum)
		determinant := diagonal - float32(codeSum*codeSum)
		origin := (float32(codeSquareSum*valueSum) - float32(codeSum*productSum)) / determinant
		// The format cannot store a positive origin.
		if isValid := origin < 0 && float32(diagonal*minCodeVariance) < determinant; !isValid {
			origin = 0
		}
		scale := (productSum - float32(origin*codeSum)) / codeSquareSum
		if gain := float32(scale*productSum) + float32(origin*valueSum); scale > 0 && gain > b.gains[lane] {
			b.scales[lane], b.origins[lane], b.gains[lane] = scale, origin, gain
		}
	}
}

func proposeGrid(b *ggmlBatch, scaleOffset float32) {
	centerCode := float32(b.maxCode * 0.5)
	for lane := range batchLaneCount {
		scaleUnit, originUnit := b.scaleUnits[lane], b.originUnits[lane]
		scaleCode := roundClamped(divideIfAbove(b.scales[lane], scaleUnit, 0)+scaleOffset, 0, b.maxScaleCode)
		scale := float32(scaleCode * scaleUnit)
		// The origin compensates for the rounding of the scale at the center of the grid.
		idealOffset := float32((scale-b.scales[lane])*centerCode) - b.origins[lane]
		b.candidateOriginCodes[lane] = roundClamped(divideIfAbove(idealOffset, originUnit, 0), 0, b.maxScaleCode)
		b.candidateScaleCodes[lane], b.candidateInverses[lane] = scaleCode, divideIfAbove(1, scale, 0)
	}
}

func evaluateGrid(b *ggmlBatch) {
	for lane := range batchLaneCount {
		scaleCode, originCode, inverse := b.candidateScaleCodes[lane], b.candidateOriginCodes[lane], b.candidateInverses[lane]
		scale, offset := float32(scaleCode*b.scaleUnits[lane]), float32(originCode*b.originUnits[lane])
		var errorSum float32
		for i := range b.columns[:b.groupLength] {
			value := b.columns[i][lane] + offset
			residual := value - float32(roundClamped(float32(value*inverse), b.minCode, b.maxCode)*scale)
			errorSum += float32(float32(residual*residual) * b.weights[i][lane])
		}
		if errorSum < b.errors[lane] {
			b.scaleCodes[lane], b.originCodes[lane], b.errors[lane] = scaleCode, originCode, errorSum
		}
	}
}
