package app

import (
	"runtime"
	"strings"
	"testing"
)

func TestInsufficientMemoryLimitNamesOneThatWorks(t *testing.T) {
	const mib = 1 << 20
	for _, test := range []struct {
		limit          uint64
		cacheSize      int64
		expectedSuffix string
	}{
		{128 * mib, 48 * mib, "raise the limit to 144 MiB"},
		{256 * mib, 200 * mib, "raise the limit to 296 MiB, or use --cache-size 160MiB"},
	} {
		err := checkMemoryLimit(test.limit, test.cacheSize, 48*mib, baseHeapBytes)
		if err == nil || !strings.HasSuffix(err.Error(), test.expectedSuffix) {
			t.Errorf("error %v, expected the suffix %q", err, test.expectedSuffix)
		}
	}
	for limit, cacheSize := range map[uint64]int64{144 * mib: 48 * mib, 296 * mib: 200 * mib, 256 * mib: 160 * mib} {
		if err := checkMemoryLimit(limit, cacheSize, 48*mib, baseHeapBytes); err != nil {
			t.Errorf("a suggested configuration is rejected: %v", err)
		}
	}
}

func TestMountParallelismIsCapped(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for initial, expected := range map[int]int{2: 2, 16: 16, 128: 16} {
		runtime.GOMAXPROCS(initial)
		if limitParallelism(); runtime.GOMAXPROCS(0) != expected {
			t.Errorf("GOMAXPROCS %d became %d, expected %d", initial, runtime.GOMAXPROCS(0), expected)
		}
	}
}
