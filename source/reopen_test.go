package source_test

import (
	"errors"
	"io/fs"
	"os"
	"testing"

	"qfs/source"
)

func TestChangeBetweenOpensReturnsErrChanged(t *testing.T) {
	for _, isRecreated := range []bool{false, true} {
		path := createTree(t, map[string]string{"model/file": "old"}) + "/model"
		directory := openDirectory(t, path)
		_, err := fs.ReadFile(directory, "file")
		requireNoError(t, err)
		info, err := os.Stat(path + "/file")
		requireNoError(t, err)
		if isRecreated {
			requireNoError(t, os.Remove(path+"/file"))
		}
		requireNoError(t, os.WriteFile(path+"/file", []byte("new"), 0o644))
		requireNoError(t, os.Chtimes(path+"/file", info.ModTime(), info.ModTime()))
		if content, err := fs.ReadFile(directory, "file"); !errors.Is(err, source.ErrChanged) {
			t.Errorf("isRecreated=%v: read %q with error %v, expected ErrChanged", isRecreated, content, err)
		}
	}
}
