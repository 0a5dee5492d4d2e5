package app

import (
	"fmt"
	"math"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/dustin/go-humanize"

	"qfs/internal/hub"
	"qfs/views"
)

const (
	// baseHeapBytes is the heap allowance in addition to the cache.
	baseHeapBytes = 76 << 20
	// nonHeapBytes is for the executable, the read-ahead helper and the collector's lag.
	nonHeapBytes         = 20 << 20
	minDefaultCacheBytes = 48 << 20
	// maxMountParallelism is also go-fuse's limit on goroutines that read requests.
	maxMountParallelism = 16
	spareProcessorCount = 4
	heapBytesPerTensor  = 3 << 10
	// noMemoryLimit is half of the int64 range, so that adding to it cannot overflow.
	noMemoryLimit = math.MaxInt64 / 2
)

// limitParallelism caps GOMAXPROCS. Every sync.Pool keeps idle buffers per processor,
// so a server's memory would otherwise grow with the core count.
func limitParallelism() {
	if runtime.GOMAXPROCS(0) > maxMountParallelism {
		runtime.GOMAXPROCS(maxMountParallelism)
	}
}

// addSpareProcessors raises GOMAXPROCS above the core count, unless the user has set it.
// A goroutine that blocks in a read of /dev/fuse keeps its processor until the runtime's
// monitor takes it back, and a core would be idle meanwhile.
func addSpareProcessors() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + spareProcessorCount)
	}
}

func readCgroupMemoryLimit() uint64 {
	limit, err := memlimit.FromCgroup()
	if err != nil {
		return noMemoryLimit
	}
	return min(limit, noMemoryLimit)
}

// chooseCacheSize parses sizeText, or returns the default size if it is empty.
func chooseCacheSize(sizeText string, memoryLimit uint64, isRemoteSource bool) (int64, error) {
	if sizeText == "" {
		// The page cache and the command of `qfs run` count against the same limit.
		availableBytes := int64(memoryLimit) - computeHeapOverhead(0, isRemoteSource) - nonHeapBytes
		return max(min(views.DefaultCacheSize, int64(memoryLimit/4), availableBytes/2), minDefaultCacheBytes), nil
	}
	size, err := humanize.ParseBytes(sizeText)
	if err != nil || size == 0 || size >= noMemoryLimit/2 {
		return 0, fmt.Errorf("--cache-size %s: invalid size; use a value such as 512MiB or 2GiB", sizeText)
	}
	return int64(size), nil
}

// computeHeapOverhead returns the heap bytes that a server needs in addition to its cache.
func computeHeapOverhead(tensorCount int, isRemoteSource bool) int64 {
	overheadBytes := baseHeapBytes + heapBytesPerTensor*int64(tensorCount)
	if isRemoteSource {
		overheadBytes += hub.MaxMemoryBytes
	}
	return overheadBytes
}

// checkMemoryLimit returns an error if the server can exceed memoryLimit, at which
// the kernel would kill it in the middle of a load. minCacheBytes is the smallest
// cache size to suggest.
func checkMemoryLimit(memoryLimit uint64, cacheSize, minCacheBytes, overheadBytes int64) error {
	const mebibyte = 1 << 20
	requiredBytes := cacheSize + overheadBytes + nonHeapBytes
	if uint64(requiredBytes) <= memoryLimit {
		return nil
	}
	requiredMiB := (requiredBytes + mebibyte - 1) / mebibyte
	advice := fmt.Sprintf("raise the limit to %d MiB", requiredMiB)
	if fittingBytes := int64(memoryLimit) - overheadBytes - nonHeapBytes; fittingBytes >= minCacheBytes {
		advice += fmt.Sprintf(", or use --cache-size %dMiB", fittingBytes/mebibyte)
	}
	return fmt.Errorf("the cgroup memory limit of %d MiB is too low for this mount with a cache of %d MiB; %s",
		memoryLimit/mebibyte, cacheSize/mebibyte, advice)
}

// setHeapLimit sets and returns the runtime's soft memory limit. Without one, the
// heap grows to twice the cache size. A lower GOMEMLIMIT takes precedence.
func setHeapLimit(limit int64) int64 {
	limit = min(debug.SetMemoryLimit(-1), limit)
	debug.SetMemoryLimit(limit)
	return limit
}

// limitExportMemory keeps an export of transposed experts under 256 MiB, of which 64
// MiB are buffers outside the heap. Their cache is always full, so the heap would
// otherwise grow to twice its size.
func limitExportMemory(source *Source) {
	const unusedOverheadBytes = 64 << 20 // An export has no FUSE buffers, and few concurrent reads.
	if cacheSize := source.checkpoint.CacheSize(); cacheSize > exportCacheSize {
		limitParallelism()
		setHeapLimit(cacheSize + computeHeapOverhead(source.checkpoint.TensorCount(), isRemote(source.location)) - unusedOverheadBytes)
	}
}

// tuneGCForDownloads lowers GOGC: download buffers are large and cheap to
// collect, and the default value would double the heap.
func tuneGCForDownloads() { debug.SetGCPercent(20) }
