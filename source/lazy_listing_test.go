package source_test

import (
	"io/fs"
	"os"
	"testing"
)

func TestSubdirectoryIsListedOnFirstUse(t *testing.T) {
	root := createTree(t, map[string]string{"data/a": "a"})
	directory := openDirectory(t, root)
	assertContent(t, directory, "data/a", "a")
	requireNoError(t, os.WriteFile(root+"/data/b", nil, 0o644))
	if entries, err := fs.ReadDir(directory, "data"); len(entries) != 2 {
		t.Errorf("ReadDir returned %v, %v; expected the file that was created before the first listing", entries, err)
	}
}
