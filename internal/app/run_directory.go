package app

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	iofs "io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"qfs/fs"
	"qfs/internal/termsafe"
)

const (
	lockPrefix = ".lock-"
	// minInheritedDescriptor is above the descriptors that shell scripts redirect.
	minInheritedDescriptor = 100
)

// runDirectory contains the view of one run, as a mountpoint or an export. Its lock
// file exists for as long as the directory does, and is unlocked if the run was killed.
type runDirectory struct {
	path     string
	lockFile *os.File
}

// createRunDirectory creates a private directory called name, or name-2 and so on
// while other runs use that name.
func createRunDirectory(tempDirectory, name string) (*runDirectory, error) {
	root, err := createRunRoot(tempDirectory)
	if err != nil {
		return nil, err
	}
	defer root.unlock()
	for ordinal := 1; ; ordinal++ {
		directory, err := root.lockDirectory(appendOrdinal(name, ordinal), os.O_CREATE|os.O_EXCL)
		if err == nil {
			if err = os.Mkdir(directory.path, 0o700); err == nil {
				return directory, nil
			}
			_ = os.Remove(directory.lockFile.Name())
			_ = directory.lockFile.Close()
		}
		if !errors.Is(err, iofs.ErrExist) {
			return nil, err
		}
	}
}

func (r *runRoot) lockDirectory(name string, openFlags int) (*runDirectory, error) {
	lockFile, err := os.OpenFile(filepath.Join(r.path, lockPrefix+name), os.O_RDWR|openFlags, 0o600)
	if err != nil {
		return nil, err
	}
	// Where flock is unsupported, a new run proceeds, and no other run can consider it stale.
	if err := unix.Flock(int(lockFile.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil && openFlags&os.O_CREATE == 0 {
		return nil, errors.Join(err, lockFile.Close())
	}
	return &runDirectory{filepath.Join(r.path, name), lockFile}, nil
}

// removeStaleDirectories ignores errors: a directory that remains keeps its lock
// file, so the next run tries again.
func (r *runRoot) removeStaleDirectories(errorLog *log.Logger) {
	entryNames, _ := r.file.Readdirnames(0)
	for _, entryName := range entryNames {
		name, isLock := strings.CutPrefix(entryName, lockPrefix)
		if !isLock || name == "" || name[0] == '.' {
			continue
		}
		directory, err := r.lockDirectory(name, 0)
		if err != nil {
			continue
		}
		// A stale mount is of no use to a surviving process, but an export is.
		if detached, _ := fs.DetachStale(directory.path); detached || !directory.isInUse() {
			if directory.removeFiles(errorLog) == nil {
				_ = os.Remove(directory.lockFile.Name())
			}
		}
		_ = directory.lockFile.Close()
	}
}

// inheritLock makes child processes hold the lock, so that it outlives a killed qfs.
// The descriptor stays open until qfs exits.
func (d *runDirectory) inheritLock() error {
	_, err := unix.FcntlInt(d.lockFile.Fd(), unix.F_DUPFD, minInheritedDescriptor)
	return os.NewSyscallError("fcntl", err)
}

// isInUse reports whether the directory has files and is in some process's QFS_VIEW.
// That finds the descendants that closed the inherited lock, as Python's subprocesses do.
func (d *runDirectory) isInUse() bool {
	if entries, _ := os.ReadDir(d.path); len(entries) == 0 {
		return false
	}
	assignmentPrefix := []byte(viewVariable + "=" + d.path + "/")
	environmentPaths, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, environmentPath := range environmentPaths {
		environment, _ := os.ReadFile(environmentPath)
		if bytes.Contains(environment, assignmentPrefix) {
			return true
		}
	}
	return false
}

// removeFiles deletes what qfs created. If other files remain, it renames the
// directory, which frees its name, and logs the new path.
func (d *runDirectory) removeFiles(errorLog *log.Logger) error {
	// For a mountpoint, rmdir returns EBUSY, so this does not descend into one.
	err := syscall.Rmdir(d.path)
	if errors.Is(err, syscall.ENOTEMPTY) {
		if err = d.removeManifestPaths(); err == nil {
			err = syscall.Rmdir(d.path)
		}
	}
	if errors.Is(err, syscall.ENOTEMPTY) {
		keptPath := filepath.Join(filepath.Dir(d.path), "kept-"+rand.Text())
		if err = os.Rename(d.path, keptPath); err == nil {
			errorLog.Printf("moved the files that a command added to its view to %s", termsafe.Escape(keptPath))
		}
	}
	if err != nil && !errors.Is(err, iofs.ErrNotExist) {
		return fmt.Errorf("cannot remove %s: %w", d.path, err)
	}
	return nil
}

// remove deletes the directory and frees its name.
func (d *runDirectory) remove(errorLog *log.Logger) error {
	defer d.lockFile.Close()
	if err := d.removeFiles(errorLog); err != nil {
		return err
	}
	root, err := lockRunRoot(filepath.Dir(d.path))
	if errors.Is(err, iofs.ErrNotExist) { // The command or a cleaner emptied the temporary directory.
		return nil
	} else if err != nil {
		return err
	}
	defer root.unlock()
	return os.Remove(d.lockFile.Name())
}
