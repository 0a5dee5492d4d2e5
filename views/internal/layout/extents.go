package layout

import (
	"io"
	"sort"

	"qfs/internal/checkpoint"
	"qfs/source"
	"qfs/views/internal/tile"
)

// extent is a range of a view's file. Offsets in content start at 0.
type extent struct {
	offset, size int64
	content      io.ReaderAt
}

// extentList covers a file in order, with no gap and no empty extent.
type extentList []extent

func (list extentList) add(size int64, content io.ReaderAt) extentList {
	if size == 0 {
		return list
	}
	var offset int64
	if len(list) > 0 {
		last := &list[len(list)-1]
		offset = last.offset + last.size
		// Adjacent source ranges are merged into one read.
		if previous, ok := last.content.(sourceRange); ok && content == (sourceRange{previous.file, previous.offset + last.size}) {
			last.size += size
			return list
		}
	}
	return append(list, extent{offset, size, content})
}

// forEachExtent calls visit with the part of a byte range that each extent covers.
func (list extentList) forEachExtent(offset, length int64, visit func(content io.ReaderAt, offset, length int64) error) error {
	index := sort.Search(len(list), func(i int) bool { return list[i].offset+list[i].size > offset })
	for ; length > 0 && index < len(list); index++ {
		extentOffset := offset - list[index].offset
		chunkLength := min(length, list[index].size-extentOffset)
		if err := visit(list[index].content, extentOffset, chunkLength); err != nil {
			return err
		}
		offset, length = offset+chunkLength, length-chunkLength
	}
	return nil
}

// ReadAt fills dst, which must be within the file.
func (list extentList) ReadAt(dst []byte, offset int64) (int, error) {
	remaining := dst
	err := list.forEachExtent(offset, int64(len(dst)), func(content io.ReaderAt, offset, length int64) (err error) {
		if reader, ok := content.(*tile.Reader); ok {
			err = reader.ReadPortion(remaining[:length], offset, len(dst))
		} else {
			_, err = content.ReadAt(remaining[:length], offset)
		}
		remaining = remaining[length:]
		return err
	})
	if err != nil {
		return 0, err
	}
	return len(dst), nil
}

// Prefetch implements [source.Prefetcher].
func (list extentList) Prefetch(offset, length int64) { list.sendHint(source.Prefetch, offset, length) }

// MarkConsumed implements [source.ConsumedMarker].
func (list extentList) MarkConsumed(offset, length int64) {
	list.sendHint(source.MarkConsumed, offset, length)
}

func (list extentList) sendHint(hint func(content io.ReaderAt, offset, length int64), offset, length int64) {
	_ = list.forEachExtent(max(offset, 0), length, func(content io.ReaderAt, offset, length int64) error {
		hint(content, offset, length)
		return nil
	})
}

// sourceRange is the bytes of a source file from an offset.
type sourceRange struct {
	file   *checkpoint.File
	offset int64
}

func (r sourceRange) ReadAt(dst []byte, offset int64) (int, error) {
	return r.file.ReadAt(dst, r.offset+offset)
}

func (r sourceRange) Prefetch(offset, length int64) { r.file.Prefetch(r.offset+offset, length) }
