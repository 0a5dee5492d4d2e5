//go:build linux

package tests

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"qfs/internal/synth"
)

const (
	mountedView  = "fp8-block128"
	mountedShard = "model.safetensors"
)

// readAheadModel's view is about 25 MiB, which spans several read-ahead windows.
var readAheadModel = synth.Llama(synth.Size{Layers: 2, Hidden: 1024, Intermediate: 3072, Vocabulary: 512})

// writePublicModel writes a checkpoint that every account can read.
func writePublicModel(t *testing.T, model synth.Checkpoint) string {
	t.Helper()
	requireFUSE(t)
	directory := makePublicDirectory(t)
	requireNoError(t, model.Write(directory))
	requireNoError(t, exec.Command("chmod", "-R", "a+rX", directory).Run())
	return directory
}

// exportShard exports mountedView and returns the path of its shard.
func exportShard(t *testing.T, source string) string {
	t.Helper()
	directory := filepath.Join(makePublicDirectory(t), "export")
	mustRunQFS(t, "export", source, directory, "--view", mountedView)
	requireNoError(t, exec.Command("chmod", "-R", "a+rX", directory).Run())
	return filepath.Join(directory, mountedShard)
}

func (m *mountProcess) getShardPath() string { return m.path(mountedView, mountedShard) }

// readRange reads lengthMiB of the shard at offsetMiB, as the mounting user.
func (m *mountProcess) readRange(t *testing.T, offsetMiB, lengthMiB int) {
	t.Helper()
	startProcess(t, m.user.newCommand("dd", "if="+m.getShardPath(), "of=/dev/null", "bs=1M", fmt.Sprint("skip=", offsetMiB), fmt.Sprint("count=", lengthMiB))).requireSuccess(t)
}

// waitForStableCounters returns the counters once they have stopped changing.
func (m *mountProcess) waitForStableCounters(t *testing.T) (counters map[string]int64) {
	t.Helper()
	for current := m.readCounters(t); !maps.Equal(current, counters); current = m.readCounters(t) {
		counters = current
		time.Sleep(100 * time.Millisecond)
	}
	return counters
}

func TestMountReturnsTheSameBytesInEveryReadMode(t *testing.T) {
	source := writePublicModel(t, readAheadModel)
	expectedPath := exportShard(t, source)
	runWithAndWithoutRoot(t, func(t *testing.T, user account) {
		m := user.mount(t, source, user.makeMountpoint(t), "--view", mountedView, "--cache-size", "4MiB")
		for _, readMode := range []string{"read", "pread", "mmap-shared", "mmap-private", "direct"} {
			startProcess(t, user.newCommand("dd", "if="+m.getShardPath(), "iflag=nocache", "count=0")).requireSuccess(t) // empties the page cache
			tileCountBefore := m.readCounters(t)["tiles_converted"]
			user.startReader(t, readMode, m.getShardPath(), expectedPath, 1).requireSuccess(t)
			if m.readCounters(t)["tiles_converted"] == tileCountBefore {
				t.Errorf("read mode %s converted no tiles", readMode)
			}
		}
		if log := m.stderr.String(); log != "" {
			t.Errorf("the server logged: %s", log)
		}
	})
}

func TestMountEqualsExport(t *testing.T) {
	source := writePublicModel(t, synth.MoE(synth.Tiny).WithShardCount(3))
	requireNoError(t, os.Mkdir(filepath.Join(source, "docs"), 0o755))
	requireNoError(t, os.WriteFile(filepath.Join(source, "docs", "notes.md"), []byte("notes\n"), 0o644))
	m := mountQFS(t, source)
	lines := strings.Split(strings.TrimSpace(m.stdout.String()), "\n")
	if len(lines) < 4 {
		t.Fatalf("too few views: %s", m.stdout)
	}
	for _, line := range lines {
		view := strings.Fields(line)[0]
		if !strings.HasSuffix(line, " MB") && !strings.HasSuffix(line, " kB") {
			t.Errorf("no size in %q", line)
		}
		exportDirectory := filepath.Join(t.TempDir(), "export")
		mustRunQFS(t, "export", source, exportDirectory, "--view", filepath.Base(view))
		startProcess(t, exec.Command("diff", "-r", view, exportDirectory)).requireSuccess(t)
	}
}

