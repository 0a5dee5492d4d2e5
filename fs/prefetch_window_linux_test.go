package fs

import (
	"os"
	"slices"
	"testing"
)

var prefetchedFiles = []fileRange{{"a", byteRange{0, 40*mib + 5}}, {"b", byteRange{0, 40 * mib}}}

func takeAllRanges(w *prefetchWindow) (ranges []fileRange) {
	for next, ok := w.takeRange(); ok; next, ok = w.takeRange() {
		ranges = append(ranges, next)
	}
	return ranges
}

func TestFilesThatFitTheWindowArePrefetchedWithoutMarkers(t *testing.T) {
	for _, limitBytes := range []int64{0, 80*mib + 5} {
		if actual := takeAllRanges(newPrefetchWindow(prefetchedFiles, limitBytes)); !slices.Equal(actual, prefetchedFiles) {
			t.Errorf("limit %d: got %v, expected %v", limitBytes, actual, prefetchedFiles)
		}
	}
}

func TestWindowAdvancesOnlyWithMarkerReads(t *testing.T) {
	pageSize := int64(os.Getpagesize())
	w := newPrefetchWindow(prefetchedFiles, 16*mib)
	unread := takeAllRanges(w)
	if len(unread) != 4 || unread[3].end != 16*mib-pageSize {
		t.Fatalf("the first window is %v", unread)
	}
	w.recordRead(fileRange{"b", byteRange{0, mib}})
	w.recordRead(fileRange{"config.json", byteRange{0, 8 * mib}})
	if extra := takeAllRanges(w); len(extra) > 0 {
		t.Fatalf("reading a header and a side file prefetches %v", extra)
	}
	segmentCount := 0
	for ; len(unread) > 0; segmentCount++ {
		marker := fileRange{unread[0].path, byteRange{unread[0].end, unread[0].end + 1}}
		w.recordRead(marker)
		w.recordRead(marker) // A second rank must not release the segment again.
		unread = append(unread[1:], takeAllRanges(w)...)
		var unreadBytes int64
		for _, unreadRange := range unread {
			unreadBytes += unreadRange.length()
		}
		if unreadBytes > 16*mib {
			t.Fatalf("%d bytes are unread after %v", unreadBytes, marker)
		}
	}
	if segmentCount != 21 || !w.isFinished() {
		t.Errorf("%d of 21 segments were prefetched", segmentCount)
	}
}

func TestSegmentsThatWereReadAreNotPrefetched(t *testing.T) {
	w := newPrefetchWindow(prefetchedFiles, 16*mib)
	takeAllRanges(w)
	w.recordRead(prefetchedFiles[0])
	if next, _ := w.takeRange(); next.path != "b" || next.start != 0 {
		t.Errorf("after all of a was read, the next range is %v", next)
	}
}
