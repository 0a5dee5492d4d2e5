package quant

import "math"

// decoder decodes a band to float32, one chunk at a time.
type decoder struct {
	kernels     *kernels
	band        Band
	runs        runLayout
	blockHeight int

	// The range of block rows whose scales and zero points are cached. A multi-row block
	// reuses them for many chunks.
	firstCachedBlockRow, lastCachedBlockRow int
	scales, zeroPoints                      buffer[float32]

	values, runScales, runZeroPoints buffer[float32]
	unpackedCodes                    buffer[byte]
	maxAbs                           [1]float32
}

func (d *decoder) reset(band *Band) {
	d.kernels, d.band, d.runs = activeKernels, *band, newRunLayout(band.Cols, band.Block)
	d.firstCachedBlockRow, d.blockHeight = -1, band.Block.Rows
	if d.blockHeight == 0 {
		d.blockHeight = math.MaxInt
	}
}

// isFlat reports whether the band can be decoded as a 1-D array, ignoring rows.
func (d *decoder) isFlat() bool {
	return d.band.Scale == None && d.band.Cols*d.band.Code.Bits()%8 == 0 && !d.band.hasFactors()
}

// getChunkSize returns a value count; read may start and end at its multiples.
func (d *decoder) getChunkSize() int {
	if d.isFlat() {
		return valuesPerChunk
	}
	return getRowsPerChunk(d.band.Cols) * d.band.Cols
}

// readStored is read without the band's factors.
func (d *decoder) readStored(start, count int) []float32 {
	band := &d.band
	values := d.values.getSlice(min(count, band.Rows*band.Cols-start))
	if band.Code.IsGGMLBlock() {
		d.decodeGGML(band.Code.getGGMLType(), values, band.Codes[band.Code.Bytes(start):])
		return values
	}
	decode := d.kernels.decode[band.Code]
	if d.isFlat() {
		decode(values, band.Codes[band.Code.Bytes(start):], unitScale, singleRunShift)
		return values
	}
	row, rowCount := start/band.Cols, len(values)/band.Cols
	codes := band.Codes[row*band.Code.Bytes(band.Cols):]
	if band.Scale == None {
		d.readUnscaled(values, codes, rowCount)
		return values
	}

	firstBlockRow, rowOffset := (band.RowOffset+row)/d.blockHeight, (band.RowOffset+row)%d.blockHeight
	d.loadScales(firstBlockRow, firstBlockRow+(rowOffset+rowCount-1)/d.blockHeight)
	scales := d.runs.broadcastToRuns(&d.runScales, d.scales, rowCount, rowOffset, d.blockHeight)
	if band.ZeroPoints == nil {
		d.runs.applyCodec(decode, band.Code, rowCount, values, codes, scales)
		return values
	}

	d.readUnscaled(values, codes, rowCount)
	zeroPoints := d.runs.broadcastToRuns(&d.runZeroPoints, d.zeroPoints, rowCount, rowOffset, d.blockHeight)
	callCount, length := d.runs.splitIntoCalls(rowCount)
	for i := range callCount {
		d.kernels.applyZeroPoints(values[i*length:][:length], zeroPoints[i*d.runs.runsPerRow:], scales[i*d.runs.runsPerRow:], d.runs.shift)
	}
	return values
}

func (d *decoder) readUnscaled(values []float32, codes []byte, rowCount int) {
	callCount, length := d.runs.splitIntoCalls(rowCount)
	for i := range callCount {
		d.kernels.decode[d.band.Code](values[i*length:][:length], codes[i*d.band.Code.Bytes(length):], unitScale, singleRunShift)
	}
}

func (d *decoder) loadScales(firstBlockRow, lastBlockRow int) {
	if firstBlockRow == d.firstCachedBlockRow && lastBlockRow == d.lastCachedBlockRow {
		return
	}
	d.firstCachedBlockRow, d.lastCachedBlockRow = firstBlockRow, lastBlockRow
	band, start, count := &d.band, firstBlockRow*d.runs.blockColumnCount, (lastBlockRow-firstBlockRow+1)*d.runs.blockColumnCount
	scales := d.scales.getSlice(roundUpToMultiple(count, vectorStep))
	d.kernels.decode[band.Scale](scales[:count], band.Scales[band.Scale.Bytes(start):], unitScale, singleRunShift)
	// Clear the padding: repeated scaling would turn stale values into slow subnormals.
	clear(scales[count:])
	switch band.Global {
	case GlobalDivides:
		d.kernels.divide(scales, band.GlobalScale)
	case GlobalMultiplies:
		d.kernels.multiply(scales, band.GlobalScale)
	case NoGlobal:
	}
	if band.ZeroPoints != nil {
		d.kernels.decode[Int8](d.zeroPoints.getSlice(count), band.ZeroPoints[start:], unitScale, singleRunShift)
	}
}

// computeMaxAbs returns the band's maximum absolute value, which may be NaN or
// infinite.
func (d *decoder) computeMaxAbs() float32 {
	d.maxAbs[0] = 0
	for start, chunkSize := 0, d.getChunkSize(); start < d.band.Rows*d.band.Cols; start += chunkSize {
		d.kernels.updateMaxAbs(d.maxAbs[:], d.read(start, chunkSize), singleRunShift)
	}
	return d.maxAbs[0]
}
