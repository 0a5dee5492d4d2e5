package quant

import (
	"cmp"
	"encoding/binary"
	"math"
	"sort"
)

// The naive implementation shares no arithmetic with the package: it enumerates
// every value of a format, rounds by binary search, and processes one weight at a
// time.

// listMagnitudes returns a float format's magnitudes by code, treating every code as
// finite.
func listMagnitudes(exponentBits, fractionBits, bias int) []float64 {
	var magnitudes []float64
	for exponent := range 1 << exponentBits {
		for fraction := range 1 << fractionBits {
			significand := float64(fraction) / float64(int(1)<<fractionBits)
			if exponent > 0 {
				significand++
			}
			magnitudes = append(magnitudes, significand*math.Pow(2, float64(max(exponent, 1)-bias)))
		}
	}
	return magnitudes
}

// Each of magnitudeTables ends with the maximum finite value or, if the format has
// infinity, with the power of two that represents it in rounding.
var magnitudeTables = [elemCount][]float64{
	BF16: listMagnitudes(8, 7, 127)[:0x7f81], F16: listMagnitudes(5, 10, 15)[:0x7c01], E5M2: listMagnitudes(5, 2, 15)[:0x7d],
	E4M3: listMagnitudes(4, 3, 7)[:0x7f], E4M3FNUZ: listMagnitudes(4, 3, 8), E5M2FNUZ: listMagnitudes(5, 2, 16), E2M1: listMagnitudes(2, 1, 1),
}

func decodeReferenceValue(elem Elem, code uint32) float32 {
	sign := uint32(1) << (elem.Bits() - 1)
	index, magnitudes := int(code&^sign), magnitudeTables[elem]
	switch {
	case elem == F32:
		return math.Float32frombits(code)
	case elem == Int8:
		return float32(int8(code))
	case elem == Int4:
		return float32(code) - 8
	case elem == E8M0 && code < 255:
		return float32(math.Pow(2, float64(code)-127))
	case index >= len(magnitudes), code == sign && (elem == E4M3FNUZ || elem == E5M2FNUZ):
		return float32(math.NaN())
	}
	magnitude := magnitudes[index]
	if index == len(magnitudes)-1 && (elem == BF16 || elem == F16 || elem == E5M2) {
		magnitude = math.Inf(1)
	}
	if code&sign != 0 {
		magnitude = -magnitude
	}
	return float32(magnitude)
}

func encodeReferenceCode(elem Elem, value float32) uint32 {
	value64 := float64(value)
	switch {
	case math.IsNaN(value64):
		return map[Elem]uint32{F32: 0x7fc00000, BF16: 0x7fc0, F16: 0x7e00}[elem]
	case elem == F32:
		return math.Float32bits(value)
	case elem == Int8:
		return uint32(uint8(int8(min(max(math.RoundToEven(value64), -128), 127))))
	case elem == Int4:
		return uint32(min(max(math.RoundToEven(value64), -8), 7) + 8)
	case elem == E8M0:
		return uint32(max(math.Logb(value64)+127, 0))
	}
	magnitudes, magnitude := magnitudeTables[elem], math.Abs(value64)
	index := min(sort.SearchFloat64s(magnitudes, magnitude), len(magnitudes)-1)
	if index > 0 {
		if midpoint := (magnitudes[index-1] + magnitudes[index]) / 2; magnitude < midpoint || magnitude == midpoint && index%2 == 1 {
			index--
		}
	}
	if math.Signbit(value64) {
		index |= 1 << (elem.Bits() - 1)
	}
	return uint32(index)
}

func naiveRound(elem Elem, value float32) float32 {
	return decodeReferenceValue(elem, encodeReferenceCode(elem, value))
}

func getCode(elem Elem, data []byte, i int) uint32 {
	var word [4]byte
	copy(word[:], data[i*elem.Bits()/8:])
	return uint32(uint64(binary.LittleEndian.Uint32(word[:])) >> (i * elem.Bits() % 8) % (1 << elem.Bits()))
}

// putCode must be called in ascending index order.
func putCode(elem Elem, data []byte, i int, code uint32) {
	if elem.Bits() == 4 && i%2 == 1 {
		data[i/2] |= byte(code << 4)
		return
	}
	for byteIndex := range elem.Bytes(1) {
		data[i*elem.Bits()/8+byteIndex] = byte(code >> (8 * byteIndex))
	}
}

func encodeReferenceCodes(elem Elem, values []float32) []byte {
	codes := make([]byte, elem.Bytes(len(values)))
	for i, value := range values {
		putCode(elem, codes, i, encodeReferenceCode(elem, value))
	}
	return codes
}

func getBlockIndex(band *Band, row, col int) int {
	_, blockColumnCount := band.Block.Grid(band.Rows, band.Cols)
	index := 0
	if band.Block.Rows > 0 {
		index = (band.RowOffset + row) / band.Block.Rows * blockColumnCount
	}
	if band.Block.Cols > 0 {
		index += col / band.Block.Cols
	}
	return index
}

func naiveDecode(band *Band) []float32 {
	values := make([]float32, band.Rows*band.Cols)
	for i := range values {
		row, col := i/band.Cols, i%band.Cols
		values[i] = decodeReferenceValue(band.Code, getCode(band.Code, band.Codes[row*band.Code.Bytes(band.Cols):], col))
		if band.Scale == None {
			continue
		}
		block := getBlockIndex(band, row, col)
		scale := decodeReferenceValue(band.Scale, getCode(band.Scale, band.Scales, block))
		switch band.Global {
		case GlobalDivides:
			scale /= band.GlobalScale
		case GlobalMultiplies:
			scale *= band.GlobalScale
		case NoGlobal:
		}
		if band.ZeroPoints != nil {
			values[i] -= float32(int8(band.ZeroPoints[block]))
		}
		values[i] *= scale
	}
	return values
}

