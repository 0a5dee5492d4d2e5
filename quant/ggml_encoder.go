package quant

import (
	"fmt"
	"math"
	"math/bits"
	"unsafe"
)

// maxGGMLMagnitude exceeds every value that a block with F16 scales can represent, and
// is low enough that no sum of a search overflows.
const maxGGMLMagnitude = 0x1p28

// ggmlEncoder encodes a band in a GGML type, one batch at a time.
type ggmlEncoder struct {
	// The last batch of a chunk is padded with zeros.
	padded   [batchLaneCount * maxGroupLength]float32
	codes    [batchLaneCount * maxGroupLength]byte
	inverses laneArray
	// The F16 forms of the scales and origins, or of their units.
	storedScales, storedOrigins [2 * batchLaneCount]byte
	// The scale and origin codes of a k-quant, as int8.
	storedScaleCodes, storedOriginCodes [batchLaneCount]byte
	// Every field above is a multiple of a cache line, which keeps the batch aligned.
	ggmlBatch
	maxAbs     [1]float32
	importance columnImportance
}

func (w *workspace) encodeGGML(dst, src *Band) error {
	if src.Cols == 0 {
		return nil
	}
	if dst.Code == GGMLMXFP4 {
		return repackMXFP4(dst, src)
	}
	if w.ggml == nil {
		w.ggml = new(ggmlEncoder)
	}
	w.ggml.groupLength = maxGroupLength
	if dst.Code == Q6K {
		w.ggml.groupLength = maxGroupLength / 2
	}
	w.ggml.importance.reset(src.Importance, w.ggml.groupLength)
	return w.ggml.encodeBand(dst, &w.source)
}

func (e *ggmlEncoder) encodeBand(dst *Band, source *decoder) error {
	elem, k := dst.Code, source.kernels
	chunkSize := source.getChunkSize()
	if source.isFlat() {
		// A larger chunk does not fit in the L1 cache together with the batch.
		chunkSize = batchLaneCount * maxGroupLength
	}
	for start := 0; start < dst.Rows*dst.Cols; start += chunkSize {
		values := source.read(start, chunkSize)
		var isInRange bool
		if elem.IsGGMLBlock() {
			isInRange = e.encodeChunk(k, dst, start, values)
		} else {
			isInRange = e.computeMaxAbs(k, values) <= maxFinite[elem]
			k.encode[elem](values, dst.Codes[elem.Bytes(start):], unitScale, singleRunShift)
		}
		if isInRange {
			continue
		}
		if maxAbs := e.computeMaxAbs(k, values); isFinite(maxAbs) {
			return fmt.Errorf("contains a value of magnitude %g, which is outside the range of %v; use a type with a wider range", maxAbs, elem)
		}
		return ErrNonFinite
	}
	return nil
}

func (e *ggmlEncoder) computeMaxAbs(k *kernels, values []float32) float32 {
	e.maxAbs[0] = 0
	k.updateMaxAbs(e.maxAbs[:], values, singleRunShift)
	return e.maxAbs[0]
}

// encodeChunk encodes the values from firstIndex of dst. It reports whether they and the
// scales are finite.
func (e *ggmlEncoder) encodeChunk(k *kernels, dst *Band, firstIndex int, values []float32) bool {
	elem, batchLength := dst.Code, batchLaneCount*e.groupLength
	output := dst.Codes[elem.Bytes(firstIndex):]
	for start := 0; start < len(values); start += batchLength {
		batch := values[start:min(start+batchLength, len(values))]
		blocks := output[:elem.Bytes(len(batch))]
		output = output[len(blocks):]
		if len(batch) < batchLength {
			clear(e.padded[copy(e.padded[:], batch):batchLength])
			batch = e.padded[:batchLength]
		}
		if e.importance.isPresent() {
			e.importance.column = (firstIndex + start) % dst.Cols
		}
		if !e.encodeBatch(k, elem, blocks, batch) {
			return false
		}
	}
	return true
}

func (e *ggmlEncoder) encodeBatch(k *kernels, elem Elem, blocks []byte, values []float32) bool {
	e.minCode, e.maxCode = 0, float32(int(1)<<elem.Bits()-1)
	if elem == Q8_0 {
		return e.encodeQ8_0(k, blocks, values)
	}
	if elem == Q4_0 || elem == Q5_0 {
		return e.encodeSymmetricBlocks(k, elem, blocks, values)
	}
	if isInRange := e.computeMaxAbs(k, values) < maxGGMLMagnitude; !isInRange {
		return false
	}
	e.transposeGroups(k, &e.columns, values)
	k.findRanges(&e.ggmlBatch)
	switch elem {
	case Q4_1, Q5_1:
		return e.encodeAffineBlocks(k, elem, blocks, values)
	case Q6K:
		return e.encodeQ6K(k, blocks, values)
	default:
		return e.encodeAffineSuperBlocks(k, elem, blocks, values)
	}
}

