//go:build linux

package tests

import (
	"bufio"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"qfs/fs"
)

// newDemoCommand returns a `qfs demo` command prefixed by wrapper. Its TMPDIR must be empty after the test.
func newDemoCommand(t *testing.T, wrapper ...string) *exec.Cmd {
	t.Helper()
	tempDirectory := t.TempDir()
	t.Cleanup(func() {
		if leakedEntries, err := os.ReadDir(tempDirectory); err != nil || len(leakedEntries) > 0 {
			t.Errorf("the demo leaked temporary files %v (ReadDir error: %v)", leakedEntries, err)
		}
	})
	args := append(wrapper, qfsBinary, "demo")
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append(os.Environ(), "TMPDIR="+tempDirectory)
	return cmd
}

func checkDemo(t *testing.T, cmd *exec.Cmd, patterns ...string) {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	for _, view := range []string{"bf16", "fp8-block128", "fp8-1d-256", "fp4-moe", "fp8-dynamic", "int8", "int4", "mxfp4", "nvfp4"} {
		patterns = append(patterns, `(?m)^`+view+` +[\d.]+ MB +\d+% +\d+ ms .*B/s$`)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).Match(output) {
			t.Errorf("pattern %s does not match the output:\n%s", pattern, output)
		}
	}
}

func TestDemoMountsAndReadsEveryView(t *testing.T) {
	requireFUSE(t)
	checkDemo(t, newDemoCommand(t), "Mounted it at")
}

func TestDemoFallsBackToExportWithoutFUSE(t *testing.T) {
	var wrapper []string
	if fs.CheckAvailable() == nil {
		if os.Geteuid() != 0 {
			skipOutsideCI(t, "dropping CAP_SYS_ADMIN requires root")
		}
		wrapper = []string{"setpriv", "--bounding-set", "-sys_admin"}
	}
	checkDemo(t, newDemoCommand(t, wrapper...), "cannot mount: .*; .+", "Exporting each view")
}

func TestDemoCleansUpWhenInterrupted(t *testing.T) {
	for _, interruption := range []string{"interrupt", "closed pipe"} {
		t.Run(interruption, func(t *testing.T) {
			cmd := newDemoCommand(t)
			stdout, err := cmd.StdoutPipe()
			if err != nil {
				t.Fatal(err)
			}
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			// The table header is printed after the mount is ready.
			scanner := bufio.NewScanner(stdout)
			for scanner.Scan() && !strings.HasPrefix(scanner.Text(), "view ") {
			}
			if interruption == "interrupt" {
				_ = cmd.Process.Signal(os.Interrupt)
			} else {
				_ = stdout.Close()
			}
			if err := cmd.Wait(); !cmd.ProcessState.Exited() {
				t.Errorf("the demo was terminated by a signal: %v", err)
			}
		})
	}
}
