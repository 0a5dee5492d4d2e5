package checkpoint

import (
	"slices"

	"qfs/cache"
	"qfs/internal/family"
	"qfs/source"
)

const (
	minStackCacheBytes = 64 << 20
	// transposeBufferBytes is for strips that are being decoded or transposed, outside the cache.
	transposeBufferBytes = 32 << 20
	// cachedStripCount is four strips for each of eight readers, whose read-ahead
	// requests arrive out of order.
	cachedStripCount = 32
	// Below minStripBytes, the system calls of strided reads dominate.
	minStripBytes, maxStripBytes = 4 << 20, 16 << 20
	// stripAlignment is a column count that is whole bytes and words of any code.
	stripAlignment = 32
)

// stackCache contains the decoded strips from which experts are transposed.
type stackCache struct {
	strips *cache.Cache[stripKey]
	// stripBytes is the target size of a strip, or 0 if a strip is a whole expert.
	stripBytes int
}

// AllocateStackCache gives transposed weights their share of cacheBytes, and returns
// that share: 0 if no view transposes. It must not run concurrently with a read.
func (c *Checkpoint) AllocateStackCache(cacheBytes int64) int64 {
	codeBytes := c.allocateCodeCache(cacheBytes)
	cacheBytes -= codeBytes
	// Codes need the larger share: a reader that starts in the middle of a shard faults
	// in the preceding scales, which converts a whole weight long before it is read.
	budgetBytes := max(cacheBytes/3, minStackCacheBytes)
	c.stackCache.stripBytes = int(min(max(budgetBytes/cachedStripCount, minStripBytes), maxStripBytes))
	if slices.ContainsFunc(c.Shards, isRemoteShard) {
		// Each strip would download every page of its expert.
		budgetBytes, c.stackCache.stripBytes = max(cacheBytes/4*3, minStackCacheBytes, c.computeWholeExpertBytes()), 0
	}
	c.stackCache.strips = cache.New[stripKey](budgetBytes)
	if !c.canTranspose() {
		return codeBytes
	}
	return codeBytes + budgetBytes + transposeBufferBytes
}

// ComputeMinStackCacheBytes returns the lower bound of AllocateStackCache's result.
func (c *Checkpoint) ComputeMinStackCacheBytes() int64 {
	switch codeBytes := c.computeMinCodeCacheBytes(); {
	case !c.canTranspose():
		return codeBytes
	case slices.ContainsFunc(c.Shards, isRemoteShard):
		return codeBytes + max(minStackCacheBytes, c.computeWholeExpertBytes()) + transposeBufferBytes
	default:
		return codeBytes + minStackCacheBytes + transposeBufferBytes
	}
}

func isRemoteShard(shard *Shard) bool {
	_, isLocal := shard.Source.(source.Local)
	return !isLocal
}

func (c *Checkpoint) canTranspose() bool {
	return c.hasQuantizedConv1D || slices.ContainsFunc(c.Architecture.Stacks, func(layout *family.StackLayout) bool { return layout.Transposed }) ||
		slices.ContainsFunc(c.Stacks, func(stack *Stack) bool { return stack.isTransposed })
}

// computeWholeExpertBytes returns enough bytes for all projections of the largest expert.
func (c *Checkpoint) computeWholeExpertBytes() (byteCount int64) {
	for _, m := range c.Modules {
		if m.Role == family.RoutedExpert {
			size := min(m.RowCount*m.ColumnCount, MaxExpertWeights) * max(2, m.Code.Bytes(1))
			byteCount = max(byteCount, cache.EntryCost(size)+cache.EntryCost(2*size))
		}
	}
	return byteCount
}

// chooseStripWidth returns the columns per strip, given the decoded bytes per column.
// Strips start at a block boundary of every storage.
func (c *stackCache) chooseStripWidth(storages []*Storage, columnBytes int) int {
	columnCount := storages[0].columnCount
	if c.stripBytes == 0 || columnCount*columnBytes <= c.stripBytes {
		return columnCount
	}
	alignment := stripAlignment
	for _, storage := range storages {
		if blockWidth := storage.Block.Cols; blockWidth > 0 && blockWidth < columnCount {
			for step := alignment; alignment%blockWidth != 0 && alignment < columnCount; {
				alignment += step
			}
		}
	}
	return max(c.stripBytes/columnBytes/alignment, 1) * alignment
}
