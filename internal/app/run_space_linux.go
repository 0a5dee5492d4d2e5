package app

import "golang.org/x/sys/unix"

func isMemoryBacked(directory string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(directory, &stat) == nil && (stat.Type == unix.TMPFS_MAGIC || stat.Type == unix.RAMFS_MAGIC)
}
