package fs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	iofs "io/fs"
	"log"
	"log/slog"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	gofuse "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"qfs/internal/logging"
)

const (
	maxRequestSize = 1 << 20
	// maxQueuedReads limits the reply buffers, of up to maxRequestSize each. Further
	// requests are queued in the kernel and use no server memory.
	maxQueuedReads = 32
	// maxRequestMemory limits go-fuse's input buffers. It does not count replies.
	maxRequestMemory = 32 << 20
	// kernelReadAheadKB serves readers that the helper does not follow. More gains nothing:
	// the reader allocates each window's pages itself, while the server is idle.
	kernelReadAheadKB  = 2048
	kernelCacheTimeout = 365 * 24 * time.Hour
	sharedAttrTimeout  = time.Second
)

// Server serves one mount.
type Server struct {
	tree            iofs.FS
	options         Options
	mountInfo       *mountinfo.Info
	helper          *readAheadHelper // nil if the helper is unavailable
	prefetcher      *prefetcher      // nil without Options.Prefetch
	lastInodeNumber atomic.Uint64
	startTime       time.Time
	done            chan struct{}
}

// Mount mounts tree at mountpoint and returns once it is readable. It creates
// mountpoint if necessary and detaches a stale qfs mount from it. It rejects a
// mountpoint that is not empty or is already mounted.
func Mount(mountpoint string, tree iofs.FS, options Options) (*Server, error) {
	mountpoint, unlock, err := lockMountpoint(mountpoint)
	if err != nil {
		return nil, err
	}
	defer unlock()

	options.Log = cmp.Or(options.Log, log.Default())
	options.DebugLogger = logging.OrDiscard(options.DebugLogger)
	s := &Server{tree: tree, options: options, startTime: time.Now(), done: make(chan struct{})}
	s.lastInodeNumber.Store(fuse.FUSE_ROOT_ID)
	fuseOptions := s.buildFUSEOptions()
	root := &directoryNode{node: node{server: s, path: ".", modTime: s.startTime}}
	// Avoid gofuse.Mount: it opens a file in the mount, and a server that is
	// killed during that call deadlocks.
	fuseServer, err := fuse.NewServer(gofuse.NewNodeFS(root, fuseOptions), mountpoint, &fuseOptions.MountOptions)
	if err != nil {
		return nil, fmt.Errorf("cannot mount on %s: %w", mountpoint, cmp.Or(CheckAvailable(), addMountHint(err, options)))
	}
	if err := s.configureMount(mountpoint); err != nil {
		go fuseServer.Serve()
		return nil, errors.Join(err, fuseServer.Unmount())
	}
	options.DebugLogger.Debug("mounted", "path", mountpoint, "read_ahead_helper", s.helper != nil)
	if len(options.Prefetch.Paths) > 0 {
		if s.prefetcher, err = s.startPrefetcher(mountpoint); err != nil {
			options.Log.Printf("cannot prefetch: %v", err)
		}
	}
	go func() {
		fuseServer.Serve()
		if s.prefetcher != nil {
			<-s.prefetcher.stop()
		}
		s.helper.stop()
		s.options.DebugLogger.Debug("unmounted")
		close(s.done)
	}()
	return s, nil
}

// Unmount removes the mount from its mountpoint. If it is busy, open files
// remain readable, and Done is closed when the last one is closed.
func (s *Server) Unmount() (busy bool, err error) {
	select {
	case <-s.done:
		return false, nil
	default:
	}
	if s.prefetcher != nil {
		select {
		case <-s.prefetcher.stop(): // Its open file would make the mount busy.
		case <-time.After(prefetchStopTimeout):
		}
	}
	ownMounts, err := mountinfo.GetMounts(func(entry *mountinfo.Info) (skip, stop bool) {
		return entry.ID != s.mountInfo.ID || getDeviceNumber(entry) != getDeviceNumber(s.mountInfo), false
	})
	if err != nil || len(ownMounts) == 0 {
		// Already detached. Any mount now at that path belongs to another server.
		return err == nil, err
	}
	mountpoint := ownMounts[0].Mountpoint
	if topMount, err := findMount(mountpoint); err != nil || topMount != nil && topMount.ID != s.mountInfo.ID {
		return false, cmp.Or(err, fmt.Errorf("%s: another filesystem is mounted over this mount; unmount it first", mountpoint))
	}
	return detachMount(mountpoint)
}

