package tests

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"qfs/internal/synth"
	"qfs/tensorcodec"
)

// exportJob is a source model, a view name and an output directory.
type exportJob struct {
	*testing.T
	source, outputDirectory, view string
}

const firstShardName = "model-00001-of-00003.safetensors"

func newExportJob(t *testing.T, model synth.Checkpoint) exportJob {
	t.Helper()
	root := t.TempDir()
	job := exportJob{t, filepath.Join(root, "source"), filepath.Join(root, "out"), "fp8-block128"}
	job.requireNoError(model.Write(job.source))
	return job
}

func newTinyExportJob(t *testing.T) exportJob {
	return newExportJob(t, synth.Llama(synth.Tiny).WithShardCount(3))
}

func (j exportJob) requireNoError(errs ...error) {
	j.Helper()
	if err := errors.Join(errs...); err != nil {
		j.Fatal(err)
	}
}

func (j exportJob) buildArgs(extraArgs ...string) []string {
	return append([]string{"export", j.source, j.outputDirectory, "--view", j.view}, extraArgs...)
}

// runAndExpect runs the export and requires exitCode and expectedText in its output.
func (j exportJob) runAndExpect(exitCode int, expectedText string, extraArgs ...string) {
	j.Helper()
	result := runQFS(j.T, j.buildArgs(extraArgs...)...)
	output := result.stdout
	if exitCode == 2 {
		output = result.stderr
	}
	if result.exitCode != exitCode || !strings.Contains(output, expectedText) {
		j.Fatalf("exit %d, expected %d and %q:\n%s%s", result.exitCode, exitCode, expectedText, result.stdout, result.stderr)
	}
}

// snapshotTree maps every path under directory to the result of describeFile.
func (j exportJob) snapshotTree(directory string, describeFile func(path string, info fs.FileInfo) string) map[string]string {
	j.Helper()
	descriptions := map[string]string{}
	j.requireNoError(filepath.Walk(directory, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			descriptions[strings.TrimPrefix(path, directory)] = describeFile(path, info)
		}
		return err
	}))
	return descriptions
}

func (j exportJob) computeDigests(directory string) map[string]string {
	j.Helper()
	return j.snapshotTree(directory, func(path string, info fs.FileInfo) string {
		if info.IsDir() {
			return "directory"
		}
		data, err := os.ReadFile(path)
		j.requireNoError(err)
		return fmt.Sprintf("%x", sha256.Sum256(data))
	})
}

// computeReferenceDigests returns the digests of an uninterrupted export.
func (j exportJob) computeReferenceDigests() map[string]string {
	j.Helper()
	j.outputDirectory = filepath.Join(j.TempDir(), "reference")
	j.runAndExpect(0, "is complete")
	return j.computeDigests(j.outputDirectory)
}

func (j exportJob) requireDigests(directory string, expected map[string]string) {
	j.Helper()
	if diff := cmp.Diff(expected, j.computeDigests(directory)); diff != "" {
		j.Fatalf("%s (-expected +actual):\n%s", directory, diff)
	}
}

// requireUnmodified fails if action writes, replaces, adds or removes anything
// under directory.
func (j exportJob) requireUnmodified(directory string, action func()) {
	j.Helper()
	formatIdentity := func(_ string, info fs.FileInfo) string {
		return fmt.Sprint(info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime())
	}
	before := j.snapshotTree(directory, formatIdentity)
	action()
	if diff := cmp.Diff(before, j.snapshotTree(directory, formatIdentity)); diff != "" {
		j.Fatalf("%s changed:\n%s", directory, diff)
	}
}

func (j exportJob) outputExists(name string) bool {
	_, err := os.Lstat(filepath.Join(j.outputDirectory, name))
	return err == nil
}

// overwriteTensor writes data to the middle of the shard's last projection tensor
// and restores the file's mtime. It returns the tensor's name.
func (j exportJob) overwriteTensor(shard string, data ...byte) string {
	j.Helper()
	file, err := os.OpenFile(shard, os.O_RDWR, 0)
	j.requireNoError(err)
	info, err := file.Stat()
	j.requireNoError(err)
	header, err := tensorcodec.ReadHeader(file, info.Size())
	j.requireNoError(err)
	var last tensorcodec.Tensor
	for _, tensor := range header.Tensors {
		if strings.HasSuffix(tensor.Name, "_proj.weight") {
			last = tensor
		}
	}
	_, err = file.WriteAt(data, last.Offset+last.Size/2)
	j.requireNoError(err, file.Close(), os.Chtimes(shard, info.ModTime(), info.ModTime()))
	return last.Name
}

