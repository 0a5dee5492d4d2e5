// Package tile converts matrices lazily. A tile is a band of whole rows with
// about 1 MiB of output, and yields its codes and scales in one conversion.
package tile

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/bits"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"qfs/cache"
	"qfs/internal/checkpoint"
	"qfs/internal/format"
	"qfs/internal/logging"
	"qfs/quant"
)

// Options configure a [Converter]. Only CodesCacheBytes is required.
type Options struct {
	CodesCacheBytes int64
	// ScalesCacheBytes is a separate budget, so that a weight larger than the codes
	// cache cannot evict its own scales before they are read.
	ScalesCacheBytes int64
	TileBytes        int
	// MaxCachedReadBytes is the largest read whose whole tiles are cached. It
	// defaults to the largest FUSE request: a larger read is a one-time copy.
	MaxCachedReadBytes int
	Logger             *slog.Logger
}

// Conversion encodes one matrix. Equal conversions give equal bytes, so views
// share the tiles of the modules that they encode identically.
type Conversion struct {
	Matrix  checkpoint.Matrix
	Scheme  format.Scheme
	Encoder quant.Encoder
	// IsRepack copies the stored codes instead of encoding values.
	IsRepack bool
	// ScaleGroup is set if the encoder needs the maximum magnitude of the tensor.
	ScaleGroup *GlobalScaleGroup
}

// NewConversion returns the conversion of matrix to target.
func NewConversion(matrix checkpoint.Matrix, target *format.Target) Conversion {
	return Conversion{Matrix: matrix, Scheme: target.Scheme, Encoder: target.Encoder}
}

type tile struct {
	Conversion
	firstRow, rowCount int
}

func (t tile) getSize(part format.Part) int {
	_, columnCount := t.Matrix.Shape()
	switch part {
	case format.PartCodes:
		return t.rowCount * t.Encoder.Code.Bytes(columnCount)
	case format.PartZeroPoints:
		return format.CountZeroPointBytes(t.Encoder, t.rowCount, columnCount)
	}
	blockRowCount, blockColumnCount := t.Encoder.Block.Grid(t.rowCount, columnCount)
	return t.Encoder.Scale.Bytes(blockRowCount * blockColumnCount)
}

// getScalesEntrySize includes the packed zero points, which follow the scales in their cache entry.
func (t tile) getScalesEntrySize() int {
	return t.getSize(format.PartScales) + t.getSize(format.PartZeroPoints)
}

// Converter converts and caches the tiles of all views of a source.
//
// To avoid deadlock, resources are acquired in this order: a global scale group,
// a scales entry, a codes entry, scratch memory, and the checkpoint's stack cache.
type Converter struct {
	tileBytes, maxCachedReadBytes int
	codes, scales                 *cache.Cache[tile]
	// scratch bounds the source bytes held by running conversions.
	scratch      *semaphore.Weighted
	scratchBytes int64
	scaleGroups  sync.Map
	logger       *slog.Logger

	tileCount, outputBytes, hitCount, missCount atomic.Int64
}

// NewConverter returns a converter with empty caches.
func NewConverter(options Options) *Converter {
	// A mount runs on at most 16 processors, so its scratch memory is 32 MiB.
	scratchBytes := min(max(int64(runtime.GOMAXPROCS(0))<<21, 32<<20), 64<<20)
	codes := cache.New[tile](options.CodesCacheBytes)
	// Concurrent O_DIRECT requests split tiles, so most of the cache is for those that are partly read.
	codes.SetPinnedLimit(options.CodesCacheBytes / 4)
	return &Converter{
		tileBytes: cmp.Or(options.TileBytes, 1<<20), maxCachedReadBytes: cmp.Or(options.MaxCachedReadBytes, 1<<20),
		codes: codes, scales: cache.New[tile](cmp.Or(options.ScalesCacheBytes, 32<<20)),
		scratch: semaphore.NewWeighted(scratchBytes), scratchBytes: scratchBytes,
		logger: logging.OrDiscard(options.Logger),
	}
}

// Stats are the counters of a [Converter].
type Stats struct{ TileCount, OutputBytes, HitCount, MissCount, CacheBytes int64 }

// Stats returns the current counters.
func (c *Converter) Stats() Stats {
	return Stats{c.tileCount.Load(), c.outputBytes.Load(), c.hitCount.Load(), c.missCount.Load(), c.codes.Bytes()}
}

