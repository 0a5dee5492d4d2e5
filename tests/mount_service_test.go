//go:build linux

package tests

import (
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestBackgroundReturnsWhenReadyAndLogsToAFile(t *testing.T) {
	runWithAndWithoutRoot(t, func(t *testing.T, user account) {
		source, mountpoint, cacheDirectory := writeTinyModel(t), user.makeMountpoint(t), user.makeMountpoint(t)
		command := user.newQFSCommand(mountpoint, "mount", filepath.Base(source), filepath.Base(mountpoint), "--view", mountedView, "--background")
		command.Dir, command.Env = filepath.Dir(mountpoint), append(command.Env, "XDG_CACHE_HOME="+cacheDirectory)
		m := &mountProcess{process: startProcess(t, command), mountpoint: mountpoint, user: user}
		m.requireSuccess(t)
		defer m.unmount(t)
		logPath := filepath.Join(cacheDirectory, "qfs", "mount.log")
		if !strings.Contains(m.stdout.String(), mountedView) || !strings.Contains(m.stderr.String(), logPath) {
			t.Errorf("expected the view and the log's path, got:\n%s%s", m.stdout, m.stderr)
		}
		startProcess(t, user.newCommand("cat", m.path(mountedView, "config.json"))).requireSuccess(t)

		requireNoError(t, os.Truncate(filepath.Join(source, mountedShard), 0))
		if user.newCommand("cat", m.getShardPath()).Run() == nil {
			t.Error("a shard was read from an empty source")
		}
		if text, err := os.ReadFile(logPath); err != nil || !strings.Contains(string(text), mountpoint+": cannot read") {
			t.Errorf("the log contains %q, %v", text, err)
		}
	})
}

func TestBackgroundReportsTheSameErrorAsForeground(t *testing.T) {
	mountpoint, logPath := currentUser.makeMountpoint(t), filepath.Join(t.TempDir(), "log")
	foregroundResult := runQFS(t, "mount", getCasePath("core/missing-shard"), mountpoint)
	backgroundResult := runQFS(t, "mount", getCasePath("core/missing-shard"), mountpoint, "--background", "--log", logPath)
	if foregroundResult.exitCode != 2 || backgroundResult != foregroundResult {
		t.Errorf("got %+v, expected %+v", backgroundResult, foregroundResult)
	}
}

func TestMountFromFstab(t *testing.T) {
	requireRoot(t)
	source, mountpoint := writeTinyModel(t), currentUser.makeMountpoint(t)
	const mountHelperPath = "/sbin/mount.fuse3"
	if _, err := os.Stat(mountHelperPath); err != nil {
		skipOutsideCI(t, "requires fuse3")
	}
	// mount(8) runs this command for an fstab entry of type fuse.qfs.
	options := "ro,nofail,_netdev,x-systemd.after=a.mount,allow_other,view=bf16,view=" + mountedView + ",cache-size=80MiB,log=" + t.TempDir() + "/log"
	command := exec.Command(mountHelperPath, source, mountpoint, "-o", options, "-t", "fuse.qfs")
	command.Env = []string{"PATH=" + filepath.Dir(qfsBinary), "GORACE=" + os.Getenv("GORACE"), formatProcessMarker(mountpoint)}
	m := &mountProcess{process: startProcess(t, command), mountpoint: mountpoint, user: nobody}
	m.requireSuccess(t)
	defer func() { startProcess(t, exec.Command("umount", mountpoint)).requireSuccess(t) }()
	if viewCount, cacheSize := strings.Count(m.stdout.String(), "\n"), m.readCounters(t)["cache_size"]; viewCount != 2 || cacheSize != 80<<20 {
		t.Errorf("got %d views and cache_size %d, expected 2 and 80 MiB", viewCount, cacheSize)
	}
	requireCommandRejected(t, "--veiw", source, mountpoint, "-o", "rw,veiw=bf16")
}

func TestMountNotifiesSystemdOnceItIsReady(t *testing.T) {
	source, mountpoint := writeTinyModel(t), currentUser.makeMountpoint(t)
	address := &net.UnixAddr{Net: "unixgram", Name: filepath.Join(makePublicDirectory(t), "notify")}
	socket, err := net.ListenUnixgram(address.Net, address)
	requireNoError(t, err)
	defer socket.Close()
	command := currentUser.newQFSCommand(mountpoint, "mount", source, mountpoint)
	command.Env = append(command.Env, "NOTIFY_SOCKET="+address.Name)
	m := &mountProcess{process: startProcess(t, command), mountpoint: mountpoint}

	message := make([]byte, 100)
	requireNoError(t, socket.SetReadDeadline(time.Now().Add(waitTimeout)))
	n, err := socket.Read(message)
	if err != nil || string(message[:n]) != "READY=1" {
		t.Fatalf("got %q, %v: %s", message[:n], err, m.stderr)
	}
	m.readRange(t, 0, 1)
	m.unmount(t)
	m.requireSuccess(t)
}

// memoryLimitScript replaces the cgroup directories of a private mount namespace
// with a tmpfs that reports a 256 MiB limit in both the v1 and v2 files.
const memoryLimitScript = `set -e
mount -t tmpfs tmpfs /sys/fs/cgroup
findmnt -rno TARGET -t cgroup,cgroup2 | while read -r root; do
  for group in / $(cut -d: -f3 /proc/self/cgroup); do
    mkdir -p "$root$group"
    echo 268435456 | tee "$root$group/memory.max" >"$root$group/memory.limit_in_bytes"
  done
done
exec "$@"`

func TestCacheSizeRespectsACgroupLimit(t *testing.T) {
	requireRoot(t)
	source := writeTinyModel(t)
	startWithMemoryLimit := func(flags ...string) *process {
		args := slices.Concat([]string{"--mount", "sh", "-c", memoryLimitScript, "sh", qfsBinary, "run", source, "--view", "bf16"},
			flags, []string{"--", "cat", "{}/../.qfs/stats.json"})
		return startProcess(t, exec.Command("unshare", args...))
	}
	defaultRun := startWithMemoryLimit()
	defaultRun.requireSuccess(t)
	var counters map[string]int64
	requireNoError(t, json.Unmarshal([]byte(defaultRun.stdout.String()), &counters))
	if actual := counters["cache_size"]; actual != 64<<20 {
		t.Errorf("cache_size is %d, expected 64 MiB", actual)
	}
	if oversizedRun := startWithMemoryLimit("--cache-size", "1GiB"); oversizedRun.wait(t) != 2 || !strings.Contains(oversizedRun.stderr.String(), "256 MiB") {
		t.Errorf("expected exit 2 for a cache size above the limit, got: %s", oversizedRun.stderr)
	}
}
