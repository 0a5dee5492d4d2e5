// Package cache stores computed byte slices within a byte budget.
//
// Callers access cached bytes only during a callback, which pins the entry. An
// evicted buffer therefore has no readers and is reused immediately, so a full
// cache does not allocate new buffers.
package cache

import (
	"container/list"
	"errors"
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// entryOverhead is the memory per entry, in bytes, in addition to its buffer.
const entryOverhead = 384

// errFillPanicked is returned to the callers that waited for a fill that panicked.
var errFillPanicked = errors.New("internal error: a concurrent read of the same data panicked")

// EntryCost returns the bytes of budget that an entry of size bytes uses.
func EntryCost(size int) int64 {
	_, capacity := computeSizeClass(size)
	return int64(capacity) + entryOverhead
}

// Cache is a least-recently-used cache in which concurrent misses of one key
// share one fill. Its size exceeds the budget only if it has a single, larger entry.
type Cache[K comparable] struct {
	mu                            sync.Mutex
	changed                       sync.Cond // broadcast when an entry's pinCount reaches 0, or a miss is served
	budgetBytes                   int64
	usedBytes                     int64
	pinnedBytes, pinnedLimitBytes int64
	// fillCount is the number of entries ever added. It is the clock by which entries age.
	fillCount int64
	// An entry is in one of idle, exhausted and pinned. Pinned entries are never evicted.
	idle, exhausted *simplelru.LRU[K, *entry]
	pinned          map[K]*entry
	consumed        consumedQueue[K]
	// misses has one element for each call that waits for room, oldest first.
	misses list.List
}

type entry struct {
	buffer        *Buffer
	cost          int64
	pinCount      int
	consumedBytes int
	// partBytes is the sum of the byteCount arguments of UsePart.
	partBytes int
	// lastUse is the cache's fillCount when the entry was last unpinned or touched.
	lastUse  int64
	fillDone sync.WaitGroup
	err      error
}

// New returns an empty cache with a budget of budgetBytes.
func New[K comparable](budgetBytes int64) *Cache[K] {
	idle, _ := simplelru.NewLRU[K, *entry](math.MaxInt, nil) // fails only for a size below 1
	exhausted, _ := simplelru.NewLRU[K, *entry](math.MaxInt, nil)
	c := &Cache[K]{budgetBytes: budgetBytes, pinnedLimitBytes: math.MaxInt64, idle: idle, exhausted: exhausted, pinned: map[K]*entry{}}
	c.changed.L = &c.mu
	return c
}

// Use calls use with the bytes for key. On a miss it first calls fill, which must
// write all size bytes. If fill fails or panics, nothing is cached, and the callers
// that waited for it receive an error.
//
// A miss in a full cache can block until other calls return, so neither callback
// may call into the same cache.
func (c *Cache[K]) Use(key K, size int, fill func([]byte) error, use func([]byte)) error {
	return c.UsePart(key, size, 0, fill, use)
}

// UsePart is Use for an entry that is read in disjoint parts, here one of byteCount
// bytes. Once all size bytes are read, the entry is evicted before any recently used
// other, so a fast reader does not evict the entry that a slow reader has read in part.
func (c *Cache[K]) UsePart(key K, size, byteCount int, fill func([]byte) error, use func([]byte)) error {
	e, isNew := c.pinOrAddEntry(key, size)
	defer c.unpinEntry(key, e, byteCount)
	if isNew {
		e.fillBuffer(size, fill)
	}
	return e.readBytes(use)
}

func (e *entry) fillBuffer(size int, fill func([]byte) error) {
	defer e.fillDone.Done()
	e.err = errFillPanicked // overwritten if fill returns
	if e.buffer == nil {
		e.buffer = NewBuffer(size)
	}
	e.err = fill(e.buffer.Bytes)
}

// Peek is Use without a fill. It waits for a fill in progress, and reports
// whether it called use.
func (c *Cache[K]) Peek(key K, use func([]byte)) bool {
	return c.PeekPart(key, 0, use)
}

// PeekPart is Peek for a part of byteCount bytes, as in UsePart.
func (c *Cache[K]) PeekPart(key K, byteCount int, use func([]byte)) bool {
	c.mu.Lock()
	e := c.pinEntry(key)
	c.mu.Unlock()
	if e == nil {
		return false
	}
	defer c.unpinEntry(key, e, byteCount)
	return e.readBytes(use) == nil
}

// Touch marks key as most recently used, and reports whether it is cached or being
// filled. It never waits for a fill.
func (c *Cache[K]) Touch(key K) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, isIdle := c.idle.Get(key)
	if isIdle {
		e.lastUse = c.fillCount
	}
	return isIdle || c.pinned[key] != nil || c.exhausted.Contains(key)
}

// Bytes returns the total cost of all entries.
func (c *Cache[K]) Bytes() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.usedBytes
}

func (e *entry) readBytes(use func([]byte)) error {
	e.fillDone.Wait()
	if e.err == nil {
		use(e.buffer.Bytes)
	}
	return e.err
}

// findUnpinnedEntry returns the entry for key and the list that contains it, or nil.
func (c *Cache[K]) findUnpinnedEntry(key K) (*entry, *simplelru.LRU[K, *entry]) {
	if e, ok := c.idle.Peek(key); ok {
		return e, c.idle
	}
	e, _ := c.exhausted.Peek(key)
	return e, c.exhausted
}

func (c *Cache[K]) pinEntry(key K) *entry {
	e, ok := c.pinned[key]
	if !ok {
		var lru *simplelru.LRU[K, *entry]
		if e, lru = c.findUnpinnedEntry(key); e == nil {
			return nil
		}
		lru.Remove(key)
		c.pinned[key] = e
		c.pinnedBytes += e.cost
	}
	e.pinCount++
	return e
}

func (c *Cache[K]) pinOrAddEntry(key K, size int) (e *entry, isNew bool) {
	cost := EntryCost(size)
	c.mu.Lock()
	defer c.mu.Unlock()
	if e = c.pinEntry(key); e != nil {
		return e, false
	}
	// Misses are served in order of arrival, so that the parts of one entry are read close together.
	miss := c.misses.PushBack(nil)
	defer c.changed.Broadcast()
	defer c.misses.Remove(miss)
	for {
		if miss == c.misses.Front() {
			if reusableBuffer, ok := c.evictUntilFits(cost, size); ok {
				e = &entry{buffer: reusableBuffer, cost: cost, pinCount: 1}
				e.fillDone.Add(1)
				c.pinned[key] = e
				c.usedBytes += cost
				c.pinnedBytes += cost
				c.fillCount++
				return e, true
			}
		}
		c.changed.Wait()
		if e = c.pinEntry(key); e != nil {
			return e, false
		}
	}
}

func (c *Cache[K]) unpinEntry(key K, e *entry, partBytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.partBytes += partBytes
	if e.pinCount--; e.pinCount > 0 {
		return
	}
	delete(c.pinned, key)
	c.pinnedBytes -= e.cost
	e.lastUse = c.fillCount
	switch {
	case e.err != nil:
		c.usedBytes -= e.cost
		if e.buffer != nil {
			e.buffer.Release()
		}
	case e.partBytes > 0 && e.partBytes >= len(e.buffer.Bytes):
		c.exhausted.Add(key, e)
	default:
		c.idle.Add(key, e)
	}
	c.changed.Broadcast()
}
