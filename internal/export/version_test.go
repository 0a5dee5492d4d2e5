package export

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const releasedDirectory = "../../tests/testdata/released/v1/"

func TestOtherEncoderVersionIsNamedAndUnmodified(t *testing.T) {
	const firstShard = "model-00001-of-00003.safetensors"
	for directoryName, action := range map[string]string{"exports/fp8-block128": "remains usable", "unfinished": "use the qfs that started it"} {
		for changeName, changeView := range map[string]func(files map[string][]byte){
			"other bytes":   func(files map[string][]byte) { files[firstShard][1000]++ },
			"excluded file": func(files map[string][]byte) { delete(files, firstShard) },
		} {
			t.Run(directoryName+" "+changeName, func(t *testing.T) {
				view, directory := &memoryView{files: readAllFiles(t, releasedDirectory+"exports/fp8-block128")}, t.TempDir()
				view.files["qfs.json"] = []byte(`{"encoder": 2}`)
				changeView(view.files)
				requireNoError(t, os.CopyFS(directory, os.DirFS(releasedDirectory+directoryName)))
				before := readAllFiles(t, directory)
				_, err := Run(t.Context(), view, directory, Options{})
				for _, expected := range []string{"written by qfs with encoder version 1", "encoder version 2", action, "delete the directory"} {
					if err == nil || !strings.Contains(err.Error(), expected) {
						t.Errorf("got error %v, expected one containing %q", err, expected)
					}
				}
				if !maps.EqualFunc(before, readAllFiles(t, directory), bytes.Equal) {
					t.Error("the directory was modified")
				}
			})
		}
	}
}

func TestUnfinishedExportRecordsItsEncoderVersion(t *testing.T) {
	view, directory := newView(100, 100), t.TempDir()
	view.files["qfs.json"] = []byte(`{"encoder": 7}`)
	mustRun(t, view, directory, Options{Part: Part{0, 2}})
	view.files["qfs.json"], view.files[formatShardName(0)] = []byte(`{"encoder": 8}`), generateRandomBytes(9, 100)
	if _, err := Run(t.Context(), view, directory, Options{}); err == nil || !strings.Contains(err.Error(), "written by qfs with encoder version 7") {
		t.Errorf("got error %v, expected one that names version 7", err)
	}
}

func TestResumeChecksTheSizeOfJournaledShards(t *testing.T) {
	view, directory := newView(100, 100), t.TempDir()
	mustRun(t, view, directory, Options{Part: Part{0, 2}})
	view.files[formatShardName(0)] = generateRandomBytes(0, 101)
	if _, err := Run(t.Context(), view, directory, Options{}); err == nil || !strings.Contains(err.Error(), "100 bytes, where the view has 101") {
		t.Errorf("got error %v, expected a size mismatch", err)
	}
}

func TestPartChecksTheSizeOfOtherPartsShards(t *testing.T) {
	view, directory := newView(100, 100), t.TempDir()
	mustRun(t, view, directory, Options{})
	requireNoError(t, os.Truncate(filepath.Join(directory, formatShardName(1)), 50))
	if _, err := Run(t.Context(), view, directory, Options{Part: Part{0, 2}}); err == nil || !strings.Contains(err.Error(), "50 bytes") {
		t.Errorf("got error %v, expected a size mismatch", err)
	}
}
