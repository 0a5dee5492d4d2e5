package source

import (
	"io"
	"io/fs"
	"path"
	"time"
)

// Reader adapts an [io.ReaderAt] to a [File]. Embed it to add a Close method or
// one of the optional interfaces.
type Reader struct {
	*io.SectionReader
	info fs.FileInfo
}

var _ File = (*Reader)(nil)

// NewFile returns a file of info.Size() bytes. It truncates reads to that size, so
// content receives only in-bounds ranges.
func NewFile(info fs.FileInfo, content io.ReaderAt) *Reader {
	return &Reader{SectionReader: io.NewSectionReader(content, 0, info.Size()), info: info}
}

// Stat returns the info that was passed to [NewFile].
func (r *Reader) Stat() (fs.FileInfo, error) { return r.info, nil }

// Close does nothing.
func (r *Reader) Close() error { return nil }

// NewFileInfo describes a read-only regular file. Only the base name of name is used.
func NewFileInfo(name string, size int64, modTime time.Time) fs.FileInfo {
	return fileInfo{name: path.Base(name), size: size, mode: 0o444, modTime: modTime}
}

type fileInfo struct {
	name    string
	size    int64
	mode    fs.FileMode
	modTime time.Time
}

func (i fileInfo) Name() string       { return i.name }
func (i fileInfo) Size() int64        { return i.size }
func (i fileInfo) Mode() fs.FileMode  { return i.mode }
func (i fileInfo) ModTime() time.Time { return i.modTime }
func (i fileInfo) IsDir() bool        { return i.mode.IsDir() }
func (i fileInfo) Sys() any           { return nil }
