package cache

import "testing"

func TestFullyConsumedEntriesAreEvictedEarly(t *testing.T) {
	const size, entryCount, partiallyConsumedKey = 1 << 20, 20, 3
	c := New[int](1 << 30)
	for key := range entryCount { // Odd keys are exhausted, and even ones idle.
		if err := c.UsePart(key, size, key%2*size, fillNothing, ignoreBytes); err != nil {
			t.Fatal(err)
		}
		c.MarkConsumed(key, size, size-1)
		if key != partiallyConsumedKey {
			c.MarkConsumed(key, size, 1)
		}
	}
	for key, expected := range map[int]bool{0: false, partiallyConsumedKey: true, partiallyConsumedKey + 1: false, entryCount - 1: true} {
		if actual := c.Peek(key, ignoreBytes); actual != expected {
			t.Errorf("%d cached: %v", key, actual)
		}
	}
	if c.Bytes() > maxConsumedBytes+size+entryOverhead {
		t.Errorf("%d bytes are cached", c.Bytes())
	}
}

func TestMarkConsumedDoesNotEvictAPinnedEntry(t *testing.T) {
	const size = 2 * maxConsumedBytes
	c := New[int](1 << 30)
	if err := c.Use(0, size, fillNothing, func([]byte) { c.MarkConsumed(0, size, size) }); err != nil || !c.Peek(0, ignoreBytes) {
		t.Errorf("the pinned entry was evicted, or Use failed: %v", err)
	}
}
