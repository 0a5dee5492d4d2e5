//go:build linux

package tests

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestRunPrefetchesUnlessDisabled(t *testing.T) {
	source := writePublicModel(t, readAheadModel)
	expectedPath := exportShard(t, source)
	runWithAndWithoutRoot(t, func(t *testing.T, user account) {
		// startRun returns the view's shard and a function that reads the mount's tile count.
		startRun := func(flags ...string) (run *process, shardPath string, getTileCount func() int64) {
			command := newRunCommand(t, user, source, "sh", "-c", printPathAndWait)
			command.Args = slices.Insert(command.Args, 2, flags...)
			run = startProcess(t, command)
			viewPath := readViewPath(t, run)
			m := &mountProcess{user: user, mountpoint: filepath.Dir(viewPath)}
			return run, filepath.Join(viewPath, mountedShard), func() int64 { return m.readCounters(t)["tiles_converted"] }
		}
		lazyRun, lazyShard, getLazyTileCount := startRun("--prefetch=false")
		defaultRun, defaultShard, getDefaultTileCount := startRun()
		waitUntil(t, "the default run converts a tile", func() bool { return getDefaultTileCount() > 0 })
		if count := getLazyTileCount(); count != 0 {
			t.Errorf("--prefetch=false converted %d tiles before any read", count)
		}
		user.startReader(t, "read", lazyShard, expectedPath, 1).requireSuccess(t)
		totalTileCount := getLazyTileCount()
		waitUntil(t, "the default run converts every tile", func() bool { return getDefaultTileCount() >= totalTileCount })
		user.startReader(t, "mmap-shared", defaultShard, expectedPath, 1).requireSuccess(t)
		if count := getDefaultTileCount(); count != totalTileCount {
			t.Errorf("the default run converted %d tiles, expected %d", count, totalTileCount)
		}
		stopRun(t, lazyRun)
		stopRun(t, defaultRun)
	})
}

func TestRunSelectsBufferedReadsOnlyAsADefaultForPrefetch(t *testing.T) {
	source := writeTinyModel(t)
	for _, test := range []struct{ flag, assignment, expected string }{
		{"--prefetch=true", "UNRELATED=1", "0"},
		{"--prefetch=true", "FASTSAFETENSORS_ODIRECT=1", "1"},
		{"--prefetch=false", "UNRELATED=1", "unset"},
	} {
		command := newRunCommand(t, currentUser, source, "sh", "-c", "echo ${FASTSAFETENSORS_ODIRECT-unset}")
		command.Args, command.Env = slices.Insert(command.Args, 2, test.flag), append(command.Env, test.assignment)
		run := startProcess(t, command)
		run.requireSuccess(t)
		if actual := strings.TrimSpace(run.stdout.String()); actual != test.expected {
			t.Errorf("%s with %s: got %s, expected %s", test.flag, test.assignment, actual, test.expected)
		}
	}
}
