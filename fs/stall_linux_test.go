package fs

import (
	"log"
	"log/slog"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"qfs/source"
)

// callbackReader calls itself for each read.
type callbackReader func()

func (r callbackReader) ReadAt(dst []byte, _ int64) (int, error) {
	r()
	return len(dst), nil
}

// readWithCallback reads a file whose content calls onRead, and returns the mount's log.
func readWithCallback(t *testing.T, onRead func()) (logText string, errno syscall.Errno) {
	t.Helper()
	var output strings.Builder
	server := &Server{options: Options{Log: log.New(&output, "", 0), DebugLogger: slog.New(slog.DiscardHandler)}}
	handle := &fileHandle{
		file:    &fileNode{node: node{server: server, path: "shard", size: kib}},
		content: source.NewFile(source.NewFileInfo("shard", kib, time.Time{}), callbackReader(onRead)),
	}
	_, errno = handle.Read(t.Context(), make([]byte, kib), 0)
	time.Sleep(2 * stallTimeout) // A finished read must not be logged later.
	synctest.Wait()
	return output.String(), errno
}

func TestOnlyAStalledReadIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for duration, expectedCount := range map[time.Duration]int{stallTimeout / 2: 0, 2 * stallTimeout: 1} {
			logText, errno := readWithCallback(t, func() { time.Sleep(duration) })
			if errno != 0 || strings.Count(logText, "shard has been blocked") != expectedCount {
				t.Errorf("a read of %v returned errno %d and logged %q", duration, errno, logText)
			}
		}
	})
}

func TestPanicInAReadIsEIOAndOneLogLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logText, errno := readWithCallback(t, func() { panic("injected") })
		if errno != syscall.EIO || strings.Count(logText, "\n") != 1 || !strings.Contains(logText, "injected") {
			t.Errorf("errno %d, log %q", errno, logText)
		}
	})
}
