package checkpoint

import (
	"qfs/cache"
	"qfs/quant"
)

// stripLayout is the bytes per row of an AWQ or GPTQ weight in the code cache. A strip
// contains the codes of all its rows, then their scales, then their zero points.
type stripLayout struct{ codeBytes, scaleBytes, groupCount, rowBytes int }

func (s *Storage) getStripLayout() stripLayout {
	_, groupCount := s.Block.Grid(1, s.columnCount)
	codeBytes, scaleBytes := 4*s.Packing.CountWords(s.columnCount), s.Scale.Bytes(groupCount)
	return stripLayout{codeBytes, scaleBytes, groupCount, codeBytes + scaleBytes + groupCount}
}

func (l stripLayout) splitStrip(strip []byte) (codes, scales, zeroPoints []byte) {
	rowCount := len(strip) / l.rowBytes
	codeEnd, scaleEnd := rowCount*l.codeBytes, rowCount*(l.codeBytes+l.scaleBytes)
	return strip[:codeEnd], strip[codeEnd:scaleEnd], strip[scaleEnd:]
}

// prefetchQWeight fetches the whole weight, since any row is spread over all of it.
func (s *Storage) prefetchQWeight() {
	for _, tensor := range []*Tensor{s.GroupIndex, s.ZeroPoints, s.Scales, s.Codes} {
		if tensor != nil {
			tensorRange{tensor, 0, int(tensor.Size)}.prefetch()
		}
	}
}

// readQWeightRows yields rows of an AWQ or GPTQ weight as Int4 or Int8 codes with zero points.
func (s *Storage) readQWeightRows(firstRow, rowCount int, use func(*quant.Band) error) error {
	layout, bandLayout := s.getStripLayout(), s.getStripLayout()
	bandLayout.codeBytes = s.Code.Bytes(s.columnCount)
	bandLayout.rowBytes += bandLayout.codeBytes - layout.codeBytes
	// The band is a copy: use may read another weight, and must not pin a strip meanwhile.
	buffer := cache.NewBuffer(rowCount * bandLayout.rowBytes)
	defer buffer.Release()
	band := &quant.Band{Format: s.Format, Rows: rowCount, Cols: s.columnCount}
	band.Codes, band.Scales, band.ZeroPoints = bandLayout.splitStrip(buffer.Bytes)

	codeCache := &s.checkpoint.codeCache
	stripRowCount := max(codeCache.stripBytes/layout.rowBytes/stripAlignment, 1) * stripAlignment
	key, endRow := codeStripKey{storage: s}, firstRow+rowCount
	for row := firstRow; row < endRow; row = key.rows.end {
		stripStart := row / stripRowCount * stripRowCount
		key.rows = columnRange{stripStart, min(stripStart+stripRowCount, s.rowCount)}
		partRowCount, stripRow, bandRow := min(endRow, key.rows.end)-row, row-stripStart, row-firstRow
		err := codeCache.strips.UsePart(key, key.rows.length()*layout.rowBytes, partRowCount*layout.rowBytes, key.fillStrip, func(strip []byte) {
			codes, scales, zeroPoints := layout.splitStrip(strip)
			widenCodes(band.Codes[bandRow*bandLayout.codeBytes:], codes[stripRow*layout.codeBytes:][:partRowCount*layout.codeBytes], s.Packing.Bits)
			copy(band.Scales[bandRow*layout.scaleBytes:], scales[stripRow*layout.scaleBytes:][:partRowCount*layout.scaleBytes])
			copy(band.ZeroPoints[bandRow*layout.groupCount:], zeroPoints[stripRow*layout.groupCount:][:partRowCount*layout.groupCount])
		})
		if err != nil {
			return err
		}
	}
	if s.Code == quant.Int8 {
		removeOffset(band.Codes)
	}
	return use(band)
}

// widenCodes copies a bit stream of codes, and extends those of 2 or 3 bits to nibbles.
func widenCodes(dst, src []byte, bits int) {
	switch bits {
	case 2:
		for i, quad := range src {
			dst[2*i], dst[2*i+1] = quad&3|quad&0x0c<<2, quad>>4&3|quad&0xc0>>2
		}
	case 3:
		for ; len(src) >= 3; dst, src = dst[4:], src[3:] {
			codes := uint32(src[0]) | uint32(src[1])<<8 | uint32(src[2])<<16
			codes = codes&0xfff | codes&0xfff000<<4
			codes = codes&0x003f003f | codes&0x0fc00fc0<<2
			littleEndian.PutUint32(dst, codes&0x07070707|codes&0x38383838<<1)
		}
	default:
		copy(dst, src)
	}
}
