//go:build linux

package tests

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// The source is a view of another mount, whose server is suspended.
func TestSecondSignalStopsAMountWithAStalledSource(t *testing.T) {
	sourceMount := mountQFS(t, writePublicModel(t, readAheadModel), "--view", "bf16")
	m := mountQFS(t, sourceMount.path("bf16"), "--view", mountedView)
	shardInfo, err := os.Stat(m.getShardPath())
	requireNoError(t, err)
	sourceMount.sendSignal(unix.SIGSTOP)
	defer sourceMount.sendSignal(unix.SIGCONT)
	waitUntil(t, "the source's server is suspended", func() bool {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", sourceMount.command.Process.Pid))
		return strings.Contains(string(status), "(stopped)")
	})
	reader := startProcess(t, exec.Command("tail", "-c", fmt.Sprint(shardInfo.Size()/2), m.getShardPath()))
	m.stderr.waitForText(t, "has been blocked")

	m.sendSignal(unix.SIGTERM)
	m.stderr.waitForText(t, "still in use")
	m.sendSignal(unix.SIGTERM)
	if code := m.wait(t); code != 2 {
		t.Errorf("exit code %d, expected 2", code)
	}
	if reader.wait(t) == 0 {
		t.Error("the read succeeded without a source")
	}
}
