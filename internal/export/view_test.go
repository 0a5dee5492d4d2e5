package export

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"qfs/source"
)

// memoryView is a view whose reads can be counted, blocked and made to fail.
type memoryView struct {
	files       map[string][]byte
	fingerprint string
	beforeRead  func(name string, offset int64) error
	prefetch    func(name string, offset, length int64)
	shardBytes  atomic.Int64 // Bytes read from shards.
}

func (v *memoryView) Fingerprint() (string, error) { return v.fingerprint, nil }

func (v *memoryView) Open(name string) (fs.File, error) {
	var entries []source.Entry
	for name, data := range v.files {
		entries = append(entries, source.Entry{Path: name, Size: int64(len(data)), Open: func() (source.File, error) {
			info := source.NewFileInfo(name, int64(len(data)), time.Time{})
			return memoryFile{source.NewFile(info, bytes.NewReader(data)), v, name}, nil
		}})
	}
	return source.NewTree(entries).Open(name)
}

type memoryFile struct {
	*source.Reader
	view *memoryView
	name string
}

func (f memoryFile) ReadAt(p []byte, offset int64) (int, error) {
	if f.view.beforeRead != nil {
		if err := f.view.beforeRead(f.name, offset); err != nil {
			return 0, err
		}
	}
	if filepath.Ext(f.name) == ".safetensors" {
		f.view.shardBytes.Add(int64(len(p)))
	}
	return f.Reader.ReadAt(p, offset)
}

func (f memoryFile) Prefetch(offset, length int64) {
	if f.view.prefetch != nil {
		f.view.prefetch(f.name, offset, length)
	}
}

func generateRandomBytes(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func formatShardName(index int) string { return fmt.Sprintf("model-%d.safetensors", index) }

const indexName = "model.safetensors.index.json"

// newView returns a checkpoint with shards of these sizes.
func newView(sizes ...int) *memoryView {
	files := map[string][]byte{
		"config.json": []byte("{}"), "qfs.json": []byte("recipe"), "empty": {}, "pooling/deep/config.json": []byte("[]"),
	}
	for index, size := range sizes {
		files[formatShardName(index)] = generateRandomBytes(byte(index), size)
	}
	if len(sizes) > 1 {
		files[indexName] = []byte("index")
	}
	return &memoryView{files: files, fingerprint: "first"}
}

func requireNoError(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func mustRun(t *testing.T, view View, directory string, options Options) Result {
	t.Helper()
	result, err := Run(t.Context(), view, directory, options)
	requireNoError(t, err)
	return result
}

func readAllFiles(t *testing.T, directory string) map[string][]byte {
	t.Helper()
	files := map[string][]byte{}
	requireNoError(t, fs.WalkDir(os.DirFS(directory), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[name], err = os.ReadFile(filepath.Join(directory, name))
		}
		return err
	}))
	return files
}

func fileExists(directory, name string) bool {
	_, err := os.Lstat(filepath.Join(directory, name))
	return err == nil
}

func requireExported(t *testing.T, view *memoryView, directory string) {
	t.Helper()
	if files := readAllFiles(t, directory); !maps.EqualFunc(files, view.files, bytes.Equal) || fileExists(directory, StateDirectory) {
		t.Fatalf("the directory differs from the view; it contains %v", slices.Sorted(maps.Keys(files)))
	}
}
