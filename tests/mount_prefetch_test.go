//go:build linux

package tests

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"qfs/internal/hub/hubtest"
	"qfs/internal/synth"
)

// writeLargeSparseModel returns a checkpoint whose view has layerCount times 100 MiB or more.
func writeLargeSparseModel(t *testing.T, layerCount int64) (source string, sourceBytes int64) {
	t.Helper()
	model := synth.Llama(synth.Size{Layers: layerCount, Hidden: 4096, Intermediate: 8192, Vocabulary: 128})
	model.Sparse = true
	return writePublicModel(t, model), model.Size()
}

func TestPrefetchConvertsAViewBeforeItIsRead(t *testing.T) {
	source := writePublicModel(t, readAheadModel)
	expectedPath := exportShard(t, source)
	runWithAndWithoutRoot(t, func(t *testing.T, user account) {
		m := user.mount(t, source, user.makeMountpoint(t), "--view", "int8", "--view", mountedView, "--prefetch", mountedView)
		waitUntil(t, "the source has been read", func() bool { return m.readCounters(t)["source_bytes_read"] >= readAheadModel.Size() })
		user.startReader(t, "mmap-private", m.getShardPath(), expectedPath, 1).requireSuccess(t)
		if ratio := float64(m.readCounters(t)["source_bytes_read"]) / float64(readAheadModel.Size()); ratio > 1.05 {
			t.Errorf("the source was read %.2f times", ratio)
		}
	})
}

func TestPrefetchRejectsAViewThatIsNotMounted(t *testing.T) {
	mountpoint := currentUser.makeMountpoint(t)
	server := startProcess(t, currentUser.newQFSCommand(mountpoint, "mount", writeTinyModel(t), mountpoint, "--view", "bf16", "--prefetch", "int8"))
	if server.wait(t) != 2 || !strings.Contains(server.stderr.String(), "--prefetch int8: no such view in this mount; use one of bf16") {
		t.Errorf("expected exit 2 and the mounted views, got: %s", server.stderr)
	}
}

func TestPrefetchStaysWithinAWindowUnderAMemoryLimit(t *testing.T) {
	requireRoot(t)
	source, _ := writeLargeSparseModel(t, 2)
	mountpoint := currentUser.makeMountpoint(t)
	args := []string{"--mount", "sh", "-c", memoryLimitScript, "sh", qfsBinary, "mount", source, mountpoint, "--view", mountedView, "--prefetch", mountedView}
	command := exec.Command("unshare", args...)
	server := startProcess(t, command)
	defer server.requireSuccess(t)
	defer server.sendSignal(unix.SIGTERM)
	waitUntil(t, "the mount is ready", func() bool { return server.stdout.String() != "" })
	// The mount is visible only through the server's mount namespace.
	m := &mountProcess{process: server, mountpoint: fmt.Sprint("/proc/", command.Process.Pid, "/root", mountpoint), user: currentUser}

	for _, readMiB := range []int{0, 24} {
		for offsetMiB := 0; offsetMiB < readMiB; offsetMiB += 4 {
			m.readRange(t, offsetMiB, 4)
		}
		waitUntil(t, "the window is full", func() bool { return m.readCounters(t)["bytes_converted"] >= int64(readMiB+12)<<20 })
		if convertedMiB := m.waitForStableCounters(t)["bytes_converted"] >> 20; convertedMiB > int64(readMiB+48) {
			t.Errorf("%d MiB were converted after %d MiB were read", convertedMiB, readMiB)
		}
	}
}

func TestPrefetchEndsAtTheFirstDirectRead(t *testing.T) {
	source, sourceBytes := writeLargeSparseModel(t, 64)
	m := mountQFS(t, source, "--view", mountedView, "--prefetch", mountedView)
	startProcess(t, exec.Command("dd", "if="+m.getShardPath(), "of=/dev/null", "iflag=direct", "bs=4096", "count=1")).requireSuccess(t)
	if readBytes := m.waitForStableCounters(t)["source_bytes_read"]; readBytes > sourceBytes/4 {
		t.Errorf("%d of %d source bytes were read", readBytes, sourceBytes)
	}
}

func TestPrefetchDownloadsAHubSource(t *testing.T) {
	directory, _ := serveHub(t, readAheadModel, hubtest.Options{})
	m := mountQFS(t, hubtest.Spec, "--view", mountedView, "--prefetch", mountedView)
	waitUntil(t, "the source has been read", func() bool { return m.readCounters(t)["source_bytes_read"] >= readAheadModel.Size() })
	currentUser.startReader(t, "mmap-shared", m.getShardPath(), exportShard(t, directory), 1).requireSuccess(t)
}

// The source is a view of another mount, whose server is suspended.
func TestSignalStopsAPrefetchFromAStalledSource(t *testing.T) {
	source, _ := writeLargeSparseModel(t, 64)
	sourceMount := mountQFS(t, source, "--view", "bf16")
	m := mountQFS(t, sourceMount.path("bf16"), "--view", mountedView, "--prefetch", mountedView)
	waitUntil(t, "the prefetch has started", func() bool { return m.readCounters(t)["tiles_converted"] > 0 })
	sourceMount.sendSignal(unix.SIGSTOP)
	defer sourceMount.sendSignal(unix.SIGCONT)
	m.waitForStableCounters(t)
	m.sendSignal(unix.SIGTERM)
	waitUntil(t, "the mount is removed", func() bool { return len(listMountsUnder(t, m.mountpoint)) == 0 })
	sourceMount.sendSignal(unix.SIGCONT)
	m.requireSuccess(t)
}

func TestStoppingDuringAPrefetchLeavesNoProcess(t *testing.T) {
	source, _ := writeLargeSparseModel(t, 64)
	runWithAndWithoutRoot(t, func(t *testing.T, user account) {
		mountpoint := user.makeMountpoint(t)
		startPrefetch := func() *mountProcess {
			m := user.mount(t, source, mountpoint, "--view", mountedView, "--prefetch", mountedView)
			waitUntil(t, "the prefetch has started", func() bool { return m.readCounters(t)["tiles_converted"] > 0 })
			return m
		}
		startPrefetch().kill(t)
		waitUntil(t, "the helper processes have exited", func() bool { return len(listMountProcesses(mountpoint)) == 0 })

		m := startPrefetch()
		m.sendSignal(unix.SIGTERM)
		m.requireSuccess(t)
		if log := m.stderr.String(); strings.Count(log, "\n") != 1 || !strings.Contains(log, "detached a stale mount") {
			t.Errorf("expected only the line about the killed mount, got: %s", log)
		}
	})
}
