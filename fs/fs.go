// Package fs mounts a read-only file tree through FUSE, on Linux.
//
// The tree is any [io/fs.FS] whose regular files implement [io.ReaderAt]. It must
// not change while mounted, because the kernel caches names, sizes and contents
// after the first access. A failed read is logged, and the reader receives EIO,
// or SIGBUS under mmap.
//
// Loaders use mmap, for which the kernel reads only 128 KiB ahead. [Mount]
// re-executes the program as a helper process that loads pages ahead of each
// reader, if main has called [InitReadAheadHelper]. Without that call, mmap works
// but is slower. With root, Mount also raises the kernel's limit. In all
// cases, a file that implements [qfs/source.Prefetcher] receives the ranges that
// will be read next, and a [qfs/source.ConsumedMarker] those in the page cache.
//
// A process that reads its own mount can deadlock. Read the tree directly, or
// the mount from another process.
package fs

import (
	iofs "io/fs"
	"log"
	"log/slog"
)

// Options configure a mount. The zero value is valid.
type Options struct {
	// Name is the device name in the output of mount and df.
	Name string
	// Size is the number of used bytes that df reports.
	Size int64
	// DynamicFiles maps the paths of additional files to functions that generate
	// their content at each open. Their parent directories must exist in the tree.
	DynamicFiles map[string]func() []byte
	// Share enables allow_other and returns the permissions, which the kernel
	// caches for one second. If Share is nil, only the mounting user has access.
	Share func() Permissions
	// Prefetch selects files to load into the page cache before they are read.
	Prefetch PrefetchOptions
	// Log receives read errors and stalled reads. It defaults to the standard logger.
	Log *log.Logger
	// DebugLogger receives a debug record for each open and read of a file in
	// the tree. The default discards them.
	DebugLogger *slog.Logger
}

// PrefetchOptions configure the prefetch that starts with a mount. It requires
// [InitReadAheadHelper], yields to other reads, and ends at the first O_DIRECT
// read, because such a reader does not use the page cache.
type PrefetchOptions struct {
	// Paths are files of the tree, in the order in which they will be read.
	Paths []string
	// WindowBytes limits the bytes that are prefetched and not yet read. 0 is no limit.
	WindowBytes int64
}

// Permissions are the owner and mode of every file in a mount. Directories also
// have the execute bit for each read bit in Mode.
type Permissions struct {
	UID, GID uint32
	Mode     iofs.FileMode
}
