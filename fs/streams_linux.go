package fs

import (
	"math"
	"slices"
	"sync"
)

const (
	// sequentialThresholdBytes must be read sequentially before read-ahead starts.
	sequentialThresholdBytes = 1 << 20
	// maxStreamGapBytes is the largest distance between a read and its stream.
	// Requests arrive out of order, and a smaller gap cannot skip a whole tile.
	maxStreamGapBytes      = 1 << 20
	maxWindowBytes         = 16 << 20
	maxBackwardWindowBytes = 8 << 20
	maxStreamCount         = 64
)

// byteRange is the half-open range of file offsets [start, end).
type byteRange struct{ start, end int64 }

func (r byteRange) length() int64 { return r.end - r.start }

func (r byteRange) union(other byteRange) byteRange {
	return byteRange{min(r.start, other.start), max(r.end, other.end)}
}

// isNear reports whether the ranges overlap or are at most maxStreamGapBytes apart.
func (r byteRange) isNear(other byteRange) bool {
	return r.start <= other.end+maxStreamGapBytes && other.start <= r.end+maxStreamGapBytes
}

// stream is the state of one sequential reader. It can grow in both directions: a
// loader copies tensors in ascending order, but memcpy reads the end of each first,
// and glibc's copies backward if source and destination have similar page offsets.
type stream struct {
	readRange    byteRange
	coveredRange byteRange // the bytes read or prefetched
	firstOffset  int64     // where the stream began
}

// isContinuedBy is false in the middle of a long stream, where a read means that
// the pages were evicted and another pass has begun.
func (s stream) isContinuedBy(readRange byteRange) bool {
	front := byteRange{max(s.readRange.start, s.readRange.end-maxWindowBytes), s.coveredRange.end}
	return readRange.isNear(front) || readRange.isNear(byteRange{s.coveredRange.start, s.readRange.start})
}

// extendForward returns the range to prefetch after the stream, which can be empty.
func (s *stream) extendForward(fileSize int64) (prefetchRange byteRange) {
	windowBytes := chooseWindowSize(s.readRange.length(), maxWindowBytes)
	end := min(s.readRange.end+windowBytes, fileSize)
	// Prefetch in batches: requests as small as the reader's would be no faster than it.
	if windowBytes > 0 && (end-s.coveredRange.end >= windowBytes/4 || end == fileSize) {
		prefetchRange, s.coveredRange.end = byteRange{s.coveredRange.end, end}, end
	}
	return prefetchRange
}

// extendBackward returns the range to prefetch before the stream, which can be empty.
func (s *stream) extendBackward() (prefetchRange byteRange) {
	windowBytes := chooseWindowSize(s.firstOffset-s.readRange.start, maxBackwardWindowBytes)
	start := max(s.readRange.start-windowBytes, 0)
	if windowBytes > 0 && (s.coveredRange.start-start >= windowBytes/4 || start == 0) {
		prefetchRange, s.coveredRange.start = byteRange{start, s.coveredRange.start}, start
	}
	return prefetchRange
}

func chooseWindowSize(sequentialBytes, maxBytes int64) int64 {
	if sequentialBytes <= sequentialThresholdBytes {
		return 0
	}
	return min(2*sequentialBytes, maxBytes)
}

// streamTracker detects the sequential readers of one file. It identifies them
// by offset, because the threads of a loader share one handle.
type streamTracker struct {
	mutex   sync.Mutex
	streams []stream // least recently used first
}

// recordRead returns the ranges to prefetch before and after readRange, which can
// be empty. The ranges returned for one stream never overlap.
func (t *streamTracker) recordRead(readRange byteRange, fileSize int64) (before, after byteRange) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	current := t.popStreams(readRange)
	before, after = current.extendBackward(), current.extendForward(fileSize)
	t.streams = append(t.streams, current)
	return before, after
}

// popStreams removes the streams that readRange continues, and returns their union with it.
func (t *streamTracker) popStreams(readRange byteRange) stream {
	merged := stream{readRange: readRange, coveredRange: readRange, firstOffset: math.MaxInt64}
	t.streams = slices.DeleteFunc(t.streams, func(candidate stream) bool {
		if !candidate.isContinuedBy(readRange) {
			return false
		}
		merged = stream{merged.readRange.union(candidate.readRange), merged.coveredRange.union(candidate.coveredRange), min(merged.firstOffset, candidate.firstOffset)}
		return true
	})
	if merged.firstOffset == math.MaxInt64 {
		merged.firstOffset = readRange.start
	}
	if len(t.streams) == maxStreamCount {
		t.streams = slices.Delete(t.streams, 0, 1)
	}
	return merged
}
