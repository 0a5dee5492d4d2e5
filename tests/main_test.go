// Package tests contains end-to-end tests that run the qfs binary.
package tests

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

var qfsBinary string

func TestMain(m *testing.M) {
	exitCode, err := runTests(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		exitCode = 1
	}
	os.Exit(exitCode)
}

// runTests returns an error if the setup fails or a child process reports a data race.
func runTests(m *testing.M) (exitCode int, err error) {
	directory, err := os.MkdirTemp("", "qfs-tests-")
	if err != nil {
		return 0, err
	}
	defer func() { _ = os.RemoveAll(directory) }()
	raceLogDirectory := filepath.Join(directory, "race")
	// Mode 0755, because some tests run the binary as another user.
	if err := errors.Join(os.Chmod(directory, 0o755), buildBinary(directory), redirectRaceReports(raceLogDirectory)); err != nil {
		return 0, err
	}
	exitCode = m.Run()
	return exitCode, checkRaceReports(raceLogDirectory)
}

// buildBinary builds qfs into directory, with -race if the tests have it. If
// QFS_TEST_BINARY is set, that binary is used instead; child processes inherit it.
func buildBinary(directory string) error {
	if qfsBinary = os.Getenv("QFS_TEST_BINARY"); qfsBinary != "" {
		return nil
	}
	qfsBinary = filepath.Join(directory, "qfs")
	command := exec.Command("go", "build", fmt.Sprintf("-race=%t", raceEnabled), "-o", qfsBinary, "../cmd/qfs")
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("building qfs: %w\n%s", err, output)
	}
	return os.Setenv("QFS_TEST_BINARY", qfsBinary)
}

// redirectRaceReports makes child processes write race reports to logDirectory. The
// exit code is not enough: some children are daemons, are killed or are expected to fail.
func redirectRaceReports(logDirectory string) error {
	return errors.Join(
		os.Mkdir(logDirectory, 0o700),
		os.Chmod(logDirectory, os.ModeSticky|0o777),
		os.Setenv("GORACE", fmt.Sprintf("atexit_sleep_ms=0 log_path=%q", filepath.Join(logDirectory, "report"))),
	)
}

func checkRaceReports(logDirectory string) error {
	entries, err := os.ReadDir(logDirectory)
	for _, entry := range entries {
		report, readErr := os.ReadFile(filepath.Join(logDirectory, entry.Name()))
		err = errors.Join(err, readErr, fmt.Errorf("FAIL: data race in a child process:\n%s", report))
	}
	return err
}

type commandResult struct {
	stdout, stderr string
	exitCode       int
}

func runQFS(t testing.TB, args ...string) commandResult {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.Command(qfsBinary, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return commandResult{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func mustRunQFS(t testing.TB, args ...string) commandResult {
	t.Helper()
	result := runQFS(t, args...)
	if result.exitCode != 0 {
		t.Fatalf("qfs %q: exit code %d: %s", args, result.exitCode, result.stderr)
	}
	return result
}

// getCasePath returns the source directory of the case called name, such as "core/moe-fp8".
func getCasePath(name string) string {
	path, err := filepath.Abs(filepath.Join("testdata", "cases", name, "source"))
	if err != nil {
		panic(err)
	}
	return path
}
