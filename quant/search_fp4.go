package quant

import "math"

// The candidates of the FP4 searches. The default scale is first, so ties select it.
var (
	twoLevelCodeOffsets           = []int{0, -1, 1, 4, 5}
	twoLevelImportanceCodeOffsets = []int{0, -1, 1, 4, 5, 3, 6}
	microscaleFactors             = []float32{1, 0.5, 2}
)

// searchTwoLevel replaces the default scales, in blocks and in q.encodedScales, with
// the nearby E4M3 values that minimize the error.
func (q *quantizer) searchTwoLevel(blocks, values []float32) {
	k, s, offsets := q.kernels, &q.search, twoLevelCodeOffsets
	if q.hasImportance {
		offsets = twoLevelImportanceCodeOffsets
	}
	columns, minErrors := q.prepareFP4Search(values)
	candidates, scales, codes := s.candidates.getSlice(len(blocks)), s.scales.getSlice(len(blocks)), s.codes.getSlice(len(blocks))
	for _, offset := range offsets {
		k.offsetE4M3(codes, q.encodedScales[:len(blocks)], offset)
		k.decode[E4M3](candidates, codes, unitScale, singleRunShift)
		copy(scales, candidates)
		k.divide(scales, q.band.GlobalScale)
		q.evaluateFP4(minErrors, blocks, candidates, scales, columns)
	}
	q.storeScales(blocks)
}

// searchMicroscale is searchTwoLevel for powers of two.
func (q *quantizer) searchMicroscale(blocks, values []float32) {
	columns, minErrors := q.prepareFP4Search(values)
	defaults, scales := q.search.candidates.getSlice(len(blocks)), q.search.scales.getSlice(len(blocks))
	copy(defaults, blocks)
	for _, factor := range microscaleFactors {
		copy(scales, defaults)
		q.kernels.multiply(scales, factor)
		q.kernels.clampMin(scales, minE8M0)
		q.evaluateFP4(minErrors, blocks, scales, scales, columns)
	}
	q.storeScales(blocks)
}

func (q *quantizer) prepareFP4Search(values []float32) (columns, minErrors []float32) {
	values = q.padBlocks(values)
	blockCount := len(values) / q.runs.blockWidth
	columns, minErrors = q.search.columns.getSlice(len(values)), q.search.minErrors.getZeroedSlice(blockCount)
	q.kernels.transposeBatches(columns, values, q.runs.blockWidth, absMask)
	q.kernels.clampMin(minErrors, float32(math.Inf(1)))
	return columns, minErrors[:blockCount]
}

func (q *quantizer) evaluateFP4(minErrors, best, candidates, scales, columns []float32) {
	if q.hasImportance {
		q.kernels.evaluateWeightedE2M1(minErrors, best, candidates, scales, columns, q.search.importance[:len(columns)], q.runs.blockWidth)
	} else {
		q.kernels.evaluateE2M1(minErrors, best, candidates, scales, columns, nil, q.runs.blockWidth)
	}
}
