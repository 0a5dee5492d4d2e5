package checkpoint

import (
	"encoding/binary"

	"qfs/cache"
	"qfs/quant"
)

var littleEndian = binary.LittleEndian

const (
	// codeChunkBytes keeps source bytes in the L2 cache from their read until their transposition.
	codeChunkBytes = 128 << 10
	// codeChunkRows is a multiple of the rows that a transposition kernel needs, also after interleaveAWQRows.
	codeChunkRows = 128
)

// fillStrip transposes the stored columns of k.rows on all cores, since every reader of the strip waits for it.
func (k codeStripKey) fillStrip(strip []byte) error {
	s := k.storage
	if k.rows.start == 0 || isRemoteShard(s.Codes.Shard) {
		s.prefetchQWeight() // The reads below are too small for cold or remote storage.
	}
	layout := s.getStripLayout()
	codes, scales, zeroPoints := layout.splitStrip(strip)
	group := newStripGroup()
	transposeInChunks := func(tensor *Tensor, start, end, minRowCount int, transpose func(chunk []byte, firstRow, rowCount int) error) {
		storedRowCount := int(tensor.Shape[0])
		rowBytes, chunkRowCount := int(tensor.Size)/storedRowCount, max(codeChunkBytes/(end-start)/minRowCount, 1)*minRowCount
		for firstRow := 0; firstRow < storedRowCount; firstRow += chunkRowCount {
			group.Go(func() (err error) {
				defer RecoverPanic(&err, tensor.Errorf)
				rowCount := min(chunkRowCount, storedRowCount-firstRow)
				chunk := cache.NewBuffer(rowCount * (end - start))
				defer chunk.Release()
				rows := tensorRange{tensor, int64(firstRow) * int64(rowBytes), rowCount * rowBytes}
				if err := rows.sliceRows(rowBytes, start, end).readInto(chunk.Bytes); err != nil {
					return err
				}
				return transpose(chunk.Bytes, firstRow, rowCount)
			})
		}
	}
	width, scaleBytes := k.rows.length(), s.Scale.Bytes(1)
	wordStart, wordEnd := 4*s.Packing.CountWords(k.rows.start), 4*s.Packing.CountWords(k.rows.end)
	transposeInChunks(s.ZeroPoints, wordStart, wordEnd, 1, func(chunk []byte, firstGroup, groupCount int) error {
		return k.unpackZeroPoints(zeroPoints[firstGroup:], layout.groupCount, chunk, groupCount)
	})
	transposeInChunks(s.Scales, k.rows.start*scaleBytes, k.rows.end*scaleBytes, stripAlignment, func(chunk []byte, firstGroup, groupCount int) error {
		quant.TransposeStrided(scales[firstGroup*scaleBytes:], chunk, groupCount, width, layout.scaleBytes, width*scaleBytes, scaleBytes)
		return nil
	})
	if s.Packing.IsAWQ {
		transposeInChunks(s.Codes, wordStart, wordEnd, codeChunkRows, func(chunk []byte, firstInput, inputCount int) error {
			interleaved := cache.NewBuffer(len(chunk))
			defer interleaved.Release()
			interleaveAWQRows(interleaved.Bytes, chunk, width/2)
			quant.TransposeStrided(codes[firstInput/2:], interleaved.Bytes, inputCount/4, width, layout.codeBytes, 2*width, 2)
			return nil
		})
	} else {
		transposeInChunks(s.Codes, 4*k.rows.start, 4*k.rows.end, stripAlignment, func(chunk []byte, firstWord, wordCount int) error {
			quant.TransposeStrided(codes[4*firstWord:], chunk, wordCount, width, layout.codeBytes, 4*width, 4)
			return nil
		})
	}
	return group.Wait()
}

