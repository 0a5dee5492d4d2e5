package cache

// staleFillCount is the number of fills after which an unused idle entry loses its priority over
// exhausted ones. Otherwise abandoned entries would leave no room for data that is read twice.
const staleFillCount = 256

// SetPinnedLimit makes a miss wait, instead of evicting a partly read entry, while more than
// limitBytes are pinned. It suits fills that are bound by the CPU, of which more gain nothing.
func (c *Cache[K]) SetPinnedLimit(limitBytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pinnedLimitBytes = limitBytes
}

// evictUntilFits evicts unpinned entries until cost fits in the budget. It returns
// an evicted buffer of the same cost for reuse, if there is one.
func (c *Cache[K]) evictUntilFits(cost int64, size int) (reusableBuffer *Buffer, ok bool) {
	for c.usedBytes > 0 && c.usedBytes+cost > c.budgetBytes {
		victim := c.popVictim()
		if victim == nil {
			return nil, false
		}
		c.usedBytes -= victim.cost
		if reusableBuffer == nil && victim.cost == cost {
			reusableBuffer = victim.buffer
			reusableBuffer.Bytes = reusableBuffer.Bytes[:size]
		} else {
			victim.buffer.Release()
		}
	}
	return reusableBuffer, true
}

// popVictim removes the next entry to evict. It returns nil if the caller must wait for a pinned entry.
func (c *Cache[K]) popVictim() *entry {
	_, idle, hasIdle := c.idle.GetOldest()
	_, exhausted, hasExhausted := c.exhausted.GetOldest()
	isStale := hasIdle && c.fillCount-idle.lastUse > staleFillCount
	switch {
	case hasExhausted && (!isStale || exhausted.lastUse < idle.lastUse):
		c.exhausted.RemoveOldest()
		return exhausted
	case !hasIdle, !isStale && idle.partBytes > 0 && c.pinnedBytes > c.pinnedLimitBytes:
		return nil
	}
	c.idle.RemoveOldest()
	return idle
}