func TestExportPrintsOneLineAndNoProgressBar(t *testing.T) {
	result := mustRunQFS(t, newTinyExportJob(t).buildArgs()...)
	if strings.Count(result.stdout, "\n") != 1 || strings.ContainsAny(result.stdout+result.stderr, "\x1b\r") {
		t.Errorf("stdout %q, stderr %q", result.stdout, result.stderr)
	}
}

func TestExportToCompleteDirectoryWritesNothing(t *testing.T) {
	job := newTinyExportJob(t)
	job.runAndExpect(0, "is complete")
	job.requireNoError(os.Link(filepath.Join(job.source, firstShardName), filepath.Join(t.TempDir(), "link")))
	job.requireUnmodified(job.outputDirectory, func() {
		job.runAndExpect(0, "wrote nothing")
		job.runAndExpect(0, "wrote nothing", "--part", "1/2")
		job.runAndExpect(0, "equals fp8-block128", "--check")
	})
}

func TestExportCheckReportsFileAndTensor(t *testing.T) {
	job := newTinyExportJob(t)
	job.runAndExpect(2, job.outputDirectory, "--check")
	job.runAndExpect(0, "is complete")
	tensor := job.overwriteTensor(filepath.Join(job.outputDirectory, firstShardName), 1, 2, 3, 4)
	job.requireUnmodified(job.outputDirectory, func() {
		job.runAndExpect(1, firstShardName+": "+tensor+": bytes differ", "--check")
		job.runAndExpect(2, tensor)
	})
}

func TestExportCheckSummarizesManyDifferences(t *testing.T) {
	source, outputDirectory := getCasePath("core/dense-bf16"), t.TempDir()
	mustRunQFS(t, "export", source, outputDirectory, "--view", "int8")
	args := []string{"export", source, outputDirectory, "--view", "mxfp4", "--check"}
	summary, listing := runQFS(t, args...), runQFS(t, append(args, "--verbose")...)
	omittedCount := strings.Count(listing.stdout, "\n") - strings.Count(summary.stdout, "\n") + 1
	if expected := fmt.Sprintf("\n%d more tensors: different", omittedCount); summary.exitCode != 1 || omittedCount < 10 ||
		!strings.Contains(summary.stdout, expected) || !strings.Contains(summary.stdout, "config.json: ") {
		t.Errorf("exit code %d, expected 1, config.json and %q:\n%s", summary.exitCode, expected, summary.stdout)
	}
}

func TestExportRejectsUnexpectedFiles(t *testing.T) {
	job := newTinyExportJob(t)
	job.requireNoError(os.Mkdir(job.outputDirectory, 0o750), os.WriteFile(filepath.Join(job.outputDirectory, "notes.txt"), nil, 0o600))
	job.requireUnmodified(job.outputDirectory, func() { job.runAndExpect(2, "notes.txt") })

	// The export must not follow a symlink that has the name of an output file.
	symlinkTarget := filepath.Join(job.source, firstShardName)
	job.requireNoError(os.Remove(filepath.Join(job.outputDirectory, "notes.txt")), os.Symlink(symlinkTarget, filepath.Join(job.outputDirectory, firstShardName)))
	job.requireUnmodified(filepath.Dir(job.outputDirectory), func() { job.runAndExpect(2, firstShardName) })
}

// convertToHubSnapshot moves the source files into blobs/ and symlinks them, as in
// the Hugging Face cache.
func (j *exportJob) convertToHubSnapshot() (blobs string) {
	j.Helper()
	repository := filepath.Join(filepath.Dir(j.source), "models--org--model")
	blobs, snapshot := filepath.Join(repository, "blobs"), filepath.Join(repository, "snapshots", "0123")
	j.requireNoError(os.MkdirAll(snapshot, 0o750), os.Rename(j.source, blobs))
	entries, err := os.ReadDir(blobs)
	j.requireNoError(err)
	for _, entry := range entries {
		j.requireNoError(os.Symlink("../../blobs/"+entry.Name(), filepath.Join(snapshot, entry.Name())))
	}
	j.source = snapshot
	return blobs
}

