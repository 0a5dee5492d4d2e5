package tests

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

var sideFileCount = flag.Int("side-files", 1500, "the number of side files in TestSideFilesHoldNoDescriptors")

const trainingOutputSource = "testdata/cases/reports/training-output/source"

func TestExportReportsExcludedFilesAndAddsIncludedOnes(t *testing.T) {
	outputDirectory := t.TempDir()
	result := runQFS(t, "export", trainingOutputSource, outputDirectory, "--view", "int8", "--exclude", "LICENSE")
	if expected := "excluded: .run_settings, LICENSE, checkpoint-2/, train.jsonl, training_args.bin, wandb/ ("; !strings.Contains(result.stderr, expected) {
		t.Errorf("stderr is %q, expected it to contain %q", result.stderr, expected)
	}
	provenance := readJSON(t, outputDirectory, "qfs.json")
	if strings.Contains(provenance.Raw, "LICENSE") {
		t.Errorf("qfs.json names an excluded file: %s", provenance)
	}
	recipePath := filepath.Join(t.TempDir(), "recipe.yaml")
	requireNoError(t, os.WriteFile(recipePath, []byte(provenance.Get("recipe").Raw), 0o644))
	mustRunQFS(t, "export", trainingOutputSource, outputDirectory, "--view", recipePath, "--include", "*.jsonl")
	readFile(t, outputDirectory, "train.jsonl")
}

func TestLikeViewRecordsTheDigestOfItsReference(t *testing.T) {
	outputDirectory := t.TempDir()
	mustRunQFS(t, "export", releasedSource, outputDirectory, "--like", releasedDirectory+"/exports/fp8-block128")
	provenance := readJSON(t, outputDirectory, "qfs.json")
	if like := provenance.Get("recipe.like").Str; !strings.HasPrefix(like, "sha256:") || like != provenance.Get("reference").Str {
		t.Errorf("qfs.json is %s, expected recipe.like to equal reference", provenance)
	}
}

func TestSideFilesHoldNoDescriptors(t *testing.T) {
	source, outputDirectory := t.TempDir(), t.TempDir()
	requireNoError(t, os.CopyFS(source, os.DirFS(trainingOutputSource)))
	for i := range *sideFileCount {
		requireNoError(t, os.WriteFile(fmt.Sprintf("%s/vocab-%d.txt", source, i), fmt.Append(nil, i), 0o644))
	}
	runWithLimit := func(args ...string) {
		t.Helper()
		command := exec.Command("sh", append([]string{"-c", `ulimit -n 1024 && exec "$@"`, "sh", qfsBinary}, args...)...)
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("qfs %s: %v: %.1000s", args[0], err, output)
		}
	}
	runWithLimit("plan", source)
	runWithLimit("export", source, outputDirectory, "--view", "bf16")
	readFile(t, outputDirectory, fmt.Sprintf("vocab-%d.txt", *sideFileCount-1))
	requireFUSE(t)
	runWithLimit("run", source, "--view", "bf16", "--", "diff", "-r", "{}", outputDirectory)
}
