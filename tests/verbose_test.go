//go:build linux

package tests

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	sourceRecordPattern = `level=DEBUG msg="opened source" .*location=\S+ tensors=[1-9]`
	openRecordPattern   = `level=DEBUG msg=open .*path=\S*fp8-block128/model.safetensors direct=false`
	readRecordPattern   = `level=DEBUG msg=read .*path=\S*fp8-block128/model.safetensors offset=0 length=[1-9]\d* duration=\S+\n`
)

func requireLogMatches(t *testing.T, logText string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(logText) {
			t.Fatalf("no match for %s in the log:\n%s", pattern, logText)
		}
	}
}

func TestVerboseAddsDebugRecordsOnlyToStderr(t *testing.T) {
	source := writeTinyModel(t)
	mountpointParent := currentUser.makeMountpoint(t)
	outputDirectory := filepath.Join(t.TempDir(), "export")
	t.Setenv("TMPDIR", mountpointParent)
	durationPattern := regexp.MustCompile(`in [\d.]+ s`)
	for command, test := range map[string]struct{ args, patterns []string }{
		"plan":   {},
		"diff":   {args: []string{"--max-error", "1"}},
		"export": {args: []string{outputDirectory}},
		"run":    {[]string{"--prefetch=false", "--", "sh", "-c", `cksum <"$0"`, "{}/" + mountedShard}, []string{openRecordPattern, readRecordPattern, "exit_code=0"}},
	} {
		t.Run(command, func(t *testing.T) {
			args := slices.Concat([]string{command, source, "--view", mountedView}, test.args)
			quiet := mustRunQFS(t, args...)
			requireNoError(t, os.RemoveAll(outputDirectory))
			verbose := mustRunQFS(t, append([]string{"--verbose"}, args...)...)
			requireNoError(t, os.RemoveAll(outputDirectory))
			if quiet.stderr != "" {
				t.Errorf("stderr without --verbose: %s", quiet.stderr)
			}
			if durationPattern.ReplaceAllString(verbose.stdout, "") != durationPattern.ReplaceAllString(quiet.stdout, "") {
				t.Errorf("--verbose changed stdout from %q to %q", quiet.stdout, verbose.stdout)
			}
			requireLogMatches(t, verbose.stderr, append(test.patterns, sourceRecordPattern)...)
		})
	}
}

func TestVerboseMountLogsReadsAndIdentifiesTheReadAheadHelper(t *testing.T) {
	source := writePublicModel(t, readAheadModel)
	runWithAndWithoutRoot(t, func(t *testing.T, user account) {
		m := user.mount(t, source, user.makeMountpoint(t), "--view", mountedView, "--verbose")
		m.readRange(t, 0, 8)
		if user != currentUser || os.Geteuid() != 0 {
			m.stderr.waitForText(t, "read_ahead=true")
		}
		m.sendSignal(unix.SIGTERM)
		m.requireSuccess(t)
		requireLogMatches(t, m.stderr.String(), openRecordPattern, readRecordPattern, "msg=unmounted mountpoint="+m.mountpoint)
	})
}

func TestVerboseBackgroundMountLogsToTheLogFile(t *testing.T) {
	source := writeTinyModel(t)
	for _, syntax := range []string{"flags", "fstab"} {
		t.Run(syntax, func(t *testing.T) {
			mountpoint, logPath := currentUser.makeMountpoint(t), filepath.Join(t.TempDir(), "log")
			args := []string{"mount", source, mountpoint, "--background", "--verbose", "--log", logPath}
			if syntax == "fstab" {
				args = []string{source, mountpoint, "-o", "ro,verbose,log=" + logPath}
			}
			m := &mountProcess{process: startProcess(t, currentUser.newQFSCommand(mountpoint, args...)), mountpoint: mountpoint}
			m.requireSuccess(t)
			defer m.unmount(t)
			requireLogMatches(t, m.stderr.String(), sourceRecordPattern)
			m.readRange(t, 0, 1)
			logText, err := os.ReadFile(logPath)
			requireNoError(t, err)
			requireLogMatches(t, string(logText), openRecordPattern, readRecordPattern, "mountpoint="+mountpoint)
		})
	}
}

func TestLogsEscapeControlCharactersInPaths(t *testing.T) {
	const name, escapedName = "a\x1b[2Jb", `a\x1b[2Jb`
	source := writeTinyModel(t)
	requireNoError(t, os.WriteFile(filepath.Join(source, name+".txt"), []byte("text"), 0o644))
	m := currentUser.mount(t, source, filepath.Join(currentUser.makeMountpoint(t), name), "--view", mountedView, "--include", "*.txt", "--verbose")
	startProcess(t, exec.Command("cat", m.path(mountedView, name+".txt"))).requireSuccess(t)
	requireNoError(t, os.Truncate(filepath.Join(source, mountedShard), 0))
	if exec.Command("cat", m.getShardPath()).Run() == nil {
		t.Fatal("reading the shard succeeded after the source was truncated")
	}
	m.sendSignal(unix.SIGTERM)
	m.requireSuccess(t)
	logText := m.stderr.String()
	requireLogMatches(t, logText, `msg=read .*`+regexp.QuoteMeta(escapedName+`.txt"`), `msg=read .* error=`, regexp.QuoteMeta(escapedName+`": cannot read`))
	if strings.Contains(logText, "\x1b") {
		t.Errorf("the log contains an unescaped ESC character: %q", logText)
	}
}
