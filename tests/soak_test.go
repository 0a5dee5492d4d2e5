//go:build linux

package tests

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"qfs/internal/synth"
)

var (
	soakDuration   = flag.Duration("soak", time.Second, "minimum duration of the soak test, per account")
	mountKillCount = flag.Int("mount-kills", 3, "number of servers that TestKilledMount kills, per account")
)

// warmUpTileCount is enough conversions for the server's heap to reach its steady-state size.
const warmUpTileCount = 400

// soakModel has a view six times the size of the 8 MiB cache, which forces evictions.
var soakModel = synth.Llama(synth.Size{Layers: 4, Hidden: 1024, Intermediate: 3072, Vocabulary: 512})

// startMmapReaders starts readerCount processes, and returns once each has read the shard through mmap.
func (m *mountProcess) startMmapReaders(t *testing.T, referencePath string, readerCount, seed int) (readers []*process) {
	t.Helper()
	for i := range readerCount {
		readers = append(readers, m.user.startReader(t, "mmap-loop", m.getShardPath(), referencePath, seed*readerCount+i))
	}
	for _, reader := range readers {
		waitUntil(t, "the reader has started", func() bool { return reader.stdout.String() != "" || reader.hasExited() })
	}
	return readers
}

// readProcStatusField returns the first token of the named field of /proc/PID/status, or "".
func readProcStatusField(pid int, name string) string {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	var value string
	_, rest, _ := strings.Cut(string(status), "\n"+name+":")
	_, _ = fmt.Sscan(rest, &value)
	return value
}

// resourceUsage is a snapshot of a server's memory and open file descriptors.
type resourceUsage struct{ residentKiB, peakKiB, descriptorCount int }

func (m *mountProcess) readResourceUsage(t *testing.T) (u resourceUsage) {
	t.Helper()
	pid := m.command.Process.Pid
	_, err := fmt.Sscan(readProcStatusField(pid, "VmRSS")+" "+readProcStatusField(pid, "VmHWM"), &u.residentKiB, &u.peakKiB)
	requireNoError(t, err)
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	requireNoError(t, err)
	u.descriptorCount = len(descriptors)
	return u
}

func sendSignalsFor(readers []*process, duration time.Duration) {
	for deadline := time.Now().Add(duration); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		for _, reader := range readers {
			reader.sendSignal(unix.SIGUSR1)
		}
	}
}

// runSoakPhase signals readers for at least minDuration, and until the server has
// converted minTileCount more tiles, so that a leak has the same size on a slow machine.
func (m *mountProcess) runSoakPhase(t *testing.T, readers []*process, minDuration time.Duration, minTileCount int64) {
	t.Helper()
	startTileCount := m.readCounters(t)["tiles_converted"]
	sendSignalsFor(readers, minDuration)
	waitUntil(t, fmt.Sprintf("%d tiles are converted", minTileCount), func() bool {
		sendSignalsFor(readers, 50*time.Millisecond)
		return m.readCounters(t)["tiles_converted"] >= startTileCount+minTileCount
	})
}

func TestSoakSixteenReadersUnderSignals(t *testing.T) {
	source := writePublicModel(t, soakModel)
	referencePath := exportShard(t, source)
	runWithAndWithoutRoot(t, func(t *testing.T, user account) {
		m := user.mount(t, source, user.makeMountpoint(t), "--view", mountedView, "--cache-size", "8MiB")
		readers := m.startMmapReaders(t, referencePath, 16, 0)
		tileCount := int64(warmUpTileCount)
		if raceEnabled {
			tileCount = 10 // Memory is not checked, so no warm-up is needed.
		}
		m.runSoakPhase(t, readers, *soakDuration/4, tileCount)
		initialUsage := m.readResourceUsage(t)
		m.runSoakPhase(t, readers, *soakDuration*3/4, 3*tileCount)
		finalUsage := m.readResourceUsage(t)
		for _, reader := range readers {
			reader.sendSignal(unix.SIGTERM)
		}
		for _, reader := range readers {
			reader.requireSuccess(t)
		}

		counters := m.readCounters(t)
		t.Logf("usage after warm-up %+v, final usage %+v; counters %v", initialUsage, finalUsage, counters)
		if m.stderr.String() != "" {
			t.Errorf("the server wrote to stderr: %s", m.stderr)
		}
		if finalUsage.descriptorCount > initialUsage.descriptorCount {
			t.Errorf("the file descriptor count grew from %d to %d", initialUsage.descriptorCount, finalUsage.descriptorCount)
		}
		// The race detector's shadow memory counts as resident, so only the normal build is checked.
		if !raceEnabled && (finalUsage.residentKiB > initialUsage.peakKiB+8<<10 || int64(finalUsage.peakKiB)<<10 > counters["cache_size"]+96<<20) {
			t.Errorf("memory usage grew from %+v to %+v", initialUsage, finalUsage)
		}
	})
}

func TestEightRanksConvertEachTileAboutOnce(t *testing.T) {
	source := writePublicModel(t, soakModel)
	referencePath := exportShard(t, source)
	runWithAndWithoutRoot(t, func(t *testing.T, user account) {
		tileCountByRankCount := map[int]int64{}
		for _, rankCount := range []int{1, 8} {
			m := user.mount(t, source, user.makeMountpoint(t), "--view", mountedView)
			var readers []*process
			for rank := range rankCount {
				readers = append(readers, user.startReader(t, "mmap-rank", m.getShardPath(), referencePath, rank))
			}
			for _, reader := range readers {
				reader.requireSuccess(t)
			}
			tileCountByRankCount[rankCount] = m.readCounters(t)["tiles_converted"]
		}
		t.Logf("converted tile count by rank count: %v", tileCountByRankCount)
		if tileCountByRankCount[1] == 0 || tileCountByRankCount[8] > tileCountByRankCount[1]*11/10 {
			t.Errorf("converted %d tiles for 1 rank and %d for 8 ranks, expected at most 10%% more", tileCountByRankCount[1], tileCountByRankCount[8])
		}
	})
}

func TestKilledMountLeavesNoBlockedProcess(t *testing.T) {
	source := writePublicModel(t, soakModel)
	referencePath := exportShard(t, source)
	runWithAndWithoutRoot(t, func(t *testing.T, user account) {
		mountpoint, random := user.makeMountpoint(t), rand.New(rand.NewPCG(1, 2))
		var m *mountProcess
		for iteration := range *mountKillCount {
			m = user.mount(t, source, mountpoint, "--view", mountedView, "--cache-size", "8MiB")
			readers, serverPIDs := m.startMmapReaders(t, referencePath, 4, iteration), listMountProcesses(mountpoint)
			time.Sleep(time.Duration(random.IntN(50)) * time.Millisecond)
			m.kill(t)
			for _, reader := range readers {
				if reader.wait(t); !strings.Contains(reader.stderr.String(), "SIGBUS") {
					t.Errorf("expected the reader to terminate with SIGBUS: %s", reader.stderr)
				}
			}
			for _, pid := range serverPIDs {
				waitUntil(t, "the helper process has exited", func() bool { state := readProcStatusField(pid, "State"); return state == "" || state == "Z" })
			}
		}
		m.unmount(t)
	})
}