func TestMountIsAReadOnlyFilesystemOfItsOwnType(t *testing.T) {
	source := writePublicModel(t, synth.Llama(synth.Tiny))
	m := mountQFS(t, source)
	if entry := listMountsUnder(t, m.mountpoint)[0]; entry.FSType != "fuse.qfs" || entry.Source != source {
		t.Errorf("the mount table shows %s of type %s", entry.Source, entry.FSType)
	}
	for operation, err := range map[string]error{
		"write":    os.WriteFile(m.getShardPath(), nil, 0o644),
		"create":   os.WriteFile(m.path("new"), nil, 0o644),
		"remove":   unix.Unlink(m.getShardPath()),
		"truncate": os.Truncate(m.getShardPath(), 0),
		"chmod":    os.Chmod(m.getShardPath(), 0o666),
	} {
		if !errors.Is(err, unix.EROFS) {
			t.Errorf("%s: got %v, expected EROFS", operation, err)
		}
	}
	var usage unix.Statfs_t
	if err := unix.Statfs(m.mountpoint, &usage); err != nil || usage.Blocks == 0 || usage.Bavail != 0 {
		t.Errorf("statfs: %+v, %v", usage, err)
	}
}

func TestMountListingReadsNoWeights(t *testing.T) {
	m := mountQFS(t, writePublicModel(t, synth.MoE(synth.Tiny)))
	headerBytes := m.readCounters(t)["source_bytes_read"]
	if headerBytes > synth.MoE(synth.Tiny).Size()/10 {
		t.Errorf("mounting read %d bytes", headerBytes)
	}
	listing := startProcess(t, exec.Command("ls", "-lRA", m.mountpoint))
	listing.requireSuccess(t)
	for _, name := range []string{mountedShard, "source.tsv", mountedView + ".tsv", "stats.json"} {
		if !strings.Contains(listing.stdout.String(), name) {
			t.Errorf("%s is not listed:\n%s", name, listing.stdout)
		}
	}
	if counters := m.readCounters(t); counters["tiles_converted"] != 0 || counters["source_bytes_read"] != headerBytes {
		t.Errorf("after ls: %v", counters)
	}
}

func TestMountReadsEachSourceByteOnceAndCachesRereads(t *testing.T) {
	source := writePublicModel(t, readAheadModel)
	expectedPath := exportShard(t, source)
	runWithAndWithoutRoot(t, func(t *testing.T, user account) {
		for _, readMode := range []string{"read", "mmap-shared"} {
			m := user.mount(t, source, user.makeMountpoint(t), "--view", mountedView)
			user.startReader(t, readMode, m.getShardPath(), expectedPath, 1).requireSuccess(t)
			firstCounters := m.readCounters(t)
			if ratio := float64(firstCounters["source_bytes_read"]) / float64(readAheadModel.Size()); ratio < 1 || ratio > 1.05 {
				t.Errorf("%s read the source %.2f times", readMode, ratio)
			}
			user.startReader(t, readMode, m.getShardPath(), expectedPath, 1).requireSuccess(t)
			if secondCounters := m.readCounters(t); !maps.Equal(firstCounters, secondCounters) {
				t.Errorf("a second %s reached the server: %v, then %v", readMode, firstCounters, secondCounters)
			}
		}
	})
}

