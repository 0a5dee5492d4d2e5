package source

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// ErrChanged is wrapped by the error of a read from a file that was modified after
// it was opened.
var ErrChanged = errors.New("changed while qfs was using it; restart qfs once the source is complete")

// localFile is an open file of a Directory.
type localFile struct {
	*Reader
	name     string
	path     string
	file     *os.File
	detector *changeDetector
}

var (
	_ Versioned  = (*localFile)(nil)
	_ Prefetcher = (*localFile)(nil)
	_ Local      = (*localFile)(nil)
)

func openLocalFile(name string, resolved resolvedPath, history *fileHistory) (File, error) {
	// O_NONBLOCK: the file may have become a FIFO since it was listed.
	file, err := resolved.root.OpenFile(resolved.name, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, stripPathError(err))
	}
	local := &localFile{name: name, path: resolved.path(), file: file}
	local.Reader = NewFile(NewFileInfo(name, resolved.info.Size(), resolved.info.ModTime()), readerAtFunc(local.readAndVerify))
	err = local.withRawDescriptor(func(fd int) (err error) {
		local.detector, err = history.attachDetector(fd, resolved.info)
		return err
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", name, err), file.Close())
	}
	return local, nil
}

// stripPathError unwraps an [os.PathError], because the caller adds its own file name.
func stripPathError(err error) error {
	if pathError, ok := errors.AsType[*os.PathError](err); ok {
		return pathError.Err
	}
	return err
}

type readerAtFunc func(p []byte, offset int64) (int, error)

func (f readerAtFunc) ReadAt(p []byte, offset int64) (int, error) { return f(p, offset) }

// readAndVerify checks for changes after the read: a write updates the timestamps
// before the data, so unchanged timestamps prove that the bytes read are valid.
func (f *localFile) readAndVerify(p []byte, offset int64) (int, error) {
	_, err := f.file.ReadAt(p, offset)
	switch {
	case err == nil:
		err = f.withRawDescriptor(f.detector.checkUnchanged)
	case errors.Is(err, io.EOF):
		err = ErrChanged
	}
	if err != nil {
		return 0, fmt.Errorf("%s: %w", f.name, stripPathError(err))
	}
	return len(p), nil
}

// withRawDescriptor prevents the descriptor from being closed and reused while callback runs.
func (f *localFile) withRawDescriptor(callback func(fd int) error) error {
	rawConn, err := f.file.SyscallConn()
	if err != nil {
		return err
	}
	if controlErr := rawConn.Control(func(fd uintptr) { err = callback(int(fd)) }); controlErr != nil {
		return controlErr
	}
	return err
}

func (f *localFile) Path() string { return f.path }
func (f *localFile) Close() error { return f.file.Close() }

func (f *localFile) WithDescriptor(callback func(fd int) error) error {
	return f.withRawDescriptor(func(fd int) error {
		err := callback(fd)
		if changeErr := f.detector.checkUnchanged(fd); changeErr != nil {
			return fmt.Errorf("%s: %w", f.name, changeErr)
		}
		return err
	})
}

// prefetchSemaphore limits the number of threads blocked in fadvise.
var prefetchSemaphore = make(chan struct{}, 64)

// Prefetch drops the hint if prefetchSemaphore is full, since storage is then saturated.
func (f *localFile) Prefetch(offset, length int64) {
	length = min(length, f.Size()-offset)
	if offset < 0 || length <= 0 {
		return
	}
	select {
	case prefetchSemaphore <- struct{}{}:
		go func() {
			_ = f.withRawDescriptor(func(fd int) error { return adviseWillNeed(fd, offset, length) })
			<-prefetchSemaphore
		}()
	default:
	}
}
