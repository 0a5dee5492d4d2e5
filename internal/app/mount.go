package app

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	iofs "io/fs"
	"log"
	"os"
	"time"

	"qfs/fs"
	"qfs/internal/logging"
	"qfs/internal/paths"
	"qfs/views"
)

const (
	statsPath = ".qfs/stats.json"
	// drainTimeout is how long an unmounted server without open files waits for its reads.
	drainTimeout = 2 * time.Second
)

// MountOptions configure a [Mount].
type MountOptions struct {
	Selection ViewSelection
	// CacheSize is a size with a unit, such as "512MiB". Empty selects the default.
	CacheSize string
	// AllowOther grants access to other users who can read the source.
	AllowOther bool
	// PrefetchView is the name of a view to convert into the page cache as soon as it
	// is mounted, or [FirstView]. If it is empty, weights are converted as they are read.
	PrefetchView string
}

// Mount manages the lifetime of one FUSE mount of a source.
type Mount struct {
	*Source
	// AccessRestriction is set if AllowOther cannot grant access to all users.
	AccessRestriction *AccessRestriction

	fsOptions fs.Options
	server    *fs.Server    // set by startServer
	unmounted chan struct{} // closed once stopServer has tried to unmount
}

// PrepareMount validates the options and opens the source, without mounting.
// errorLog receives read errors and warnings. The caller must call Close.
func PrepareMount(ctx context.Context, location string, options *MountOptions, errorLog *log.Logger) (*Mount, error) {
	addSpareProcessors()
	limitParallelism()
	memoryLimit := readCgroupMemoryLimit()
	cacheSize, err := chooseCacheSize(options.CacheSize, memoryLimit, isRemote(location))
	if err != nil {
		return nil, err
	}
	source, err := openSource(ctx, location, &options.Selection, cacheSize)
	if err != nil {
		return nil, err
	}
	cacheSize = source.checkpoint.CacheSize()
	overheadBytes := computeHeapOverhead(source.checkpoint.TensorCount(), isRemote(location))
	if err := checkMemoryLimit(memoryLimit, cacheSize, source.checkpoint.MinCacheSize(), overheadBytes); err != nil {
		return nil, errors.Join(err, source.Close())
	}
	logger, heapLimit := logging.FromContext(ctx), setHeapLimit(cacheSize+overheadBytes)
	logger.Debug("set memory limits", "cache_bytes", cacheSize, "heap_bytes", heapLimit)
	m := &Mount{Source: source, unmounted: make(chan struct{}), fsOptions: fs.Options{
		Name:         location,
		Log:          errorLog,
		DebugLogger:  logger,
		DynamicFiles: map[string]func() []byte{statsPath: func() []byte { return marshalStats(source.checkpoint, cacheSize) }},
	}}
	for _, view := range source.Views {
		m.fsOptions.Size += view.Size()
	}
	if options.PrefetchView != "" {
		if err := m.enablePrefetch(options.PrefetchView, int64(memoryLimit)-cacheSize-overheadBytes-nonHeapBytes); err != nil {
			return nil, errors.Join(err, source.Close())
		}
	}
	if options.AllowOther {
		if err := m.enableSharing(ctx); err != nil {
			return nil, errors.Join(err, source.Close())
		}
	}
	return m, nil
}

func marshalStats(checkpoint *views.Source, cacheSize int64) []byte {
	text, _ := json.MarshalIndent(struct { // cannot fail for integer fields
		views.Stats
		CacheSize int64 `json:"cache_size"`
	}{checkpoint.Stats(), cacheSize}, "", "  ")
	return append(text, '\n')
}

// Serve mounts the views at mountpoint, calls onReady, and blocks until an
// unmount or a stop signal.
func (m *Mount) Serve(mountpoint string, onReady func() error) error {
	signals := catchSignals(stopSignals...)
	if err := m.startServer(mountpoint); err != nil {
		return err
	}
	if err := onReady(); err != nil {
		return errors.Join(err, m.stopServer(signals))
	}
	select {
	case <-m.server.Done():
		return nil
	case received := <-signals:
		m.fsOptions.DebugLogger.Debug("received signal", "signal", received)
		return m.stopServer(signals)
	}
}

func (m *Mount) startServer(mountpoint string) error {
	return m.mountTree(mountpoint, views.Tree(m.checkpoint, m.Views))
}

func (m *Mount) mountTree(mountpoint string, tree iofs.FS) error {
	// Detach first: path resolution fails on a stale mount.
	if detached, err := fs.DetachStale(mountpoint); err != nil {
		return err
	} else if detached {
		m.fsOptions.Log.Print("detached a stale mount")
	}
	if !isRemote(m.location) {
		if overlaps, err := paths.Overlap(mountpoint, m.location); err != nil {
			return err
		} else if overlaps {
			return fmt.Errorf("%s: the mountpoint overlaps the source %s; choose a directory outside it", mountpoint, m.location)
		}
	}
	var err error
	m.server, err = fs.Mount(mountpoint, tree, m.fsOptions)
	return err
}

// stopServer unmounts, then serves open files until they are closed. Another signal
// ends it at any step, because each one can block on a stalled source.
func (m *Mount) stopServer(signals <-chan os.Signal) error {
	stopped := make(chan error, 1)
	go func() { stopped <- m.unmountAndDrain() }()
	select {
	case err := <-stopped:
		return err
	case <-signals:
	}
	// Two signals in quick succession must not leave a stale mount.
	select {
	case <-m.unmounted:
	case <-time.After(drainTimeout):
	}
	return errors.New("stopped while the mount was in use; reads of its open files will fail")
}

func (m *Mount) unmountAndDrain() error {
	busy, err := m.server.Unmount()
	close(m.unmounted)
	if err != nil {
		return err
	}
	if busy {
		m.fsOptions.Log.Print("unmounted, but still in use; serving until its files are closed (interrupt to stop now)")
		<-m.server.Done()
		return nil
	}
	select {
	case <-m.server.Done():
	case <-time.After(drainTimeout):
		m.fsOptions.Log.Print("unmounted; not waiting for reads that are blocked on the source")
	}
	return nil
}

// Close closes the source, unless the server may still be reading it: closing a
// file waits for its reads, which never return from a stalled source.
func (m *Mount) Close() error {
	if m.server != nil {
		select {
		case <-m.server.Done():
		default:
			return nil
		}
	}
	closed := make(chan error, 1)
	go func() { closed <- m.Source.Close() }()
	select {
	case err := <-closed:
		return err
	case <-time.After(drainTimeout): // A prefetch can be blocked, too.
		m.fsOptions.Log.Print("not waiting for the source to close, because it does not respond")
		return nil
	}
}

// Unmount removes the qfs mount at mountpoint, whichever process serves it, and
// reports whether it still has open files.
func Unmount(mountpoint string) (busy bool, err error) { return fs.Unmount(mountpoint) }
