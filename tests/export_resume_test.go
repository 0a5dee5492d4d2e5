package tests

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"qfs/internal/synth"
)

var exportKillCount = flag.Int("export-kills", 6, "number of exports to kill at random times")

const largeExportShardCount = 8

// newLargeExportJob returns an export that runs long enough to be interrupted in every stage.
func newLargeExportJob(t *testing.T) exportJob {
	return newExportJob(t, synth.Llama(synth.Size{Layers: 4, Hidden: 512, Intermediate: 2048, Vocabulary: 4096}).WithShardCount(largeExportShardCount))
}

// startExport starts the export in the background. The process is killed when the test ends.
func (j exportJob) startExport(extraArgs ...string) (*exec.Cmd, *bytes.Buffer) {
	j.Helper()
	var output bytes.Buffer
	cmd := exec.CommandContext(j.Context(), qfsBinary, j.buildArgs(extraArgs...)...)
	cmd.Stdout, cmd.Stderr = &output, &output
	j.requireNoError(cmd.Start())
	return cmd, &output
}

// requireConsistentOutput fails if an interrupted export contains an incorrect file, or
// contains config.json while another file is missing. It reports whether
// config.json exists.
func (j exportJob) requireConsistentOutput(expected map[string]string) bool {
	j.Helper()
	if !j.outputExists("") {
		return false
	}
	actual, complete := j.computeDigests(j.outputDirectory), j.outputExists("config.json")
	for name, digest := range expected {
		if actualDigest, ok := actual[name]; (ok || complete) && actualDigest != digest {
			j.Fatalf("%s is incorrect or missing (config.json exists: %v)", name, complete)
		}
	}
	return complete
}

func (j exportJob) countShards() int {
	shards, _ := filepath.Glob(filepath.Join(j.outputDirectory, "*.safetensors"))
	return len(shards)
}

// waitForRandomStage waits for a random delay or a random number of published
// shards. A delay alone would rarely end in the short interval in which files are
// renamed.
func (j exportJob) waitForRandomStage(random *rand.Rand, duration time.Duration) {
	if random.IntN(3) == 0 {
		time.Sleep(time.Duration(random.Int64N(int64(duration))))
		return
	}
	shards := 1 + random.IntN(largeExportShardCount)
	for deadline := time.Now().Add(time.Minute); j.countShards() < shards && time.Now().Before(deadline); {
		time.Sleep(100 * time.Microsecond)
	}
}

func TestKilledExportsResume(t *testing.T) {
	job := newLargeExportJob(t)
	expected := job.computeReferenceDigests()
	start := time.Now()
	job.runAndExpect(0, "is complete")
	duration := time.Since(start)

	random, stages := rand.New(rand.NewPCG(5, 5)), map[string]int{}
	for killCount := 0; killCount < *exportKillCount; {
		job.requireNoError(os.RemoveAll(job.outputDirectory))
		cmd, output := job.startExport()
		job.waitForRandomStage(random, duration)
		_ = cmd.Process.Kill()
		if cmd.Wait() == nil {
			continue // The export finished before the kill; retry.
		} else if cmd.ProcessState.Exited() {
			t.Fatalf("the export failed before the kill: %s", output)
		}
		killCount++
		stages[fmt.Sprintf("%d shards, complete %v", job.countShards(), job.requireConsistentOutput(expected))]++
		job.runAndExpect(0, "is complete")
		job.requireDigests(job.outputDirectory, expected)
	}
	t.Logf("killed with: %v", stages)
}

func TestSignalStopsExportAndRemovesTemporaryFiles(t *testing.T) {
	// The sparse source is too large to export before the signal arrives.
	model := synth.Llama(synth.Size{Layers: 4, Hidden: 4096, Intermediate: 8192, Vocabulary: 64})
	model.Sparse = true
	job := newExportJob(t, model)
	for _, signal := range []os.Signal{syscall.SIGINT, syscall.SIGTERM} {
		cmd, output := job.startExport()
		for deadline := time.Now().Add(time.Minute); !job.outputExists(".qfs-export") && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
		job.requireNoError(cmd.Process.Signal(signal))
		if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 2 || !strings.Contains(output.String(), "interrupted") || job.outputExists("") {
			t.Fatalf("%v: %v, output directory exists: %v\n%s", signal, cmd.ProcessState, job.outputExists(""), output)
		}
	}
}

func TestExportResumesAfterFailedWrite(t *testing.T) {
	job := newTinyExportJob(t)
	limitedCommand := exec.CommandContext(t.Context(), "sh", append([]string{"-c", `ulimit -f 64 && exec "$0" "$@"`, qfsBinary}, job.buildArgs()...)...)
	output, _ := limitedCommand.CombinedOutput()
	if limitedCommand.ProcessState.ExitCode() != 2 || !bytes.Contains(output, []byte(".safetensors: file too large")) || job.outputExists("config.json") {
		t.Fatalf("%v: %s", limitedCommand.ProcessState, output)
	}
	job.runAndExpect(0, "is complete")
	job.requireDigests(job.outputDirectory, job.computeReferenceDigests())
}

func TestExportDetectsChangedWeights(t *testing.T) {
	for _, firstPart := range []string{"0/1", "0/2"} {
		// The shards are large enough for a change to fall between the samples in their versions.
		job := newLargeExportJob(t)
		job.runAndExpect(0, job.outputDirectory, "--part", firstPart)
		written, _ := filepath.Glob(filepath.Join(job.outputDirectory, "model-0000[2-7]*"))
		tensor := job.overwriteTensor(filepath.Join(job.source, filepath.Base(written[0])), 0x80, 0x3f)
		job.requireUnmodified(job.outputDirectory, func() { job.runAndExpect(2, tensor) })
		if firstPart == "0/2" {
			if job.runAndExpect(2, tensor, "--part", "1/2"); job.outputExists("config.json") {
				t.Error("old and new weights were mixed")
			}
		}
	}
}

func TestExportDetectsChangedRecipe(t *testing.T) {
	for _, firstPart := range []string{"0/1", "0/2"} {
		job := newTinyExportJob(t)
		job.runAndExpect(0, job.outputDirectory, "--part", firstPart)
		job.requireUnmodified(job.outputDirectory, func() {
			job.runAndExpect(2, "another source or recipe", "--scale", "pow2")
			job.runAndExpect(2, "another source or recipe", "--scale", "pow2", "--part", "1/2")
		})
	}
}

func TestExportConcurrentAndDuplicateParts(t *testing.T) {
	job := newLargeExportJob(t)
	expected := job.computeReferenceDigests()
	job.runAndExpect(2, "0 to N-1", "--part", "3/3")
	running := map[*exec.Cmd]*bytes.Buffer{}
	for index := range 6 {
		cmd, output := job.startExport("--part", fmt.Sprintf("%d/3", index%3))
		running[cmd] = output
	}
	for cmd, output := range running {
		if err := cmd.Wait(); err != nil {
			t.Errorf("%v: %v\n%s", cmd.Args, err, output)
		}
	}
	job.requireDigests(job.outputDirectory, expected)
}

func TestLastPartCompletesTheExport(t *testing.T) {
	job := newTinyExportJob(t)
	expected := job.computeReferenceDigests()
	job.runAndExpect(0, "2 shards remaining", "--part", "2/3")
	job.runAndExpect(0, "1 shard remaining", "--part", "0/3")
	job.runAndExpect(0, "wrote nothing", "--part", "2/3")
	job.runAndExpect(1, "config.json: missing", "--check")
	job.runAndExpect(0, "is complete", "--part", "1/3")
	job.requireDigests(job.outputDirectory, expected)
}
