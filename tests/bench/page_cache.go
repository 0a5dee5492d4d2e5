//go:build linux

package main

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

func globShards(tree fs.FS) []string {
	names, _ := fs.Glob(tree, "*.safetensors")
	if len(names) == 0 {
		names, _ = fs.Glob(tree, "*.gguf")
	}
	return names
}

// listShards returns the paths of the shards in directory. For a GGUF view, `qfs run`
// passes the file instead of its directory.
func listShards(directory string) (paths []string) {
	if filepath.Ext(directory) == ".gguf" {
		return []string{directory}
	}
	for _, name := range globShards(os.DirFS(directory)) {
		paths = append(paths, filepath.Join(directory, name))
	}
	return paths
}

func forEachShard(directory string, visit func(file *os.File, size int64) error) error {
	paths := listShards(directory)
	if len(paths) == 0 {
		return errors.New(directory + ": no shards")
	}
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		info, err := file.Stat()
		if err == nil {
			err = visit(file, info.Size())
		}
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return nil
}

func sumShardSizes(directory string) (totalBytes int64, err error) {
	err = forEachShard(directory, func(_ *os.File, size int64) error {
		totalBytes += size
		return nil
	})
	return totalBytes, err
}

// warmPageCache loads the shards in directory into the page cache.
func warmPageCache(directory string) error {
	devNull, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer devNull.Close()
	return forEachShard(directory, func(file *os.File, _ int64) error {
		for {
			if sentBytes, err := unix.Sendfile(int(devNull.Fd()), int(file.Fd()), nil, 1<<30); sentBytes <= 0 {
				return err
			}
		}
	})
}

// evictPageCache drops the shards in directory from the page cache.
func evictPageCache(directory string) error {
	return forEachShard(directory, func(file *os.File, _ int64) error {
		return errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
	})
}

// syncAndPrefaultMemory precedes each timed run. It flushes pending writes, then faults in
// and frees memory, because the first access to a page is slow on some virtual machines.
func (b *bench) syncAndPrefaultMemory() error { return b.syncAndPrefault(3 << 30) }

func (b *bench) syncAndPrefault(size int) error {
	unix.Sync()
	if b.useSmallInputs {
		size = 64 << 20
	}
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // An optimization, so errors are ignored.
	if err := errors.Join(unix.Madvise(memory, unix.MADV_POPULATE_WRITE), unix.Munmap(memory)); err != nil {
		return err
	}
	// A child process inherits this process's peak RSS, so reset it.
	debug.FreeOSMemory()
	return os.WriteFile("/proc/self/clear_refs", []byte("5"), 0)
}