// chooseTileRows returns the rows per tile, a multiple of the block height.
func (c *Converter) chooseTileRows(conversion Conversion) int {
	_, columnCount := conversion.Matrix.Shape()
	rowCount := c.tileBytes / (columnCount * max(conversion.Encoder.Code.Bits()/8, 1))
	// Workers that each read a power of two of rows, as in a diff, then never wait for the same tile.
	rowCount = 1 << bits.Len(uint(rowCount)) >> 1
	alignment := max(conversion.Encoder.Block.Rows, 1)
	// Multiples of 32 rows suit transposition and the source's own blocks.
	if alignment == 1 && rowCount >= 32 {
		alignment = 32
	} else if conversion.Encoder.Method == quant.Asymmetric {
		alignment = format.ZeroPointsPerWord
	}
	return max(rowCount/alignment, 1) * alignment
}

// readSource reads a tile's rows within the scratch budget.
func (c *Converter) readSource(t tile, use func(*quant.Band) error) (err error) {
	defer checkpoint.RecoverPanic(&err, t.Matrix.Errorf)
	decodeElem, sourceElem := quant.F32, quant.F32
	if t.Encoder.Code == quant.BF16 {
		decodeElem = quant.BF16
	}
	if stored, ok := t.Matrix.StoredFormat(); ok && !stored.YieldsValues {
		sourceElem = stored.Code
	}
	_, columnCount := t.Matrix.Shape()
	byteCount := min(int64(t.rowCount*sourceElem.Bytes(columnCount)), c.scratchBytes)
	_ = c.scratch.Acquire(context.Background(), byteCount) // fails only if the context is canceled
	defer c.scratch.Release(byteCount)
	return t.Matrix.ReadRows(t.firstRow, t.rowCount, decodeElem, func(src *quant.Band) error {
		return WrapEncodingError(t.Matrix, t.Encoder, use(src))
	})
}

// WrapEncodingError adds the name of matrix, and any remedy, to an error of encoder. err may be nil.
func WrapEncodingError(matrix checkpoint.Matrix, encoder quant.Encoder, err error) error {
	if errors.Is(err, quant.ErrNonFinite) && encoder.Method != quant.GGML {
		return matrix.Errorf("%w; --keep leaves a module unquantized", err)
	} else if err != nil {
		return matrix.Errorf("%w", err)
	}
	return nil
}

// convertTile writes a tile's codes and its scales entry. A nil output is discarded.
func (c *Converter) convertTile(t tile, groupScale globalScale, codes, scales []byte) error {
	isRepack := t.IsRepack || groupScale.isRepack
	c.tileCount.Add(1)
	c.outputBytes.Add(int64(t.getSize(format.PartCodes) + t.getScalesEntrySize()))
	if c.logger.Enabled(context.Background(), slog.LevelDebug) {
		c.logger.Debug("convert tile", "tensor", t.Matrix.Name(), "scheme", t.Scheme.Spec().Name, "first_row", t.firstRow, "row_count", t.rowCount, "repack", isRepack)
	}
	return c.encodeTile(t, groupScale, codes, scales)
}

// readTile copies a range of one part of a tile to dst. If isDirect, dst covers
// all of the codes, and a conversion writes to it instead of to the cache.
func (c *Converter) readTile(t tile, part format.Part, dst []byte, offset int, isDirect bool) (err error) {
	defer checkpoint.RecoverPanic(&err, t.Matrix.Errorf)
	codesByteCount := 0
	if part == format.PartCodes {
		codesByteCount = len(dst)
	}
	isServed := false
	copyIfRequested := func(cachedPart format.Part) func([]byte) {
		return func(content []byte) {
			if cachedPart == part && !isServed {
				copy(dst, content[offset:])
				isServed = true
			}
		}
	}
	if part == format.PartCodes && c.codes.PeekPart(t, codesByteCount, copyIfRequested(format.PartCodes)) {
		c.hitCount.Add(1)
		return nil
	}
	c.missCount.Add(1)
	groupScale, err := t.ScaleGroup.getGlobalScale()
	if err != nil {
		return err
	}

	// convert fills scales, unless it is nil, and leaves the codes in dst or in the cache.
	convert := func(scales []byte) error {
		if isDirect {
			isServed = true
			return c.convertTile(t, groupScale, dst, scales)
		}
		isConverted := false
		fillCodes := func(codes []byte) error {
			isConverted = true
			return c.convertTile(t, groupScale, codes, scales)
		}
		if err := c.codes.UsePart(t, t.getSize(format.PartCodes), codesByteCount, fillCodes, copyIfRequested(format.PartCodes)); err != nil || isConverted || scales == nil {
			return err
		}
		return c.convertTile(t, groupScale, nil, scales)
	}
	// Readers of codes and of scales both go through the scales entry, so that they
	// share one conversion.
	if t.Encoder.Scale != quant.None {
		if err := c.scales.Use(t, t.getScalesEntrySize(), convert, copyIfRequested(format.PartScales)); err != nil || isServed {
			return err
		}
		if c.codes.PeekPart(t, codesByteCount, copyIfRequested(format.PartCodes)) {
			return nil
		}
	}
	return convert(nil)
}
