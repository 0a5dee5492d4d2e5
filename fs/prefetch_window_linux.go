package fs

import (
	"os"
	"sort"
)

const (
	// segmentsPerWindow is small, because each marker can cost a second conversion of its tile.
	segmentsPerWindow = 8
	minSegmentBytes   = 4 << 20
)

// segment is the unit in which a window advances. Reads that hit the page cache
// never reach the server, so its last page is a marker that is not prefetched.
type segment struct {
	fileRange
	isPrefetched, isRead bool
}

func (s *segment) getMarkerOffset() int64 { return (s.end - 1) &^ int64(os.Getpagesize()-1) }

// prefetchWindow selects the ranges to prefetch. It counts each segment separately
// instead of tracking one offset, because loaders read every header first, and some
// read tensors out of order.
type prefetchWindow struct {
	limitBytes     int64 // 0 if there is no limit, and therefore no marker
	unreadBytes    int64
	remaining      []*segment
	segmentsByPath map[string][]*segment
}

func newPrefetchWindow(files []fileRange, limitBytes int64) *prefetchWindow {
	var totalBytes int64
	for _, file := range files {
		totalBytes += file.length()
	}
	w := &prefetchWindow{segmentsByPath: map[string][]*segment{}}
	segmentBytes := totalBytes
	if limitBytes > 0 && limitBytes < totalBytes {
		w.limitBytes = limitBytes
		segmentBytes = max(limitBytes/segmentsPerWindow/minSegmentBytes, 1) * minSegmentBytes
	}
	for _, file := range files {
		for start := file.start; start < file.end; start += segmentBytes {
			next := &segment{fileRange: fileRange{file.path, byteRange{start, min(start+segmentBytes, file.end)}}}
			w.remaining = append(w.remaining, next)
			w.segmentsByPath[file.path] = append(w.segmentsByPath[file.path], next)
		}
	}
	return w
}

func (w *prefetchWindow) isFinished() bool { return len(w.remaining) == 0 }

// takeRange returns the next range to prefetch, or false if the window is full or finished.
func (w *prefetchWindow) takeRange() (fileRange, bool) {
	// The pages of a segment that was read may be evicted by now, and are not needed again.
	for !w.isFinished() && w.remaining[0].isRead {
		w.remaining = w.remaining[1:]
	}
	if w.isFinished() {
		return fileRange{}, false
	}
	next := w.remaining[0]
	prefetchRange := next.fileRange
	if w.limitBytes > 0 {
		if w.unreadBytes > 0 && w.unreadBytes+next.length() > w.limitBytes {
			return fileRange{}, false
		}
		prefetchRange.end = next.getMarkerOffset()
	}
	next.isPrefetched = true
	w.unreadBytes += next.length()
	w.remaining = w.remaining[1:]
	return prefetchRange, true
}

// recordRead releases the segments whose markers are in readRange.
func (w *prefetchWindow) recordRead(readRange fileRange) {
	if w.limitBytes == 0 {
		return
	}
	segments := w.segmentsByPath[readRange.path]
	firstIndex := sort.Search(len(segments), func(i int) bool { return segments[i].end > readRange.start })
	for _, s := range segments[firstIndex:] {
		if s.getMarkerOffset() >= readRange.end {
			return
		}
		if s.isPrefetched && !s.isRead {
			w.unreadBytes -= s.length()
		}
		s.isRead = true
	}
}
