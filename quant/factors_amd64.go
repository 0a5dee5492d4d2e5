package quant

// applyFactorsWithFallback is in the AVX-512 table too.
func applyFactorsWithFallback(values, columnFactors []float32, rowFactor float32) {
	vectorizedCount := countVectorized(len(values), singleRunShift)
	applyFactorsAVX2(values[:vectorizedCount], columnFactors[:vectorizedCount], rowFactor)
	applyFactors(values[vectorizedCount:], columnFactors[vectorizedCount:], rowFactor)
}
