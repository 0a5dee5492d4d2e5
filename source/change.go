package source

import (
	"io/fs"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const notWatched = -1

// changeDetector detects whether a file's content has changed since it was opened.
//
// A different size or mtime means that it has. A different ctime alone is
// ambiguous: a hard link, rename or chmod updates it, and so does a rewrite that
// restores the mtime. If inotify reports all writes, its events decide. Otherwise
// a ctime change is accepted only together with a changed link count.
type changeDetector struct {
	initialStat     unix.Stat_t
	watcher         *writeWatcher
	watchDescriptor int
	// mmapSkipsTimestamps is true if mmap writes update no timestamp on this filesystem.
	mmapSkipsTimestamps bool

	mutex         sync.Mutex
	lastValidStat unix.Stat_t // the latest stat at which the content was unchanged
	changed       bool
}

func newChangeDetector(fd int, listedInfo fs.FileInfo, watcher *writeWatcher) (*changeDetector, error) {
	d := &changeDetector{watcher: watcher, watchDescriptor: watcher.addWatch(fd), mmapSkipsTimestamps: skipsMmapTimestamps(fd)}
	if err := unix.Fstat(fd, &d.initialStat); err != nil {
		return nil, err
	}
	d.lastValidStat = d.initialStat
	// Compare with the listing, so that files opened at different times are consistent.
	listedStat, ok := listedInfo.Sys().(*syscall.Stat_t)
	if !ok || listedStat.Ino != d.initialStat.Ino || listedStat.Size != d.initialStat.Size || d.initialStat.Mode&unix.S_IFMT != unix.S_IFREG ||
		!listedInfo.ModTime().Equal(time.Unix(d.initialStat.Mtim.Unix())) {
		return nil, ErrChanged
	}
	time.Sleep(getDelayUntilNextTick(time.Unix(d.initialStat.Ctim.Unix()), time.Now()))
	// Some FUSE filesystems pass O_NONBLOCK on to their reads.
	return d, unix.SetNonblock(fd, false)
}

// fileHistory keeps one detector for all opens of a listed file, so that a change
// is detected even if the file had no descriptor at the time.
type fileHistory struct {
	watcher  *writeWatcher
	mutex    sync.Mutex
	detector *changeDetector
}

// attachDetector returns the file's detector, or ErrChanged if fd has other
// content than the first descriptor had.
func (h *fileHistory) attachDetector(fd int, listedInfo fs.FileInfo) (*changeDetector, error) {
	current, err := newChangeDetector(fd, listedInfo, h.watcher)
	if err != nil {
		return nil, err
	}
	h.mutex.Lock()
	defer h.mutex.Unlock()
	first := h.detector
	if first == nil {
		h.detector = current
		return current, nil
	}
	// A new file can reuse the inode number of a deleted one, but not its watch.
	if first.watchDescriptor != notWatched && first.watchDescriptor != current.watchDescriptor && first.initialStat.Ctim != current.initialStat.Ctim {
		return nil, ErrChanged
	}
	return first, first.checkUnchanged(fd)
}

// getDelayUntilNextTick returns how long a write could still receive the file's
// current timestamp and so be undetectable. It is zero unless the file was just
// modified.
func getDelayUntilNextTick(timestamp, now time.Time) time.Duration {
	tick := 10 * time.Millisecond // the lowest resolution of the kernel's coarse clock
	if timestamp.Nanosecond() == 0 {
		tick += time.Second
	}
	age := now.Sub(timestamp)
	if age.Abs() >= tick {
		return 0
	}
	return tick - age
}

func (d *changeDetector) checkUnchanged(fd int) error {
	var now unix.Stat_t
	if err := unix.Fstat(fd, &now); err != nil {
		return err
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if now.Ctim != d.lastValidStat.Ctim {
		// Repeat Fstat under the mutex, so that results are evaluated in chronological order.
		if err := unix.Fstat(fd, &now); err != nil {
			return err
		}
	}
	if d.changed || now.Size != d.initialStat.Size || now.Mtim != d.initialStat.Mtim || !d.isMetadataOnlyChange(&now) {
		d.changed = true
		return ErrChanged
	}
	d.lastValidStat = now
	return nil
}

func (d *changeDetector) isMetadataOnlyChange(now *unix.Stat_t) bool {
	sameCtime := now.Ctim == d.lastValidStat.Ctim
	if sameCtime && !d.mmapSkipsTimestamps {
		return true
	}
	if written, known := d.watcher.wasWritten(d.watchDescriptor); known {
		return !written
	}
	return sameCtime || now.Nlink != d.lastValidStat.Nlink
}
