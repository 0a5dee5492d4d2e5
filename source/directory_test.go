package source_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"qfs/source"
)

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// createTree writes files to a temporary directory. The content "-> target" creates a symlink.
func createTree(t *testing.T, files map[string]string) string {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	requireNoError(t, err)
	for name, content := range files {
		path := filepath.Join(root, name)
		requireNoError(t, os.MkdirAll(filepath.Dir(path), 0o750))
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			requireNoError(t, os.Symlink(strings.Replace(target, "$DIR", root, 1), path))
		} else {
			requireNoError(t, os.WriteFile(path, []byte(content), 0o600))
		}
	}
	return root
}

func openDirectory(t testing.TB, path ...string) *source.Directory {
	t.Helper()
	directory, err := source.Open(filepath.Join(path...))
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, directory.Close()) })
	return directory
}

func assertContent(t *testing.T, tree fs.FS, name, expected string) {
	t.Helper()
	if actual, err := fs.ReadFile(tree, name); err != nil || string(actual) != expected {
		t.Errorf("%s: content %q, error %v; expected %q", name, actual, err, expected)
	}
}

func assertErrorContains(t *testing.T, err error, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if err == nil || !strings.Contains(err.Error(), substring) {
			t.Errorf("got error %v, expected one containing %q", err, substring)
		}
	}
}

func TestDirectoryImplementsFS(t *testing.T) {
	directory := openDirectory(t, createTree(t, map[string]string{
		"config.json": "{}", "empty": "", "sub/deep/file": "deep", ".git/objects/x": "x", ".cache/y": "y",
		"relative": "-> sub/deep/file", "absolute": "-> $DIR/config.json", "alias": "-> sub",
	}))
	requireNoError(t, fstest.TestFS(directory, "config.json", "empty", "sub/deep/file", "relative", "absolute", "alias/deep/file", ".git"))
	assertContent(t, directory, "relative", "deep")
	for _, name := range []string{".git", ".cache"} {
		if children, err := fs.ReadDir(directory, name); err != nil || len(children) != 0 {
			t.Errorf("ReadDir(%q) = %v, %v; expected no entries", name, children, err)
		}
	}
}

func TestHubCacheLinksAreFollowed(t *testing.T) {
	root := createTree(t, map[string]string{
		"models--a--b/blobs/1":                               "weights",
		"models--a--b/snapshots/c0ffee/model.safetensors":    "-> ../../blobs/1",
		"models--a--b/snapshots/c0ffee/draft/m.safetensors":  "-> ../../../blobs/1",
		"models--a--b/snapshots/c0ffee/draft/tokenizer.json": "-> ../../../blobs/1",
		"models--a--b/snapshots/c0ffee/shared":               "-> ../../blobs/2",
		"models--a--b/blobs/2":                               "-> ../../blobs/ab/abcd",
		"blobs/ab/abcd":                                      "shared weights",
		"blobs/.huggingface-shared-blobs":                    "1\n",
		"current":                                            "-> models--a--b/snapshots/c0ffee",
	})
	directory := openDirectory(t, root, "current")
	assertContent(t, directory, "model.safetensors", "weights")
	assertContent(t, directory, "shared", "shared weights")
	assertContent(t, openDirectory(t, root, "models--a--b/blobs"), "2", "shared weights")
	assertContent(t, openDirectory(t, root, "current/draft"), "m.safetensors", "weights")
	assertContent(t, openDirectory(t, root, "current/draft/m.safetensors"), "tokenizer.json", "weights")
	file := openFile(t, directory, "model.safetensors")
	if actual, expected := file.Path(), filepath.Join(root, "models--a--b/blobs/1"); actual != expected {
		t.Errorf("Path is %s, expected %s", actual, expected)
	}
}

