//go:build linux

package tests

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"qfs/internal/synth"
)

func writeTinyModel(t *testing.T) string {
	t.Helper()
	return writePublicModel(t, synth.Llama(synth.Tiny))
}

// requireCommandRejected checks that qfs exits with 2, prints nothing to stdout,
// and prints expectedMessage to stderr.
func requireCommandRejected(t *testing.T, expectedMessage string, args ...string) {
	t.Helper()
	p := startProcess(t, exec.Command(qfsBinary, args...))
	if code := p.wait(t); code != 2 || p.stdout.String() != "" || !strings.Contains(p.stderr.String(), expectedMessage) {
		t.Errorf("qfs %v: expected exit 2 and %q, got %d:\n%s%s", args, expectedMessage, code, p.stdout, p.stderr)
	}
}

func (m *mountProcess) unmount(t *testing.T) *process {
	t.Helper()
	p := startProcess(t, m.user.newQFSCommand(m.mountpoint, "unmount", m.mountpoint))
	p.requireSuccess(t)
	return p
}

func (m *mountProcess) kill(t *testing.T) {
	t.Helper()
	m.sendSignal(os.Kill)
	m.wait(t)
}

func TestUnmountLeavesNoMountOrProcess(t *testing.T) {
	source := writeTinyModel(t)
	runWithAndWithoutRoot(t, func(t *testing.T, user account) {
		mountpoint := user.makeMountpoint(t)
		for name, stopMount := range map[string]func(*mountProcess){
			"SIGINT":      func(m *mountProcess) { m.sendSignal(unix.SIGINT) },
			"SIGTERM":     func(m *mountProcess) { m.sendSignal(unix.SIGTERM) },
			"qfs unmount": func(m *mountProcess) { m.unmount(t) },
		} {
			m := user.mount(t, source, mountpoint, "--view", mountedView)
			m.readRange(t, 0, 1)
			stopMount(m)
			m.requireSuccess(t)
			if len(listMountsUnder(t, mountpoint)) != 0 || len(listMountProcesses(mountpoint)) != 0 {
				t.Errorf("%s left a mount or a process", name)
			}
		}
	})
}

func TestMountDetachesAStaleMount(t *testing.T) {
	source := writeTinyModel(t)
	runWithAndWithoutRoot(t, func(t *testing.T, user account) {
		mountpoint := user.makeMountpoint(t)
		user.mount(t, source, mountpoint).kill(t)
		m := user.mount(t, source, mountpoint+"/")
		m.stderr.waitForText(t, "stale mount")
		m.readRange(t, 0, 1)
		if mounts := listMountsUnder(t, mountpoint); len(mounts) != 1 {
			t.Errorf("%d mounts are stacked", len(mounts))
		}
		m.kill(t)
		m.unmount(t)
	})
}

func TestMountServesItsReadersAfterABusyUnmount(t *testing.T) {
	source := writePublicModel(t, readAheadModel)
	expectedPath := exportShard(t, source)
	runWithAndWithoutRoot(t, func(t *testing.T, user account) {
		mountpoint := user.makeMountpoint(t)
		oldMount := user.mount(t, source, mountpoint, "--view", mountedView)
		command := user.newCommand("sh", "-c", `exec 3<"$1" && echo opened && read line; cmp - "$2" <&3`, "sh", oldMount.getShardPath(), expectedPath)
		readerStdin, err := command.StdinPipe()
		requireNoError(t, err)
		reader := startProcess(t, command)
		reader.stdout.waitForText(t, "opened")
		oldMount.unmount(t).stderr.waitForText(t, "still in use")

		// The old server must not unmount the new mount at the same path.
		newMount := user.mount(t, source, mountpoint, "--view", mountedView)
		oldMount.sendSignal(unix.SIGTERM)
		oldMount.stderr.waitForText(t, "still in use")
		requireNoError(t, readerStdin.Close())
		reader.requireSuccess(t)
		oldMount.requireSuccess(t)
		newMount.readRange(t, 0, 1)
	})
}