func TestExportRejectsOverlap(t *testing.T) {
	job := newTinyExportJob(t)
	root, blobs := filepath.Dir(job.source), job.convertToHubSnapshot()
	job.requireNoError(os.Symlink(job.source, filepath.Join(root, "link")))
	job.requireUnmodified(root, func() {
		for _, job.outputDirectory = range []string{job.source, job.source + "/new/deep", root, root + "/link/new", blobs} {
			job.runAndExpect(2, "overlaps the source")
		}
	})
}

func TestSingleFileExportAllowsSiblingDirectory(t *testing.T) {
	job := newExportJob(t, synth.Llama(synth.Tiny))
	job.outputDirectory, job.source = job.source, filepath.Join(job.source, "model.safetensors")
	job.runAndExpect(2, "overlaps the source")
	job.outputDirectory = filepath.Join(job.outputDirectory, "fp8")
	job.runAndExpect(0, "is complete")
	job.runAndExpect(0, "wrote nothing")
}

func TestExportHardlinksSymlinkTarget(t *testing.T) {
	job := newTinyExportJob(t)
	job.view = "bf16"
	blobs, expected := job.convertToHubSnapshot(), job.computeReferenceDigests()
	job.requireUnmodified(blobs, func() {
		job.runAndExpect(0, "linked 2 files", "--hardlink", "--part", "1/2")
		job.runAndExpect(0, "is complete", "--hardlink")
		job.runAndExpect(0, "wrote nothing", "--hardlink")
	})
	job.requireDigests(job.outputDirectory, expected)
	for name, linked := range map[string]bool{firstShardName: true, "config.json": false} {
		exported, exportedErr := os.Lstat(filepath.Join(job.outputDirectory, name))
		blob, blobErr := os.Lstat(filepath.Join(blobs, name))
		if job.requireNoError(exportedErr, blobErr); os.SameFile(exported, blob) != linked {
			t.Errorf("%s: linked is %v", name, !linked)
		}
	}
}

func TestExportResumesAfterNaN(t *testing.T) {
	job := newTinyExportJob(t)
	nan := math.Float32bits(float32(math.NaN()))
	tensor := job.overwriteTensor(filepath.Join(job.source, "model-00003-of-00003.safetensors"), byte(nan>>16), byte(nan>>24))
	job.runAndExpect(2, tensor)
	if job.outputExists("config.json") || job.outputExists("model.safetensors.index.json") {
		t.Fatal("a failed export looks complete")
	}
	keep := []string{"--keep", strings.TrimSuffix(tensor, ".weight")}
	job.runAndExpect(0, "is complete", keep...)
	job.runAndExpect(0, "equals", append(keep, "--check")...)
}

func TestExportPermissionsDoNotExceedSource(t *testing.T) {
	source, out := t.TempDir(), filepath.Join(t.TempDir(), "out")
	requireNoError(t, os.CopyFS(source, os.DirFS(getCasePath("core/dense-bf16"))))
	requireNoError(t, os.Chmod(source, 0o750))
	requireNoError(t, os.Chmod(filepath.Join(source, "model.safetensors"), 0o600))
	mustRunQFS(t, "export", source, out, "--view", "int8")
	for name, forbiddenBits := range map[string]os.FileMode{".": 0o007, "model.safetensors": 0o077} {
		if info, err := os.Stat(filepath.Join(out, name)); err != nil || info.Mode()&forbiddenBits != 0 {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
}

func TestCheckingEveryPartCoversTheConfig(t *testing.T) {
	source, out := getCasePath("core/moe-fp8"), t.TempDir()
	mustRunQFS(t, "export", source, out, "--view", "bf16")
	requireNoError(t, os.Remove(filepath.Join(out, "config.json")))
	if r := runQFS(t, "export", source, out, "--view", "bf16", "--check", "--part", "0/2"); r.exitCode != 1 || r.stdout != "config.json: missing\n" {
		t.Errorf("exit code %d with output %q, expected 1 and a missing config.json", r.exitCode, r.stdout)
	}
}
