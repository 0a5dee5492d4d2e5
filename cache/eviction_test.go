package cache

import (
	"slices"
	"testing"
	"testing/synctest"
)

func readPart(t *testing.T, c *Cache[int], key, size, byteCount int) {
	t.Helper()
	if err := c.UsePart(key, size, byteCount, fillNothing, ignoreBytes); err != nil {
		t.Error(err)
	}
}

// pinUntilClosed reads all of an entry, and keeps it pinned until release is closed.
func pinUntilClosed(c *Cache[int], key, size int, release chan struct{}) {
	go func() { _ = c.UsePart(key, size, size, fillNothing, func([]byte) { <-release }) }()
	synctest.Wait()
}

func TestAbandonedEntryIsEvictedOnceStale(t *testing.T) {
	const size, abandonedKey = 1024, -1
	c := New[int](3 * EntryCost(size))
	readPart(t, c, abandonedKey, size, 1)
	for key := range staleFillCount + 2 {
		if !c.idle.Contains(abandonedKey) {
			t.Fatalf("evicted after %d fills, expected %d", key, staleFillCount+2)
		}
		readPart(t, c, key, size, size)
	}
	if c.idle.Contains(abandonedKey) || c.exhausted.Len() != 3 {
		t.Errorf("the cache has %d fully read entries, expected 3", c.exhausted.Len())
	}
}

func TestStaleEntryOutlivesOlderFullyReadOnes(t *testing.T) {
	const size, entryCount, staleKey = 1024, 2 * staleFillCount, 1
	c := New[int](entryCount * EntryCost(size))
	for key := range entryCount + 1 {
		if key == staleKey {
			readPart(t, c, key, size, 1)
		} else {
			readPart(t, c, key, size, size)
		}
	}
	if c.Touch(0) || !c.Touch(staleKey) {
		t.Error("expected the eviction of the least recently used entry")
	}
}

func TestMissWaitsInsteadOfEvictingAPartlyReadEntry(t *testing.T) {
	const size = 1024
	for _, testCase := range []struct {
		byteCount                int
		hasLimit, isWaitExpected bool
	}{{1, true, true}, {0, true, false}, {1, false, false}} {
		synctest.Test(t, func(t *testing.T) {
			c, release := New[int](2*EntryCost(size)), make(chan struct{})
			if testCase.hasLimit {
				c.SetPinnedLimit(size / 2)
			}
			readPart(t, c, 0, size, testCase.byteCount)
			pinUntilClosed(c, 1, size, release)
			go readPart(t, c, 2, size, size)
			synctest.Wait()
			isWaiting := !c.Touch(2)
			close(release)
			synctest.Wait()
			if isWaiting != testCase.isWaitExpected || c.Touch(0) != testCase.isWaitExpected || !c.Touch(2) {
				t.Errorf("%+v: waited: %t, first entry cached: %t, last: %t", testCase, isWaiting, c.Touch(0), c.Touch(2))
			}
		})
	}
}

func TestMissesAreServedInOrderOfArrival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 1024
		c, release := New[int](EntryCost(size)), make(chan struct{})
		pinUntilClosed(c, -1, size, release)
		var actual, expected []int
		for key := range 32 {
			expected = append(expected, key)
			go func() { _ = c.Use(key, size, fillNothing, func([]byte) { actual = append(actual, key) }) }()
			synctest.Wait()
		}
		close(release)
		synctest.Wait()
		if !slices.Equal(actual, expected) {
			t.Errorf("misses were served in the order %v", actual)
		}
	})
}
