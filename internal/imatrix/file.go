// Package imatrix reads the importance matrices that llama-imatrix writes, in GGUF or
// in the legacy format, and assigns their entries to the weights of a checkpoint.
//
// An entry has the mean squared input of each column of one tensor of llama.cpp, with
// one vector per expert. Values stay in the file until a weight is read.
package imatrix

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
)

// These limits are well above any real file.
const (
	maxFileBytes   = 16 << 30
	maxEntryCount  = 1 << 15
	maxNameBytes   = 256
	maxHeaderBytes = 16 << 20
)

// File is a parsed importance matrix. It is safe for concurrent use.
type File struct {
	// Digest is the SHA-256 of the file, as "sha256:" and hexadecimal digits.
	Digest  string
	path    string
	content io.ReaderAt
	entries map[string]*entry
}

// entry is the location of one tensor's float32 sums of squared inputs.
type entry struct {
	name               string
	offset, valueCount int64
	// The values are countCount equal ranges, each with its float32 number of tokens at
	// countsOffset. The legacy format has no counts.
	countsOffset, countCount int64
}

// Parse reads the directory of the size bytes in content, and hashes them. path names the file in errors.
func Parse(path string, content io.ReaderAt, size int64) (*File, error) {
	f := &File{path: path, content: content, entries: map[string]*entry{}}
	if size > maxFileBytes {
		return nil, f.errorf("%d bytes exceed the limit of %d for an importance matrix", size, int64(maxFileBytes))
	}
	r := &headerReader{content: content, size: size}
	if bytes.Equal(r.readBytes(int64(len(ggufMagic))), []byte(ggufMagic)) {
		f.parseGGUF(r)
	} else {
		r.offset = 0
		f.parseLegacy(r)
	}
	if r.err == nil && len(f.entries) == 0 {
		r.err = errors.New("it has no entry")
	}
	if r.err != nil {
		return nil, f.errorf("not a valid importance matrix from llama-imatrix: %w", r.err)
	}
	digest := sha256.New()
	if _, err := io.CopyBuffer(digest, io.NewSectionReader(content, 0, size), make([]byte, 256<<10)); err != nil {
		return nil, err
	}
	f.Digest = fmt.Sprintf("sha256:%x", digest.Sum(nil))
	return f, nil
}

func (f *File) errorf(template string, args ...any) error {
	return fmt.Errorf("%s: %w", f.path, fmt.Errorf(template, args...))
}

// parseLegacy reads an entry count and then, for each entry, its name, a number of chunks and
// its values. The rest of the file names the dataset.
func (f *File) parseLegacy(r *headerReader) {
	for range r.checkLimit(r.readUint32(), maxEntryCount, "entry count") {
		e := &entry{name: string(r.readBytes(r.checkLimit(r.readUint32(), maxNameBytes, "name length")))}
		// The number of chunks multiplies all values of the entry, so it has no effect.
		r.skip(4)
		e.valueCount = r.checkLimit(r.readUint32(), maxFileBytes/4, "value count")
		e.offset = r.offset
		r.skip(4 * e.valueCount)
		switch {
		case r.err != nil:
			return
		case e.valueCount == 0:
			r.failf("entry %q has no values", e.name)
		case f.entries[e.name] != nil:
			r.failf("duplicate entry %q", e.name)
		}
		f.entries[e.name] = e
	}
}
