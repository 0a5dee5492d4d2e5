package quant

// The candidates of the Int4 search: the number of code steps in a block's range. 15 is
// min-max rounding, and more steps clip.
var (
	int4StepCounts = []float32{14.75, 15.5, 16.25}
	// Measured importance varies more between columns, so a larger search pays off.
	int4ImportanceStepCounts = []float32{13.5, 14.5, 15, 15.5, 16, 16.75, 18, 20}
)

// searchInt4 replaces the maxima in blocks with the unrounded scales that minimize the
// weighted error, and stores their zero points in q.zeroPoints.
func (q *quantizer) searchInt4(blocks, values []float32) {
	k, s, width := q.kernels, &q.search, q.runs.blockWidth
	if s.int4 == nil {
		s.int4 = new(int4Batch)
	}
	batch, batchLength := s.int4, searchLaneCount*width
	batch.maxInverseFactor, batch.inverseWidth = 0x1p-64/minPositive[q.band.Scale], 1/float32(width)
	normalize := k.normalizeSymmetric
	if q.enc.Method == Asymmetric {
		normalize = k.normalizeAsymmetric
	}
	values = q.padBlocks(values)
	columns, zeroPoints := s.columns.getSlice(batchLength), q.zeroPoints.getSlice(len(blocks))
	for first := 0; first*width < len(values); first += searchLaneCount {
		batch.maxima = searchLanes(blocks[first:])
		k.transposeBatches(columns, values[first*width:][:batchLength], width, allBits)
		normalize(batch, columns)
		if q.hasImportance {
			k.fitInt4(batch, columns, s.importance[first*width:][:batchLength], int4ImportanceStepCounts)
		} else {
			importance := s.importance.getSlice(batchLength)
			k.estimateImportance(batch, columns, importance)
			k.fitInt4(batch, columns, importance, int4StepCounts)
		}
		*(*searchLanes)(blocks[first:]), *(*searchLanes)(zeroPoints[first:]) = batch.scales, batch.zeroPoints
	}
	k.clampMin(blocks, minPositive[q.band.Scale])
}

// writeAsymmetricCodes encodes whole rows, given one scale per run.
func (q *quantizer) writeAsymmetricCodes(codes []byte, values, scales []float32) {
	rowCount := len(values) / q.band.Cols
	zeroPoints := q.runs.broadcastToRuns(&q.runZeroPoints, q.zeroPoints, rowCount, 0, 1)
	callCount, length := q.runs.splitIntoCalls(rowCount)
	for i := range callCount {
		firstRun := i * q.runs.runsPerRow
		q.kernels.encodeAsymmetric(values[i*length:][:length], codes[i*Int4.Bytes(length):], scales[firstRun:], zeroPoints[firstRun:], q.runs.shift)
	}
}