func TestEscapingSymlinksAreRejected(t *testing.T) {
	root := createTree(t, map[string]string{
		"private/key": "secret", "model-2/key": "secret", "blobs/key": "secret",
		"model/relative": "-> ../private/key", "model/absolute": "-> $DIR/private/key", "model/directory": "-> ../private",
		"model/chain": "-> relative", "model/sibling": "-> ../model-2/key", "model/no-cache": "-> ../blobs/key",
		"model/m.safetensors": "-> ../private/key", "model/tokenizer.json": "-> ../private/key",
		"a/blobs": "-> ../private", "a/snapshots/1/linked-blobs": "-> ../../blobs/key",
		"b/blobs/1": "-> ../../private/key", "b/snapshots/1/linked-blob": "-> ../../blobs/1",
		"b/snapshots/1/unmarked-store": "-> ../../../blobs/key",
	})
	for path, names := range map[string][]string{
		"model":               {"relative", "absolute", "directory", "chain", "sibling", "no-cache", "m.safetensors"},
		"model/m.safetensors": {"tokenizer.json"},
		"a/snapshots/1":       {"linked-blobs"},
		"b/snapshots/1":       {"linked-blob", "unmarked-store"},
	} {
		directory := openDirectory(t, root, path)
		for _, name := range names {
			_, err := directory.Open(name)
			assertErrorContains(t, err, name+": ", "outside the checkpoint")
		}
	}
}

func TestPathReplacedAfterListingIsRejected(t *testing.T) {
	root := createTree(t, map[string]string{"private/file": "secret", "model/sub/file": "public", "model/pipe": ""})
	directory := openDirectory(t, root, "model")
	// Move the file too, so that its inode is unchanged and only the path check can reject it.
	requireNoError(t, os.Rename(root+"/model/sub/file", root+"/private/file"))
	requireNoError(t, os.Remove(root+"/model/sub"))
	requireNoError(t, os.Symlink("../private", root+"/model/sub"))
	requireNoError(t, os.Remove(root+"/model/pipe"))
	requireNoError(t, unix.Mkfifo(root+"/model/pipe", 0o600))
	for _, name := range []string{"sub/file", "pipe"} {
		_, err := directory.Open(name)
		assertErrorContains(t, err, name+": ")
	}
}

func TestUnreadableEntriesAreListedAndFailToOpen(t *testing.T) {
	root := createTree(t, map[string]string{"dangling": "-> gone", "self": "-> self", "sub/up": "-> .."})
	requireNoError(t, unix.Mkfifo(root+"/pipe", 0o600))
	directory := openDirectory(t, root)
	for name, reason := range map[string]string{
		"dangling": "broken symlink to gone", "self": "broken symlink", "sub/up": "ancestor directory", "pipe": "FIFO",
	} {
		_, err := fs.Stat(directory, name)
		requireNoError(t, err)
		_, err = directory.Open(name)
		assertErrorContains(t, err, name+": ", reason)
	}
}

func TestSingleFileSourceListsOnlySidecarFiles(t *testing.T) {
	root := createTree(t, map[string]string{
		"a.safetensors": "a", "b.safetensors": "b", "model.safetensors.index.json": "{}", "config.json": "{}",
		"tokenizer.json": "{}", "spiece.model": "", "taxes.pdf": "", "modeling_x.py": "", "tokenizer.safetensors": "", "vocabularies/x": "",
	})
	t.Chdir(root)
	names, err := fs.Glob(openDirectory(t, "a.safetensors"), "*")
	if actual := strings.Join(names, " "); actual != "a.safetensors config.json modeling_x.py spiece.model tokenizer.json" {
		t.Errorf("Glob returned %s, %v; expected the shard and its sidecar files", actual, err)
	}
}

func TestInvalidPathErrorsIncludeHint(t *testing.T) {
	t.Chdir(createTree(t, map[string]string{"m.gguf": "", "m.bin": "", "m/config.json": "", "models--a--b/snapshots/c0ffee/x": ""}))
	for path, expectedHint := range map[string]string{
		"missing":            "specify a checkpoint directory",
		"m/gone.safetensors": "specify a checkpoint directory",
		"Qwen/Qwen3-0.6B":    "use hf://Qwen/Qwen3-0.6B",
		"m.gguf":             "not GGUF",
		"m.bin":              "save_pretrained",
		"m/config.json":      "directory, such as m",
		"models--a--b/":      "models--a--b/snapshots/c0ffee",

		"https://huggingface.co/a/b/tree/v1": "use hf://a/b@v1",
	} {
		_, err := source.Open(path)
		assertErrorContains(t, err, path+": ", expectedHint)
	}
}
