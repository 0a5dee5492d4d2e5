package export

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"
)

// StateDirectory contains the journals and temporary files of an unfinished export.
const StateDirectory = ".qfs-export"

// stateNamePattern matches RUN.journal and RUN.FILE.tmp, the only names ever deleted.
var stateNamePattern = regexp.MustCompile(`^([A-Z2-7]{26,})\.(?:journal|([0-9a-f]{32})\.tmp)$`)

// contentVersion identifies the content that a run writes. CtimeHash can change
// while the bytes do not, as with a new hard link, so a mismatch only triggers a
// comparison.
type contentVersion struct {
	Fingerprint string `json:"fingerprint"`
	CtimeHash   string `json:"stamp"`
}

// journalRecord states that the file with this name, size and mtime has this contentVersion.
type journalRecord struct {
	Name    string `json:"name"`
	Size    int64  `json:"size"`
	ModTime int64  `json:"mtime"`
	contentVersion
}

func (r journalRecord) withoutCtimeHash() journalRecord {
	r.CtimeHash = ""
	return r
}

// journal is one run's append-only log of records. The run holds a flock on it,
// which signals to other runs that its temporary files are in use.
type journal struct {
	file             *os.File
	directory, runID string
	shared           bool // Other machines read it while it is open.
	createdDirectory bool // This run created the output directory.
}

func openJournal(directory string, mode fs.FileMode, shared bool) (*journal, error) {
	_, err := os.Stat(directory)
	j := &journal{directory: directory, runID: rand.Text(), shared: shared, createdDirectory: err != nil}
	// Retry, because a concurrent run that exits without output removes the empty directories.
	for range 10 {
		// If either call fails, the MkdirAll of StateDirectory reports the error.
		_ = os.MkdirAll(filepath.Dir(directory), 0o777)
		_ = os.Mkdir(directory, mode)
		if err = os.MkdirAll(filepath.Join(directory, StateDirectory), 0o777); err == nil {
			j.file, err = os.OpenFile(getStatePath(directory, j.runID+".journal"), os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o666)
		}
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrExist) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	// Without flock support this run appears terminated, which affects only a
	// concurrent run of the same part.
	_ = unix.Flock(int(j.file.Fd()), unix.LOCK_EX)
	return j, nil
}

func getStatePath(directory, name string) string {
	return filepath.Join(directory, StateDirectory, name)
}

func hashFileName(f *file) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(f.name))) }

func (j *journal) getTemporaryPath(f *file) string {
	return getStatePath(j.directory, j.runID+"."+hashFileName(f)+".tmp")
}

// appendRecords is safe for concurrent use.
func (j *journal) appendRecords(records ...journalRecord) error {
	for _, entry := range records {
		if err := json.NewEncoder(j.file).Encode(entry); err != nil {
			return err
		}
	}
	if j.shared {
		return j.file.Sync()
	}
	return nil
}

// close removes the run's temporary files. If the journal is empty, it also
// removes the journal and the empty directories that the run created.
func (j *journal) close() error {
	for _, entry := range listStateEntries(j.directory) {
		if entry.runID == j.runID && entry.key != "" {
			_ = os.Remove(entry.path)
		}
	}
	info, statErr := j.file.Stat()
	err := j.file.Close()
	if statErr == nil && info.Size() == 0 {
		_ = os.Remove(j.file.Name())
		if unix.Rmdir(filepath.Join(j.directory, StateDirectory)) == nil && j.createdDirectory {
			_ = unix.Rmdir(j.directory)
		}
	}
	return err
}

// removeStaleTemporaries deletes the temporary copies of files left by terminated
// runs. Their other temporary files are kept: if flock is not shared between
// machines, they may be in use.
func (j *journal) removeStaleTemporaries(files []*file) {
	keys := map[string]bool{}
	for _, f := range files {
		keys[hashFileName(f)] = true
	}
	for _, entry := range listStateEntries(j.directory) {
		if keys[entry.key] && entry.runID != j.runID && !isRunActive(j.directory, entry.runID) {
			_ = os.Remove(entry.path)
		}
	}
}

// stateEntry is a temporary file, or a journal if key is empty.
type stateEntry struct{ path, runID, key string }

func listStateEntries(directory string) []stateEntry {
	entries, _ := os.ReadDir(filepath.Join(directory, StateDirectory)) // StateDirectory usually does not exist.
	var stateEntries []stateEntry
	for _, entry := range entries {
		if match := stateNamePattern.FindStringSubmatch(entry.Name()); match != nil {
			stateEntries = append(stateEntries, stateEntry{getStatePath(directory, entry.Name()), match[1], match[2]})
		}
	}
	return stateEntries
}

func isRunActive(directory, runID string) bool {
	opened, err := os.Open(getStatePath(directory, runID+".journal"))
	if err != nil {
		return false
	}
	defer opened.Close()
	return errors.Is(unix.Flock(int(opened.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// readJournals returns the records of all runs, each with and without its
// CtimeHash. Unreadable records, such as a line truncated by a power failure, are
// ignored.
func readJournals(directory string) map[journalRecord]bool {
	records := map[journalRecord]bool{}
	for _, journal := range listStateEntries(directory) {
		if journal.key != "" {
			continue
		}
		text, _ := os.ReadFile(journal.path)
		for line := range bytes.Lines(text) {
			var entry journalRecord
			if json.Unmarshal(line, &entry) == nil {
				records[entry], records[entry.withoutCtimeHash()] = true, true
			}
		}
	}
	return records
}

// removeStateDirectory removes the state of a complete export, unless another run
// is active; that run removes it on exit.
func removeStateDirectory(directory string) {
	entries := listStateEntries(directory)
	if slices.ContainsFunc(entries, func(entry stateEntry) bool { return entry.key == "" && isRunActive(directory, entry.runID) }) {
		return
	}
	for _, entry := range entries {
		_ = os.Remove(entry.path)
	}
	if unix.Rmdir(filepath.Join(directory, StateDirectory)) == nil {
		_ = syncPath(directory) // If the removal is not persisted, the next run repeats it.
	}
}
