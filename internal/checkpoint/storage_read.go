package checkpoint

import (
	"encoding/binary"

	"qfs/cache"
	"qfs/quant"
	"qfs/tensorcodec"
)

// tensorRange is a range of a tensor's bytes.
type tensorRange struct {
	tensor *Tensor
	offset int64
	length int
}

func (r tensorRange) prefetch() { r.tensor.Shard.Prefetch(r.tensor.Offset+r.offset, int64(r.length)) }

func (r tensorRange) readInto(dst []byte) error {
	_, err := r.tensor.Shard.ReadAt(dst[:r.length], r.tensor.Offset+r.offset)
	return err
}

func (s *Storage) getCodeRange(expert, firstRow, rowCount int) tensorRange {
	if s.hasColumnScales && s.Code == quant.E2M1 {
		return s.getPackedRowRange(expert, firstRow, rowCount)
	}
	rowBytes := s.Code.Bytes(s.columnCount)
	return tensorRange{s.Codes, int64(expert*s.rowCount+firstRow) * int64(rowBytes), rowCount * rowBytes}
}

// getBlockRows returns the half-open range of block rows that covers some weight rows.
func (s *Storage) getBlockRows(firstRow, rowCount int) (start, end int) {
	if s.Block.Rows == 0 {
		return 0, 1
	}
	return firstRow / s.Block.Rows, (firstRow+rowCount-1)/s.Block.Rows + 1
}

// getBlockRange returns the range that some rows need of a tensor with one element per block.
func (s *Storage) getBlockRange(tensor *Tensor, expert, firstRow, rowCount int) tensorRange {
	blockRowCount, blockColumnCount := s.Block.Grid(s.rowCount, s.columnCount)
	start, end := s.getBlockRows(firstRow, rowCount)
	if s.hasSharedScale {
		expert = 0
	}
	rowBytes := blockColumnCount * tensor.DType.Bits() / 8
	return tensorRange{tensor, int64(expert*blockRowCount+start) * int64(rowBytes), (end - start) * rowBytes}
}

func (s *Storage) prefetchRows(expert, firstRow, rowCount int) {
	if s.Err != nil {
		return
	}
	if s.Packing.Bits > 0 {
		if firstRow == 0 {
			s.prefetchQWeight()
		}
		return
	}
	s.getCodeRange(expert, firstRow, rowCount).prefetch()
	if s.Scales != nil {
		s.getBlockRange(s.Scales, expert, firstRow, rowCount).prefetch()
	}
}

func (s *Storage) readRows(expert, firstRow, rowCount int, decodeElem quant.Elem, use func(*quant.Band) error) error {
	useGroups := func(band *quant.Band) error { return s.applyGroupIndex(band, decodeElem, use) }
	if s.Packing.Bits > 0 && s.Err == nil {
		return s.readQWeightRows(firstRow, rowCount, useGroups)
	}
	return s.readRegion(expert, firstRow, rowCount, columnRange{0, s.columnCount}, useGroups)
}

// decodeRegion writes the values of some columns of some rows to dst.
func (s *Storage) decodeRegion(dst []byte, elem quant.Elem, expert, firstRow, rowCount int, columns columnRange) error {
	if s.Packing.Bits == 0 && s.GroupIndex == nil {
		return s.readRegion(expert, firstRow, rowCount, columns, func(stored *quant.Band) error { return quant.Decode(dst, elem, stored) })
	}
	// These encodings yield only whole rows.
	rowBytes, segmentBytes := elem.Bytes(s.columnCount), elem.Bytes(columns.length())
	values := cache.NewBuffer(stripAlignment * rowBytes)
	defer values.Release()
	for start := 0; start < rowCount; start += stripAlignment {
		bandRowCount := min(stripAlignment, rowCount-start)
		if err := s.readRows(expert, firstRow+start, bandRowCount, elem, func(band *quant.Band) error { return quant.Decode(values.Bytes, elem, band) }); err != nil {
			return err
		}
		for row := range bandRowCount {
			copy(dst[(start+row)*segmentBytes:], values.Bytes[row*rowBytes+elem.Bytes(columns.start):][:segmentBytes])
		}
	}
	return nil
}

