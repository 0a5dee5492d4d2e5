package fs

import (
	"encoding/gob"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	helperProcessName = "qfs-readahead"
	// minFadviseBytes is how much one POSIX_FADV_WILLNEED fetches on every kernel:
	// 128 KiB of read-ahead, doubled by POSIX_FADV_SEQUENTIAL.
	minFadviseBytes = 256 << 10
	// markerInterval is the distance between marker pages, which are not prefetched.
	// Reads of them tell the server the offset of a reader that otherwise hits the page cache.
	markerInterval = 4 << 20
)

// helperEnabled records that re-executing this program starts the helper, and not its main function.
var helperEnabled atomic.Bool

// InitReadAheadHelper allows [Mount] to re-execute the program as its read-ahead
// helper. Call it at the start of main. In the helper process it does not return.
func InitReadAheadHelper() {
	if len(os.Args) == 1 && os.Args[0] == helperProcessName {
		servePageRequests(os.Stdin, os.Stdout)
		os.Exit(0)
	}
	helperEnabled.Store(true)
}

// pageRequest is a byte range of a file for the helper to load into the page cache.
type pageRequest struct {
	Path       string
	Device     uint64
	Start, End int64
	// LeavesMarkers skips one page per markerInterval.
	LeavesMarkers bool
}

// servePageRequests writes its thread ID to output, then the result of each request until EOF.
func servePageRequests(input io.Reader, output io.Writer) {
	runtime.LockOSThread() // FUSE identifies a caller by its thread ID.
	encoder := gob.NewEncoder(output)
	if encoder.Encode(uint32(unix.Gettid())) != nil {
		return
	}
	decoder := gob.NewDecoder(input)
	for {
		var request pageRequest
		if decoder.Decode(&request) != nil || encoder.Encode(request.fetchPages()) != nil {
			return
		}
	}
}

// openWithoutBlockingUnmount opens path through a detached clone of its mount, so that umount(8)
// succeeds while the file is open. Only root can clone a mount.
func openWithoutBlockingUnmount(path string) (fd int, err error) {
	const flags = unix.O_RDONLY | unix.O_NONBLOCK | unix.O_CLOEXEC
	clone, err := unix.OpenTree(unix.AT_FDCWD, filepath.Dir(path), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return unix.Open(path, flags, 0)
	}
	defer func() { _ = unix.Close(clone) }()
	return unix.Openat(clone, filepath.Base(path), flags, 0)
}

// fetchPages reopens the file for each request, because an open file delays the server's exit.
func (r pageRequest) fetchPages() (isQueued bool) {
	fd, err := openWithoutBlockingUnmount(r.Path)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }()
	// After a lazy unmount, the path can resolve to another filesystem.
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Dev != r.Device {
		return false
	}
	_ = unix.Fadvise(fd, 0, 0, unix.FADV_SEQUENTIAL)
	for start := r.Start; start < r.End; {
		end := min(start-start%maxRequestSize+maxRequestSize, r.End)
		if r.LeavesMarkers && start%markerInterval == 0 {
			start += int64(os.Getpagesize())
		}
		// Recent kernels fetch the whole range in the first call, as one request.
		// Older kernels truncate each call, and the later calls fetch the remainder.
		for ; start < end; start += minFadviseBytes {
			_ = unix.Fadvise(fd, start, end-start, unix.FADV_WILLNEED)
		}
		start = end
	}
	return true
}
