package main

import (
	"bufio"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"qfs/internal/progress"
)

// redirectStderrToTerminal returns the master side of a new pseudoterminal.
func redirectStderrToTerminal(t *testing.T, columnCount uint16) *os.File {
	t.Helper()
	requireNoError := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	descriptor, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	requireNoError(err)
	master := os.NewFile(uintptr(descriptor), "/dev/ptmx")
	requireNoError(master.SetReadDeadline(time.Now().Add(time.Minute)))
	requireNoError(unix.IoctlSetPointerInt(descriptor, unix.TIOCSPTLCK, 0))
	requireNoError(unix.IoctlSetWinsize(descriptor, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: columnCount}))
	index, err := unix.IoctlGetUint32(descriptor, unix.TIOCGPTN)
	requireNoError(err)
	terminal, err := os.OpenFile(fmt.Sprintf("/dev/pts/%d", index), os.O_RDWR|unix.O_NOCTTY, 0)
	requireNoError(err)
	originalStderr := os.Stderr
	os.Stderr = terminal
	t.Cleanup(func() { os.Stderr, _, _ = originalStderr, terminal.Close(), master.Close() })
	return master
}

func TestProgressBarNamesTheViewAndFitsTheTerminal(t *testing.T) {
	escapeSequence := regexp.MustCompile(`\x1b\[\d*[A-Z]|\r`)
	for _, testCase := range []struct {
		columnCount    uint16
		view, expected string
	}{
		{40, "fp8-block128", `^comparing fp8-block128 .* 25% \d\w+$`},
		{40, strings.Repeat("long-name", 9), `^comparing long-namelong-.* 25% \d\w+$`},
		{80, "gguf-q4_k_m", `^comparing gguf-q4_k_m \[.+\] 25% of 688 GB, \d+ \w+/s, \d\w+$`},
	} {
		t.Run(fmt.Sprint(testCase.columnCount), func(t *testing.T) {
			lines := bufio.NewScanner(redirectStderrToTerminal(t, testCase.columnCount))
			bar := new(progressBar)
			defer bar.clear()
			reporter := progress.WithSubject(bar, testCase.view)
			reporter.Begin("comparing", 688e9)
			reporter.Advance(172e9)
			line := ""
			for (line == "" || strings.Contains(line, " 0%")) && lines.Scan() {
				line = escapeSequence.ReplaceAllString(lines.Text(), "")
			}
			if utf8.RuneCountInString(line) > int(testCase.columnCount) || !regexp.MustCompile(testCase.expected).MatchString(line) {
				t.Errorf("the line is %q, expected a match of %s in %d columns", line, testCase.expected, testCase.columnCount)
			}
		})
	}
}