func TestMountReadsAheadButAtMost32MiB(t *testing.T) {
	model := synth.Llama(synth.Size{Layers: 2, Hidden: 4096, Intermediate: 8192, Vocabulary: 128})
	model.Sparse = true
	source := writePublicModel(t, model)
	runWithAndWithoutRoot(t, func(t *testing.T, user account) {
		const tensorMiB = 32
		m := user.mount(t, source, user.makeMountpoint(t), "--view", mountedView)
		m.readRange(t, 40, tensorMiB)
		readExtraBytes := func() int64 { return m.readCounters(t)["bytes_converted"] - tensorMiB<<20 }
		waitUntil(t, "more is converted than was read", func() bool { return readExtraBytes() > 3<<20 })
		// If the helper's reads triggered read-ahead, conversion would continue until EOF.
		if stableBytes := m.waitForStableCounters(t)["bytes_converted"] - tensorMiB<<20; stableBytes > 32<<20 {
			t.Errorf("converted %d bytes more than were read", stableBytes)
		}
	})
}

func TestMountReadErrorIsEIOAndOneLogLine(t *testing.T) {
	model := synth.Llama(synth.Tiny)
	const nanTensorName = "model.layers.0.mlp.up_proj.weight"
	for i, tensor := range model.Tensors {
		if tensor.Name == nanTensorName {
			model.Tensors[i].Data = bytes.Repeat([]byte{0xc0, 0x7f}, int(tensor.Shape[0]*tensor.Shape[1])) // NaN
		}
	}
	m := mountQFS(t, writePublicModel(t, model), "--view", mountedView)
	for range 20 {
		if _, err := os.ReadFile(m.getShardPath()); !errors.Is(err, unix.EIO) {
			t.Fatalf("got %v, expected EIO", err)
		}
	}
	_, err := os.ReadFile(m.path(mountedView, "config.json"))
	requireNoError(t, err)
	m.sendSignal(unix.SIGTERM)
	m.requireSuccess(t)
	if log := m.stderr.String(); strings.Count(log, "\n") != 1 || !strings.Contains(log, strings.TrimSuffix(nanTensorName, ".weight")) {
		t.Errorf("expected one line that names the tensor, got:\n%s", log)
	}
}

func TestMountOfAModifiedSourceReturnsOldBytesOrEIO(t *testing.T) {
	model := synth.Llama(synth.Size{Layers: 3, Hidden: 1024, Intermediate: 1024, Vocabulary: 512})
	expected, err := os.ReadFile(exportShard(t, writePublicModel(t, model)))
	requireNoError(t, err)
	modifiedModel := model
	modifiedModel.Seed++
	modifiedShardPath := filepath.Join(writePublicModel(t, modifiedModel), mountedShard)

	for name, script := range map[string]string{
		"replaced":                     `cp "$2" "$1.new" && mv "$1.new" "$1"`,
		"deleted":                      `rm "$1"`,
		"truncated":                    `truncate -s 9M "$1"`,
		"rewritten":                    `dd if="$2" of="$1" bs=1M conv=notrunc`,
		"rewritten with its old mtime": `touch -r "$1" "$1.time" && dd if="$2" of="$1" bs=1M conv=notrunc && touch -r "$1.time" "$1"`,
	} {
		t.Run(name, func(t *testing.T) {
			source := writePublicModel(t, model)
			m := mountQFS(t, source, "--view", mountedView)
			m.readRange(t, 0, 1)
			startProcess(t, exec.Command("sh", "-c", script, "sh", filepath.Join(source, mountedShard), modifiedShardPath)).requireSuccess(t)

			file, err := os.Open(m.getShardPath())
			requireNoError(t, err)
			defer file.Close()
			hasReadError := false
			for offset := 0; offset < len(expected); offset += 1 << 20 {
				actual := make([]byte, min(1<<20, len(expected)-offset))
				n, err := file.ReadAt(actual, int64(offset))
				requireNoError(t, compareBytes(actual[:n], expected, offset))
				if err != nil && !errors.Is(err, unix.EIO) {
					t.Fatalf("at %d: %v", offset, err)
				}
				hasReadError = hasReadError || err != nil
			}
			if hasReadError {
				m.stderr.waitForText(t, "changed")
			}
		})
	}
}
