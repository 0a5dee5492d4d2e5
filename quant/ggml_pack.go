package quant

import "encoding/binary"

// These functions pack codes of one byte each into GGML's blocks, eight codes per
// operation.

const (
	lowBits    = 0x0101010101010101
	lowNibbles = 15 * lowBits
)

func loadWord(data []byte, offset int) uint64 {
	return binary.LittleEndian.Uint64(data[offset : offset+8])
}

func storeWord(data []byte, offset int, word uint64) {
	binary.LittleEndian.PutUint64(data[offset:offset+8], word)
}

func mergeNibbles(low, high uint64) uint64 { return low&lowNibbles | high&lowNibbles<<4 }

// packFourBitBlocks stores code i in the low nibble of byte i, and code i+16 in its high nibble.
func packFourBitBlocks(blocks, codes, scales []byte, blockBytes int) {
	for ; len(blocks) > 0; blocks, codes, scales = blocks[blockBytes:], codes[32:], scales[2:] {
		*(*[2]byte)(blocks) = [2]byte(scales)
		storeWord(blocks, blockBytes-16, mergeNibbles(loadWord(codes, 0), loadWord(codes, 16)))
		storeWord(blocks, blockBytes-8, mergeNibbles(loadWord(codes, 8), loadWord(codes, 24)))
	}
}

// packFiveBitBlocks precedes the nibbles with 32 bits, of which bit i is the fifth bit of code i.
func packFiveBitBlocks(blocks, codes, scales []byte, blockBytes int) {
	// The product accumulates bit 4 of every byte in the most significant byte.
	const fifthBits, multiplier = 16 * lowBits, 0x0102040810204080 >> 4
	packFourBitBlocks(blocks, codes, scales, blockBytes)
	for ; len(blocks) > 0; blocks, codes = blocks[blockBytes:], codes[32:] {
		for i := range 4 {
			blocks[blockBytes-20+i] = byte(loadWord(codes, 8*i) & fifthBits * multiplier >> 56)
		}
	}
}

func packEightBitBlocks(blocks, codes, scales []byte, blockBytes int) {
	for ; len(blocks) > 0; blocks, codes, scales = blocks[blockBytes:], codes[32:], scales[2:] {
		*(*[2]byte)(blocks) = [2]byte(scales)
		copy(blocks[blockBytes-32:], codes[:32])
	}
}

// packSixBitScales stores the scale and origin codes of eight sub-blocks. The first four
// of each take a byte, whose upper two bits extend the nibbles of the last four.
func packSixBitScales(dst *[12]byte, scaleCodes, originCodes uint64) {
	const highBits = 0x30303030
	binary.LittleEndian.PutUint32(dst[:], uint32(scaleCodes|scaleCodes>>32&highBits<<2))
	binary.LittleEndian.PutUint32(dst[4:], uint32(originCodes|originCodes>>32&highBits<<2))
	binary.LittleEndian.PutUint32(dst[8:], uint32(mergeNibbles(scaleCodes, originCodes)>>32))
}

// packSubBlockNibbles stores each even sub-block of 32 codes in low nibbles, and the next
// sub-block in the high nibbles of the same bytes, at the end of each block.
func packSubBlockNibbles(blocks, codes []byte, blockBytes int) {
	for ; len(blocks) > 0; blocks, codes = blocks[blockBytes:], codes[superBlockLength:] {
		for pair := range 4 {
			packed, source := blocks[blockBytes-128+32*pair:][:32], codes[64*pair:][:64]
			for offset := 0; offset <= 24; offset += 8 {
				storeWord(packed, offset, mergeNibbles(loadWord(source, offset), loadWord(source, offset+32)))
			}
		}
	}
}

// packSubBlockFifthBits stores the fifth bit of code i of sub-block j in bit j of byte i.
func packSubBlockFifthBits(dst *[32]byte, codes *[superBlockLength]byte) {
	for offset := 0; offset < 32; offset += 8 {
		var word uint64
		for index := 7; index >= 0; index-- {
			word = word<<1 | loadWord(codes[:], 32*index+offset)>>4&lowBits
		}
		storeWord(dst[:], offset, word)
	}
}

func packSixBitCodes(blocks, codes []byte, blockBytes int) {
	for ; len(blocks) > 0; blocks, codes = blocks[blockBytes:], codes[superBlockLength:] {
		for half := range 2 {
			packSixBits((*[64]byte)(blocks[64*half:]), (*[32]byte)(blocks[128+32*half:]), (*[128]byte)(codes[128*half:]))
		}
	}
}

// packSixBits stores 128 codes as four quarters. Quarters 0 and 2, and quarters 1 and 3,
// share bytes of nibbles. All four share the bytes of highBits, with two bits each.
func packSixBits(nibbles *[64]byte, highBits *[32]byte, codes *[128]byte) {
	const mask = 0x30 * lowBits
	for offset := 0; offset <= 24; offset += 8 {
		first, second := loadWord(codes[:], offset), loadWord(codes[:], offset+32)
		third, fourth := loadWord(codes[:], offset+64), loadWord(codes[:], offset+96)
		storeWord(nibbles[:], offset, mergeNibbles(first, third))
		storeWord(nibbles[:], offset+32, mergeNibbles(second, fourth))
		storeWord(highBits[:], offset, first&mask>>4|second&mask>>2|third&mask|fourth&mask<<2)
	}
}

// repackMXFP4 interleaves the scales of src with its codes, in the order of packFourBitBlocks.
func repackMXFP4(dst, src *Band) error {
	for i, scale := range src.Scales[:src.Rows*src.Cols/ggmlBlockLength] {
		if scale == 0xff {
			return ErrNonFinite
		}
		block, codes := dst.Codes[17*i:][:17], src.Codes[16*i:][:16]
		low, high := loadWord(codes, 0), loadWord(codes, 8)
		block[0] = scale
		storeWord(block, 1, spreadNibbles(uint32(low))|spreadNibbles(uint32(high))<<4)
		storeWord(block, 9, spreadNibbles(uint32(low>>32))|spreadNibbles(uint32(high>>32))<<4)
	}
	return nil
}

// spreadNibbles moves nibble i to the low half of byte i.
func spreadNibbles(nibbles uint32) uint64 {
	word := uint64(nibbles)
	word = (word | word<<16) & 0x0000ffff0000ffff
	word = (word | word<<8) & 0x00ff00ff00ff00ff
	return (word | word<<4) & lowNibbles
}
