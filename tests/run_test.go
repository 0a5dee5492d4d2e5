//go:build linux

package tests

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// newRunCommand prepares `qfs run`, and checks after the test that it cleaned up.
func newRunCommand(t *testing.T, user account, source string, command ...string) *exec.Cmd {
	t.Helper()
	tempDirectory := user.makeMountpoint(t)
	t.Cleanup(func() {
		if remainingEntries, _ := os.ReadDir(tempDirectory); len(remainingEntries) != 0 {
			t.Errorf("qfs run left %v", remainingEntries)
		}
	})
	run := user.newQFSCommand(tempDirectory, append([]string{"run", source, "--view", mountedView, "--"}, command...)...)
	run.Env = append(run.Env, "TMPDIR="+tempDirectory)
	return run
}

func TestRunPassesTheViewPathAndStandardStreams(t *testing.T) {
	source := writeTinyModel(t)
	expectedPath := exportShard(t, source)
	runWithAndWithoutRoot(t, func(t *testing.T, user account) {
		const script = `cmp "$1" "$2" && test "$3" = "--model=$QFS_VIEW" && cat`
		command := newRunCommand(t, user, source, "sh", "-c", script, "sh", "{}/"+mountedShard, expectedPath, "--model={}")
		command.Stdin = strings.NewReader("piped")
		run := startProcess(t, command)
		run.requireSuccess(t)
		if run.stdout.String() != "piped" {
			t.Errorf("stdout is %q", run.stdout)
		}
	})
}

func TestRunReturnsTheCommandsExitCode(t *testing.T) {
	source := writeTinyModel(t)
	for script, expected := range map[string]int{"exit 1": 1, "exit 42": 42, "kill -KILL $$": 137} {
		run := startProcess(t, newRunCommand(t, currentUser, source, "sh", "-c", script))
		if code := run.wait(t); code != expected || run.stderr.String() != "" {
			t.Errorf("%s: got %d and %q, expected %d", script, code, run.stderr, expected)
		}
	}
}

func TestRunForwardsSignalsAndServesUntilTheCommandExits(t *testing.T) {
	source := writeTinyModel(t)
	for _, name := range []string{"INT", "TERM", "QUIT", "USR1"} {
		script := `trap 'cat {}/config.json && exit 7' ` + name + `; echo ready; while :; do sleep 0.01; done`
		run := startProcess(t, newRunCommand(t, currentUser, source, "sh", "-c", script))
		run.stdout.waitForText(t, "ready")
		run.sendSignal(unix.SignalNum("SIG" + name))
		if code := run.wait(t); code != 7 {
			t.Errorf("SIG%s: exit code %d: %s", name, code, run.stderr)
		}
	}
}

func TestRunDoesNotReplaceEmptyJSONObjects(t *testing.T) {
	run := startProcess(t, newRunCommand(t, currentUser, writeTinyModel(t), "echo", `{"a": {}, "model": "{}"}`))
	run.requireSuccess(t)
	if actual := run.stdout.String(); !strings.HasPrefix(actual, `{"a": {}, "model": "/`) {
		t.Errorf("got %s", actual)
	}
}

func TestKilledRunTerminatesItsCommandAndNextRunDetachesItsMount(t *testing.T) {
	source := writeTinyModel(t)
	command := newRunCommand(t, currentUser, source, "sh", "-c", printPathAndWait)
	killedRun := startProcess(t, command)
	readViewPath(t, killedRun)
	killedRun.sendSignal(unix.SIGKILL)
	killedRun.wait(t)
	// The cleanup functions fail the test if a mount, directory or process remains.
	nextRun := startProcess(t, repeatRunCommand(command, "echo", "{}"))
	if actual, expected := readViewPath(t, nextRun), readViewPath(t, killedRun); actual != expected {
		t.Errorf("the next run's path is %s, expected %s", actual, expected)
	}
	nextRun.requireSuccess(t)
}

func TestRunCommandDoesNotInheritTheFUSEDescriptor(t *testing.T) {
	run := startProcess(t, newRunCommand(t, currentUser, writeTinyModel(t), "ls", "-l", "/proc/self/fd"))
	run.requireSuccess(t)
	if descriptors := run.stdout.String(); !strings.Contains(descriptors, "pipe:") || strings.Contains(descriptors, "/dev/fuse") {
		t.Errorf("the command's descriptors:\n%s", descriptors)
	}
}

func TestRunRejectsInvalidInputBeforeStartingTheCommand(t *testing.T) {
	source := writeTinyModel(t)
	requireCommandRejected(t, "--view", "run", source, "--", "echo", "ran")
	requireCommandRejected(t, "-- COMMAND", "run", source, "--view", "bf16", "echo", "ran")
	requireCommandRejected(t, "no-such-program", "run", source, "--view", "bf16", "--", "no-such-program")
	requireCommandRejected(t, ".safetensors", "run", getCasePath("core/missing-shard"), "--view", "bf16", "--", "echo", "ran")
}
