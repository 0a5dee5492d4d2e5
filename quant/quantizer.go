package quant

// quantizer encodes a band in a scaled format.
type quantizer struct {
	kernels *kernels
	band    Band
	enc     Encoder
	runs    runLayout
	encode  codec

	// blocks contains one value per block of the current chunk, padded to vectorStep:
	// first its maxAbs, then its scale.
	blocks buffer[float32]
	// encodedScales contains those blocks' scales in their storage type.
	encodedScales buffer[byte]

	// zeroPoints contains those blocks' zero points, for Asymmetric.
	zeroPoints buffer[float32]

	runMaxima, runScales, runZeroPoints, roundedScales buffer[float32]
	maxAbs                                             [1]float32
	search                                             searchBuffers
	isSearching, hasImportance                         bool

	// bandMaxAbs is the maximum of all blocks that have been encoded.
	bandMaxAbs float32
	// divisors contains the current chunk's scales if one may have no finite reciprocal.
	divisors []float32
}

func (q *quantizer) reset(band *Band, enc Encoder) {
	q.kernels, q.band, q.enc, q.runs = activeKernels, *band, enc, newRunLayout(band.Cols, band.Block)
	q.encode, q.bandMaxAbs, q.divisors = q.kernels.encode[band.Code], 0, q.divisors[:0]
	if enc.Method == Reciprocal {
		q.encode = q.kernels.encodeE2M1Product
	}
}

func (q *quantizer) quantize(source *decoder, tensorMax float32) error {
	q.prepareSearch(source.band.Importance)
	switch {
	case q.band.Rows == 0 || q.band.Cols == 0:
		return q.quantizeEmpty(tensorMax)
	case q.band.Block.Rows == 0:
		return q.quantizePerTensor(source, tensorMax)
	case q.band.Block.Rows == 1:
		return q.quantizeSingleRowBlocks(source)
	default:
		return q.quantizeMultiRowBlocks(source)
	}
}

// quantizeEmpty writes the scales of a matrix with zero rows or columns.
func (q *quantizer) quantizeEmpty(tensorMax float32) error {
	blockRowCount, blockColumnCount := q.band.Block.Grid(q.band.Rows, q.band.Cols)
	scaleCount := min(blockRowCount*blockColumnCount, len(q.band.Scales)/q.band.Scale.Bytes(1))
	if scaleCount == 0 {
		return nil
	}
	blocks := q.blocks.getZeroedSlice(scaleCount)
	if q.band.Block.Rows == 0 {
		blocks[0] = tensorMax
	}
	q.zeroPoints.getZeroedSlice(scaleCount)
	return q.writeScales(blocks, 0, scaleCount, nil)
}

// quantizePerTensor handles one scale for the whole tensor.
func (q *quantizer) quantizePerTensor(source *decoder, tensorMax float32) error {
	blocks := q.blocks.getZeroedSlice(1)
	blocks[0] = tensorMax
	if err := q.writeScales(blocks, 0, 1, nil); err != nil {
		return err
	}
	columnCount, rowsPerChunk := q.band.Cols, getRowsPerChunk(q.band.Cols)
	for row := 0; row < q.band.Rows; row += rowsPerChunk {
		values := source.read(row*columnCount, rowsPerChunk*columnCount)
		if !q.allFinite(values) {
			return ErrNonFinite
		}
		q.writeCodes(row, values, blocks, rowsPerChunk)
	}
	return nil
}

// quantizeSingleRowBlocks handles blocks of one row, in one pass.
func (q *quantizer) quantizeSingleRowBlocks(source *decoder) error {
	columnCount, blockColumnCount, rowsPerChunk := q.band.Cols, q.runs.blockColumnCount, q.getRowsPerChunk()
	for row := 0; row < q.band.Rows; row += rowsPerChunk {
		rowCount := min(rowsPerChunk, q.band.Rows-row)
		values := source.read(row*columnCount, rowCount*columnCount)
		blocks := q.blocks.getZeroedSlice(rowCount * blockColumnCount)
		if q.runs.runsPerBlock == 1 {
			q.updateMaxAbs(blocks, values)
		} else {
			perRun := q.runMaxima.getZeroedSlice(rowCount * q.runs.runsPerRow)
			q.updateMaxAbs(perRun, values)
			q.runs.reduceMaxToBlocks(blocks, perRun, rowCount, 1)
		}
		if err := q.writeScales(blocks, row*blockColumnCount, rowCount*blockColumnCount, values); err != nil {
			return err
		}
		q.writeCodes(row, values, blocks, 1)
	}
	return nil
}

