package tile

import (
	"cmp"
	"context"
	"runtime"

	"golang.org/x/sync/errgroup"

	"qfs/internal/checkpoint"
	"qfs/internal/format"
	"qfs/quant"
)

// minConcurrentReads hides some of the latency of network storage.
const minConcurrentReads = 8

// Reader reads the codes, scales or zero points of a conversion as one byte range.
type Reader struct {
	converter  *Converter
	conversion Conversion
	part       format.Part
}

// NewReader returns the reader of format.PartCodes, format.PartScales or format.PartZeroPoints.
func (c *Converter) NewReader(conversion Conversion, part format.Part) *Reader {
	return &Reader{c, conversion, part}
}

// forEachTile calls visit with the part of a byte range that each tile covers.
func (r *Reader) forEachTile(offset, length int64, visit func(t tile, offset, length int) error) error {
	rowCount, _ := r.conversion.Matrix.Shape()
	tileRowCount := r.converter.chooseTileRows(r.conversion)
	stride := int64(tile{r.conversion, 0, tileRowCount}.getSize(r.part))
	for length > 0 {
		firstRow, tileOffset := int(offset/stride)*tileRowCount, offset%stride
		chunkLength := min(length, stride-tileOffset)
		if err := visit(tile{r.conversion, firstRow, min(tileRowCount, rowCount-firstRow)}, int(tileOffset), int(chunkLength)); err != nil {
			return err
		}
		offset, length = offset+chunkLength, length-chunkLength
	}
	return nil
}

// ReadAt fills dst, which must be within the part.
func (r *Reader) ReadAt(dst []byte, offset int64) (int, error) {
	if err := r.ReadPortion(dst, offset, len(dst)); err != nil {
		return 0, err
	}
	return len(dst), nil
}

// ReadPortion is ReadAt for a portion of a request of requestBytes, which decides
// whether whole tiles bypass the cache.
func (r *Reader) ReadPortion(dst []byte, offset int64, requestBytes int) (err error) {
	defer checkpoint.RecoverPanic(&err, r.conversion.Matrix.Errorf)
	if r.part != format.PartCodes {
		return r.readScales(dst, offset)
	}
	bypassesCache := requestBytes > r.converter.maxCachedReadBytes
	return r.forEachTile(offset, int64(len(dst)), func(t tile, offset, length int) error {
		chunk := dst[:length]
		dst = dst[length:]
		isWhole := length == t.getSize(r.part)
		if bypassesCache && !isWhole && t.Encoder.Scale == quant.None && !t.IsRepack && checkpoint.HasCheapRowReads(t.Matrix) {
			return r.readRows(t, chunk, offset)
		}
		return r.converter.readTile(t, r.part, chunk, offset, bypassesCache && isWhole)
	})
}

// readRows converts the whole rows of a range of t's codes directly into dst. Only a partial
// row at either end goes through the cache.
func (r *Reader) readRows(t tile, dst []byte, offset int) error {
	rowBytes := t.getSize(r.part) / t.rowCount
	for len(dst) > 0 {
		rows, rowOffset := tile{t.Conversion, t.firstRow + offset/rowBytes, 1}, offset%rowBytes
		length, isDirect := min(len(dst), rowBytes-rowOffset), rowOffset == 0 && len(dst) >= rowBytes
		if isDirect {
			rows.rowCount = len(dst) / rowBytes
			length = rows.rowCount * rowBytes
		}
		if err := r.converter.readTile(rows, r.part, dst[:length], rowOffset, isDirect); err != nil {
			return err
		}
		dst, offset = dst[length:], offset+length
	}
	return nil
}

// readScales also reads zero points. It converts on all cores, because one page of scales can span many tiles.
func (r *Reader) readScales(dst []byte, offset int64) error {
	group, ctx := errgroup.WithContext(context.Background())
	group.SetLimit(max(runtime.GOMAXPROCS(0), minConcurrentReads))
	contextErr := r.forEachTile(offset, int64(len(dst)), func(t tile, offset, length int) error {
		chunk := dst[:length]
		dst = dst[length:]
		if r.part == format.PartZeroPoints {
			offset += t.getSize(format.PartScales)
		}
		if r.converter.scales.Peek(t, func(scales []byte) { copy(chunk, scales[offset:]) }) {
			r.converter.hitCount.Add(1)
		} else {
			group.Go(func() error { return r.converter.readTile(t, format.PartScales, chunk, offset, false) })
		}
		return ctx.Err()
	})
	return cmp.Or(group.Wait(), contextErr)
}

// Prefetch prefetches the source rows of a range of codes. Scales are read after
// their codes, so they need no prefetch.
func (r *Reader) Prefetch(offset, length int64) {
	if r.part != format.PartCodes {
		return
	}
	rowBytes := int64(tile{r.conversion, 0, 1}.getSize(r.part))
	firstRow, lastRow := int(offset/rowBytes), int((offset+length-1)/rowBytes)
	r.conversion.Matrix.PrefetchRows(firstRow, lastRow-firstRow+1)
}

// MarkConsumed lets the cache evict tiles that have been read in full. Scales are
// too small to benefit.
func (r *Reader) MarkConsumed(offset, length int64) {
	if r.part != format.PartCodes {
		return
	}
	_ = r.forEachTile(offset, length, func(t tile, _, length int) error {
		r.converter.codes.MarkConsumed(t, t.getSize(r.part), length)
		return nil
	})
}
