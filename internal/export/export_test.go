package export

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestWritesEverySize(t *testing.T) {
	view := newView(1, directAlignment, minDirectSize-1, minDirectSize, minChunkSize+1, 3*minChunkSize-1)
	for index := range 2 * maxConcurrentSyncs {
		view.files[fmt.Sprintf("small/%d.txt", index)] = generateRandomBytes(byte(index), index)
	}
	directory := filepath.Join(t.TempDir(), "missing", "parent")
	if result := mustRun(t, view, directory, Options{}); result.Written.Files != len(view.files) {
		t.Errorf("%+v, expected %d files written", result, len(view.files))
	}
	requireExported(t, view, directory)
}

func TestSingleShardIsPrefetchedAndReadInParallel(t *testing.T) {
	const workerCount = 1 + extraIOWorkers
	view := newView(workerCount * minChunkSize)
	var prefetched sync.Map
	view.prefetch = func(name string, offset, _ int64) { prefetched.Store(fmt.Sprint(name, offset), true) }
	var blockedReadCount atomic.Int32
	allBlocked := make(chan struct{})
	view.beforeRead = func(name string, offset int64) error {
		if name != formatShardName(0) {
			return nil
		}
		if _, ok := prefetched.Load(fmt.Sprint(name, offset)); !ok {
			return errors.New("read without a preceding Prefetch")
		}
		if blockedReadCount.Add(1) == workerCount {
			close(allBlocked)
		}
		select {
		case <-allBlocked:
			return nil
		case <-time.After(time.Minute):
			return errors.New("the reads did not overlap")
		}
	}
	mustRun(t, view, t.TempDir(), Options{})
}

func TestBuffersAreBoundedOnAnyCoreCount(t *testing.T) {
	for _, coreCount := range []int{1, 2, 7, 16, 31, 64, 1024} {
		for _, total := range []int64{0, 10 << 20, 1 << 40} {
			workerCount, size := chooseChunkSize(coreCount, total)
			if int64(workerCount)*size > maxBufferBytes || size%directAlignment != 0 || workerCount <= min(coreCount, 31) {
				t.Errorf("%d cores, %d bytes: %d workers with %d bytes each", coreCount, total, workerCount, size)
			}
		}
	}
}

// failReadsAfter makes reads of failingName fail once directory contains awaitedName.
func failReadsAfter(view *memoryView, failingName, directory, awaitedName string) error {
	injectedErr := errors.New("tensor contains a NaN")
	view.beforeRead = func(name string, _ int64) error {
		if name != failingName {
			return nil
		}
		for start := time.Now(); !fileExists(directory, awaitedName) && time.Since(start) < time.Minute; {
			time.Sleep(time.Millisecond)
		}
		return injectedErr
	}
	return injectedErr
}

// createInterruptedExport returns a two-shard view and a directory that contains
// only its first shard.
func createInterruptedExport(t *testing.T) (*memoryView, string) {
	t.Helper()
	view, directory := newView(1000, 300), t.TempDir()
	injectedErr := failReadsAfter(view, formatShardName(1), directory, formatShardName(0))
	if _, err := Run(t.Context(), view, directory, Options{}); !errors.Is(err, injectedErr) {
		t.Fatalf("got %v, expected the view's error", err)
	}
	view.beforeRead = nil
	view.shardBytes.Store(0)
	return view, directory
}

func TestResumeReadsOnlyMissingShards(t *testing.T) {
	view, directory := createInterruptedExport(t)
	for name := range readAllFiles(t, directory) {
		if name != formatShardName(0) && filepath.Ext(name) != ".journal" {
			t.Errorf("a failed export left %s", name)
		}
	}
	mustRun(t, view, directory, Options{})
	requireExported(t, view, directory)
	if bytesRead := view.shardBytes.Load(); bytesRead != 300 {
		t.Errorf("read %d bytes, expected the second shard's 300", bytesRead)
	}
}

func TestResumeAfterPowerFailure(t *testing.T) {
	view, directory := createInterruptedExport(t)
	journal := listStateEntries(directory)[0]
	staleTemporary := getStatePath(directory, journal.runID+"."+hashFileName(&file{name: formatShardName(1)})+".tmp")
	requireNoError(t, os.Truncate(journal.path, 20), os.WriteFile(staleTemporary, make([]byte, 300), 0o600))
	view.beforeRead = func(name string, _ int64) error {
		if name == formatShardName(1) && fileExists(staleTemporary, "") {
			return errors.New("the terminated run's temporary file was not removed")
		}
		return nil
	}
	mustRun(t, view, directory, Options{})
	requireExported(t, view, directory)
}

func TestCorrectedRecipeKeepsEqualShards(t *testing.T) {
	view, directory := createInterruptedExport(t)
	view.fingerprint, view.files["qfs.json"], view.files[formatShardName(1)] = "second", []byte("corrected"), generateRandomBytes(9, 600)
	if result := mustRun(t, view, directory, Options{}); result.Resumed.Files != 1 {
		t.Errorf("%+v, expected one shard kept", result)
	}
	requireExported(t, view, directory)
}

