package export

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"qfs/source"
)

const (
	// maxConcurrentSyncs lets the filesystem commit many files in one transaction.
	maxConcurrentSyncs = 128
	// directAlignment is the alignment of offsets and lengths that O_DIRECT requires.
	directAlignment = 4096
	// minDirectSize is the minimum file size for which O_DIRECT is faster.
	minDirectSize = 1 << 20
)

// writeFiles writes, clones or links files. It publishes those with publishEarly
// set and stages the others.
func (e *exporter) writeFiles(ctx context.Context, files []*file) error {
	e.journal.removeStaleTemporaries(files)
	reused, filesToWrite, err := e.reuseSourceFiles(ctx, files)
	if err != nil {
		return err
	}
	if err := CheckFreeSpace(e.directory, uint64(countFiles(filesToWrite).Bytes)); err != nil {
		return err
	}

	// Syncs run in separate goroutines, so that the workers continue converting.
	commits, ctx := errgroup.WithContext(ctx)
	commits.SetLimit(maxConcurrentSyncs)
	commitFile := func(f *file, syncFile func() error) {
		commits.Go(func() error {
			err := syncFile()
			if err == nil && f.publishEarly {
				if err = e.publishFile(f); errors.Is(err, fs.ErrExist) {
					return nil // finalizeCheckpoint verifies the existing file.
				}
			}
			return e.wrapWriteError(f, err)
		})
	}
	for _, f := range reused {
		commitFile(f, func() error { return syncPath(e.journal.getTemporaryPath(f)) })
	}
	// syncfs also waits for the writes of other processes, so it is faster only for
	// many small files.
	isSmall := func(f *file) bool { return !f.publishEarly && f.size < minDirectSize }
	useSyncfs := len(filterFiles(filesToWrite, isSmall)) > maxConcurrentSyncs && supportsSyncfs(e.directory)
	var sinks []*writeSink
	err = streamFiles(ctx, e.view, filesToWrite, "writing", e.Progress, func(f *file, _ source.File) sink {
		fileSink := &writeSink{file: f, exporter: e, commitFile: commitFile, batched: useSyncfs && isSmall(f)}
		sinks = append(sinks, fileSink)
		return fileSink
	})
	// A failed commit cancels the stream, so its error is the cause.
	if commitErr := commits.Wait(); commitErr != nil {
		err = commitErr
	}
	if err == nil && useSyncfs {
		err = syncFilesystem(e.journal.file)
	}
	if err != nil {
		for _, fileSink := range sinks {
			_ = fileSink.temporaryFile.Close() // Safe if the file is nil or already closed.
		}
		return err
	}
	for _, f := range files {
		e.staged[f] = !f.publishEarly
	}
	e.result.Written.add(countFiles(filesToWrite))
	return nil
}

// wrapWriteError replaces the temporary path in err with the file's final path.
func (e *exporter) wrapWriteError(f *file, err error) error {
	if err == nil {
		return nil
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return fmt.Errorf("writing %s: %w; free disk space and rerun the command", e.getOutputPath(f), err)
	}
	return fmt.Errorf("writing %s: %w", e.getOutputPath(f), err)
}

// writeSink writes one temporary file.
type writeSink struct {
	*file
	exporter   *exporter
	commitFile func(f *file, syncFile func() error)
	batched    bool // One sync of the filesystem covers this file.

	// The worker with the first chunk creates the file, so small files are created in parallel.
	once          sync.Once
	createErr     error
	temporaryFile *os.File
	direct        bool
}

func (o *writeSink) createFile() (err error) {
	o.temporaryFile, err = os.OpenFile(o.exporter.journal.getTemporaryPath(o.file), os.O_WRONLY|os.O_CREATE|os.O_EXCL, o.mode)
	if err != nil || o.size < minDirectSize {
		return err
	}
	o.direct = setDirectIO(o.temporaryFile, true) == nil
	// Writes that need not extend the file run in parallel.
	return preallocateFile(o.temporaryFile, alignSize(o.size))
}

func alignSize(size int64) int64 { return (size + directAlignment - 1) &^ (directAlignment - 1) }

func (o *writeSink) consumeChunk(data []byte, offset int64) error {
	o.once.Do(func() { o.createErr = o.createFile() })
	if o.createErr != nil {
		return o.exporter.wrapWriteError(o.file, o.createErr)
	}
	if o.direct {
		length := len(data)
		data = data[:alignSize(int64(length))]
		clear(data[length:])
	}
	_, err := o.temporaryFile.WriteAt(data, offset)
	if o.direct && errors.Is(err, unix.EINVAL) && setDirectIO(o.temporaryFile, false) == nil {
		_, err = o.temporaryFile.WriteAt(data, offset) // The filesystem requires a larger alignment.
	}
	return o.exporter.wrapWriteError(o.file, err)
}

func (o *writeSink) finishFile() error {
	o.exporter.logFile(o.file, "written")
	if o.batched {
		return o.exporter.wrapWriteError(o.file, o.temporaryFile.Close())
	}
	o.commitFile(o.file, func() error {
		if o.size >= minDirectSize {
			if err := o.temporaryFile.Truncate(o.size); err != nil {
				return err
			}
		}
		if err := o.temporaryFile.Sync(); err != nil {
			return err
		}
		return o.temporaryFile.Close()
	})
	return nil
}
