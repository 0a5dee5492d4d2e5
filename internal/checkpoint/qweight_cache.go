package checkpoint

import (
	"slices"

	"qfs/cache"
	"qfs/internal/format"
)

const (
	minCodeCacheBytes = 64 << 20
	// localCodeStripBytes is a compromise: AWQ needs one system call per input and strip.
	localCodeStripBytes = 8 << 20
	// maxRemoteCodeStripBytes exceeds every projection of a 405B model. Each strip
	// downloads every page of its weight.
	maxRemoteCodeStripBytes = 512 << 20
	// groupIndexCacheBytes keeps a group index beside the largest strip.
	groupIndexCacheBytes = 16 * format.MaxRowLength
)

// codeStripKey identifies some rows of an AWQ or GPTQ weight or, with no rows, a group index.
type codeStripKey struct {
	storage *Storage
	rows    columnRange
}

// codeCache contains the transposed codes of AWQ and GPTQ weights, and group indexes.
// It is separate from the stack cache, whose fills read it.
type codeCache struct {
	strips     *cache.Cache[codeStripKey]
	stripBytes int
}

// allocateCodeCache returns the code cache's share of cacheBytes: 0 if no weight uses it.
func (c *Checkpoint) allocateCodeCache(cacheBytes int64) int64 {
	budgetBytes := c.computeMinCodeCacheBytes()
	if budgetBytes > groupIndexCacheBytes {
		budgetBytes = max(budgetBytes, cacheBytes/4)
	}
	c.codeCache = codeCache{cache.New[codeStripKey](budgetBytes), c.chooseCodeStripBytes()}
	return budgetBytes
}

func (c *Checkpoint) chooseCodeStripBytes() int {
	if slices.ContainsFunc(c.Shards, isRemoteShard) {
		return maxRemoteCodeStripBytes
	}
	return localCodeStripBytes
}

func (c *Checkpoint) computeMinCodeCacheBytes() (byteCount int64) {
	stripBytes := c.chooseCodeStripBytes()
	for _, m := range c.Modules {
		switch {
		case m.Err != nil:
		case m.Packing.Bits > 0:
			byteCount = max(byteCount, minCodeCacheBytes, cache.EntryCost(min(m.rowCount*m.getStripLayout().rowBytes, stripBytes))+groupIndexCacheBytes)
		case m.GroupIndex != nil:
			byteCount = max(byteCount, groupIndexCacheBytes)
		}
	}
	return byteCount
}