func requireRejected(t *testing.T, view View, directory string, options Options, substring string) {
	t.Helper()
	before := readAllFiles(t, directory)
	if _, err := Run(t.Context(), view, directory, options); err == nil || !strings.Contains(err.Error(), substring) {
		t.Errorf("got %v, expected an error containing %s", err, substring)
	}
	if !maps.EqualFunc(before, readAllFiles(t, directory), bytes.Equal) {
		t.Error("the rejected directory was modified")
	}
}

func TestChangedViewIsDetected(t *testing.T) {
	view, unfinished := createInterruptedExport(t)
	finished := t.TempDir()
	mustRun(t, view, finished, Options{})
	view.fingerprint = "second"
	view.files[formatShardName(0)][999]++
	requireRejected(t, view, finished, Options{}, formatShardName(0))
	requireRejected(t, view, unfinished, Options{}, formatShardName(0))
	requireRejected(t, view, unfinished, Options{Part: Part{1, 2}}, formatShardName(0))
}

func TestModifiedShardIsDetected(t *testing.T) {
	view, directory := createInterruptedExport(t)
	path := filepath.Join(directory, formatShardName(0))
	requireNoError(t, os.WriteFile(path, generateRandomBytes(9, 1000), 0o600), os.Chtimes(path, time.Time{}, time.Now().Add(time.Second)))
	requireRejected(t, view, directory, Options{}, formatShardName(0))
}

func TestUnexpectedFilesAreRejectedAndUnmodified(t *testing.T) {
	for name, text := range map[string]string{
		"notes.txt": "user data", "pooling/notes.txt": "user data", "pooling": "a file", "empty/file": "in a directory",
		"qfs.json": "foreign", "config.json": "{}", formatShardName(0): "0123456789", StateDirectory: "a file",
	} {
		directory := t.TempDir()
		path := filepath.Join(directory, name)
		requireNoError(t, os.MkdirAll(filepath.Dir(path), 0o750), os.WriteFile(path, []byte(text), 0o600))
		requireRejected(t, newView(10, 10), directory, Options{}, strings.TrimSuffix(name, "/file"))
	}
}

func TestConcurrentlyCreatedFileIsNotOverwritten(t *testing.T) {
	for _, name := range []string{formatShardName(0), "config.json"} {
		view, directory := newView(10, 10), t.TempDir()
		view.beforeRead = func(readName string, _ int64) error {
			if readName != name {
				return nil
			}
			return os.WriteFile(filepath.Join(directory, name), []byte("user data"), 0o600)
		}
		_, err := Run(t.Context(), view, directory, Options{})
		if actualFiles := readAllFiles(t, directory); err == nil || string(actualFiles[name]) != "user data" || string(actualFiles["config.json"]) == "{}" {
			t.Errorf("%s: got %v, and the file contains %q", name, err, actualFiles[name])
		}
	}
}

func TestLostAndFoundIsIgnored(t *testing.T) {
	view, directory := newView(10), t.TempDir()
	requireNoError(t, os.Mkdir(filepath.Join(directory, "lost+found"), 0o700))
	mustRun(t, view, directory, Options{})
	requireExported(t, view, directory)
}

func TestIndexAndConfigArePublishedLast(t *testing.T) {
	for expected, names := range map[string][]string{
		"a.safetensors* b.safetensors* model.safetensors.index.json config.json": {"config.json", indexName, "b.safetensors", "a.safetensors"},
		"tekken.json consolidated.safetensors params.json":                       {"params.json", "consolidated.safetensors", "tekken.json"},
		"qfs.json alone.safetensors":                                             {"alone.safetensors", "qfs.json"},
	} {
		view := &memoryView{files: map[string][]byte{}}
		for _, name := range names {
			view.files[name] = nil
		}
		files, err := listFiles(view)
		requireNoError(t, err)
		var actual []string
		for _, f := range files {
			actual = append(actual, f.name+map[bool]string{true: "*"}[f.publishEarly])
		}
		if strings.Join(actual, " ") != expected {
			t.Errorf("got %v, expected %s (* marks publishEarly)", actual, expected)
		}
	}
}

func TestCanceledExportLeavesNoFiles(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	view, parent := newView(3*minChunkSize), t.TempDir()
	view.beforeRead = func(_ string, offset int64) error {
		if offset > 0 {
			cancel()
		}
		return nil
	}
	if _, err := Run(ctx, view, filepath.Join(parent, "out"), Options{}); !errors.Is(err, context.Canceled) || fileExists(parent, "out") {
		t.Errorf("got %v, and the directory contains %d files", err, len(readAllFiles(t, parent)))
	}
}