// Done returns a channel that is closed after any unmount, once the tree is no
// longer in use.
func (s *Server) Done() <-chan struct{} { return s.done }

func (s *Server) buildFUSEOptions() *gofuse.Options {
	entryTimeout, attrTimeout := kernelCacheTimeout, kernelCacheTimeout
	if s.options.Share != nil {
		attrTimeout = sharedAttrTimeout
	}
	return &gofuse.Options{
		EntryTimeout:    &entryTimeout,
		NegativeTimeout: &entryTimeout,
		AttrTimeout:     &attrTimeout,
		RootStableAttr:  &gofuse.StableAttr{Ino: fuse.FUSE_ROOT_ID},
		NullPermissions: true,
		MountOptions: fuse.MountOptions{
			Name:   fsSubtype,
			FsName: cmp.Or(s.options.Name, fsSubtype),
			// Open does not check permissions, so the kernel must.
			Options:                 []string{"ro", "noexec", "default_permissions"},
			AllowOther:              s.options.Share != nil,
			DirectMount:             true, // root needs no fusermount3
			DirectMountFlags:        unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV,
			MaxWrite:                maxRequestSize,
			MaxBackground:           maxQueuedReads,
			MaxInflightRequestBytes: maxRequestMemory,
			ExtraCapabilities:       fuse.CAP_ASYNC_DIO,
			DisableSplice:           true, // replies near 1 MiB do not fit a pipe
			DisableXAttrs:           true,
			// READDIRPLUS would compute the size of every entry of a listed directory.
			DisableReadDirPlus:       true,
			ExplicitDataCacheControl: true,
			Logger:                   log.New(fuseLogWriter{s.options.Log}, "", 0),
		},
	}
}

// configureMount finds the new mount in the mount table and sets up its read-ahead.
func (s *Server) configureMount(mountpoint string) (err error) {
	if err := closeDeviceOnExec(); err != nil {
		return err
	}
	if s.mountInfo, err = findMount(mountpoint); err != nil || s.mountInfo == nil {
		return cmp.Or(err, fmt.Errorf("%s: unmounted while starting", mountpoint))
	}
	sysfsPath := fmt.Sprintf("/sys/class/bdi/%d:%d/read_ahead_kb", s.mountInfo.Major, s.mountInfo.Minor)
	isRaised := os.WriteFile(sysfsPath, []byte(strconv.Itoa(kernelReadAheadKB)), 0) == nil
	if s.helper, err = startReadAheadHelper(mountpoint, getDeviceNumber(s.mountInfo)); err != nil && !isRaised {
		s.options.Log.Printf("mmap will be slow: cannot start the read-ahead helper: %v", err)
	}
	return nil
}

// closeDeviceOnExec sets FD_CLOEXEC on /dev/fuse, which go-fuse omits after a
// direct mount. If a child process inherits the descriptor, the readers of a
// killed server block instead of failing.
func closeDeviceOnExec() error {
	const fdDirectory = "/proc/self/fd/"
	entries, err := os.ReadDir(fdDirectory)
	for _, entry := range entries {
		if target, _ := os.Readlink(fdDirectory + entry.Name()); target == fuseDevice {
			fd, _ := strconv.Atoi(entry.Name())
			unix.CloseOnExec(fd)
		}
	}
	return err
}

func (s *Server) isDebugEnabled(ctx context.Context) bool {
	return s.options.DebugLogger.Enabled(ctx, slog.LevelDebug)
}

func (s *Server) getPermissions() Permissions {
	if s.options.Share != nil {
		return s.options.Share()
	}
	return Permissions{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid()), Mode: 0o644}
}
