package quant

import (
	"encoding/binary"
	"math"

	"github.com/x448/float16"
)

// ggml_pack.go documents the block layouts.

// byteLanes has a 1 in each byte. The unpackers process eight codes per word.
const byteLanes = 0x0101010101010101

// A blockUnpacker widens one block's codes to Int8, and writes the scale and, for an affine
// type, the offset of each of its runs. A value is code x scale - offset.
type blockUnpacker func(codes []byte, scales, offsets []float32, block []byte)

// decodeGGML unpacks blocks, so that the Int8 kernels do the arithmetic.
func (d *decoder) decodeGGML(t *ggmlType, values []float32, blocks []byte) {
	runCount := len(values) >> t.runShift
	codes, scales, offsets := d.unpackedCodes.getSlice(len(values)), d.runScales.getSlice(runCount), d.runZeroPoints.getSlice(runCount)
	for start := 0; start < len(values); start, blocks = start+t.blockLength, blocks[t.blockBytes:] {
		t.unpack(codes[start:], scales[start>>t.runShift:], offsets[start>>t.runShift:], blocks[:t.blockBytes])
	}
	d.kernels.decode[Int8](values, codes, scales, t.runShift)
	if t.isAffine {
		for i := range scales {
			scales[i] = 1
		}
		d.kernels.applyZeroPoints(values, offsets, scales, t.runShift)
	}
}

func readF16(data []byte) float32 {
	return float16.Frombits(binary.LittleEndian.Uint16(data)).Float32()
}

// readFields returns the bits of mask in each of the eight bytes from offset, after a right shift.
func readFields(data []byte, offset, shift uint, mask uint64) uint64 {
	return binary.LittleEndian.Uint64(data[offset:offset+8]) >> (shift & 7) & (mask * byteLanes)
}

// writeCodes stores eight codes minus zeroCode. Each code is below 128, so no byte carries into the next.
func writeCodes(codes []byte, offset uint, word, zeroCode uint64) {
	binary.LittleEndian.PutUint64(codes[offset:offset+8], (word+(128-zeroCode)*byteLanes)^128*byteLanes)
}

func unpackQ8_0(codes []byte, scales, _ []float32, block []byte) {
	*(*[ggmlBlockLength]byte)(codes), scales[0] = [ggmlBlockLength]byte(block[2:]), readF16(block)
}

// unpackNibbles unpacks the 32 codes at the end of block. Bit i of highBits is the fifth bit of code i.
func unpackNibbles(codes, block []byte, highBits uint32, zeroCode uint64) {
	nibbles := block[len(block)-16:]
	for index := range uint(4) {
		// Byte i keeps bit i, and the addition carries that to the byte's top bit.
		fifthBits := (uint64(byte(highBits>>(8*index)))*byteLanes&0x8040201008040201 + 127*byteLanes) >> 3 & (16 * byteLanes)
		writeCodes(codes, 8*index, readFields(nibbles, index%2*8, index/2*4, 15)|fifthBits, zeroCode)
	}
}

func unpackQ4_0(codes []byte, scales, _ []float32, block []byte) {
	scales[0] = readF16(block)
	unpackNibbles(codes, block, 0, 8)
}

func unpackQ5_0(codes []byte, scales, _ []float32, block []byte) {
	scales[0] = readF16(block)
	unpackNibbles(codes, block, binary.LittleEndian.Uint32(block[2:]), 16)
}

func unpackQ4_1(codes []byte, scales, offsets []float32, block []byte) {
	scales[0], offsets[0] = readF16(block), -readF16(block[2:])
	unpackNibbles(codes, block, 0, 0)
}

func unpackQ5_1(codes []byte, scales, offsets []float32, block []byte) {
	scales[0], offsets[0] = readF16(block), -readF16(block[2:])
	unpackNibbles(codes, block, binary.LittleEndian.Uint32(block[4:]), 0)
}

// doubledE2M1 contains twice the value of each code. GGML has no negative zero.
var doubledE2M1 = [16]int8{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}

func unpackGGMLMXFP4(codes []byte, scales, _ []float32, block []byte) {
	scales[0] = float32(math.Ldexp(1, int(block[0])-exponentBias-1))
	for i, pair := range block[1:17] {
		codes[i], codes[i+16] = byte(doubledE2M1[pair&15]), byte(doubledE2M1[pair>>4])
	}
}

func unpackQ4K(codes []byte, scales, offsets []float32, block []byte) {
	unpackAffineSuperBlock(codes, scales, offsets, block, new([32]byte))
}

func unpackQ5K(codes []byte, scales, offsets []float32, block []byte) {
	unpackAffineSuperBlock(codes, scales, offsets, block, (*[32]byte)(block[16:]))
}

func unpackAffineSuperBlock(codes []byte, scales, offsets []float32, block []byte, highBits *[32]byte) {
	scaleUnit, originUnit, packed, nibbles := readF16(block), readF16(block[2:]), block[4:16], block[len(block)-128:]
	for index := range uint(8) {
		scaleCode, originCode := packed[index]&63, packed[index+4]&63
		if index >= 4 {
			scaleCode, originCode = packed[index+4]&15|packed[index-4]>>6<<4, packed[index+4]>>4|packed[index]>>6<<4
		}
		scales[index], offsets[index] = scaleUnit*float32(scaleCode), originUnit*float32(originCode)
		dst, src := (*[32]byte)(codes[32*index:]), (*[32]byte)(nibbles[index/2*32:])
		for offset := uint(0); offset <= 24; offset += 8 {
			writeCodes(dst[:], offset, readFields(src[:], offset, index%2*4, 15)|readFields(highBits[:], offset, index, 1)<<4, 0)
		}
	}
}

func unpackQ6K(codes []byte, scales, _ []float32, block []byte) {
	scaleUnit := readF16(block[208:])
	for index, scaleCode := range block[192:208] {
		scales[index] = scaleUnit * float32(int8(scaleCode))
	}
	for index := range uint(8) {
		half, quarter := index/4, index%4
		dst, nibbles, highBits := (*[32]byte)(codes[32*index:]), (*[32]byte)(block[64*half+quarter%2*32:]), (*[32]byte)(block[128+32*half:])
		for offset := uint(0); offset <= 24; offset += 8 {
			writeCodes(dst[:], offset, readFields(nibbles[:], offset, quarter/2*4, 15)|readFields(highBits[:], offset, 2*quarter, 3)<<4, 32)
		}
	}
}
