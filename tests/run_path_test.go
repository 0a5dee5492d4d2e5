//go:build linux

package tests

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"qfs/internal/hub/hubtest"
	"qfs/internal/synth"
)

const printPathAndWait = "echo {}; exec sleep 600"

// repeatRunCommand returns the `qfs run` of original, in the same environment, with another command.
func repeatRunCommand(original *exec.Cmd, command ...string) *exec.Cmd {
	args := slices.Concat(original.Args[1:slices.Index(original.Args, "--")+1], command)
	repeated := exec.Command(original.Path, args...)
	repeated.Env, repeated.SysProcAttr = original.Env, original.SysProcAttr
	return repeated
}

// readViewPath waits for the first line of the command's output.
func readViewPath(t *testing.T, run *process) string {
	t.Helper()
	waitUntil(t, "the command prints a line", func() bool { return run.hasExited() || strings.Contains(run.stdout.String(), "\n") })
	path, _, found := strings.Cut(run.stdout.String(), "\n")
	if !found {
		t.Fatalf("the command printed no path: %s", run.stderr)
	}
	return path
}

// getRunRoot returns the directory in which command creates its view, when run by the current user.
func getRunRoot(command *exec.Cmd) string {
	tempDirectory := strings.TrimPrefix(command.Env[len(command.Env)-1], "TMPDIR=")
	return filepath.Join(tempDirectory, fmt.Sprint("qfs-run-", os.Geteuid()))
}

func stopRun(t *testing.T, run *process) {
	t.Helper()
	run.sendSignal(unix.SIGTERM)
	if code := run.wait(t); code != 128+int(unix.SIGTERM) {
		t.Errorf("exit code %d: %s", code, run.stderr)
	}
}

func TestRunPathNamesTheModelAndView(t *testing.T) {
	local, _ := serveHub(t, synth.Llama(synth.Tiny), hubtest.Options{})
	snapshot := filepath.Join(t.TempDir(), "models--org--Cached-1B", "snapshots", "0123abcd")
	requireNoError(t, os.CopyFS(snapshot, os.DirFS(local)))
	for source, modelName := range map[string]string{local: filepath.Base(local), snapshot: "Cached-1B", hubtest.Spec: "model"} {
		command := newRunCommand(t, currentUser, source, "sh", "-c", "echo {} && test -s {}/config.json && ls {}/..")
		run := startProcess(t, command)
		run.requireSuccess(t)
		path, name := readViewPath(t, run), modelName+"-"+mountedView
		if matches, _ := filepath.Match(filepath.Join(getRunRoot(command), "*", name), path); !matches || run.stdout.String() != path+"\n"+name+"\n" {
			t.Errorf("%s: expected the name %s in the path and in the listing, got:\n%s", source, name, run.stdout)
		}
	}
}

func TestConcurrentRunsHaveDistinctPaths(t *testing.T) {
	command := newRunCommand(t, currentUser, writeTinyModel(t), "true")
	var runs []*process
	for range 4 {
		runs = append(runs, startProcess(t, repeatRunCommand(command, "sh", "-c", printPathAndWait)))
	}
	var paths []string
	for _, run := range runs {
		paths = append(paths, readViewPath(t, run))
	}
	for i, run := range runs {
		requireNoError(t, exec.Command("cat", filepath.Join(paths[i], mountedShard)).Run())
		stopRun(t, run)
	}
	if distinctPaths := slices.Compact(slices.Sorted(slices.Values(paths))); len(distinctPaths) != len(runs) {
		t.Errorf("the paths are %v", paths)
	}
}

func TestRunDoesNotUseADirectoryThatOthersControl(t *testing.T) {
	source := writeTinyModel(t)
	for name, createEntry := range map[string]func(t *testing.T, path string){
		"symlink": func(t *testing.T, path string) { requireNoError(t, os.Symlink(t.TempDir(), path)) },
		"file":    func(t *testing.T, path string) { requireNoError(t, os.WriteFile(path, nil, 0o600)) },
		"world-writable": func(t *testing.T, path string) {
			requireNoError(t, os.Mkdir(path, 0o700))
			requireNoError(t, os.Chmod(path, 0o777))
		},
		"other owner": func(t *testing.T, path string) {
			requireRoot(t)
			requireNoError(t, os.Mkdir(path, 0o700))
			requireNoError(t, os.Chown(path, nobodyID, nobodyID))
		},
	} {
		t.Run(name, func(t *testing.T) {
			command := newRunCommand(t, currentUser, source, "echo", "{}")
			root := getRunRoot(command)
			createEntry(t, root)
			run := startProcess(t, command)
			run.requireSuccess(t)
			if actual := readViewPath(t, run); !strings.HasPrefix(actual, root+"-2/") {
				t.Errorf("the path is %s, expected one in %s-2", actual, root)
			}
			requireNoError(t, os.Remove(root))
		})
	}
}
