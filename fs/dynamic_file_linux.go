package fs

import (
	"context"
	"syscall"
	"time"

	gofuse "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// dynamicFileNode is a file in [Options.DynamicFiles].
type dynamicFileNode struct {
	node
	generateContent func() []byte
}

// snapshotHandle stores the content generated at open, so that partial reads
// are consistent.
type snapshotHandle struct{ content []byte }

var (
	_ gofuse.NodeOpener = (*dynamicFileNode)(nil)
	_ gofuse.FileReader = (*snapshotHandle)(nil)
)

func (f *dynamicFileNode) Getattr(ctx context.Context, handle gofuse.FileHandle, out *fuse.AttrOut) syscall.Errno {
	errno := f.node.Getattr(ctx, handle, out)
	out.Size = uint64(len(f.generateContent()))
	out.SetTimeout(time.Nanosecond) // zero selects the mount's default timeout
	return errno
}

func (f *dynamicFileNode) Open(context.Context, uint32) (gofuse.FileHandle, uint32, syscall.Errno) {
	return &snapshotHandle{f.generateContent()}, fuse.FOPEN_DIRECT_IO, 0
}

func (s *snapshotHandle) Read(_ context.Context, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	n := copy(dest, s.content[min(offset, int64(len(s.content))):])
	return fuse.ReadResultData(dest[:n]), 0
}
