package source

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestMmapWriteIsDetectedOnTmpfs(t *testing.T) {
	tmpfsDirectory, err := os.MkdirTemp("/dev/shm", "qfs-test-") //nolint:usetesting // it must be a tmpfs
	if err != nil {
		if os.Getenv("CI") != "" {
			t.Fatalf("CI requires a writable /dev/shm: %v", err)
		}
		t.Skip(err)
	}
	defer func() { _ = os.RemoveAll(tmpfsDirectory) }()
	requireNoError := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	path := filepath.Join(tmpfsDirectory, "m.safetensors")
	requireNoError(os.WriteFile(path, []byte("old"), 0o600))
	directory, err := Open(path)
	requireNoError(err)
	defer directory.Close()
	file, err := OpenFile(directory, "m.safetensors")
	requireNoError(err)
	defer file.Close()

	writer, err := os.OpenFile(path, os.O_RDWR, 0)
	requireNoError(err)
	mapped, err := unix.Mmap(int(writer.Fd()), 0, 3, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	requireNoError(err)
	copy(mapped, string(mapped[1:])) // A read before the write avoids a write page fault.
	requireNoError(errors.Join(unix.Munmap(mapped), writer.Close()))
	if _, err := file.ReadAt(make([]byte, 3), 0); !errors.Is(err, ErrChanged) {
		t.Errorf("ReadAt returned %v, expected ErrChanged", err)
	}
}
