package fs

import (
	"errors"
	"fmt"
	iofs "io/fs"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	fuseDevice    = "/dev/fuse"
	containerHint = "start a container with `--device /dev/fuse --cap-add SYS_ADMIN`"
)

// CheckAvailable returns nil if this process can mount, and otherwise an error
// that describes how to enable FUSE.
func CheckAvailable() error {
	deviceFile, err := os.OpenFile(fuseDevice, os.O_RDWR, 0)
	switch {
	case errors.Is(err, iofs.ErrPermission):
		return fmt.Errorf("%w; run `sudo chmod 666 %s`, or %s", err, fuseDevice, containerHint)
	case err != nil:
		return fmt.Errorf("%w; run `sudo modprobe fuse`, or %s", err, containerHint)
	}
	_ = deviceFile.Close()

	if allowed, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_ADMIN, 0, 0, 0); err == nil && allowed == 0 {
		return errors.New("mounting requires CAP_SYS_ADMIN, which is not in this process's capability bounding set; " + containerHint)
	}
	if os.Geteuid() == 0 {
		return nil
	}
	_, err = findFusermount()
	return err
}

// findFusermount returns the path of the setuid program that mounts for
// unprivileged users. It searches the same paths as go-fuse.
func findFusermount() (string, error) {
	for _, name := range []string{"fusermount3", "/bin/fusermount3", "fusermount", "/bin/fusermount"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("fusermount3 is not installed; run `sudo apt install fuse3` or `sudo dnf install fuse3`")
}

// addMountHint appends the most likely fix to err. fusermount3 has already
// printed the cause to stderr.
func addMountHint(err error, options Options) error {
	hint := "the mountpoint must be writable"
	switch {
	case os.Geteuid() == 0:
		hint = "a container may also need `--security-opt apparmor=unconfined`"
	case options.Share != nil:
		hint += ", and --allow-other requires the line user_allow_other in /etc/fuse.conf"
	}
	return fmt.Errorf("%s; %s", strings.TrimSpace(err.Error()), hint)
}
