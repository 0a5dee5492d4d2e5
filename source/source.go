// Package source defines the read-only file trees that qfs reads and produces.
//
// A checkpoint on disk, a Hub repository and a view are each an [fs.FS] whose
// regular files are a [File]. The other interfaces here are optional: consumers
// test for them and work without them.
package source

import (
	"fmt"
	"io"
	"io/fs"
)

// File is an open regular file. ReadAt is safe for concurrent use, and returns
// either the content at the time of opening or an error.
type File interface {
	fs.File
	io.ReaderAt
}

// Versioned is a File whose content can be identified across runs.
type Versioned interface {
	// Version changes when the content does, and is the same on every machine
	// that reads this file.
	Version() string
}

// ContentAddressed is a File whose content is identified without reading it.
type ContentAddressed interface {
	// ContentHash changes when the content does, and is the same for every copy.
	ContentHash() string
}

// Prefetcher is a File that accepts hints about upcoming reads.
type Prefetcher interface {
	// Prefetch starts fetching a range and returns without waiting for it.
	Prefetch(offset, length int64)
}

// ConsumedMarker is a caching File that accepts hints about ranges that will not be reread.
type ConsumedMarker interface {
	// MarkConsumed indicates that the caller has read the range and retains its own copy.
	MarkConsumed(offset, length int64)
}

// Local is a File on a mounted filesystem, which can be cloned or linked.
type Local interface {
	// Path is the absolute path, with every symlink resolved.
	Path() string
	// WithDescriptor calls callback with a read-only descriptor. It returns an error
	// if the file has changed by the time callback returns.
	WithDescriptor(callback func(fd int) error) error
}

// Alias is a File of a view that may be byte-identical to a source file.
type Alias interface {
	// Origin returns the identical source file, or nil. The caller must not close it.
	Origin() File
}

// Published is a tree that is one commit of a repository on the Hugging Face Hub.
type Published interface {
	// Revision returns the repository, such as "org/model", and the commit's hash.
	Revision() (repository, commit string)
}

// OpenFile opens a regular file of a tree.
func OpenFile(tree fs.FS, name string) (File, error) {
	opened, err := tree.Open(name)
	if err != nil {
		return nil, err
	}
	file, ok := opened.(File)
	if !ok {
		_ = opened.Close()
		return nil, fmt.Errorf("%s: not a regular file", name)
	}
	return file, nil
}

// Prefetch forwards the hint to file if it is a [Prefetcher] and length is positive.
func Prefetch(file io.ReaderAt, offset, length int64) {
	if prefetcher, ok := file.(Prefetcher); ok && length > 0 {
		prefetcher.Prefetch(offset, length)
	}
}

// MarkConsumed forwards the hint to file if it is a [ConsumedMarker].
func MarkConsumed(file io.ReaderAt, offset, length int64) {
	if marker, ok := file.(ConsumedMarker); ok {
		marker.MarkConsumed(offset, length)
	}
}
