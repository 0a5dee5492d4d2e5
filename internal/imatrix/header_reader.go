package imatrix

import (
	"encoding/binary"
	"fmt"
	"io"
)

// headerReader reads little-endian fields in sequence. After its first error, every read returns zeros.
type headerReader struct {
	content      io.ReaderAt
	offset, size int64
	err          error
	// window is the file's content from windowOffset.
	window       []byte
	windowOffset int64
}

// windowBytes is at least the length of any field that is read.
const windowBytes = 4096

func (r *headerReader) failf(template string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(template, args...)
	}
}

// checkLimit returns value, or 0 after an error if it exceeds limit.
func (r *headerReader) checkLimit(value uint64, limit int64, description string) int64 {
	if value > uint64(limit) {
		r.failf("%s %d exceeds the limit of %d", description, value, limit)
		return 0
	}
	return int64(value)
}

func (r *headerReader) skip(length int64) {
	if length > r.size-r.offset {
		r.failf("the file ends at byte %d, within %d bytes at offset %d; download or create it again", r.size, length, r.offset)
	}
	if r.err == nil {
		r.offset += length
	}
}

// readBytes returns a slice that is valid until the next read.
func (r *headerReader) readBytes(length int64) []byte {
	start := r.offset
	r.skip(length)
	if r.err == nil && (start < r.windowOffset || r.offset > r.windowOffset+int64(len(r.window))) {
		r.window, r.windowOffset = make([]byte, min(windowBytes, r.size-start)), start
		if n, err := r.content.ReadAt(r.window, start); n < len(r.window) {
			r.err = err
		}
	}
	if r.err != nil {
		return make([]byte, length)
	}
	return r.window[start-r.windowOffset:][:length]
}

func (r *headerReader) readUint32() uint64 { return uint64(binary.LittleEndian.Uint32(r.readBytes(4))) }

func (r *headerReader) readUint64() uint64 { return binary.LittleEndian.Uint64(r.readBytes(8)) }
