// Package daemon re-executes the program as a background process, and reports
// readiness to the parent process or to systemd.
//
// Until the child is ready, the parent relays its output, so startup errors are
// the same as in the foreground. Later output goes to a log file.
package daemon

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// childEnvVar is set in the child's environment. Its readyFD is a pipe to the parent.
	childEnvVar = "QFS_BACKGROUND_CHILD"
	readyFD     = 3
)

// Start re-executes this program with the same arguments. It returns 0 once the
// child is ready, or the exit code of a child that printed an error and exited.
func Start(stdout, stderr io.Writer) (exitCode int, err error) {
	program, err := os.Executable()
	if err != nil {
		return 0, err
	}
	readyReader, readyWriter, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer readyReader.Close()
	// The long-running child must not keep inherited locks or pipes open.
	descriptors, _ := os.ReadDir("/dev/fd")
	for _, entry := range descriptors {
		if fd, _ := strconv.Atoi(entry.Name()); fd > unix.Stderr {
			unix.CloseOnExec(fd)
		}
	}
	child := exec.Command(program, os.Args[1:]...)
	child.Env = append(os.Environ(), childEnvVar+"=1")
	child.ExtraFiles = []*os.File{readyWriter}
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	stdoutPipe, stdoutErr := child.StdoutPipe()
	stderrPipe, stderrErr := child.StderrPipe()
	if err := errors.Join(stdoutErr, stderrErr); err != nil {
		return 0, err
	}
	if err := errors.Join(child.Start(), readyWriter.Close()); err != nil {
		return 0, err
	}

	var relays sync.WaitGroup
	relays.Go(func() { _, _ = io.Copy(stdout, stdoutPipe) })
	relays.Go(func() { _, _ = io.Copy(stderr, stderrPipe) })
	relays.Wait()
	if n, _ := readyReader.Read(make([]byte, 1)); n == 1 {
		return 0, nil
	}
	_ = child.Wait()
	if code := child.ProcessState.ExitCode(); code > 0 {
		return code, nil
	}
	return 0, fmt.Errorf("the background process exited before it was ready: %v", child.ProcessState)
}

// IsChild reports whether this process was created by Start.
func IsChild() bool { return os.Getenv(childEnvVar) != "" }

// Child is the state of a process created by Start.
type Child struct {
	logFile   *os.File
	readyPipe *os.File
}

// NewChild opens the log file. An empty logPath selects qfs/mount.log in the
// user's cache directory, or a temporary file if there is no such directory.
func NewChild(logPath string) (*Child, error) {
	unix.CloseOnExec(readyFD)
	logFile, err := openLog(logPath)
	if err != nil {
		return nil, fmt.Errorf("cannot open the log file: %w", err)
	}
	return &Child{logFile: logFile, readyPipe: os.NewFile(readyFD, "ready pipe")}, nil
}

func openLog(path string) (*os.File, error) {
	if path != "" {
		return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	}
	if cacheDirectory, err := os.UserCacheDir(); err == nil && os.MkdirAll(filepath.Join(cacheDirectory, "qfs"), 0o700) == nil {
		return openLog(filepath.Join(cacheDirectory, "qfs", "mount.log"))
	}
	return os.CreateTemp("", "qfs-mount-*.log")
}

// LogPath returns the file that receives output after NotifyReady.
func (c *Child) LogPath() string { return c.logFile.Name() }

// NotifyReady redirects output to the log file and unblocks Start in the parent.
// It fails if the parent has exited.
func (c *Child) NotifyReady() error {
	// Replace the descriptors, not os.Stderr, so that runtime panics are logged too.
	logFD := int(c.logFile.Fd())
	if err := errors.Join(os.Chdir("/"), unix.Dup2(logFD, unix.Stdout), unix.Dup2(logFD, unix.Stderr)); err != nil {
		return err
	}
	if _, err := c.readyPipe.Write([]byte{1}); err != nil {
		return fmt.Errorf("interrupted while starting: %w", err)
	}
	return c.readyPipe.Close()
}
