package app

import (
	"cmp"
	"errors"
	"fmt"
	iofs "io/fs"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// runRootMode lets other users reach a view that --allow-other shares, but not
// list, lock or modify the directory.
const runRootMode = 0o711

var errForeignRunRoot = errors.New("not a private directory of this user")

// runRoot is the directory that contains one user's run directories. While it is
// locked, no other run adds an entry to it or removes it.
type runRoot struct {
	path string
	file *os.File
}

func getRunRootName() string { return "qfs-run-" + strconv.Itoa(os.Geteuid()) }

// appendOrdinal returns name, name-2, name-3 and so on.
func appendOrdinal(name string, ordinal int) string {
	if ordinal == 1 {
		return name
	}
	return name + "-" + strconv.Itoa(ordinal)
}

// createRunRoot returns a locked root in tempDirectory. Its name is predictable, so
// it skips any entry that another user could have created or could modify.
func createRunRoot(tempDirectory string) (*runRoot, error) {
	for ordinal := 1; ; {
		path := filepath.Join(tempDirectory, appendOrdinal(getRunRootName(), ordinal))
		mkdirErr := os.Mkdir(path, runRootMode)
		if mkdirErr != nil && !errors.Is(mkdirErr, iofs.ErrExist) {
			return nil, mkdirErr
		}
		root, err := lockRunRoot(path)
		switch {
		case errors.Is(err, iofs.ErrNotExist): // A finishing run removed it.
		case errors.Is(err, errForeignRunRoot) && mkdirErr != nil:
			ordinal++
		case errors.Is(err, errForeignRunRoot): // The filesystem does not store owners or modes.
			return nil, errors.Join(err, syscall.Rmdir(path))
		case err != nil:
			return nil, err
		default:
			_ = root.file.Chmod(runRootMode) // The umask matters only to --allow-other.
			return root, nil
		}
	}
}

// lockRunRoot returns [iofs.ErrNotExist] if path is removed before it is locked.
func lockRunRoot(path string) (*runRoot, error) {
	info, err := os.Lstat(path)
	if err != nil && !errors.Is(err, iofs.ErrPermission) && !errors.Is(err, unix.ENOTCONN) {
		return nil, err
	}
	if err != nil || !isPrivateDirectory(info) {
		return nil, fmt.Errorf("%s: %w", path, errForeignRunRoot)
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	// The path can be replaced before the open and before the lock, so check after each.
	if info, err = file.Stat(); err == nil && isPrivateDirectory(info) {
		_ = unix.Flock(int(file.Fd()), unix.LOCK_EX) // NFS cannot lock a directory
		if currentInfo, err := os.Lstat(path); err == nil && os.SameFile(info, currentInfo) {
			return &runRoot{path, file}, nil
		}
	}
	return nil, errors.Join(cmp.Or(err, iofs.ErrNotExist), file.Close())
}

func isPrivateDirectory(info iofs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && info.IsDir() && int(stat.Uid) == os.Geteuid() && info.Mode()&0o022 == 0
}

// unlock also removes the root if it is empty.
func (r *runRoot) unlock() {
	_ = syscall.Rmdir(r.path)
	_ = r.file.Close()
}

// removeStaleRuns removes what this user's killed runs left in tempDirectory.
func removeStaleRuns(tempDirectory string, errorLog *log.Logger) {
	rootNamePattern := regexp.MustCompile("^" + getRunRootName() + `(-[1-9]\d*)?$`)
	entries, _ := os.ReadDir(tempDirectory)
	for _, entry := range entries {
		if !rootNamePattern.MatchString(entry.Name()) {
			continue
		}
		if root, err := lockRunRoot(filepath.Join(tempDirectory, entry.Name())); err == nil {
			root.removeStaleDirectories(errorLog)
			root.unlock()
		}
	}
}
