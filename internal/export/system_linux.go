package export

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// preferHugePages reduces page faults and the page pinning cost of O_DIRECT writes.
func preferHugePages(memory []byte) { _ = unix.Madvise(memory, unix.MADV_HUGEPAGE) }

func setDirectIO(file *os.File, direct bool) error {
	flags := 0
	if direct {
		flags = unix.O_DIRECT
	}
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETFL, flags)
	return err
}

func preallocateFile(file *os.File, size int64) error {
	for {
		err := unix.Fallocate(int(file.Fd()), 0, 0, size)
		if errors.Is(err, errors.ErrUnsupported) {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// cloneFile creates newPath as a copy-on-write clone of fd. On error it leaves no file.
func cloneFile(fd int, newPath string, mode os.FileMode) error {
	created, err := os.OpenFile(newPath, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if err := errors.Join(unix.IoctlFileClone(int(created.Fd()), fd), created.Close()); err != nil {
		return errors.Join(err, os.Remove(newPath))
	}
	return nil
}

func renameExclusive(oldPath, newPath string) error {
	return unix.Renameat2(unix.AT_FDCWD, oldPath, unix.AT_FDCWD, newPath, unix.RENAME_NOREPLACE)
}

// supportsSyncfs reports whether syncFilesystem is equivalent to an fsync of each
// file. On FUSE, for example, syncfs is not forwarded to the server.
func supportsSyncfs(directory string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(directory, &stat) == nil &&
		(stat.Type == unix.EXT4_SUPER_MAGIC || stat.Type == unix.XFS_SUPER_MAGIC || stat.Type == unix.BTRFS_SUPER_MAGIC)
}

// syncFilesystem reports the write errors since file was opened.
func syncFilesystem(file *os.File) error {
	return os.NewSyscallError("syncfs", unix.Syncfs(int(file.Fd())))
}

func getBlockSize(stat *unix.Statfs_t) uint64 { return uint64(stat.Frsize) }