func computeReferenceMaxAbs(values []float32) float32 {
	var maxAbs float64
	for _, value := range values {
		maxAbs = max(maxAbs, math.Abs(float64(value)))
	}
	return float32(maxAbs)
}

// naiveEncode returns nil if a weight or a stored scale is not finite.
func naiveEncode(values, importance []float32, rowCount, columnCount int, enc Encoder) *Band {
	band := newDestination(enc, rowCount, columnCount)
	if enc.Method == Cast {
		band.Codes = encodeReferenceCodes(enc.Code, values)
		return band
	}
	maxAbs := computeReferenceMaxAbs(values)
	if !isFinite(maxAbs) {
		return nil
	}
	if band.GlobalScale = 1; maxAbs > 0 {
		band.GlobalScale = min(2688/maxAbs, math.MaxFloat32)
	}
	blocks := make([]referenceBlock, len(band.Scales)/enc.Scale.Bytes(1))
	for i, value := range values {
		block := &blocks[getBlockIndex(band, i/columnCount, i%columnCount)]
		block.weights, block.width = append(block.weights, value), min(cmp.Or(enc.Block.Cols, columnCount), columnCount)
		if importance != nil && enc.Block.Rows == 1 {
			block.importance = append(block.importance, importance[i%columnCount])
		}
	}
	scales, zeroPoints := make([]float32, len(blocks)), make([]float32, len(blocks))
	for i, block := range blocks {
		if enc.Code == Int4 && (enc.Method == Asymmetric || enc.Search || block.importance != nil) {
			scales[i], zeroPoints[i] = block.searchInt4(enc)
		} else {
			scales[i] = computeReferenceScale(block, enc, band.GlobalScale)
		}
		if !isFinite(naiveRound(enc.Scale, scales[i])) {
			return nil
		}
	}
	band.Scales = encodeReferenceCodes(enc.Scale, scales)
	if enc.Method == Asymmetric {
		band.ZeroPoints = encodeReferenceCodes(Int8, zeroPoints)
	}
	for i, value := range values {
		block := getBlockIndex(band, i/columnCount, i%columnCount)
		scale, zeroPoint := scales[block], zeroPoints[block]
		if enc.Method == TwoLevel {
			scale /= band.GlobalScale
		}
		scaled := value / scale
		if enc.Method == Reciprocal && (scale == 0 || isFinite(1/scale)) {
			scaled = value * min(1/scale, math.MaxFloat32)
		}
		if enc.Method != TwoLevel {
			scale = naiveRound(enc.Scale, scale)
		}
		// Subtracting keeps the sign of a zero.
		code := encodeReferenceCode(enc.Code, scaled-(0-zeroPoint))
		modelElem := cmp.Or(enc.ModelElem, F32)
		for isFinite(naiveRound(modelElem, value)) && !isFinite(naiveRound(modelElem, (decodeReferenceValue(enc.Code, code)-zeroPoint)*scale)) {
			scaled = float32(scaled * 0.999)
			code = encodeReferenceCode(enc.Code, scaled-(0-zeroPoint))
		}
		putCode(enc.Code, band.Codes[i/columnCount*enc.Code.Bytes(columnCount):], i%columnCount, code)
	}
	return band
}

func computeReferenceScale(block referenceBlock, enc Encoder, globalScale float32) float32 {
	maxAbs := computeReferenceMaxAbs(block.weights)
	// boundScale returns zeroBlockScale for a block of zeros, and otherwise at least the
	// value of the scale type's code 1.
	boundScale := func(scale, zeroBlockScale float32) float32 {
		switch {
		case maxAbs == 0:
			return zeroBlockScale
		case enc.Scale == E8M0:
			return max(scale, math.SmallestNonzeroFloat32)
		}
		return max(scale, decodeReferenceValue(enc.Scale, 1))
	}
	var scale float32
	switch enc.Method {
	case FullRange:
		scale = boundScale(maxAbs/448, 1)
	case SixRange:
		scale = boundScale(max(maxAbs, 1e-12)/6, float32(1e-12)/6)
	case Reciprocal:
		scale = boundScale(maxAbs*float32(1.0/6), 0)
	case Microscale:
		exponent := math.Logb(float64(maxAbs))
		if float64(maxAbs)/math.Pow(2, exponent) >= 1.75 {
			exponent++
		}
		magnitudes := magnitudeTables[enc.Code]
		exponent -= math.Logb(magnitudes[len(magnitudes)-1])
		scale = float32(math.Pow(2, min(max(exponent, -127), 127)))
		if enc.Code == E2M1 && block.importance != nil {
			return block.searchE2M1([]float32{scale, max(scale/2, 0x1p-127), scale * 2}, 1)
		}
		return scale
	case TwoLevel:
		var candidates []float32
		offsets := []int{0}
		if block.importance != nil {
			offsets = []int{0, -1, 1, 4, 5, 3, 6}
		} else if enc.Search {
			offsets = []int{0, -1, 1, 4, 5}
		}
		for _, offset := range offsets {
			baseCode := max(int(encodeReferenceCode(E4M3, globalScale*maxAbs/6)), 1)
			candidates = append(candidates, decodeReferenceValue(E4M3, uint32(min(max(baseCode+offset, 1), 126))))
		}
		return block.searchE2M1(candidates, globalScale)
	default:
		return boundScale(naiveRound(enc.Scale, maxAbs/map[Elem]float32{E4M3: 448, Int8: 127.5, Int4: 7.5}[enc.Code]), 1)
	}
	if enc.Pow2 && scale > 0 {
		power := float32(0x1p-126)
		for power < scale {
			power *= 2
		}
		return power
	}
	return scale
}
