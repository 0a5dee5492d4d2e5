package tests

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// Purge policies of scratch filesystems delete files with an old mtime.
func TestExportedFilesHaveTheirWriteTime(t *testing.T) {
	job := newTinyExportJob(t)
	start, err := os.Stat(t.TempDir())
	requireNoError(t, err)
	job.runAndExpect(0, "")
	entries, err := os.ReadDir(job.outputDirectory)
	requireNoError(t, err)
	for _, entry := range entries {
		info, err := entry.Info()
		requireNoError(t, err)
		if info.ModTime().Before(start.ModTime()) {
			t.Errorf("%s has mtime %s, expected %s or later", entry.Name(), info.ModTime(), start.ModTime())
		}
	}
}

func TestHardLinkedExportKeepsTheSourcesModTime(t *testing.T) {
	job := newTinyExportJob(t)
	job.view = "bf16"
	getModTime := func(_ string, info fs.FileInfo) string { return info.ModTime().String() }
	before := job.snapshotTree(job.source, getModTime)
	job.runAndExpect(0, "linked", "--hardlink")
	if diff := cmp.Diff(before, job.snapshotTree(job.source, getModTime)); diff != "" {
		t.Errorf("source mtimes (-before +after):\n%s", diff)
	}
}

func TestExportOntoReleasedExportSucceedsOrNamesTheVersion(t *testing.T) {
	job := exportJob{t, releasedSource, t.TempDir(), "fp8-block128"}
	requireNoError(t, os.CopyFS(job.outputDirectory, os.DirFS(filepath.Join(releasedDirectory, "exports", job.view))))
	describeFile := func(_ string, info fs.FileInfo) string { return fmt.Sprint(info.Size(), info.ModTime()) }
	before := job.snapshotTree(job.outputDirectory, describeFile)
	result := runQFS(t, job.buildArgs()...)
	if result.exitCode != 0 && !strings.Contains(result.stderr, "written by qfs with encoder version 1") {
		t.Errorf("exit code %d without the version: %s", result.exitCode, result.stderr)
	}
	if diff := cmp.Diff(before, job.snapshotTree(job.outputDirectory, describeFile)); diff != "" {
		t.Errorf("output directory (-before +after):\n%s", diff)
	}
}
