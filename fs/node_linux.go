package fs

import (
	"context"
	"sync"
	"syscall"
	"time"

	gofuse "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"qfs/internal/termsafe"
)

const (
	filesystemBlockSize = 4096
	maxNameLength       = 255
	// errorLogInterval rate-limits errors per file: a failed range is retried for each page.
	errorLogInterval = time.Minute
)

// node contains the fields common to files and directories.
type node struct {
	gofuse.Inode
	server  *Server
	path    string
	size    int64
	modTime time.Time

	logMutex         sync.Mutex
	lastErrorLogTime time.Time
}

var (
	_ gofuse.NodeGetattrer = (*node)(nil)
	_ gofuse.NodeStatfser  = (*node)(nil)
)

func (n *node) Getattr(_ context.Context, _ gofuse.FileHandle, out *fuse.AttrOut) syscall.Errno {
	permissions := n.server.getPermissions()
	out.Owner = fuse.Owner{Uid: permissions.UID, Gid: permissions.GID}
	out.Mode = uint32(permissions.Mode.Perm())
	if n.IsDir() {
		out.Mode |= out.Mode & 0o444 >> 2
	}
	out.Nlink = 1
	out.Size = uint64(n.size)
	// If Blocks covered less than Size, cp would treat the file as sparse.
	out.Blocks = (out.Size + 511) / 512
	out.Blksize = filesystemBlockSize
	out.SetTimes(&n.modTime, &n.modTime, &n.modTime)
	return 0
}

func (n *node) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	*out = fuse.StatfsOut{
		Bsize:   filesystemBlockSize,
		Frsize:  filesystemBlockSize,
		Blocks:  uint64(n.server.options.Size+filesystemBlockSize-1) / filesystemBlockSize,
		NameLen: maxNameLength,
	}
	return 0
}

// logRequest writes a debug record for a FUSE request. Check isDebugEnabled
// first, because building attributes allocates.
func (n *node) logRequest(ctx context.Context, operation string, err error, attributes ...any) {
	attributes = append([]any{"path", n.path}, attributes...)
	if n.server.helper.isCaller(ctx) {
		attributes = append(attributes, "read_ahead", true)
	}
	if n.server.prefetcher.isCaller(ctx) {
		attributes = append(attributes, "prefetch", true)
	}
	if err != nil {
		attributes = append(attributes, "error", err)
	}
	n.server.options.DebugLogger.DebugContext(ctx, operation, attributes...)
}

// reportError logs err and returns EIO.
func (n *node) reportError(err error) syscall.Errno {
	n.logRateLimited(&n.lastErrorLogTime, "cannot read "+n.path+": "+err.Error())
	return syscall.EIO
}

// logRateLimited logs message unless lastLogTime is within errorLogInterval.
func (n *node) logRateLimited(lastLogTime *time.Time, message string) {
	n.logMutex.Lock()
	defer n.logMutex.Unlock()
	if time.Since(*lastLogTime) >= errorLogInterval {
		*lastLogTime = time.Now()
		n.server.options.Log.Print(termsafe.Escape(message))
	}
}
