package tests

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"

	"qfs/fs"
)

// waitTimeout is the timeout for process exits and polled conditions.
const waitTimeout = 60 * time.Second

// mountProcess is a running `qfs mount`.
type mountProcess struct {
	*process
	mountpoint string
	user       account
}

// mountQFS mounts source until the test ends. It fails the test if the server
// exits with a nonzero code, or leaks a mount or a process.
func mountQFS(t *testing.T, source string, args ...string) *mountProcess {
	t.Helper()
	return currentUser.mount(t, source, currentUser.makeMountpoint(t), args...)
}

func (a account) mount(t *testing.T, source, mountpoint string, args ...string) *mountProcess {
	t.Helper()
	m := &mountProcess{process: startProcess(t, a.newQFSCommand(mountpoint, append([]string{"mount", source, mountpoint}, args...)...)), mountpoint: mountpoint, user: a}
	waitUntil(t, "the mount is ready", func() bool { return m.stdout.String() != "" || m.hasExited() })
	if m.hasExited() {
		t.Fatalf("qfs mount exited with code %d: %s", m.wait(t), m.stderr)
	}
	t.Cleanup(func() {
		if m.hasExited() {
			return
		}
		m.sendSignal(syscall.SIGTERM)
		if code := m.wait(t); code != 0 {
			t.Errorf("qfs mount exited with code %d: %s", code, m.stderr)
		}
	})
	return m
}

func (m *mountProcess) path(elements ...string) string {
	return filepath.Join(m.mountpoint, filepath.Join(elements...))
}

// readCounters parses the mount's .qfs/stats.json.
func (m *mountProcess) readCounters(t *testing.T) (counters map[string]int64) {
	t.Helper()
	text, err := m.user.newCommand("cat", m.path(".qfs/stats.json")).Output()
	if err == nil {
		err = json.Unmarshal(text, &counters)
	}
	if err != nil {
		t.Fatalf("stats.json: %v\n%s", err, text)
	}
	return counters
}

func requireFUSE(t *testing.T) {
	t.Helper()
	if err := fs.CheckAvailable(); err != nil {
		skipOutsideCI(t, err.Error())
	}
}

// skipOutsideCI skips the test, or fails it if the CI environment variable is set.
func skipOutsideCI(t *testing.T, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

// makeMountpoint returns an empty directory owned by the account. Its cleanup
// fails the test if a mount at or below it, or a server process, has leaked.
func (a account) makeMountpoint(t *testing.T) string {
	t.Helper()
	requireFUSE(t)
	mountpoint := makePublicDirectory(t)
	if a.credential != nil {
		requireNoError(t, os.Chown(mountpoint, int(a.credential.Uid), int(a.credential.Gid)))
	}
	t.Cleanup(func() {
		for _, leakedMount := range listMountsUnder(t, mountpoint) {
			t.Errorf("%s is still mounted", leakedMount.Mountpoint)
			_, _ = fs.Unmount(leakedMount.Mountpoint)
		}
		waitUntil(t, "all processes of the mount have exited", func() bool { return len(listMountProcesses(mountpoint)) == 0 })
	})
	return mountpoint
}

func listMountsUnder(t *testing.T, directory string) []*mountinfo.Info {
	t.Helper()
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(directory))
	requireNoError(t, err)
	return mounts
}

// listMountProcesses returns the PIDs of the server and helper processes of mountpoint.
// It matches the environment variable set by [account.newQFSCommand], which survives reparenting.
func listMountProcesses(mountpoint string) (pids []int) {
	environPaths, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, name := range environPaths {
		if environment, _ := os.ReadFile(name); bytes.Contains(environment, []byte(formatProcessMarker(mountpoint)+"\x00")) {
			pid, _ := strconv.Atoi(strings.Split(name, "/")[2])
			pids = append(pids, pid)
		}
	}
	return pids
}

func formatProcessMarker(mountpoint string) string { return "QFS_TEST_MOUNTPOINT=" + mountpoint }

// newQFSCommand returns a qfs command whose environment is tagged with mountpoint.
func (a account) newQFSCommand(mountpoint string, args ...string) *exec.Cmd {
	command := a.newCommand(qfsBinary, args...)
	command.Env = append(os.Environ(), formatProcessMarker(mountpoint))
	return command
}
