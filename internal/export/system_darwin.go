package export

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func preferHugePages([]byte) {}

func setDirectIO(*os.File, bool) error { return errors.ErrUnsupported }

func preallocateFile(*os.File, int64) error { return nil }

// cloneFile creates newPath as a copy-on-write clone of fd. On error it creates no file.
func cloneFile(fd int, newPath string, _ os.FileMode) error {
	return unix.Fclonefileat(fd, unix.AT_FDCWD, newPath, 0)
}

func renameExclusive(oldPath, newPath string) error {
	return unix.RenamexNp(oldPath, newPath, unix.RENAME_EXCL)
}

func supportsSyncfs(string) bool { return false }

func syncFilesystem(*os.File) error { return errors.ErrUnsupported }

func getBlockSize(stat *unix.Statfs_t) uint64 { return uint64(stat.Bsize) }