// transposeGroups moves each group of values to its lane.
func (e *ggmlEncoder) transposeGroups(k *kernels, dst *[maxGroupLength]laneArray, values []float32) {
	columns := unsafe.Slice(&dst[0][0], maxGroupLength*batchLaneCount)
	k.transpose(asBytes(columns), asBytes(values), batchLaneCount, e.groupLength, 4*batchLaneCount, 4*e.groupLength, 4)
}

// storeF16 reports whether every value is finite as an F16.
func (e *ggmlEncoder) storeF16(k *kernels, dst *[2 * batchLaneCount]byte, values *laneArray) bool {
	k.encode[F16](values[:], dst[:], unitScale, singleRunShift)
	return e.computeMaxAbs(k, values[:]) <= maxFinite[F16]
}

// roundToGrid fills e.codes. zeroCode is the stored code of a value at the origin.
func (e *ggmlEncoder) roundToGrid(k *kernels, values []float32, zeroCode float32) {
	e.inverses = e.scales
	k.invertAbove(e.inverses[:], 0)
	shift := uint(bits.TrailingZeros(uint(e.groupLength)))
	k.roundUnsigned(values, e.codes[:], e.inverses[:], e.origins[:], shift, zeroCode+0.5, int(e.maxCode-e.minCode))
}

func (e *ggmlEncoder) encodeQ8_0(k *kernels, blocks []byte, values []float32) bool {
	const maxUninvertibleScale = 0x1p-128
	clear(e.scales[:])
	k.updateMaxAbs(e.scales[:], values, ggmlBlockShift)
	k.divide(e.scales[:], math.MaxInt8)
	if !e.storeF16(k, &e.storedScales, &e.scales) {
		return false
	}
	k.invertAbove(e.scales[:], maxUninvertibleScale)
	k.roundSigned(values, e.codes[:], e.scales[:], ggmlBlockShift)
	k.packEightBitBlocks(blocks, e.codes[:], e.storedScales[:], Q8_0.getGGMLType().blockBytes)
	return true
}

// encodeSymmetricBlocks encodes Q4_0 and Q5_0, which map a block's peak to code 0.
func (e *ggmlEncoder) encodeSymmetricBlocks(k *kernels, elem Elem, blocks []byte, values []float32) bool {
	zeroCode := (e.maxCode + 1) / 2
	e.minCode, e.maxCode = -zeroCode, zeroCode-1
	k.findPeaks(e.scales[:], values)
	k.divide(e.scales[:], -zeroCode)
	if !e.storeF16(k, &e.storedScales, &e.scales) {
		return false
	}
	if e.importance.isPresent() {
		e.searchSymmetricScales(k, values)
		e.storeF16(k, &e.storedScales, &e.scales)
	}
	k.invertAbove(e.scales[:], 0)
	k.roundSymmetric(values, e.codes[:], e.scales[:], zeroCode+0.5, int(e.maxCode-e.minCode))
	e.packBlocks(k, elem, blocks)
	return true
}

func (e *ggmlEncoder) packBlocks(k *kernels, elem Elem, blocks []byte) {
	pack := k.packFourBitBlocks
	if elem.Bits() == 5 {
		pack = k.packFiveBitBlocks
	}
	pack(blocks, e.codes[:], e.storedScales[:], elem.getGGMLType().blockBytes)
}

// setAffineScales maps each group's maximum to maxCode.
func (e *ggmlEncoder) setAffineScales(k *kernels) {
	e.scales = e.maxima
	k.subtract(e.scales[:], e.origins[:])
	k.divide(e.scales[:], e.maxCode)
}

// encodeAffineBlocks encodes Q4_1 and Q5_1, which map a block's minimum to code 0.
func (e *ggmlEncoder) encodeAffineBlocks(k *kernels, elem Elem, blocks []byte, values []float32) bool {
	blockBytes := elem.Bytes(ggmlBlockLength)
	e.origins = e.minima
	e.setAffineScales(k)
	if !e.storeF16(k, &e.storedScales, &e.scales) || !e.storeF16(k, &e.storedOrigins, &e.origins) {
		return false
	}
	if e.importance.isPresent() {
		e.searchAffineGrids(k)
		e.storeF16(k, &e.storedScales, &e.scales)
		e.storeF16(k, &e.storedOrigins, &e.origins)
	}
	e.roundToGrid(k, values, 0)
	e.packBlocks(k, elem, blocks)
	for i := range len(blocks) / blockBytes {
		*(*[2]byte)(blocks[i*blockBytes+2:]) = [2]byte(e.storedOrigins[2*i:])
	}
	return true
}
