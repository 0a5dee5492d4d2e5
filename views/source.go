// Package views shows a checkpoint in other precisions, as read-only file trees.
//
// [Open] reads a checkpoint's headers. A [Recipe] says what to do to each module,
// and [Source.View] applies one. The [View] is an [fs.FS] that contains a complete
// checkpoint. Its sizes and offsets follow from the source's headers, so creating
// and listing it reads no weights, apart from a sample if the recipe has a MaxSize.
// The checkpoint is in safetensors, or in GGUF for the recipes of [GGUFViews].
//
// Reading a shard converts only the tiles that the read covers. A tile is a band
// of whole rows, about 1 MiB of output, and yields its codes and scales together.
// The views of a source share one cache of tiles. Reads of any range give the same
// bytes, in any order and from any number of goroutines.
package views

import (
	"cmp"
	"errors"
	"io/fs"
	"log/slog"
	"sync"

	"qfs/internal/checkpoint"
	"qfs/internal/ggufmodel"
	"qfs/internal/logging"
	"qfs/internal/namerange"
	"qfs/source"
	"qfs/views/internal/layout"
	"qfs/views/internal/plan"
	"qfs/views/internal/tile"
)

// DefaultCacheSize is the byte budget for converted tiles unless [Options] sets one.
const DefaultCacheSize = 512 << 20

// The parts of the cache that transposed experts never take.
const (
	minCodesCacheBytes = 16 << 20
	scalesCacheBytes   = 32 << 20
)

// Options configure a [Source].
type Options struct {
	// CacheSize is the byte budget for converted tiles and for transposed experts.
	CacheSize int64
	// OpenReference opens the checkpoint that a [Like] recipe names, or an adapter. The default
	// opens local paths. The tree is closed after use if it is an [io.Closer].
	OpenReference func(location string) (fs.FS, error)
	// Logger receives debug records. The default discards them.
	Logger *slog.Logger
}

// Source is a checkpoint from which views are created. It is safe for concurrent use.
type Source struct {
	checkpoint    *checkpoint.Checkpoint
	structure     *plan.Structure
	converter     *tile.Converter
	openReference func(string) (fs.FS, error)
	logger        *slog.Logger
	// getInputIdentity caches identifyInputs.
	getInputIdentity func() []byte
	// getModuleNames caches indexModuleNames for the reports of all views.
	getModuleNames func() *namerange.Index
	// describeGGUF and readGGUFMetadata cache what all GGUF views share.
	describeGGUF     func() (*ggufmodel.Model, error)
	readGGUFMetadata func() (*layout.GGUFMetadata, error)
	cacheSize        int64
	imatrices        imatrixCache
	merge            mergeState
}

// Open reads the configs and headers of the checkpoint in a tree, whose files
// must implement [source.File]. Its error names every unusable file. The tree must
// stay open while views are in use, because side files are opened on each read.
func Open(tree fs.FS, options Options) (*Source, error) {
	c, err := checkpoint.Load(tree)
	if err != nil {
		return nil, err
	}
	cacheSize := cmp.Or(options.CacheSize, DefaultCacheSize)
	if err := c.CheckConvertible(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	stackBytes := c.AllocateStackCache(cacheSize - scalesCacheBytes)
	codesBytes := max(cacheSize-scalesCacheBytes-stackBytes, min(cacheSize, minCodesCacheBytes))
	s := &Source{
		cacheSize:     codesBytes + scalesCacheBytes + stackBytes,
		openReference: options.OpenReference, logger: logging.OrDiscard(options.Logger),
		converter: tile.NewConverter(tile.Options{CodesCacheBytes: codesBytes, ScalesCacheBytes: scalesCacheBytes, Logger: options.Logger}),
	}
	s.setCheckpoint(c)
	if s.openReference == nil {
		s.openReference = func(path string) (fs.FS, error) { return source.Open(path) }
	}
	s.logger.Debug("checkpoint loaded", "model_type", c.Architecture.Type, "dtype", c.DType, "shards", len(c.Shards), "tensors", len(c.Tensors), "modules", len(c.Modules))
	return s, nil
}

func (s *Source) setCheckpoint(c *checkpoint.Checkpoint) {
	s.checkpoint, s.structure = c, plan.Analyze(c)
	s.getInputIdentity = sync.OnceValue(func() []byte { return identifyInputs(c) })
	s.getModuleNames = sync.OnceValue(func() *namerange.Index { return indexModuleNames(c.Modules) })
	s.describeGGUF = sync.OnceValues(func() (*ggufmodel.Model, error) { return ggufmodel.Describe(c) })
	s.readGGUFMetadata = sync.OnceValues(s.loadGGUFMetadata)
}

// Close closes the source's files, after which its views cannot be read.
func (s *Source) Close() error {
	return errors.Join(s.checkpoint.Close(), s.imatrices.close(), s.merge.close())
}

// CacheSize returns the byte budget of the caches. It exceeds the one in [Options]
// if that is less than MinCacheSize, or once a view has an adapter.
func (s *Source) CacheSize() int64 { return s.cacheSize + s.merge.getCacheBytes() }

// MinCacheSize returns the smallest cache size that fits codes, scales and transposed experts.
func (s *Source) MinCacheSize() int64 {
	return minCodesCacheBytes + scalesCacheBytes + s.checkpoint.ComputeMinStackCacheBytes()
}

// TensorCount returns the number of tensors, or of modules if stacked experts make that larger.
// They count once more for each merge of an adapter.
func (s *Source) TensorCount() int {
	return max(len(s.checkpoint.Tensors), len(s.checkpoint.Modules)) + s.merge.countDerivedTensors()
}

// View applies a recipe, or returns the reason that it does not apply to this source.
func (s *Source) View(recipe *Recipe) (*View, error) {
	if recipe.MaxSize != 0 {
		return s.buildViewWithinSize(recipe)
	}
	return s.buildView(recipe, layout.BuildSafetensors)
}

func (s *Source) buildView(recipe *Recipe, buildLayout layoutBuilder) (_ *View, err error) {
	if adapters := recipe.Adapters(); len(adapters) > 0 {
		if s, err = s.mergeAdapters(adapters); err != nil {
			return nil, err
		}
	}
	if recipe.IsGGUF() {
		return s.buildGGUFView(recipe)
	}
	return s.buildSafetensorsView(recipe, buildLayout)
}

// Stats are counters since the source was opened, over all of its views.
type Stats struct {
	SourceBytesRead int64 `json:"source_bytes_read"`
	TilesConverted  int64 `json:"tiles_converted"`
	// BytesConverted counts output bytes: codes and scales.
	BytesConverted int64 `json:"bytes_converted"`
	CacheHits      int64 `json:"cache_hits"`
	CacheMisses    int64 `json:"cache_misses"`
	// CacheBytes is the current size of the cache of codes.
	CacheBytes int64 `json:"cache_bytes"`
}

// Stats returns the current counters.
func (s *Source) Stats() Stats {
	tiles := s.converter.Stats()
	return Stats{
		SourceBytesRead: s.checkpoint.BytesRead(), TilesConverted: tiles.TileCount, BytesConverted: tiles.OutputBytes,
		CacheHits: tiles.HitCount, CacheMisses: tiles.MissCount, CacheBytes: tiles.CacheBytes,
	}
}