func TestMountServesOpenFilesUntilTheSecondSignal(t *testing.T) {
	m := mountQFS(t, writeTinyModel(t))
	firstFile, err := os.Open(m.getShardPath())
	requireNoError(t, err)
	defer firstFile.Close()
	secondFile, err := os.Open(m.path("fp8-1d-256", mountedShard))
	requireNoError(t, err)
	defer secondFile.Close()

	m.sendSignal(unix.SIGINT)
	m.stderr.waitForText(t, "still in use")
	if _, err := io.ReadAll(firstFile); err != nil || len(listMountsUnder(t, m.mountpoint)) != 0 {
		t.Errorf("after one signal: read returned %v, with mounts %v", err, listMountsUnder(t, m.mountpoint))
	}
	m.sendSignal(unix.SIGINT)
	if code := m.wait(t); code != 2 {
		t.Errorf("exit code %d, expected 2", code)
	}
	if _, err := io.ReadAll(secondFile); err == nil {
		t.Error("a read succeeded without a server")
	}
}

func TestMountRejectsAMountpointThatOverlapsTheSource(t *testing.T) {
	parent := currentUser.makeMountpoint(t)
	source, link := filepath.Join(parent, "model"), filepath.Join(t.TempDir(), "link")
	requireNoError(t, synth.Llama(synth.Tiny).Write(source))
	requireNoError(t, os.Symlink(source, link))
	for _, mountpoint := range []string{source, parent, source + "/inside", link + "/inside"} {
		requireCommandRejected(t, "overlaps the source", "mount", source, mountpoint)
	}
	if _, err := os.Stat(source + "/inside"); err == nil {
		t.Error("a directory was created in the source")
	}
}

func TestMountRejectsAMountedOrNonEmptyMountpoint(t *testing.T) {
	source := writeTinyModel(t)
	m := mountQFS(t, source)
	link := filepath.Join(t.TempDir(), "link")
	requireNoError(t, os.Symlink(m.mountpoint, link))
	requireCommandRejected(t, "already mounted", "mount", source, m.mountpoint)
	requireCommandRejected(t, "already mounted", "mount", source, link)
	m.readRange(t, 0, 1)

	nonEmptyDirectory := currentUser.makeMountpoint(t)
	requireNoError(t, os.WriteFile(nonEmptyDirectory+"/thesis.tex", nil, 0o644))
	requireCommandRejected(t, "would hide thesis.tex", "mount", source, nonEmptyDirectory)
	requireCommandRejected(t, "must be a directory", "mount", source, nonEmptyDirectory+"/thesis.tex")
}

func TestMountCreatesItsMountpointOnlyForValidInput(t *testing.T) {
	mountpoint := filepath.Join(currentUser.makeMountpoint(t), "new", "mountpoint")
	requireCommandRejected(t, ".safetensors", "mount", getCasePath("core/missing-shard"), mountpoint)
	requireCommandRejected(t, "--cache-size", "mount", writeTinyModel(t), mountpoint, "--cache-size", "plenty")
	if _, err := os.Stat(filepath.Dir(mountpoint)); err == nil {
		t.Error("a rejected mount created its mountpoint")
	}
	currentUser.mount(t, writeTinyModel(t), mountpoint).readRange(t, 0, 1)
}

func TestMountAndUnmountRejectOtherFilesystems(t *testing.T) {
	mountpoint := currentUser.makeMountpoint(t)
	requireCommandRejected(t, "nothing is mounted", "unmount", mountpoint)
	requireRoot(t)
	requireNoError(t, unix.Mount("tmpfs", mountpoint, "tmpfs", 0, ""))
	requireCommandRejected(t, "not a qfs mount", "unmount", mountpoint)
	requireCommandRejected(t, "tmpfs filesystem is already mounted", "mount", writeTinyModel(t), mountpoint)
	requireNoError(t, unix.Unmount(mountpoint, 0))
}
