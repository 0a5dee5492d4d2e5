package source_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"qfs/source"
)

type localFile interface {
	source.File
	source.Local
	source.Versioned
	source.Prefetcher
}

func openFile(t testing.TB, tree fs.FS, name string) localFile {
	t.Helper()
	opened, err := tree.Open(name)
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, opened.Close()) })
	file, ok := opened.(localFile)
	if !ok {
		t.Fatalf("%T lacks an optional interface", opened)
	}
	return file
}

const shardSize = 3 << 20

var (
	oldWeights = bytes.Repeat([]byte{1}, shardSize)
	newWeights = append(oldWeights[:8192:8192], bytes.Repeat([]byte{2}, shardSize-8192)...)
	fixedTime  = time.Unix(1e9, 0)
)

// writeWithFixedMtime overwrites path in place and sets its mtime to fixedTime, like `cp -p`.
func writeWithFixedMtime(path string, content []byte) error {
	return errors.Join(os.WriteFile(path, content, 0o600), os.Chtimes(path, fixedTime, fixedTime))
}

func openShard(t testing.TB) (path string, file localFile) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "m.safetensors")
	requireNoError(t, writeWithFixedMtime(path, oldWeights))
	return path, openFile(t, openDirectory(t, path), "m.safetensors")
}

func readLastByte(file source.File) (byte, error) {
	var last [1]byte
	_, err := file.ReadAt(last[:], shardSize-1)
	return last[0], err
}

func TestRewrittenFileReturnsErrChanged(t *testing.T) {
	modifications := map[string]func(path string) error{
		"rewritten":      func(path string) error { return os.WriteFile(path, newWeights, 0o600) },
		"truncated":      func(path string) error { return os.Truncate(path, 100) },
		"extended":       func(path string) error { return writeWithFixedMtime(path, make([]byte, shardSize+1)) },
		"mtime restored": func(path string) error { return writeWithFixedMtime(path, newWeights) },
	}
	if runtime.GOOS == "linux" {
		modifications["mtime restored and linked"] = func(path string) error {
			return errors.Join(writeWithFixedMtime(path, newWeights), os.Link(path, path+".link"))
		}
	}
	for name, modifyFile := range modifications {
		t.Run(name, func(t *testing.T) {
			path, file := openShard(t)
			descriptorErr := file.WithDescriptor(func(int) error { requireNoError(t, modifyFile(path)); return nil })
			_, readErr := readLastByte(file)
			if !errors.Is(descriptorErr, source.ErrChanged) || !errors.Is(readErr, source.ErrChanged) {
				t.Errorf("WithDescriptor returned %v and ReadAt %v, expected ErrChanged from both", descriptorErr, readErr)
			}
			assertErrorContains(t, readErr, "m.safetensors: ")
		})
	}
}

func TestReplacedFileReturnsOriginalBytes(t *testing.T) {
	path, file := openShard(t)
	staleListing := openDirectory(t, path)
	requireNoError(t, writeWithFixedMtime(path+".new", newWeights))
	requireNoError(t, os.Rename(path+".new", path))
	if actual, err := readLastByte(file); actual != 1 || err != nil {
		t.Errorf("last byte = %d, %v; expected 1", actual, err)
	}
	if _, err := staleListing.Open("m.safetensors"); !errors.Is(err, source.ErrChanged) {
		t.Errorf("opening the replacement through the old listing returned %v, expected ErrChanged", err)
	}
}

func TestHardLinkIsNotAContentChange(t *testing.T) {
	path, file := openShard(t)
	version := file.Version()
	steps := []func() error{func() error { return os.Link(path, path+".tmp") }}
	if runtime.GOOS == "linux" {
		steps = append(steps,
			func() error { return os.Rename(path+".tmp", path+".link") },
			func() error { return errors.Join(os.Link(path, path+".brief"), os.Remove(path+".brief")) },
			func() error { return os.Chmod(path, 0o400) })
	}
	for i, step := range steps {
		requireNoError(t, step())
		if actual, err := readLastByte(file); actual != 1 || err != nil {
			t.Fatalf("after step %d: last byte = %d, %v; expected 1", i, actual, err)
		}
	}
	if actual := openFile(t, openDirectory(t, path), "m.safetensors").Version(); actual != version {
		t.Errorf("the version changed from %s to %s", version, actual)
	}
}

func TestVersionChangesWithContent(t *testing.T) {
	oneByteChanged := bytes.Clone(oldWeights)
	oneByteChanged[5000] = 2
	for name, modifyFile := range map[string]func(path string) error{
		"one byte in place":    func(path string) error { return os.WriteFile(path, oneByteChanged, 0o600) },
		"in place, same mtime": func(path string) error { return writeWithFixedMtime(path, newWeights) },
		"one byte, renamed over, same mtime": func(path string) error {
			return errors.Join(writeWithFixedMtime(path+".new", oneByteChanged), os.Rename(path+".new", path))
		},
	} {
		path, file := openShard(t)
		version := file.Version()
		requireNoError(t, modifyFile(path))
		if openFile(t, openDirectory(t, path), "m.safetensors").Version() == version {
			t.Errorf("%s: the version did not change", name)
		}
	}
}

func TestPrefetchAcceptsAnyRange(t *testing.T) {
	_, file := openShard(t)
	for _, byteRange := range [][2]int64{{0, 1 << 62}, {-1, 5}, {shardSize, 1}, {5, -1}} {
		file.Prefetch(byteRange[0], byteRange[1])
	}
	if actual, err := readLastByte(file); actual != 1 || err != nil {
		t.Errorf("last byte = %d, %v; expected 1", actual, err)
	}
}
