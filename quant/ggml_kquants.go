package quant

import "math"

// A fitCandidate spreads a sub-block's range over maxCode + extraCodes steps.
type fitCandidate struct{ extraCodes, phase float32 }

// The candidates of the k-quant searches. Ties select the first.
var (
	affineFitCandidates = []fitCandidate{
		{0, 0}, {-0.7, 0}, {1, 0}, {0.5, 0.25}, {0.5, -0.25}, {-0.2, 0.25}, {-0.2, -0.25},
	}
	// The offsets from the nearest scale code.
	affineScaleOffsets = []float32{0, 1, -1}
	q6KScaleOffsets    = []float32{0, 1, 2, 3, 4, 5, 6}
)

const (
	// q6KPeakScaleCode leaves room below 127 for the search to increase the largest scale.
	q6KPeakScaleCode = 122
	// The minimum weights keep both the plain error and the error under llama.cpp's own
	// weights below llama.cpp's.
	affineMinWeight, q6KMinWeight = 4, 0.25
)

// encodeAffineSuperBlocks encodes Q4_K and Q5_K: eight sub-blocks of 32 values, each with
// a 6-bit scale and a 6-bit origin.
func (e *ggmlEncoder) encodeAffineSuperBlocks(k *kernels, elem Elem, blocks []byte, values []float32) bool {
	const groupCount = superBlockLength / 32
	e.maxScaleCode = 63
	candidates, scaleOffsets := affineFitCandidates, affineScaleOffsets
	if e.importance.isPresent() {
		candidates, scaleOffsets = importanceFitCandidates, importanceAffineScaleOffsets
	}
	e.setWeights(k, affineMinWeight)
	e.fitAffineGrids(k, candidates)
	blockBytes := elem.getGGMLType().blockBytes
	k.chooseUnits(e.scaleUnits[:], e.scales[:], groupCount, e.maxScaleCode)
	k.chooseUnits(e.originUnits[:], e.origins[:], groupCount, e.maxScaleCode)
	if !e.storeF16(k, &e.storedScales, &e.scaleUnits) || !e.storeF16(k, &e.storedOrigins, &e.originUnits) {
		return false
	}
	e.searchStoredGrids(k, scaleOffsets)
	e.roundToGrid(k, values, 0)
	k.roundSigned(e.scaleCodes[:], e.storedScaleCodes[:], unitScale, singleRunShift)
	k.roundSigned(e.originCodes[:], e.storedOriginCodes[:], unitScale, singleRunShift)
	k.packSubBlockNibbles(blocks, e.codes[:], blockBytes)
	for first := 0; len(blocks) > 0; first, blocks = first+groupCount, blocks[blockBytes:] {
		*(*[2]byte)(blocks), *(*[2]byte)(blocks[2:]) = [2]byte(e.storedScales[2*first:]), [2]byte(e.storedOrigins[2*first:])
		packSixBitScales((*[12]byte)(blocks[4:]), loadWord(e.storedScaleCodes[:], first), loadWord(e.storedOriginCodes[:], first))
		if elem == Q5K {
			packSubBlockFifthBits((*[32]byte)(blocks[16:]), (*[superBlockLength]byte)(e.codes[32*first:]))
		}
	}
	return true
}

// fitAffineGrids sets each sub-block's scale and origin, before they are rounded.
func (e *ggmlEncoder) fitAffineGrids(k *kernels, candidates []fitCandidate) {
	e.origins, e.gains = e.minima, laneArray{}
	k.clampMax(e.origins[:], 0)
	e.setAffineScales(k)
	e.baseScales, e.baseOrigins = e.scales, e.origins
	for _, candidate := range candidates {
		k.fitGrid(&e.ggmlBatch, 1+candidate.extraCodes/e.maxCode, candidate.phase)
	}
	e.baseScales, e.baseOrigins = e.scales, e.origins
	k.fitGrid(&e.ggmlBatch, 1, 0)
}

// encodeQ6K encodes sixteen sub-blocks of 16 values, each with a signed 8-bit scale.
func (e *ggmlEncoder) encodeQ6K(k *kernels, blocks []byte, values []float32) bool {
	const groupCount, blockBytes = superBlockLength / 16, 210
	e.minCode, e.maxCode, e.maxScaleCode = -32, 31, math.MaxInt8
	scaleOffsets := q6KScaleOffsets
	if e.importance.isPresent() {
		scaleOffsets = importanceQ6KScaleOffsets
	}
	e.setWeights(k, q6KMinWeight)
	e.scales, e.origins, e.originUnits = e.peaks, laneArray{}, laneArray{}
	k.divide(e.scales[:], e.minCode)
	k.chooseUnits(e.scaleUnits[:], e.scales[:], groupCount, q6KPeakScaleCode)
	if !e.storeF16(k, &e.storedScales, &e.scaleUnits) {
		return false
	}
	// The search varies the magnitude of a scale code, so the unit carries its sign.
	k.mergeSigns(e.scaleUnits[:], e.scales[:])
	e.searchStoredGrids(k, scaleOffsets)
	e.roundToGrid(k, values, -e.minCode)
	k.mergeSigns(e.scaleCodes[:], e.scaleUnits[:])
	k.roundSigned(e.scaleCodes[:], e.storedScaleCodes[:], unitScale, singleRunShift)
	k.packSixBitCodes(blocks, e.codes[:], blockBytes)
	for first := 0; len(blocks) > 0; first, blocks = first+groupCount, blocks[blockBytes:] {
		*(*[groupCount]byte)(blocks[192:]) = [groupCount]byte(e.storedScaleCodes[first:])
		*(*[2]byte)(blocks[208:]) = [2]byte(e.storedScales[2*first:])
	}
	return true
}

// fillLanes requires a positive value.
func fillLanes(k *kernels, lanes *laneArray, value float32) {
	clear(lanes[:])
	k.clampMin(lanes[:], value)
}

// searchStoredGrids replaces each scale and origin with the best storable ones.
func (e *ggmlEncoder) searchStoredGrids(k *kernels, scaleOffsets []float32) {
	fillLanes(k, &e.errors, float32(math.Inf(1)))
	for _, offset := range scaleOffsets {
		k.proposeGrid(&e.ggmlBatch, offset)
		k.evaluateGrid(&e.ggmlBatch)
	}
	e.scales, e.origins = e.scaleCodes, e.originCodes
	k.applyFactors(e.scales[:], e.scaleUnits[:], 1)
	k.applyFactors(e.origins[:], e.originUnits[:], -1)
}