// interleaveAWQRows turns each four rows of rowBytes bytes into one row with a 16-bit
// element per output, in output order, whose nibbles are the four inputs.
func interleaveAWQRows(dst, src []byte, rowBytes int) {
	for ; len(src) > 0; dst, src = dst[4*rowBytes:], src[4*rowBytes:] {
		row0, row1, row2, row3 := src[:rowBytes], src[rowBytes:][:rowBytes], src[2*rowBytes:][:rowBytes], src[3*rowBytes:][:rowBytes]
		offset := 0
		for ; offset+8 <= rowBytes; offset += 8 {
			a, b := swapFields(littleEndian.Uint64(row0[offset:offset+8]), littleEndian.Uint64(row1[offset:offset+8]), nibbleMask, 4)
			c, d := swapFields(littleEndian.Uint64(row2[offset:offset+8]), littleEndian.Uint64(row3[offset:offset+8]), nibbleMask, 4)
			a, c = swapFields(a, c, byteMask, 8)
			b, d = swapFields(b, d, byteMask, 8)
			// Each half of a, b, c and d now has two consecutive outputs of one stored word.
			out := (*[32]byte)(dst[4*offset:])
			littleEndian.PutUint32(out[0:], uint32(a))
			littleEndian.PutUint32(out[4:], uint32(b))
			littleEndian.PutUint32(out[8:], uint32(c))
			littleEndian.PutUint32(out[12:], uint32(d))
			littleEndian.PutUint32(out[16:], uint32(a>>32))
			littleEndian.PutUint32(out[20:], uint32(b>>32))
			littleEndian.PutUint32(out[24:], uint32(c>>32))
			littleEndian.PutUint32(out[28:], uint32(d>>32))
		}
		if offset < rowBytes {
			// Pad an odd last word to two.
			var padded, interleaved [32]byte
			for i := range 4 {
				copy(padded[8*i:], src[i*rowBytes+offset:][:4])
			}
			interleaveAWQRows(interleaved[:], padded[:], 8)
			copy(dst[4*offset:], interleaved[:16])
		}
	}
}

const nibbleMask, byteMask = 0x0f0f0f0f0f0f0f0f, 0x00ff00ff00ff00ff

// swapFields exchanges the odd fields of a with the even fields of b, which mask selects.
func swapFields(a, b, mask uint64, fieldBits uint) (swappedA, swappedB uint64) {
	difference := (a>>fieldBits ^ b) & mask
	return a ^ difference<<fieldBits, b ^ difference
}

// unpackZeroPoints transposes groupCount rows of qzeros into dst, whose rows are dstStride
// apart. It subtracts the offset that Int4 and Int8 subtract from codes.
func (k codeStripKey) unpackZeroPoints(dst []byte, dstStride int, words []byte, groupCount int) error {
	s, width := k.storage, k.rows.length()
	packing, rowBytes := s.Packing, len(words)/groupCount
	mask, midpoint, codeOffset := uint32(1)<<packing.Bits-1, uint32(1)<<(packing.Bits-1), uint32(1)<<(s.Code.Bits()-1)
	row := make([]uint32, rowBytes/4+1) // The last field may read one word past the end.
	for group := range groupCount {
		// A strip starts at a multiple of three words if the offsets differ.
		for i := range rowBytes / 4 {
			row[i] = littleEndian.Uint32(words[group*rowBytes+4*i:]) + packing.ZeroWordOffsets[i%3]
		}
		for output := range width {
			position := uint(output * packing.Bits)
			if packing.IsAWQ {
				position = uint(output&^7|output&1<<2|output&7>>1) * 4
			}
			field := uint32((uint64(row[position/32]) | uint64(row[position/32+1])<<32) >> (position % 32))
			zeroPoint := (field + packing.ZeroPointOffset) & mask
			if packing.IsSymmetric && zeroPoint != midpoint {
				// Some publishers label gptq_v2 words as gptq. vLLM and GPTQModel both use the midpoint.
				if zeroPoint != midpoint+1 {
					return s.ZeroPoints.Errorf("output %d has the zero point %d, but the config sets sym, which implies %d; "+
						"correct sym or checkpoint_format in the config", k.rows.start+output, zeroPoint, midpoint)
				}
				zeroPoint = midpoint
			}
			dst[output*dstStride+group] = byte(zeroPoint - codeOffset)
		}
	}
	return nil
}
