package cache

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func ignoreBytes([]byte)       {}
func fillNothing([]byte) error { return nil }

func TestEvictsTheLeastRecentlyUsed(t *testing.T) {
	c := New[string](2 * (1024 + entryOverhead))
	for _, key := range []string{"a", "b", "a", "c"} {
		if err := c.Use(key, 1024, fillNothing, ignoreBytes); err != nil {
			t.Fatal(err)
		}
	}
	for key, expected := range map[string]bool{"a": true, "b": false, "c": true} {
		if actual := c.Peek(key, ignoreBytes); actual != expected {
			t.Errorf("%s cached: %v", key, actual)
		}
	}
}

func TestConcurrentMissesShareOneFill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New[int](1)
		var fillCount, useCount atomic.Int32
		unblockFill := make(chan struct{})
		for range 8 {
			go func() {
				_ = c.Use(0, 100, func([]byte) error { fillCount.Add(1); <-unblockFill; return nil }, func([]byte) { useCount.Add(1) })
			}()
		}
		synctest.Wait()
		close(unblockFill)
		synctest.Wait()
		if fillCount.Load() != 1 || useCount.Load() != 8 {
			t.Errorf("%d fills, %d uses", fillCount.Load(), useCount.Load())
		}
	})
}

func TestFailedFillIsNotCached(t *testing.T) {
	c := New[int](1 << 20)
	fillErr := errors.New("unreadable")
	err := c.Use(0, 100, func([]byte) error { return fillErr }, func([]byte) { t.Error("use was called after fill failed") })
	if !errors.Is(err, fillErr) || c.Bytes() != 0 || c.Peek(0, ignoreBytes) {
		t.Errorf("got %v with %d bytes cached", err, c.Bytes())
	}
}

func TestPinnedEntriesAreNotOverwrittenAndBudgetIsRespected(t *testing.T) {
	const budget = 8000
	c := New[byte](budget)
	var readers sync.WaitGroup
	for seed := range uint64(16) {
		readers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 2000 {
				key := byte(random.IntN(30))
				expected := bytes.Repeat([]byte{key}, int(key)*100)
				_ = c.Use(key, len(expected), func(b []byte) error { copy(b, expected); return nil }, func(actual []byte) {
					if usedBytes := c.Bytes(); usedBytes > budget || !bytes.Equal(actual, expected) {
						t.Errorf("key %d: content mismatch, or %d cached bytes exceed the budget", key, usedBytes)
					}
				})
			}
		})
	}
	readers.Wait()
}

func TestEachSizeClassHasOneCapacity(t *testing.T) {
	capacities := map[int]int{}
	for size := range 70000 {
		class, capacity := computeSizeClass(size)
		if knownCapacity, ok := capacities[class]; ok && knownCapacity != capacity || capacity < size || capacity > max(minCapacity, size+size/8) {
			t.Fatalf("size %d: class %d, capacity %d", size, class, capacity)
		}
		capacities[class] = capacity
	}
}
