package cache

import (
	"errors"
	"testing"
	"testing/synctest"
)

func TestFullyReadEntriesAreEvictedBeforePartlyReadOnes(t *testing.T) {
	const size, partlyReadKey = 1024, -1
	c := New[int](2 * EntryCost(size))
	err := c.UsePart(partlyReadKey, size, size-1, fillNothing, ignoreBytes)
	for key := range 10 {
		err = errors.Join(err, c.UsePart(key, size, size, fillNothing, ignoreBytes))
	}
	if err != nil || !c.Touch(partlyReadKey) || !c.Touch(9) {
		t.Errorf("the partly read or the last entry was evicted, or UsePart failed: %v", err)
	}
}

func TestPanicInAFillReleasesItsWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, release, waiterResult := New[int](1<<20), make(chan struct{}), make(chan error)
		go func() {
			defer func() { _ = recover() }()
			_ = c.Use(0, 1, func([]byte) error { <-release; panic("injected") }, ignoreBytes)
		}()
		synctest.Wait()
		go func() { waiterResult <- c.Use(0, 1, fillNothing, ignoreBytes) }()
		synctest.Wait()
		close(release)
		err := <-waiterResult
		synctest.Wait()
		if !errors.Is(err, errFillPanicked) || c.Bytes() != 0 {
			t.Errorf("the waiter received %v, and %d bytes are cached", err, c.Bytes())
		}
	})
}
