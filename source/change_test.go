package source

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestRecentlyModifiedFileWaitsForNextClockTick(t *testing.T) {
	subsecondTime, wholeSecondTime := time.Unix(100, 1), time.Unix(100, 0)
	for _, test := range []struct {
		timestamp     time.Time
		age, expected time.Duration
	}{
		{subsecondTime, 3 * time.Millisecond, 7 * time.Millisecond},
		{subsecondTime, time.Second, 0},
		{subsecondTime, -time.Hour, 0},
		{wholeSecondTime, 500 * time.Millisecond, 510 * time.Millisecond},
		{wholeSecondTime, time.Minute, 0},
	} {
		if actual := getDelayUntilNextTick(test.timestamp, test.timestamp.Add(test.age)); actual != test.expected {
			t.Errorf("timestamp with %d ns, age %s: delay %s, expected %s", test.timestamp.Nanosecond(), test.age, actual, test.expected)
		}
	}
}

// A closed Directory has no inotify watcher, like one on a network filesystem.
func TestWithoutInotifyOnlyLinkCountChangeIsAccepted(t *testing.T) {
	path := filepath.Join(t.TempDir(), "m.safetensors")
	writeFile := func(content string) error {
		return errors.Join(os.WriteFile(path, []byte(content), 0o600), os.Chtimes(path, time.Time{}, time.Unix(1e9, 0)))
	}
	if err := writeFile("old"); err != nil {
		t.Fatal(err)
	}
	directory, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	file, err := OpenFile(directory, "m.safetensors")
	if err := errors.Join(err, directory.Close(), os.Link(path, path+".link")); err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if _, err := file.ReadAt(make([]byte, 3), 0); err != nil {
		t.Errorf("ReadAt after a hard link returned %v, expected nil", err)
	}
	time.Sleep(10 * time.Millisecond) // Ensure a ctime later than the link's.
	if err := writeFile("new"); err != nil {
		t.Fatal(err)
	}
	if _, err := file.ReadAt(make([]byte, 3), 0); !errors.Is(err, ErrChanged) {
		t.Errorf("ReadAt after a rewrite returned %v, expected ErrChanged", err)
	}
}
