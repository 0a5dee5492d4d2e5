//go:build !linux

package fs

import (
	"errors"
	iofs "io/fs"
)

var errLinuxRequired = errors.New("mounting requires Linux; use `qfs export` to write the same files to a directory")

// Server serves one mount, on Linux.
type Server struct{}

// InitReadAheadHelper is a no-op on this system.
func InitReadAheadHelper() {}

// CheckAvailable reports that this system cannot mount.
func CheckAvailable() error { return errLinuxRequired }

// Mount reports that this system cannot mount.
func Mount(string, iofs.FS, Options) (*Server, error) { return nil, errLinuxRequired }

// Unmount reports that this system cannot mount.
func Unmount(string) (busy bool, err error) { return false, errLinuxRequired }

// DetachStale reports that this system cannot mount.
func DetachStale(string) (detached bool, err error) { return false, errLinuxRequired }

// Unmount reports that this system cannot mount.
func (*Server) Unmount() (busy bool, err error) { return false, errLinuxRequired }

// Done is never closed on this system.
func (*Server) Done() <-chan struct{} { return nil }
