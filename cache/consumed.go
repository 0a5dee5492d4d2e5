package cache

// maxConsumedBytes limits the total cost of fully consumed entries. It is small,
// so that their buffers are reused while they are still in the CPU cache.
const maxConsumedBytes = 4 << 20

// consumedQueue contains the fully consumed entries, oldest first.
type consumedQueue[K comparable] struct {
	entries []keyedEntry[K]
	cost    int64
}

type keyedEntry[K comparable] struct {
	key K
	*entry
}

// MarkConsumed records that byteCount of the size bytes for key will not be read
// again. A fully consumed entry is evicted early, even if the cache is not full:
// refilling a recently used buffer is much faster than faulting in new memory.
func (c *Cache[K]) MarkConsumed(key K, size, byteCount int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.pinned[key]
	if e == nil {
		e, _ = c.findUnpinnedEntry(key)
	}
	if e == nil || e.consumedBytes >= size {
		return
	}
	if e.consumedBytes += byteCount; e.consumedBytes < size {
		return
	}
	queue := &c.consumed
	queue.entries, queue.cost = append(queue.entries, keyedEntry[K]{key, e}), queue.cost+e.cost
	for queue.cost > maxConsumedBytes {
		oldest := queue.entries[0]
		queue.entries[0] = keyedEntry[K]{}
		queue.entries, queue.cost = queue.entries[1:], queue.cost-oldest.cost
		// Skip an entry that is pinned or already evicted; LRU eviction handles the former.
		if current, lru := c.findUnpinnedEntry(oldest.key); current == oldest.entry {
			lru.Remove(oldest.key)
			c.usedBytes -= oldest.cost
			oldest.buffer.Release()
		}
	}
}
