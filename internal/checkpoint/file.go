package checkpoint

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"qfs/internal/filenames"
	"qfs/internal/jsonedit"
	"qfs/source"
	"qfs/tensorcodec"
)

// File is a readable file of a checkpoint.
type File struct {
	Name    string
	Size    int64
	ModTime time.Time
	Source  source.File
	// IsFromAdapter marks a side file that is not in the checkpoint's own tree.
	IsFromAdapter bool

	bytesRead *atomic.Int64
}

// Document is a JSON file with its content, as [jsonedit.ParseLenient] returns it.
type Document struct {
	*File
	Text []byte
}

func (c *Checkpoint) openFile(tree fs.FS, name string) (*File, error) {
	file, err := source.OpenFile(tree, name)
	if err != nil {
		return nil, filenames.AddToError(name, err)
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(filenames.AddToError(name, err), file.Close())
	}
	return &File{Name: name, Size: info.Size(), ModTime: info.ModTime(), Source: file, bytesRead: c.bytesRead}, nil
}

// ReadAt fills dst, or returns an error that names the file.
func (f *File) ReadAt(dst []byte, offset int64) (int, error) {
	n, err := f.Source.ReadAt(dst, offset)
	f.bytesRead.Add(int64(n))
	switch {
	case err == nil || errors.Is(err, io.EOF) && n == len(dst):
		return n, nil
	case errors.Is(err, io.EOF):
		return 0, fmt.Errorf("%s: the file was truncated while qfs was reading it", f.Name)
	}
	return 0, filenames.AddToError(f.Name, err)
}

// Prefetch starts fetching a range that will be read soon.
func (f *File) Prefetch(offset, length int64) { source.Prefetch(f.Source, offset, length) }

// readAll reads a small file, and rejects a Git LFS pointer.
func (f *File) readAll() ([]byte, error) {
	content := make([]byte, f.Size)
	if _, err := f.ReadAt(content, 0); err != nil {
		return nil, err
	}
	if tensorcodec.IsLFSPointer(content) {
		return nil, filenames.AddToError(f.Name, tensorcodec.ErrLFSPointer)
	}
	return content, nil
}

func (f *File) readDocument(maxBytes int64) (*Document, error) {
	if f.Size > maxBytes {
		return nil, fmt.Errorf("%s: larger than the limit of %s", f.Name, humanize.IBytes(uint64(maxBytes)))
	}
	text, err := f.readAll()
	if err != nil {
		return nil, err
	}
	if text, err = jsonedit.ParseLenient(text); err != nil {
		return nil, filenames.AddToError(f.Name, err)
	}
	return &Document{File: f, Text: text}, nil
}
