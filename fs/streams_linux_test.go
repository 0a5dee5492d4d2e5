package fs

import (
	"slices"
	"testing"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// readSequentially records reads of stepBytes over totalRange, and returns the prefetched ranges.
func readSequentially(tracker *streamTracker, totalRange byteRange, stepBytes, fileSize int64) (prefetched []byteRange) {
	for offset := totalRange.start; offset < totalRange.end; offset += stepBytes {
		if _, prefetchRange := tracker.recordRead(byteRange{offset, min(offset+stepBytes, totalRange.end)}, fileSize); prefetchRange.length() > 0 {
			prefetched = append(prefetched, prefetchRange)
		}
	}
	return prefetched
}

func TestSequentialReadPrefetchesEachByteOnceUntilEOF(t *testing.T) {
	const fileSize = 100*mib + 5
	prefetched := readSequentially(new(streamTracker), byteRange{0, fileSize}, 128*kib, fileSize)
	if firstOffset := prefetched[0].start; firstOffset > 2*mib {
		t.Errorf("read-ahead starts at %d", firstOffset)
	}
	for i, next := range prefetched[1:] {
		if next.start != prefetched[i].end {
			t.Fatalf("%v follows %v", next, prefetched[i])
		}
	}
	if endOffset := prefetched[len(prefetched)-1].end; endOffset != fileSize {
		t.Errorf("read-ahead ends at %d of %d", endOffset, fileSize)
	}
}

func TestReadAheadIsBoundedByBytesReadAndWindowSize(t *testing.T) {
	for length, expected := range map[int64]int64{2 * mib: 4 * mib, 200 * mib: maxWindowBytes} {
		prefetched := readSequentially(new(streamTracker), byteRange{0, length}, 128*kib, 1<<40)
		if extraBytes := prefetched[len(prefetched)-1].end - length; extraBytes > expected || extraBytes < expected/2 {
			t.Errorf("after %d bytes, %d more are prefetched; expected about %d", length, extraBytes, expected)
		}
	}
}

func TestRandomReadsPrefetchNothing(t *testing.T) {
	var tracker streamTracker
	for i := range int64(1000) {
		offset := i * 7919 % 1000 * 4 * mib
		if _, prefetchRange := tracker.recordRead(byteRange{offset, offset + mib}, 1<<40); prefetchRange.length() != 0 {
			t.Fatalf("the read at %d prefetches %v", offset, prefetchRange)
		}
	}
	if len(tracker.streams) > maxStreamCount {
		t.Errorf("%d streams are tracked", len(tracker.streams))
	}
}

func TestInterleavedReadersAreTrackedIndependently(t *testing.T) {
	const stepBytes, length, readerCount = 128 * kib, 40 * mib, 8
	var sharedTracker streamTracker
	var actual [readerCount][]byteRange
	for offset := int64(0); offset < length; offset += stepBytes {
		for reader := range int64(readerCount) {
			start := reader<<30 + offset
			actual[reader] = append(actual[reader], readSequentially(&sharedTracker, byteRange{start, start + stepBytes}, stepBytes, 1<<40)...)
		}
	}
	for reader := range int64(readerCount) {
		if expected := readSequentially(new(streamTracker), byteRange{reader << 30, reader<<30 + length}, stepBytes, 1<<40); !slices.Equal(actual[reader], expected) {
			t.Errorf("reader %d: got %v, expected %v", reader, actual[reader], expected)
		}
	}
}

func TestMarkerPageReadsAdvanceAStream(t *testing.T) {
	var tracker streamTracker
	readSequentially(&tracker, byteRange{0, 8 * mib}, mib, 1<<40)
	for markerOffset := int64(12 * mib); markerOffset < 100*mib; markerOffset += markerInterval {
		readRange := byteRange{markerOffset, markerOffset + 4*kib}
		if _, prefetchRange := tracker.recordRead(readRange, 1<<40); prefetchRange.end != readRange.end+maxWindowBytes {
			t.Fatalf("the marker at %d prefetches %v", markerOffset, prefetchRange)
		}
	}
}

// simulateBackwardCopies reads pieces in ascending order and each piece backward, as
// glibc's memcpy can. It returns the bytes that the reader had to wait for.
func simulateBackwardCopies(pieceBytes, fileSize int64) (missedBytes int64) {
	const stepBytes = 64 * kib
	var tracker streamTracker
	isPrefetched := map[int64]bool{}
	for pieceStart := int64(0); pieceStart < fileSize; pieceStart += pieceBytes {
		for offset := pieceStart + pieceBytes - stepBytes; offset >= pieceStart; offset -= stepBytes {
			if isPrefetched[offset] && offset%markerInterval != 0 {
				continue
			}
			missedBytes += stepBytes
			before, after := tracker.recordRead(byteRange{offset, offset + stepBytes}, fileSize)
			for _, prefetchRange := range []byteRange{before, after} {
				for start := prefetchRange.start; start < prefetchRange.end; start += stepBytes {
					isPrefetched[start] = true
				}
			}
		}
	}
	return missedBytes
}

func TestBackwardCopiesArePrefetched(t *testing.T) {
	for _, pieceBytes := range []int64{256 * kib, 4 * mib, 11 * mib, 22 * mib, 128 * mib} {
		fileSize := 1024 * mib / pieceBytes * pieceBytes
		if missedBytes := simulateBackwardCopies(pieceBytes, fileSize); missedBytes > fileSize/10 {
			t.Errorf("copies of %d bytes miss %d of %d bytes", pieceBytes, missedBytes, fileSize)
		}
	}
}

func TestSecondPassIsPrefetchedAgain(t *testing.T) {
	var tracker streamTracker
	readSequentially(&tracker, byteRange{0, 200 * mib}, 128*kib, 200*mib)
	prefetched := readSequentially(&tracker, byteRange{0, 20 * mib}, 128*kib, 200*mib)
	if len(prefetched) == 0 || prefetched[0].start > 4*mib {
		t.Errorf("the second pass prefetches %v", prefetched)
	}
}
