package checkpoint

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"qfs/internal/filenames"
	"qfs/quant"
	"qfs/source"
)

// columnRange is the half-open range of columns [start, end).
type columnRange struct{ start, end int }

func (r columnRange) length() int { return r.end - r.start }

// stridedRange is the same bytes of each of some consecutive rows of a tensor. The
// embedded offset is that of the first segment, and length is the sum of all segments.
type stridedRange struct {
	tensorRange
	segmentBytes, strideBytes int
}

// sliceRows returns the bytes [start, end) of each row of rowBytes bytes.
func (r tensorRange) sliceRows(rowBytes, start, end int) stridedRange {
	if end-start != rowBytes {
		r.offset, r.length = r.offset+int64(start), r.length/rowBytes*(end-start)
	}
	return stridedRange{r, end - start, rowBytes}
}

// sliceCodes restricts whole rows of codes to columns.
func (s *Storage) sliceCodes(rows tensorRange, columns columnRange) stridedRange {
	if s.hasColumnScales && s.Code == quant.E2M1 {
		return rows.sliceRows(s.columnCount, columns.start, columns.end)
	}
	return rows.sliceRows(s.Code.Bytes(s.columnCount), s.Code.Bytes(columns.start), s.Code.Bytes(columns.end))
}

// getBlockColumns returns the block columns that cover columns, and their count per row.
func (s *Storage) getBlockColumns(columns columnRange) (blockColumns columnRange, blockColumnCount int) {
	if s.Block.Cols == 0 {
		return columnRange{0, 1}, 1
	}
	_, blockColumnCount = s.Block.Grid(1, s.columnCount)
	_, end := s.Block.Grid(1, columns.end)
	return columnRange{columns.start / s.Block.Cols, end}, blockColumnCount
}

// sliceBlocks restricts whole rows of a tensor with one element per block to columns.
func (s *Storage) sliceBlocks(rows tensorRange, columns columnRange) stridedRange {
	blockColumns, blockColumnCount := s.getBlockColumns(columns)
	elemBytes := rows.tensor.DType.Bits() / 8
	return rows.sliceRows(blockColumnCount*elemBytes, blockColumns.start*elemBytes, blockColumns.end*elemBytes)
}

// sliceZeroPoints restricts whole rows of zero points to columns, in place.
func (s *Storage) sliceZeroPoints(zeroPoints []byte, columns columnRange) []byte {
	blockColumns, blockColumnCount := s.getBlockColumns(columns)
	if blockColumns.length() == blockColumnCount {
		return zeroPoints
	}
	sliced := zeroPoints[:0]
	for offset := 0; offset < len(zeroPoints); offset += blockColumnCount {
		sliced = append(sliced, zeroPoints[offset:][blockColumns.start:blockColumns.end]...)
	}
	return sliced
}

// readInto concatenates the segments in dst. A local file is checked for changes
// once instead of per segment.
func (r stridedRange) readInto(dst []byte) error {
	if r.segmentBytes == r.strideBytes {
		return r.tensorRange.readInto(dst)
	}
	file := r.tensor.Shard.File
	local, isLocal := file.Source.(source.Local)
	if !isLocal {
		return r.forEachSegment(dst, func(segment []byte, offset int64) error {
			_, err := file.ReadAt(segment, offset)
			return err
		})
	}
	err := local.WithDescriptor(func(fd int) error {
		return r.forEachSegment(dst, func(segment []byte, offset int64) error { return preadFull(fd, segment, offset) })
	})
	if err != nil {
		return filenames.AddToError(file.Name, err)
	}
	file.bytesRead.Add(int64(r.length))
	return nil
}

// forEachSegment calls read with each segment's part of dst and its offset in the file.
func (r stridedRange) forEachSegment(dst []byte, read func(segment []byte, offset int64) error) error {
	for index := range r.length / r.segmentBytes {
		if err := read(dst[index*r.segmentBytes:][:r.segmentBytes], r.tensor.Offset+r.offset+int64(index)*int64(r.strideBytes)); err != nil {
			return err
		}
	}
	return nil
}

func preadFull(fd int, dst []byte, offset int64) error {
	for len(dst) > 0 {
		byteCount, err := unix.Pread(fd, dst, offset)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return err
		case byteCount == 0:
			return io.ErrUnexpectedEOF
		}
		dst, offset = dst[byteCount:], offset+int64(byteCount)
	}
	return nil
}
