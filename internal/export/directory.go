package export

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"qfs/internal/filenames"
)

// findUnexpectedPaths returns the paths in directory that are not files or
// directories of the view.
func findUnexpectedPaths(directory string, files []*file) ([]string, error) {
	isDirectory := map[string]bool{}
	for _, f := range files {
		isDirectory[f.name] = false
		for name := path.Dir(f.name); name != "."; name = path.Dir(name) {
			isDirectory[name] = true
		}
	}
	var unexpectedPaths []string
	err := fs.WalkDir(os.DirFS(directory), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		expectDirectory, known := isDirectory[name]
		if known && expectDirectory == entry.IsDir() {
			return nil
		}
		// A newly created filesystem contains lost+found.
		if !entry.IsDir() || name != StateDirectory && name != "lost+found" {
			unexpectedPaths = append(unexpectedPaths, name)
		}
		if entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", directory, err)
	}
	return unexpectedPaths, nil
}

// scanDirectory partitions the view's files by whether their paths exist in the
// output directory. It returns an error if the directory contains any other path.
func (e *exporter) scanDirectory() (present, missing []*file, err error) {
	unexpectedPaths, err := findUnexpectedPaths(e.directory, e.files)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	if len(unexpectedPaths) > 0 {
		return nil, nil, e.newUnexpectedFilesError(unexpectedPaths...)
	}
	// Iterate in reverse publish order, so that a concurrent run cannot make the
	// config appear present while earlier files appear missing.
	for _, f := range slices.Backward(e.files) {
		switch _, err := os.Lstat(e.getOutputPath(f)); {
		case err == nil:
			present = append(present, f)
		case errors.Is(err, fs.ErrNotExist):
			missing = append(missing, f)
		default:
			return nil, nil, err
		}
	}
	slices.Reverse(present)
	slices.Reverse(missing)
	return present, missing, nil
}

func (e *exporter) newUnexpectedFilesError(names ...string) error {
	return e.explainConflict("unexpected files: "+formatNameList(names),
		fmt.Errorf("%s contains unexpected files (%s); export into a new or empty directory", e.directory, formatNameList(names)))
}

// rejectForeignConfig rejects a config that no export wrote, because it would make
// the incomplete directory look like a complete checkpoint.
func (e *exporter) rejectForeignConfig(present, missing []*file) error {
	last := e.files[len(e.files)-1]
	if !last.publishEarly && slices.Contains(present, last) && len(missing) > 1 &&
		slices.ContainsFunc(missing, func(f *file) bool { return f.name == filenames.Provenance }) {
		return e.newUnexpectedFilesError(last.name)
	}
	return nil
}

func (e *exporter) hasAllFiles() bool {
	_, missing, err := e.scanDirectory()
	return err == nil && len(missing) == 0
}

// verificationLevel is the condition for accepting a file without comparing its bytes.
type verificationLevel int

const (
	// verifyContentVersion requires a journal record with the same contentVersion.
	verifyContentVersion verificationLevel = iota
	// verifyFingerprint requires only the same fingerprint. Otherwise, after a new
	// hard link, each part would compare the shards of all earlier parts.
	// finalizeCheckpoint uses verifyContentVersion.
	verifyFingerprint
	// verifySize requires only the right size, as every level does.
	verifySize
)

// verifyFiles returns an error unless the existing files match the view. It
// returns journal records for the shards whose bytes it compared.
func (e *exporter) verifyFiles(ctx context.Context, files []*file, getLevel func(*file) verificationLevel) ([]journalRecord, error) {
	journaled := readJournals(e.directory)
	var unverified []*file
	var records, shardRecords []journalRecord
	for _, f := range files {
		info, err := os.Lstat(e.getOutputPath(f))
		if err != nil {
			return nil, err
		}
		if !info.Mode().IsRegular() {
			return nil, e.newUnexpectedFilesError(f.name)
		}
		entry := e.newRecord(f, info)
		isRecorded := e.verified[entry] || journaled[entry] || getLevel(f) == verifyFingerprint && journaled[entry.withoutCtimeHash()]
		if info.Size() == f.size && (isRecorded || getLevel(f) == verifySize) {
			continue
		}
		unverified, records = append(unverified, f), append(records, entry)
		if f.isShard() {
			shardRecords = append(shardRecords, entry)
		}
	}
	differences, err := compareFiles(ctx, e.view, e.directory, unverified, e.Progress, true)
	if err != nil {
		return nil, err
	}
	if len(differences) > 0 {
		return nil, e.explainConflict(differences[0].String(), fmt.Errorf("%s contains files that differ from the view: they are from another source or recipe, or were modified (%s); "+
			"delete the directory to restart, or export into a new one", e.directory, differences[0]))
	}
	for _, entry := range records {
		e.verified[entry] = true
	}
	return shardRecords, nil
}

func (e *exporter) verifyFilesStrictly(ctx context.Context, files []*file) error {
	_, err := e.verifyFiles(ctx, files, func(*file) verificationLevel { return verifyContentVersion })
	return err
}

func (e *exporter) newRecord(f *file, info fs.FileInfo) journalRecord {
	return journalRecord{Name: f.name, Size: info.Size(), ModTime: info.ModTime().UnixNano(), contentVersion: e.version}
}

// syncPath calls fsync on a file or directory, so that its content survives a power failure.
func syncPath(path string) error {
	opened, err := os.Open(path)
	if err != nil {
		return err
	}
	defer opened.Close()
	return opened.Sync()
}

// renameNoReplace fails with [fs.ErrExist] if newPath exists.
func renameNoReplace(oldPath, newPath string) error {
	err := renameExclusive(oldPath, newPath)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		// NFS and Lustre lack RENAME_NOREPLACE. link also fails if newPath exists.
		if err = unix.Link(oldPath, newPath); err == nil {
			return os.Remove(oldPath)
		}
		// Object stores and FAT also lack hard links, so fall back to a non-atomic check and rename.
		if _, statErr := os.Lstat(newPath); errors.Is(statErr, fs.ErrNotExist) {
			return os.Rename(oldPath, newPath)
		} else if statErr == nil {
			err = unix.EEXIST
		}
	}
	if err != nil {
		return &fs.PathError{Op: "rename", Path: newPath, Err: err}
	}
	return nil
}

// formatNameList joins at most maxNames names and appends the count of the rest.
func formatNameList(names []string) string {
	const maxNames = 3
	if len(names) <= maxNames {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNames], ", "), len(names)-maxNames)
}