// quantizeMultiRowBlocks decodes each block row twice, which is faster than
// buffering more floats than fit in the L1 cache.
func (q *quantizer) quantizeMultiRowBlocks(source *decoder) error {
	columnCount, blockColumnCount, blockHeight := q.band.Cols, q.runs.blockColumnCount, q.band.Block.Rows
	rowsPerChunk := min(getRowsPerChunk(columnCount), blockHeight)
	for startRow := 0; startRow < q.band.Rows; startRow += blockHeight {
		endRow := min(startRow+blockHeight, q.band.Rows)
		perRun := q.runMaxima.getZeroedSlice(rowsPerChunk * q.runs.runsPerRow)
		for row := startRow; row < endRow; row += rowsPerChunk {
			q.updateMaxAbs(perRun, source.read(row*columnCount, min(rowsPerChunk, endRow-row)*columnCount))
		}
		blocks := q.blocks.getZeroedSlice(blockColumnCount)
		q.runs.reduceMaxToBlocks(blocks, perRun, rowsPerChunk, blockHeight)
		if err := q.writeScales(blocks, startRow/blockHeight*blockColumnCount, blockColumnCount, nil); err != nil {
			return err
		}
		for row := startRow; row < endRow; row += rowsPerChunk {
			q.writeCodes(row, source.read(row*columnCount, min(rowsPerChunk, endRow-row)*columnCount), blocks, blockHeight)
		}
	}
	return nil
}

func (q *quantizer) updateMaxAbs(perRun, values []float32) {
	callCount, length := q.runs.splitIntoCalls(len(values) / q.band.Cols)
	for i := range callCount {
		q.kernels.updateMaxAbs(perRun[i*q.runs.runsPerRow:], values[i*length:][:length], q.runs.shift)
	}
}

func (q *quantizer) allFinite(values []float32) bool {
	q.maxAbs[0] = 0
	q.kernels.updateMaxAbs(q.maxAbs[:], values, singleRunShift)
	return isFinite(q.maxAbs[0])
}

// writeScales converts the maxima in blocks to scales, and writes count of them
// starting at firstIndex. values contains the blocks' weights for a search, or is
// nil.
func (q *quantizer) writeScales(blocks []float32, firstIndex, scaleCount int, values []float32) error {
	if !q.allFinite(blocks) {
		return ErrNonFinite
	}
	q.bandMaxAbs = max(q.bandMaxAbs, q.maxAbs[0])
	if err := q.computeScales(blocks, values); err != nil {
		return err
	}
	copy(q.band.Scales[q.band.Scale.Bytes(firstIndex):], q.encodedScales[:q.band.Scale.Bytes(scaleCount)])
	if q.enc.Method == Asymmetric {
		q.kernels.encode[Int8](q.zeroPoints[:scaleCount], q.band.ZeroPoints[firstIndex:], unitScale, singleRunShift)
	}
	return nil
}

// writeCodes encodes whole rows. Each row of scales in blocks applies to blockHeight
// rows.
func (q *quantizer) writeCodes(row int, values, blocks []float32, blockHeight int) {
	rowCount, code := len(values)/q.band.Cols, q.band.Code
	scales := q.runs.broadcastToRuns(&q.runScales, blocks, rowCount, 0, blockHeight)
	codes := q.band.Codes[row*code.Bytes(q.band.Cols):]
	if q.enc.Method == Asymmetric {
		q.writeAsymmetricCodes(codes, values, scales)
		return
	}
	q.runs.applyCodec(q.encode, code, rowCount, values, codes, scales)
	if len(q.divisors) > 0 {
		q.encodeByDivision(row, values, blockHeight)
	}
}
