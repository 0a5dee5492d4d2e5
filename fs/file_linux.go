package fs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"
	"time"

	gofuse "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"qfs/source"
)

// fileNode is a regular file of the tree. All its handles share one open
// [source.File], because they share one page cache.
type fileNode struct {
	node
	streams streamTracker
	stall   stallState

	mutex       sync.Mutex
	content     source.File // open while handleCount > 0
	handleCount int
}

// fileHandle is the state of one open(2) call.
type fileHandle struct {
	file     *fileNode
	content  source.File
	isDirect bool // O_DIRECT, which bypasses the page cache
}

var (
	_ gofuse.NodeOpener   = (*fileNode)(nil)
	_ gofuse.FileReader   = (*fileHandle)(nil)
	_ gofuse.FileReleaser = (*fileHandle)(nil)
)

func (f *fileNode) Open(ctx context.Context, flags uint32) (gofuse.FileHandle, uint32, syscall.Errno) {
	content, err := f.acquireContent()
	isDirect := flags&syscall.O_DIRECT != 0
	if f.server.isDebugEnabled(ctx) {
		f.logRequest(ctx, "open", err, "direct", isDirect)
	}
	if err != nil {
		return nil, 0, f.reportError(err)
	}
	return &fileHandle{file: f, content: content, isDirect: isDirect}, fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH, 0
}

func (f *fileNode) acquireContent() (source.File, error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.handleCount == 0 {
		content, err := source.OpenFile(f.server.tree, f.path)
		if err != nil {
			return nil, err
		}
		f.content = content
	}
	f.handleCount++
	return f.content, nil
}

func (h *fileHandle) Release(context.Context) syscall.Errno {
	f := h.file
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.handleCount--; f.handleCount == 0 {
		_ = f.content.Close()
		f.content = nil
	}
	return 0
}

// Read ignores cancellation of ctx: any signal to the reader cancels it, and
// under mmap an error would raise SIGBUS.
func (h *fileHandle) Read(ctx context.Context, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	dest = dest[:max(0, min(int64(len(dest)), h.file.size-offset))]
	if len(dest) == 0 {
		return fuse.ReadResultData(nil), 0
	}
	h.file.addPendingReads(1)
	defer h.file.addPendingReads(-1)
	if prefetcher := h.file.server.prefetcher; prefetcher != nil {
		isDemand := !prefetcher.isCaller(ctx)
		prefetcher.beginRead(fileRange{h.file.path, byteRange{offset, offset + int64(len(dest))}}, isDemand, h.isDirect)
		defer prefetcher.endRead(isDemand)
	}
	var err error
	if h.file.server.isDebugEnabled(ctx) {
		startTime := time.Now()
		err = h.readFull(ctx, dest, offset)
		h.file.logRequest(ctx, "read", err, "offset", offset, "length", len(dest), "duration", time.Since(startTime))
	} else {
		err = h.readFull(ctx, dest, offset)
	}
	if err != nil {
		return nil, h.file.reportError(err)
	}
	return fuse.ReadResultData(dest), 0
}

// readFull fills dest or fails, because the kernel treats a short reply as EOF.
func (h *fileHandle) readFull(ctx context.Context, dest []byte, offset int64) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("internal error: panic at offset %d: %v", offset, value)
		}
	}()
	h.startReadAhead(ctx, byteRange{offset, offset + int64(len(dest))})
	if n, err := h.content.ReadAt(dest, offset); n < len(dest) || err != nil && !errors.Is(err, io.EOF) {
		return cmp.Or(err, io.ErrUnexpectedEOF)
	}
	if !h.isDirect {
		source.MarkConsumed(h.content, offset, int64(len(dest))) // the page cache serves later reads
	}
	return nil
}

func (h *fileHandle) startReadAhead(ctx context.Context, readRange byteRange) {
	helper := h.file.server.helper
	if helper.isCaller(ctx) || h.file.server.prefetcher.isCaller(ctx) {
		return
	}
	before, after := h.file.streams.recordRead(readRange, h.file.size)
	for _, prefetchRange := range [...]byteRange{before, after} {
		if prefetchRange.length() == 0 {
			continue
		}
		source.Prefetch(h.content, prefetchRange.start, prefetchRange.length())
		if !h.isDirect {
			helper.enqueueRange(fileRange{h.file.path, prefetchRange})
		}
	}
}
