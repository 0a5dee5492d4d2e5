// Package paths resolves symlinks and detects overlapping paths, so that qfs never
// writes into or mounts over its source.
package paths

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
)

// Overlap reports whether a and b are equal or one contains the other. It resolves
// symlinks, and bind mounts if a mount table is available. Neither path has to
// exist.
func Overlap(a, b string) (bool, error) {
	a, err := Resolve(a)
	if err != nil {
		return false, err
	}
	b, err = Resolve(b)
	if err != nil {
		return false, err
	}
	if isNested(a, b) || isDescendantByInode(a, b) || isDescendantByInode(b, a) {
		return true, nil
	}
	mounts, _ := mountinfo.GetMounts(nil) // A chroot may have no /proc.
	return isNestedOnDevice(mounts, a, b), nil
}

// Resolve returns the absolute path with every symlink resolved, including
// dangling ones. Path components that do not exist are kept unchanged.
func Resolve(path string) (string, error) {
	if !filepath.IsAbs(path) {
		workingDirectory, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = workingDirectory + "/" + path // filepath.Join would simplify "link/.." without resolving the link.
	}
	return resolveSymlinks(path, maxSymlinks)
}

// maxSymlinks is the kernel's limit. It terminates loops such as "link -> missing/../link".
const maxSymlinks = 40

func resolveSymlinks(path string, remainingLinks int) (string, error) {
	if remainingLinks == 0 {
		return "", &fs.PathError{Op: "resolve", Path: path, Err: syscall.ELOOP}
	}
	resolved, err := filepath.EvalSymlinks(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return resolved, err
	}
	parent, name := filepath.Split(strings.TrimRight(path, "/"))
	if parent, err = resolveSymlinks(parent, remainingLinks); err != nil {
		return "", err
	}
	path = filepath.Join(parent, name)
	if target, err := os.Readlink(path); err == nil {
		if !filepath.IsAbs(target) {
			target = parent + "/" + target
		}
		return resolveSymlinks(target, remainingLinks-1)
	}
	return path, nil
}

func isWithin(path, directory string) bool {
	return path == directory || strings.HasPrefix(path, strings.TrimSuffix(directory, "/")+"/")
}

func isNested(a, b string) bool { return isWithin(a, b) || isWithin(b, a) }

// isDescendantByInode compares inodes, which also handles case-insensitive filesystems.
func isDescendantByInode(path, ancestor string) bool {
	expected, err := os.Stat(ancestor)
	if err != nil {
		return false
	}
	for ; ; path = filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil && os.SameFile(info, expected) {
			return true
		}
		if path == "/" {
			return false
		}
	}
}

// isNestedOnDevice compares a and b relative to their filesystem's root. This
// detects a bind mount of a subdirectory, which has different parent inodes.
func isNestedOnDevice(mounts []*mountinfo.Info, a, b string) bool {
	mountA, mountB := findMount(mounts, a), findMount(mounts, b)
	if mountA == nil || mountB == nil || mountA.Major != mountB.Major || mountA.Minor != mountB.Minor {
		return false
	}
	return isNested(
		filepath.Join(mountA.Root, strings.TrimPrefix(a, mountA.Mountpoint)),
		filepath.Join(mountB.Root, strings.TrimPrefix(b, mountB.Mountpoint)))
}

// findMount returns the innermost mount that contains path, and the last of stacked mounts.
func findMount(mounts []*mountinfo.Info, path string) *mountinfo.Info {
	var innermost *mountinfo.Info
	for _, mount := range mounts {
		// Only Linux reports mount.Root.
		if mount.Root != "" && isWithin(path, mount.Mountpoint) &&
			(innermost == nil || len(mount.Mountpoint) >= len(innermost.Mountpoint)) {
			innermost = mount
		}
	}
	return innermost
}
