//go:build linux

package tests

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"qfs/internal/hub/hubtest"
)

func TestRunKeepsFilesThatItsCommandAddsToAnExport(t *testing.T) {
	source := writeTinyModel(t)
	for name, signal := range map[string]unix.Signal{"terminated": unix.SIGTERM, "killed": unix.SIGKILL} {
		t.Run(name, func(t *testing.T) {
			command := newRunCommandWithoutFUSE(t, source, "sh", "-c", "echo 1 > {}/results.json; "+printPathAndWait)
			firstRun := startProcess(t, command)
			path := readViewPath(t, firstRun)
			firstRun.sendSignal(signal)
			firstRun.wait(t)
			nextRun := startProcess(t, repeatRunCommand(command, "echo", "{}"))
			nextRun.requireSuccess(t)
			if actual := readViewPath(t, nextRun); actual != path {
				t.Errorf("the next path is %s, expected %s", actual, path)
			}
			root := getRunRoot(command)
			remainingPaths, _ := filepath.Glob(filepath.Join(root, "*", "*", "*"))
			if len(remainingPaths) != 1 || filepath.Base(remainingPaths[0]) != "results.json" {
				t.Fatalf("the remaining files are %v, expected only results.json", remainingPaths)
			}
			keptDirectory := filepath.Dir(filepath.Dir(remainingPaths[0]))
			if stderr := firstRun.stderr.String() + nextRun.stderr.String(); !strings.Contains(stderr, keptDirectory) {
				t.Errorf("stderr does not name %s: %s", keptDirectory, stderr)
			}
			requireNoError(t, os.RemoveAll(root))
		})
	}
}

func TestLaterRunRemovesAnUnfinishedExport(t *testing.T) {
	local, _ := serveHub(t, readAheadModel, hubtest.Options{BytesPerSecond: 4 << 20})
	command := newRunCommandWithoutFUSE(t, hubtest.Spec, "true")
	killedRun, root := startProcess(t, command), getRunRoot(command)
	waitUntil(t, "the export has an entry", func() bool {
		paths, _ := filepath.Glob(filepath.Join(root, "*", "*", "*"))
		return len(paths) > 0
	})
	killedRun.sendSignal(unix.SIGKILL)
	killedRun.wait(t)
	nextCommand := repeatRunCommand(command, "true")
	nextCommand.Args[slices.Index(nextCommand.Args, hubtest.Spec)] = local
	startProcess(t, nextCommand).requireSuccess(t)
	if entries, _ := os.ReadDir(root); len(entries) > 0 {
		t.Errorf("%s still contains %v", root, entries)
	}
}

func TestRunKeepsDirectoriesWithSimilarNames(t *testing.T) {
	command := newRunCommand(t, currentUser, writeTinyModel(t), "true")
	suffixes := []string{"-results", "123", ".backup", "-2.backup"}
	for _, suffix := range suffixes {
		requireNoError(t, os.Mkdir(getRunRoot(command)+suffix, 0o755))
	}
	startProcess(t, command).requireSuccess(t)
	for _, suffix := range suffixes {
		requireNoError(t, os.Remove(getRunRoot(command)+suffix))
	}
}
