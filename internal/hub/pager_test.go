package hub

import (
	"bytes"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"qfs/cache"
	"qfs/internal/hub/hubtest"
	"qfs/source"
)

func getPager(file source.File) *pager { return file.(remoteFile).Prefetcher.(pagedFile).pager }

func TestRandomReadsMatchFileContent(t *testing.T) {
	weights := generateRandomBytes(1, 3<<20+17)
	file := serveFiles(t, map[string][]byte{shard: weights}, hubtest.Options{}).openFile(shard)
	getPager(file).pageCache = cache.New[pageKey](5 * pageSize)
	var readers sync.WaitGroup
	for seed := range uint64(8) {
		readers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 40 {
				source.Prefetch(file, random.Int64N(4<<20)-100, random.Int64N(1<<19))
				offset := random.IntN(len(weights))
				expected := weights[offset:min(len(weights), offset+random.IntN(1<<random.IntN(20)))]
				actual := make([]byte, len(expected))
				if _, err := file.ReadAt(actual, int64(offset)); err != nil || !bytes.Equal(actual, expected) {
					t.Errorf("%d bytes at offset %d: content mismatch or error %v", len(expected), offset, err)
				}
			}
		})
	}
	readers.Wait()
}

func TestTensorsInAnyOrderAreDownloadedOnce(t *testing.T) {
	const tensorCount, tensorSize = 200, 50_001
	weights := generateRandomBytes(1, tensorCount*tensorSize)
	f := serveFiles(t, map[string][]byte{shard: weights}, hubtest.Options{})
	file, actual := f.openFile(shard), make([]byte, len(weights))
	var readers sync.WaitGroup
	for _, i := range rand.New(rand.NewPCG(1, 0)).Perm(tensorCount) {
		source.Prefetch(file, int64(i*tensorSize), tensorSize)
		readers.Go(func() {
			for range 2 {
				if _, err := file.ReadAt(actual[i*tensorSize:][:tensorSize], int64(i*tensorSize)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	readers.Wait()
	if n := f.FileBytes.Load(); n != int64(len(weights)) || !bytes.Equal(actual, weights) {
		t.Errorf("content mismatch, or %d bytes downloaded instead of %d", n, len(weights))
	}
}

func TestHeaderReadFetchesOnlyRequestedBytes(t *testing.T) {
	f := serveFiles(t, map[string][]byte{shard: make([]byte, 4<<20)}, hubtest.Options{})
	_, err := f.openFile(shard).ReadAt(make([]byte, 64<<10), 0)
	if n := f.FileBytes.Load(); err != nil || n != 64<<10 {
		t.Errorf("downloaded %d bytes, error %v", n, err)
	}
}

// The server blocks each request until four are in flight.
func TestRangesAreFetchedConcurrently(t *testing.T) {
	var barrier sync.WaitGroup
	barrier.Add(4)
	weights := generateRandomBytes(1, 4*maxPagesPerRequest*pageSize)
	serveFiles(t, map[string][]byte{shard: weights}, injectIntoFileRequests(func(w http.ResponseWriter, r *http.Request, defaultHandler http.HandlerFunc) {
		barrier.Done()
		barrier.Wait()
		defaultHandler(w, r)
	})).assertContent(shard, weights)
}

func TestPrefetchedPagesAreBoundedAndDiscarded(t *testing.T) {
	directory := t.TempDir()
	writeFiles(t, directory, map[string][]byte{shard: nil})
	requireNoError(t, os.Truncate(filepath.Join(directory, shard), 1<<40))
	f := serveDirectory(t, directory, hubtest.Options{})
	file := f.openFile(shard)
	filePager := getPager(file)
	source.Prefetch(file, 0, 1<<40)
	filePager.requestGroup.Wait()
	prefetchedBytes := f.FileBytes.Load()
	if prefetchedBytes < maxUnreadPages*pageSize || prefetchedBytes > (maxUnreadPages+maxPagesPerRequest)*pageSize {
		t.Fatalf("a 1 TiB prefetch downloaded %d bytes, expected about maxUnreadPages pages", prefetchedBytes)
	}
	_, err := file.ReadAt(make([]byte, 1), 1<<30)
	filePager.requestGroup.Wait()
	readAheadBytes := f.FileBytes.Load() - prefetchedBytes
	if err != nil || readAheadBytes < (readAheadPages-maxPagesPerRequest)*pageSize || readAheadBytes > (readAheadPages+maxPagesPerRequest)*pageSize {
		t.Fatalf("a read at offset 1 GiB downloaded %d bytes with error %v, expected about readAheadPages pages", readAheadBytes, err)
	}
	filePager.readCount += staleAfterReads
	source.Prefetch(file, 0, 1)
	filePager.waitForRequests()
	if f.FileBytes.Load() == prefetchedBytes+readAheadBytes || len(filePager.unread) > maxUnreadPages+maxPagesPerRequest {
		t.Errorf("stale pages were not discarded: %d are unread", len(filePager.unread))
	}
}
