package quant

import "math"

func transposeBatches(columns, values []float32, blockWidth int, mask uint32) {
	for block := range len(values) / blockWidth {
		lane := block % searchLaneCount
		laneColumns := columns[(block-lane)*blockWidth+lane:]
		for column, value := range values[block*blockWidth:][:blockWidth] {
			laneColumns[column*searchLaneCount] = maskBits(value, mask)
		}
	}
}

// evaluateE2M1 is both search kernels; importance is nil for the unweighted one. The
// float32() conversions prevent fused multiply-add, which would select different scales.
func evaluateE2M1(minErrors, best, candidates, scales, columns, importance []float32, blockWidth int) {
	for firstBlock := 0; firstBlock < len(minErrors); firstBlock += searchLaneCount {
		var inverses, sums searchLanes
		batchScales := searchLanes(scales[firstBlock:])
		for i, scale := range batchScales {
			inverses[i] = 1 / scale
		}
		clampMax(inverses[:], math.MaxFloat32)
		for column := range blockWidth {
			start := firstBlock*blockWidth + column*searchLaneCount
			for i, weight := range (*searchLanes)(columns[start:]) {
				residual := weight - float32(roundedE2M1[getRoundingKey(weight*inverses[i], keyShiftE2M1)]*batchScales[i])
				squaredError := float32(residual * residual)
				if importance != nil {
					squaredError = float32(squaredError * importance[start+i])
				}
				sums[i] += squaredError
			}
		}
		for i, sum := range sums {
			if sum < minErrors[firstBlock+i] {
				minErrors[firstBlock+i], best[firstBlock+i] = sum, candidates[firstBlock+i]
			}
		}
	}
}
