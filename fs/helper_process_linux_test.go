package fs

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestHelperFileDoesNotBlockUnmount(t *testing.T) {
	mountpoint := t.TempDir()
	if err := unix.Mount("tmpfs", mountpoint, "tmpfs", 0, ""); errors.Is(err, unix.EPERM) && os.Getenv("CI") == "" {
		t.Skip("requires root")
	} else if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Unmount(mountpoint, unix.MNT_DETACH) }()
	path := filepath.Join(mountpoint, "file")
	writeErr := os.WriteFile(path, nil, 0o600)
	fd, openErr := openWithoutBlockingUnmount(path)
	if err := errors.Join(writeErr, openErr, unix.Unmount(mountpoint, 0), unix.Close(fd)); err != nil {
		t.Fatal(err)
	}
}
