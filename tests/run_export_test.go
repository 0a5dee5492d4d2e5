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
)

const (
	hideFUSEDevice = "mount -t tmpfs none /dev && mknod -m 666 /dev/null c 1 3"
	asNobody       = "setpriv --reuid 65534 --regid 65534 --clear-groups"
)

// isolateCommand runs command in a new mount namespace, after the shell script setup, and prefixed by wrapper.
func isolateCommand(t *testing.T, command *exec.Cmd, setup, wrapper string) *exec.Cmd {
	t.Helper()
	requireRoot(t)
	isolated := exec.Command("unshare", slices.Concat([]string{"--mount", "sh", "-c", setup + " && exec " + wrapper + ` "$@"`, "sh"}, command.Args)...)
	isolated.Env = command.Env
	return isolated
}

func newRunCommandWithoutFUSE(t *testing.T, source string, command ...string) *exec.Cmd {
	t.Helper()
	return isolateCommand(t, newRunCommand(t, currentUser, source, command...), hideFUSEDevice, "")
}

func TestRunExportsWhereFUSEIsUnusable(t *testing.T) {
	requireRoot(t)
	source := writeTinyModel(t)
	expectedDirectory := filepath.Dir(exportShard(t, source))
	const replaceFusermount = `mount --bind %s "$(command -v fusermount3)"`
	for _, test := range []struct{ setup, wrapper, expectedReason string }{
		{hideFUSEDevice, "", "/dev/fuse: no such file"},
		{hideFUSEDevice + " && mknod -m 600 /dev/fuse c 10 229", asNobody, "/dev/fuse: permission denied"},
		{"true", "setpriv --bounding-set -sys_admin", "requires CAP_SYS_ADMIN"},
		{fmt.Sprintf(replaceFusermount, "/dev/null"), asNobody, "fusermount3 is not installed"},
		{"true", asNobody + " --no-new-privs", "cannot mount on"},
	} {
		t.Run(test.expectedReason, func(t *testing.T) {
			command := newRunCommand(t, nobody, source, "sh", "-c", `diff -r {} "$0" && stat -c %a "$QFS_VIEW/.." && exit 7`, expectedDirectory)
			run := startProcess(t, isolateCommand(t, command, test.setup, test.wrapper))
			if code := run.wait(t); code != 7 || run.stdout.String() != "700\n" {
				t.Errorf("exit code %d, expected 7 and mode 700:\n%s%s", code, run.stdout, run.stderr)
			}
			if stderr := run.stderr.String(); !strings.Contains(stderr, test.expectedReason) || !strings.Contains(stderr, "instead of mounting") {
				t.Errorf("stderr is %q", stderr)
			}
		})
	}
}

func TestRunChecksFreeSpaceBeforeExporting(t *testing.T) {
	command := newRunCommand(t, currentUser, writeTinyModel(t), "echo", "ran")
	run := startProcess(t, isolateCommand(t, command, hideFUSEDevice+` && mount -t tmpfs -o size=16k none "$TMPDIR"`, ""))
	code, stderr := run.wait(t), run.stderr.String()
	if code != 2 || run.stdout.String() != "" || !strings.Contains(stderr, "not enough space") || !strings.Contains(stderr, "TMPDIR") {
		t.Errorf("exit code %d:\n%s%s", code, run.stdout, stderr)
	}
}

func TestRunRemovesItsExportAfterASignal(t *testing.T) {
	t.Run("during the command", func(t *testing.T) {
		run := startProcess(t, newRunCommandWithoutFUSE(t, writeTinyModel(t), "sh", "-c", printPathAndWait))
		readViewPath(t, run)
		stopRun(t, run)
	})
	t.Run("during the export", func(t *testing.T) {
		serveHub(t, readAheadModel, hubtest.Options{BytesPerSecond: 4 << 20})
		run := startProcess(t, newRunCommandWithoutFUSE(t, hubtest.Spec, "echo", "ran"))
		run.stderr.waitForText(t, "instead of mounting")
		stopRun(t, run)
		if run.stdout.String() != "" {
			t.Error("the command was started")
		}
	})
}

func TestLaterRunRemovesAnExportOnlyOnceItIsUnused(t *testing.T) {
	source := writeTinyModel(t)
	// Each command survives qfs until its stdin is closed, and keeps one of its two references to the export.
	for name, survivor := range map[string]string{
		"inherited lock": "exec env -i sh -c 'echo {}; exec cat'",
		"QFS_VIEW":       "exec 100>&-; echo {}; exec cat",
	} {
		t.Run(name, func(t *testing.T) {
			command := newRunCommandWithoutFUSE(t, source, "bash", "-c", "trap '' TERM; "+survivor)
			stdinReader, stdinWriter, err := os.Pipe()
			requireNoError(t, err)
			defer stdinReader.Close()
			defer stdinWriter.Close()
			command.Stdin = stdinReader
			killedRun := startProcess(t, command)
			path := readViewPath(t, killedRun)
			secondPath := filepath.Join(filepath.Dir(path)+"-2", filepath.Base(path))
			requireNextPath := func(expected string) {
				t.Helper()
				run := startProcess(t, repeatRunCommand(command, "echo", "{}"))
				run.requireSuccess(t)
				if actual := readViewPath(t, run); actual != expected {
					t.Fatalf("the path is %s, expected %s", actual, expected)
				}
			}
			requireNextPath(secondPath)
			killedRun.sendSignal(unix.SIGKILL)
			waitUntil(t, "qfs has exited", func() bool { return unix.Kill(command.Process.Pid, 0) != nil })
			requireNextPath(secondPath)
			_, err = os.Stat(filepath.Join(path, mountedShard))
			requireNoError(t, err)

			requireNoError(t, stdinWriter.Close())
			killedRun.wait(t) // It waits for the survivor, which shares its stdout.
			requireNextPath(path)
		})
	}
}

func TestRunSharesItsViewOnlyWithAllowOther(t *testing.T) {
	source := writeTinyModel(t)
	for _, setup := range []string{"true", hideFUSEDevice} {
		for flag, expectedCode := range map[string]int{"--allow-other=true": 0, "--allow-other=false": 1} {
			command := newRunCommand(t, currentUser, source, append(strings.Fields(asNobody), "cksum", "{}/"+mountedShard)...)
			command.Args = slices.Insert(command.Args, 2, flag)
			run := startProcess(t, isolateCommand(t, command, setup, ""))
			if code := run.wait(t); code != expectedCode {
				t.Errorf("%s after %q: exit code %d, expected %d: %s", flag, setup, code, expectedCode, run.stderr)
			}
		}
	}
}

func TestRunPassesTheFileOfAGGUFView(t *testing.T) {
	source := getGGUFCasePath("llama")
	for _, setup := range []string{"true", hideFUSEDevice} {
		command := newRunCommand(t, currentUser, source, "sh", "-c", `test {} = "$QFS_VIEW" && head -c 4 {}`)
		command.Args[slices.Index(command.Args, mountedView)] = "gguf-q8_0"
		run := startProcess(t, isolateCommand(t, command, setup, ""))
		run.requireSuccess(t)
		if actual := run.stdout.String(); actual != "GGUF" {
			t.Errorf("after %q: the file starts with %q", setup, actual)
		}
	}
}
