package export

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"qfs/internal/logging"
	"qfs/source"
)

// runAndCollectActions runs an export and returns the logged actions by file name.
func runAndCollectActions(t *testing.T, view View, directory string, options Options) (map[string]string, Result) {
	t.Helper()
	var output bytes.Buffer
	logger := slog.New(slog.NewJSONHandler(&output, &slog.HandlerOptions{Level: slog.LevelDebug}))
	result, err := Run(logging.NewContext(t.Context(), logger), view, directory, options)
	requireNoError(t, err)
	actions := map[string]string{}
	for line := range bytes.Lines(output.Bytes()) {
		var record struct{ File, Action string }
		requireNoError(t, json.Unmarshal(line, &record))
		actions[record.File] += record.Action // Concatenation exposes duplicate records.
	}
	return actions, result
}

func TestDebugLogReportsWrittenAndResumedFiles(t *testing.T) {
	view, directory := createInterruptedExport(t)
	expected := map[string]string{}
	for name := range view.files {
		expected[name] = "written"
	}
	expected[formatShardName(0)] = "resumed"
	actual, _ := runAndCollectActions(t, view, directory, Options{})
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("logged actions (-expected +actual):\n%s", diff)
	}
}

// identityView is a view in which every file is an alias of the source file.
type identityView struct{ fs.FS }

func (identityView) Fingerprint() (string, error) { return "identity", nil }

func (v identityView) Open(name string) (fs.File, error) {
	opened, err := v.FS.Open(name)
	if file, ok := opened.(source.File); ok {
		return aliasFile{file}, nil
	}
	return opened, err
}

type aliasFile struct{ source.File }

func (f aliasFile) Origin() source.File { return f.File }

func TestDebugLogReportsLinkedAndClonedFiles(t *testing.T) {
	sourcePath := t.TempDir()
	for _, name := range []string{formatShardName(0), "config.json"} {
		requireNoError(t, os.WriteFile(filepath.Join(sourcePath, name), []byte("{}"), 0o600))
	}
	tree, err := source.Open(sourcePath)
	requireNoError(t, err)
	defer tree.Close()
	actual, result := runAndCollectActions(t, identityView{tree}, t.TempDir(), Options{Hardlink: true})
	expected := map[string]string{formatShardName(0): "linked", "config.json": "written"}
	if result.Cloned.Files > 0 { // Clone support depends on the filesystem.
		expected["config.json"] = "cloned"
	}
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Errorf("logged actions (-expected +actual):\n%s", diff)
	}
}
