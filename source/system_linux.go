package source

import "golang.org/x/sys/unix"

// adviseWillNeed issues one fadvise per stepBytes, because the kernel truncates
// each call to the device's read-ahead window, which can be as small as 128 KiB.
func adviseWillNeed(fd int, offset, length int64) error {
	const stepBytes = 128 << 10
	if length > stepBytes && isCached(fd, offset, length) {
		return nil
	}
	for end := offset + length; offset < end; offset += stepBytes {
		if err := unix.Fadvise(fd, offset, min(stepBytes, end-offset), unix.FADV_WILLNEED); err != nil {
			return err
		}
	}
	return nil
}

// isCached uses cachestat, which is much faster than fadvise's per-page lookup. It
// returns false if cachestat fails.
func isCached(fd int, offset, length int64) bool {
	var stat unix.Cachestat_t
	err := unix.Cachestat(uint(fd), &unix.CachestatRange{Off: uint64(offset), Len: uint64(length)}, &stat, 0)
	pageSize := int64(unix.Getpagesize())
	return err == nil && int64(stat.Cache) > (offset+length-1)/pageSize-offset/pageSize
}

// hasStableInodes returns false for FUSE: object store mounts assign inode numbers
// in order of first access.
func hasStableInodes(fd int) bool { return getFilesystemType(fd) != unix.FUSE_SUPER_MAGIC }

func skipsMmapTimestamps(fd int) bool { return getFilesystemType(fd) == unix.TMPFS_MAGIC }

// isLocalFilesystem reports whether every write to fd's filesystem passes through this kernel.
func isLocalFilesystem(fd int) bool {
	const zfsMagic = 0x2fc12fc1
	switch getFilesystemType(fd) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC,
		unix.BCACHEFS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, zfsMagic:
		return true
	}
	return false
}

func getFilesystemType(fd int) int64 {
	var stat unix.Statfs_t
	if unix.Fstatfs(fd, &stat) != nil {
		return 0
	}
	return stat.Type
}