// readRegion reads some columns of some rows. columns must start at a block boundary.
func (s *Storage) readRegion(expert, firstRow, rowCount int, columns columnRange, use func(*quant.Band) error) (err error) {
	if s.Err != nil {
		return s.Err
	}
	band := &quant.Band{Format: s.Format, Rows: rowCount, Cols: columns.length()}
	codes, scales := s.sliceCodes(s.getCodeRange(expert, firstRow, rowCount), columns), stridedRange{}
	if s.Scales != nil {
		scales = s.sliceBlocks(s.getBlockRange(s.Scales, expert, firstRow, rowCount), columns)
	}
	buffer := cache.NewBuffer(codes.length + scales.length)
	defer buffer.Release()
	band.Codes = buffer.Bytes[:codes.length]
	if err := codes.readInto(band.Codes); err != nil {
		return err
	}
	if s.Scales == nil {
		return use(band)
	}

	band.Scales = buffer.Bytes[codes.length:]
	if s.Block.Rows > 0 {
		band.RowOffset = firstRow % s.Block.Rows
	}
	if err := scales.readInto(band.Scales); err != nil {
		return err
	}
	if band.GlobalScale, err = s.readExpertGlobalScale(expert); err != nil {
		return err
	}
	if s.hasColumnScales {
		return decodeColumnScaled(band, firstRow, use)
	}
	if s.ZeroPoints != nil {
		if band.ZeroPoints, err = s.readZeroPoints(firstRow, rowCount); err != nil {
			return err
		}
		band.ZeroPoints = s.sliceZeroPoints(band.ZeroPoints, columns)
	}
	if s.Packed && s.Code == quant.Int8 {
		removeOffset(band.Codes)
	}
	return use(band)
}

// removeOffset converts bytes that are offset by 128 to int8. Packed rows are whole words.
func removeOffset(codes []byte) {
	for ; len(codes) >= 4; codes = codes[4:] {
		binary.LittleEndian.PutUint32(codes, binary.LittleEndian.Uint32(codes)^0x80808080)
	}
}

// readZeroPoints returns one int8 per block of some rows.
func (s *Storage) readZeroPoints(firstRow, rowCount int) ([]byte, error) {
	if s.ZeroPoints.DType == tensorcodec.I8 {
		stored := s.getBlockRange(s.ZeroPoints, 0, firstRow, rowCount)
		zeroPoints := make([]byte, stored.length)
		return zeroPoints, stored.readInto(zeroPoints)
	}
	// A word packs the zero points of consecutive rows, not columns.
	_, blockColumnCount := s.Block.Grid(s.rowCount, s.columnCount)
	start, end := s.getBlockRows(firstRow, rowCount)
	bitCount := s.Code.Bits()
	codesPerWord := 32 / bitCount
	words := make([]byte, ((end-1)/codesPerWord-start/codesPerWord+1)*blockColumnCount*4)
	if err := (tensorRange{s.ZeroPoints, int64(start / codesPerWord * blockColumnCount * 4), len(words)}).readInto(words); err != nil {
		return nil, err
	}
	zeroPoints := make([]byte, 0, (end-start)*blockColumnCount)
	for row := start; row < end; row++ {
		rowWords, shift := words[(row/codesPerWord-start/codesPerWord)*blockColumnCount*4:], row%codesPerWord*bitCount
		for column := range blockColumnCount {
			stored := binary.LittleEndian.Uint32(rowWords[4*column:]) >> shift & (1<<bitCount - 1)
			zeroPoints = append(zeroPoints, byte(stored-1<<(bitCount-1)))
		}
	}
	return zeroPoints, nil
}

// ReadGlobalScale returns the module's tensor-wide scale, or 0 if the format has none.
func (m *Module) ReadGlobalScale() (float32, error) { return m.readExpertGlobalScale(m.expert) }

// readExpertGlobalScale also checks weight_shape on its first call, since those values are not in any header.
func (s *Storage) readExpertGlobalScale(expert int) (float32, error) {
	values := s.cachedGlobalScales.Load()
	if values == nil {
		if err := s.checkRecordedShape(); err != nil {
			return 0, err
		}
		values = new(make([]byte, 4))
		if s.GlobalScale != nil {
			scaleCount := int(s.GlobalScale.Elements())
			*values = make([]byte, 4*scaleCount)
			err := NewFlatMatrix(s.GlobalScale).ReadRows(0, scaleCount, quant.F32, func(stored *quant.Band) error {
				return quant.Decode(*values, quant.F32, stored)
			})
			if err != nil {
				return 0, err
			}
		}
		s.cachedGlobalScales.Store(values)
	}
	if len(*values) == 4 {
		expert = 0
	}
	return getFloat32(*values, expert), nil
}

func (s *Storage) checkRecordedShape() error {
	if s.Shape == nil {
		return nil
	}
	record := make([]byte, s.Shape.Size)
	if err := (tensorRange{s.Shape, 0, len(record)}).readInto(record); err != nil {
		return err
	}
	rowCount, columnCount := binary.LittleEndian.Uint32(record), binary.LittleEndian.Uint32(record[len(record)/2:])
	if int(rowCount) != s.rowCount || int(columnCount) != s.columnCount {
		return s.Shape.Errorf("is [%d %d], but the codes are [%d %d]; qfs cannot decode padded rows", rowCount, columnCount, s.rowCount, s.columnCount)
	}
	return nil
}
