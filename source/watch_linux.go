package source

import (
	"encoding/binary"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// writeWatcher detects writes with inotify. No goroutine blocks on events: the
// kernel queues at most one per file until wasWritten reads them.
type writeWatcher struct {
	mutex          sync.Mutex
	fd             int
	writtenWatches map[int]bool // nil until the first addWatch
	closed         bool
}

// addWatch returns a watch descriptor for fd, or notWatched if inotify could miss writes.
func (w *writeWatcher) addWatch(fd int) int {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.closed || !isLocalFilesystem(fd) {
		return notWatched
	}
	if w.writtenWatches == nil {
		inotifyFD, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
		if err != nil {
			return notWatched
		}
		w.fd, w.writtenWatches = inotifyFD, map[int]bool{}
	}
	// An mmap write generates only IN_CLOSE_WRITE.
	const events = unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ONESHOT
	watchDescriptor, err := unix.InotifyAddWatch(w.fd, "/proc/self/fd/"+strconv.Itoa(fd), events)
	if err != nil {
		return notWatched
	}
	return watchDescriptor
}

func (w *writeWatcher) wasWritten(watchDescriptor int) (written, known bool) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if watchDescriptor == notWatched || w.closed {
		return false, false
	}
	// Events for watched files have no name field, so they have a fixed size.
	var events [64 * unix.SizeofInotifyEvent]byte
	for {
		n, err := unix.Read(w.fd, events[:])
		if err != nil {
			// A queue overflow is reported with watch descriptor -1.
			return w.writtenWatches[watchDescriptor] || w.writtenWatches[-1], err == unix.EAGAIN
		}
		for offset := 0; offset < n; offset += unix.SizeofInotifyEvent {
			if mask := binary.NativeEndian.Uint32(events[offset+4:]); mask != unix.IN_IGNORED {
				w.writtenWatches[int(int32(binary.NativeEndian.Uint32(events[offset:])))] = true
			}
		}
	}
}

func (w *writeWatcher) close() error {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	isOpen := w.writtenWatches != nil && !w.closed
	w.closed = true
	if !isOpen {
		return nil
	}
	return unix.Close(w.fd)
}
