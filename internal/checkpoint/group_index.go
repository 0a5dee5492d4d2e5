package checkpoint

import (
	"unsafe"

	"qfs/cache"
	"qfs/quant"
)

// A weight that was quantized in activation order has a group index: the columns of
// a group are not adjacent, so its codes cannot form a quant.Band.

// tableChunkBytes keeps the tables of some rows in the L1 or L2 cache.
const tableChunkBytes = 32 << 10

// hasAdjacentGroups reports whether the headers and the config rule out activation order.
func (s *Storage) hasAdjacentGroups() bool {
	return s.GroupIndex == nil || s.Packing.HasSequentialGroups
}

// applyGroupIndex yields band, which has whole rows, with the scales that the group index assigns.
func (s *Storage) applyGroupIndex(band *quant.Band, decodeElem quant.Elem, use func(*quant.Band) error) error {
	if s.GroupIndex == nil || s.hasSequentialGroups.Load() {
		return use(band)
	}
	tableOffsets := cache.NewBuffer(4 * band.Cols)
	defer tableOffsets.Release()
	key := codeStripKey{storage: s}
	if err := s.checkpoint.codeCache.strips.Use(key, 4*band.Cols, s.readTableOffsets, func(cached []byte) { copy(tableOffsets.Bytes, cached) }); err != nil {
		return err
	}
	if s.hasSequentialGroups.Load() {
		return use(band)
	}
	values := cache.NewBuffer(decodeElem.Bytes(band.Rows * band.Cols))
	defer values.Release()
	if err := decodeByTable(values.Bytes, decodeElem, band, reinterpret[uint32](tableOffsets.Bytes)); err != nil {
		return err
	}
	return use(quant.NewFloatBand(decodeElem, band.Rows, band.Cols, values.Bytes))
}

// readTableOffsets writes the index of each column's group in a table with every value of every group.
func (s *Storage) readTableOffsets(dst []byte) error {
	stored := make([]byte, s.GroupIndex.Size)
	if err := (tensorRange{s.GroupIndex, 0, len(stored)}).readInto(stored); err != nil {
		return err
	}
	_, groupCount := s.Block.Grid(1, s.columnCount)
	offsets, isSequential, isUnset := reinterpret[uint32](dst), true, s.Packing.Bits == 0
	var rangeErr error
	for column := range offsets {
		group := int64(int32(littleEndian.Uint32(stored[4*column:])))
		if s.GroupIndex.DType.Bits() == 64 {
			group = int64(littleEndian.Uint64(stored[8*column:]))
		}
		if (group < 0 || group >= int64(groupCount)) && rangeErr == nil {
			rangeErr = s.GroupIndex.Errorf("input %d is in group %d, but %s has %d groups; the checkpoint is corrupt", column, group, s.Scales.Name, groupCount)
		}
		// compressed-tensors initializes an index with -1, which means column order.
		isUnset = isUnset && group == -1
		isSequential = isSequential && (groupCount == 1 || group == int64(column/s.Block.Cols))
		offsets[column] = uint32(group) << s.Code.Bits()
	}
	if rangeErr != nil && !isUnset {
		return rangeErr
	}
	if !isSequential && s.hasAdjacentGroups() {
		// A plan may rely on the config to copy the codes.
		return s.GroupIndex.Errorf("is in activation order, but the config sets desc_act to false; set it to true")
	}
	s.hasSequentialGroups.Store(isSequential || isUnset)
	return nil
}

// decodeByTable decodes every possible code of each group with the vector kernels, and
// then looks up each weight. That is one load per weight, and rounds as any other band does.
func decodeByTable(dst []byte, elem quant.Elem, band *quant.Band, tableOffsets []uint32) error {
	_, groupCount := band.Block.Grid(1, band.Cols)
	levelCount := 1 << band.Code.Bits()
	levels := quant.Band{Format: band.Format, Cols: groupCount * levelCount}
	levels.Block.Cols = levelCount
	tableBytes, codeBytes, valueBytes := elem.Bytes(levels.Cols), band.Code.Bytes(band.Cols), elem.Bytes(band.Cols)
	chunkRowCount := min(max(tableChunkBytes/tableBytes, 1), band.Rows)
	tables, codes := cache.NewBuffer(chunkRowCount*tableBytes), cache.NewBuffer(chunkRowCount*band.Code.Bytes(levels.Cols))
	defer tables.Release()
	defer codes.Release()
	levels.Codes = fillWithLevels(codes.Bytes, band.Code)
	for firstRow := 0; firstRow < band.Rows; firstRow += chunkRowCount {
		levels.Rows, levels.Scales = min(chunkRowCount, band.Rows-firstRow), band.Scales[band.Scale.Bytes(firstRow*groupCount):]
		if band.ZeroPoints != nil {
			levels.ZeroPoints = band.ZeroPoints[firstRow*groupCount:]
		}
		if err := quant.Decode(tables.Bytes, elem, &levels); err != nil {
			return err
		}
		for row := firstRow; row < firstRow+levels.Rows; row++ {
			values, table, rowCodes := dst[row*valueBytes:][:valueBytes], tables.Bytes[(row-firstRow)*tableBytes:], band.Codes[row*codeBytes:][:codeBytes]
			if elem == quant.F32 {
				lookUpRow(reinterpret[uint32](values), reinterpret[uint32](table), rowCodes, tableOffsets)
			} else {
				lookUpRow(reinterpret[uint16](values), reinterpret[uint16](table), rowCodes, tableOffsets)
			}
		}
	}
	return nil
}

// fillWithLevels repeats all codes of an element type in ascending order of their bits.
func fillWithLevels(codes []byte, code quant.Elem) []byte {
	length := code.Bytes(1 << code.Bits())
	for i := range length {
		if codes[i] = byte(i); code == quant.Int4 {
			codes[i] = byte(2*i | (2*i+1)<<4)
		}
	}
	for ; length < len(codes); length *= 2 {
		copy(codes[length:], codes[:length])
	}
	return codes
}

// lookUpRow decodes one code per byte, or nibbles that fill whole 32-bit words.
func lookUpRow[Value uint16 | uint32](values, table []Value, codes []byte, tableOffsets []uint32) {
	if len(codes) == len(values) {
		for i, code := range codes {
			values[i] = table[tableOffsets[i]+uint32(code)]
		}
		return
	}
	for i := 0; i+8 <= len(values); i += 8 {
		word, out, offsets := littleEndian.Uint32(codes[i/2:i/2+4]), (*[8]Value)(values[i:i+8]), (*[8]uint32)(tableOffsets[i:i+8])
		out[0] = table[offsets[0]+word&15]
		out[1] = table[offsets[1]+word>>4&15]
		out[2] = table[offsets[2]+word>>8&15]
		out[3] = table[offsets[3]+word>>12&15]
		out[4] = table[offsets[4]+word>>16&15]
		out[5] = table[offsets[5]+word>>20&15]
		out[6] = table[offsets[6]+word>>24&15]
		out[7] = table[offsets[7]+word>>28]
	}
}

// reinterpret returns the elements in data, which must be aligned for them.
func reinterpret[Element uint16 | uint32](data []byte) []Element {
	return unsafe.Slice((*Element)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/int(unsafe.Sizeof(Element(0))))
}
