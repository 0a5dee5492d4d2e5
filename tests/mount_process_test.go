package tests

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// account is the user that runs a command. The zero value is the current user.
type account struct{ credential *syscall.Credential }

const nobodyID = 65534

var (
	currentUser = account{}
	nobody      = account{&syscall.Credential{Uid: nobodyID, Gid: nobodyID}}
)

func (a account) newCommand(program string, args ...string) *exec.Cmd {
	command := exec.Command(program, args...)
	command.SysProcAttr = &syscall.SysProcAttr{Credential: a.credential}
	return command
}

func requireRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		skipOutsideCI(t, "requires root")
	}
}

// runWithAndWithoutRoot runs test as root and as an unprivileged user, which use
// different mount and read-ahead code. Without root, it runs only the latter.
func runWithAndWithoutRoot(t *testing.T, test func(t *testing.T, user account)) {
	t.Helper()
	t.Run("root", func(t *testing.T) {
		requireRoot(t)
		test(t, currentUser)
	})
	t.Run("user", func(t *testing.T) {
		requireFUSE(t)
		if os.Geteuid() != 0 {
			test(t, currentUser)
			return
		}
		if nobody.newCommand("sh", "-c", "test -w /dev/fuse && command -v fusermount3").Run() != nil {
			skipOutsideCI(t, "an unprivileged mount requires fuse3, and mode 0666 on /dev/fuse")
		}
		test(t, nobody)
	})
}

// makePublicDirectory creates a temporary directory that every account can access.
func makePublicDirectory(t *testing.T) string {
	t.Helper()
	directory, err := os.MkdirTemp("/tmp", "qfs-test-") //nolint:usetesting // t.TempDir is private.
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, os.RemoveAll(directory)) })
	requireNoError(t, os.Chmod(directory, 0o755))
	directory, err = filepath.EvalSymlinks(directory)
	requireNoError(t, err)
	return directory
}

// process is a background command that is killed when the test ends.
type process struct {
	command        *exec.Cmd
	stdout, stderr *outputBuffer
	done           chan struct{}
}

func startProcess(t *testing.T, command *exec.Cmd) *process {
	t.Helper()
	p := &process{command: command, stdout: new(outputBuffer), stderr: new(outputBuffer), done: make(chan struct{})}
	command.Stdout, command.Stderr = p.stdout, p.stderr
	requireNoError(t, command.Start())
	go func() {
		_ = command.Wait()
		close(p.done)
	}()
	t.Cleanup(func() {
		p.sendSignal(os.Kill)
		p.wait(t)
	})
	return p
}

func (p *process) sendSignal(signal os.Signal) { _ = p.command.Process.Signal(signal) }

func (p *process) hasExited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// wait returns the exit code, or -1 after a signal.
func (p *process) wait(t *testing.T) int {
	t.Helper()
	select {
	case <-p.done:
	case <-time.After(waitTimeout):
		t.Fatalf("timeout waiting for %v to exit: %s", p.command.Args, p.stderr)
	}
	return p.command.ProcessState.ExitCode()
}

// requireSuccess waits for an exit code of 0.
func (p *process) requireSuccess(t *testing.T) {
	t.Helper()
	if p.wait(t) != 0 {
		t.Fatalf("%v: %v\n%s%s", p.command.Args, p.command.ProcessState, p.stdout, p.stderr)
	}
}

// outputBuffer can be read while a process writes it.
type outputBuffer struct {
	mutex sync.Mutex
	text  bytes.Buffer
}

func (o *outputBuffer) Write(p []byte) (int, error) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return o.text.Write(p)
}

func (o *outputBuffer) String() string {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return o.text.String()
}

func (o *outputBuffer) waitForText(t *testing.T, text string) {
	t.Helper()
	waitUntil(t, "the output contains "+text, func() bool { return strings.Contains(o.String(), text) })
}

func waitUntil(t *testing.T, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitTimeout); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timeout waiting until " + description)
		}
	}
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
