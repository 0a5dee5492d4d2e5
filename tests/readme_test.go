package tests

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"qfs/internal/hub/hubtest"
	"qfs/internal/synth"
)

// engineStub reads every byte of the path in its last argument. The interop tests run the real engines.
const engineStub = "#!/bin/sh\nfor path; do :; done\ntest \"$(find \"$path\" -type f -exec cat {} + | wc -c)\" -gt 1000000\n"

// modelWithTokenizer has the tokenizer of a GGUF case, so that it has GGUF views.
type modelWithTokenizer struct{ synth.Checkpoint }

func (m modelWithTokenizer) Write(directory string) error {
	donor := getGGUFCasePath("llama")
	return errors.Join(m.Checkpoint.Write(directory), exec.Command("cp", donor+"/tokenizer.json", donor+"/tokenizer_config.json", directory).Run())
}

// readREADMECommands returns the lines of the shell examples, with a repository of the mock Hub.
// The demo has its own tests, and this one cannot run `go test`.
func readREADMECommands(t *testing.T) (commands []string) {
	readme, err := os.ReadFile("../README.md")
	requireNoError(t, err)
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(readme), -1) {
		for line := range strings.Lines(regexp.MustCompile(`hf://\S+`).ReplaceAllString(block[1], hubtest.Spec)) {
			if !strings.HasPrefix(line, "go ") {
				commands = append(commands, line)
			}
		}
	}
	return commands
}

func TestREADMECommandsRun(t *testing.T) {
	model := synth.Llama(synth.Size{Layers: 4, Hidden: 256, Intermediate: 256, Vocabulary: 384})
	serveHub(t, modelWithTokenizer{model}, hubtest.Options{})
	commands := readREADMECommands(t)
	if len(commands) < 10 {
		t.Fatalf("found only these commands: %q", commands)
	}
	runWithAndWithoutRoot(t, func(t *testing.T, user account) {
		directory, toolDirectory := user.makeMountpoint(t), makePublicDirectory(t)
		requireNoError(t, errors.Join(
			modelWithTokenizer{model}.Write(filepath.Join(directory, "model")),
			synth.Adapter{Model: model, Rank: 4}.Write(filepath.Join(directory, "adapter")),
			exec.Command("chmod", "-R", "a+rX", directory).Run(),
			os.Symlink(qfsBinary, filepath.Join(toolDirectory, "qfs")),
			os.WriteFile(filepath.Join(toolDirectory, "vllm"), []byte(engineStub), 0o755),
			os.WriteFile(filepath.Join(toolDirectory, "llama-server"), []byte(engineStub), 0o755),
		))
		for _, line := range commands {
			command := user.newCommand("sh", "-c", line)
			command.Dir = directory
			command.Env = append(os.Environ(), "PATH="+toolDirectory+":"+os.Getenv("PATH"), "HOME="+directory, "HF_HOME="+directory, "XDG_CACHE_HOME=")
			expectedExitCode := 0
			if strings.Contains(line, "diff ") {
				expectedExitCode = 1
			}
			if p := startProcess(t, command); p.wait(t) != expectedExitCode {
				t.Errorf("%s%v, expected exit code %d\n%s%s", line, command.ProcessState, expectedExitCode, p.stdout, p.stderr)
			}
		}
	})
}
