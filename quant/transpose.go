package quant

import "encoding/binary"

// Transpose is tiled so that each cache line and page of src and dst is fully used
// before it is evicted.
const transposeTileRows, transposeTileCols = 32, 512

// Transpose writes the transpose of src, a rowCount x columnCount matrix, to the
// dense matrix dst. The rows of src start srcStride bytes apart.
func Transpose(dst, src []byte, rowCount, columnCount, srcStride, elementBytes int) {
	TransposeStrided(dst, src, rowCount, columnCount, rowCount*elementBytes, srcStride, elementBytes)
}

// TransposeStrided is Transpose for a dst whose rows start dstStride bytes apart.
func TransposeStrided(dst, src []byte, rowCount, columnCount, dstStride, srcStride, elementBytes int) {
	for col := 0; col < columnCount; col += transposeTileCols {
		for row := 0; row < rowCount; row += transposeTileRows {
			activeKernels.transpose(dst[col*dstStride+row*elementBytes:], src[row*srcStride+col*elementBytes:],
				min(transposeTileRows, rowCount-row), min(transposeTileCols, columnCount-col), dstStride, srcStride, elementBytes)
		}
	}
}

func transpose(dst, src []byte, rowCount, columnCount, dstStride, srcStride, elementBytes int) {
	order := binary.LittleEndian
	for col := range columnCount {
		dstRow, srcOffset := dst[col*dstStride:][:rowCount*elementBytes], col*elementBytes
		switch elementBytes {
		case 2:
			for ; len(dstRow) >= 2; dstRow, srcOffset = dstRow[2:], srcOffset+srcStride {
				order.PutUint16(dstRow, order.Uint16(src[srcOffset:srcOffset+2]))
			}
		case 4:
			for ; len(dstRow) >= 4; dstRow, srcOffset = dstRow[4:], srcOffset+srcStride {
				order.PutUint32(dstRow, order.Uint32(src[srcOffset:srcOffset+4]))
			}
		default:
			for ; len(dstRow) > 0; dstRow, srcOffset = dstRow[elementBytes:], srcOffset+srcStride {
				copy(dstRow, src[srcOffset:srcOffset+elementBytes])
			}
		}
	}
}
