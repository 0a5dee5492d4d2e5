package fs

import (
	"bytes"
	"errors"
	"fmt"
	iofs "io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const (
	fsSubtype       = "qfs"
	fsType          = "fuse." + fsSubtype
	maxSymlinkDepth = 40
)

// Unmount removes the qfs mount at mountpoint, active or stale, whichever process
// serves it. If it is busy, its server runs until the open files are closed.
func Unmount(mountpoint string) (busy bool, err error) {
	entry, err := findMount(mountpoint)
	switch {
	case err != nil:
		return false, err
	case entry == nil:
		return false, fmt.Errorf("%s: nothing is mounted there; `findmnt -t %s` lists the mounts", mountpoint, fsType)
	case entry.FSType != fsType:
		return false, fmt.Errorf("%s: is a %s mount, not a qfs mount; use umount", mountpoint, entry.FSType)
	}
	return detachMount(entry.Mountpoint)
}

// DetachStale unmounts the stale qfs mounts at mountpoint: those whose server has exited.
func DetachStale(mountpoint string) (detached bool, err error) {
	for {
		entry, err := findMount(mountpoint)
		if err != nil || entry == nil || entry.FSType != fsType {
			return detached, err
		}
		// Unlike stat, statfs is never answered from the kernel's cache.
		err = unix.Statfs(entry.Mountpoint, new(unix.Statfs_t))
		if !errors.Is(err, unix.ENOTCONN) && !errors.Is(err, unix.ECONNABORTED) {
			return detached, nil
		}
		if _, err := detachMount(entry.Mountpoint); err != nil {
			return detached, err
		}
		detached = true
	}
}

// lockMountpoint creates mountpoint, checks that it is empty and not mounted,
// and locks it against other servers until unlock is called.
func lockMountpoint(mountpoint string) (resolved string, unlock func(), err error) {
	if _, err := DetachStale(mountpoint); err != nil {
		return "", nil, err
	}
	if err := checkNotMounted(mountpoint); err != nil {
		return "", nil, err
	}
	if err := os.MkdirAll(mountpoint, 0o755); err != nil {
		return "", nil, fmt.Errorf("the mountpoint must be a directory: %w", err)
	}
	if resolved, err = resolveMountpoint(mountpoint); err != nil {
		return "", nil, err
	}
	directory, err := os.Open(resolved)
	if err != nil {
		return "", nil, err
	}
	unlock = func() { _ = directory.Close() }
	_ = unix.Flock(int(directory.Fd()), unix.LOCK_EX) // NFS cannot lock a directory
	err = checkNotMounted(resolved)
	if names, _ := directory.Readdirnames(1); err == nil && len(names) > 0 {
		err = fmt.Errorf("%s: a mount would hide %s; choose an empty directory", mountpoint, names[0])
	}
	if err != nil {
		unlock()
		return "", nil, err
	}
	return resolved, unlock, nil
}

func checkNotMounted(mountpoint string) error {
	entry, err := findMount(mountpoint)
	switch {
	case err != nil || entry == nil:
		return err
	case entry.FSType == fsType:
		return fmt.Errorf("%s: %s is already mounted there; run `qfs unmount`, or choose another directory", mountpoint, entry.Source)
	default:
		return fmt.Errorf("%s: a %s filesystem is already mounted there; choose another directory, such as a subdirectory", mountpoint, entry.FSType)
	}
}

// findMount returns the topmost mount at mountpoint, or nil.
func findMount(mountpoint string) (*mountinfo.Info, error) {
	mountpoint, err := resolveMountpoint(mountpoint)
	if errors.Is(err, iofs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(func(entry *mountinfo.Info) (skip, stop bool) {
		return entry.Mountpoint != mountpoint, false
	})
	if err != nil || len(mounts) == 0 {
		return nil, err
	}
	return mounts[len(mounts)-1], nil
}

// resolveMountpoint returns the canonical path used in the mount table. It does
// not call stat on mountpoint, because that fails on a stale mount.
func resolveMountpoint(mountpoint string) (string, error) {
	mountpoint, err := filepath.Abs(mountpoint)
	if err != nil {
		return "", err
	}
	for range maxSymlinkDepth {
		parent, err := filepath.EvalSymlinks(filepath.Dir(mountpoint))
		if err != nil {
			return "", fmt.Errorf("%s: %w", mountpoint, err)
		}
		mountpoint = filepath.Join(parent, filepath.Base(mountpoint))
		target, _ := os.Readlink(mountpoint)
		if target == "" {
			return mountpoint, nil
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(parent, target)
		}
		mountpoint = filepath.Clean(target)
	}
	return "", fmt.Errorf("%s: %w", mountpoint, unix.ELOOP)
}

// detachMount unmounts mountpoint, lazily if it is busy.
func detachMount(mountpoint string) (busy bool, err error) {
	if tryUnmount(mountpoint, 0, "-u") == nil {
		return false, nil
	}
	if err := tryUnmount(mountpoint, unix.MNT_DETACH, "-uz"); err != nil {
		return false, fmt.Errorf("cannot unmount %s: %w", mountpoint, err)
	}
	return true, nil
}

func tryUnmount(mountpoint string, flags int, fusermountFlags string) error {
	if err := unix.Unmount(mountpoint, flags|unix.UMOUNT_NOFOLLOW); !errors.Is(err, unix.EPERM) {
		return err
	}
	program, err := findFusermount()
	if err != nil {
		return err
	}
	if output, err := exec.Command(program, fusermountFlags, mountpoint).CombinedOutput(); err != nil {
		return fmt.Errorf("%s (%w)", bytes.TrimSpace(output), err)
	}
	return nil
}

func getDeviceNumber(entry *mountinfo.Info) uint64 {
	return unix.Mkdev(uint32(entry.Major), uint32(entry.Minor))
}
