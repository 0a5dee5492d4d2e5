// Package export writes a view into a directory, and compares a directory with a view.
//
// Each file is written under a unique temporary name in [StateDirectory], synced,
// and renamed to its final path without overwriting. Shards are published as they
// complete. The files that loaders use to detect a checkpoint are published after
// all shards, config.json last.
//
// Resuming, parts and reruns share one invariant: an existing file is accepted
// only if it matches a journal record or its bytes equal the view's. Any other
// file is rejected and left unmodified. Concurrent runs therefore need no mutual
// exclusion, and a lost journal causes extra comparisons but never incorrect
// output.
package export

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"qfs/internal/logging"
	"qfs/internal/progress"
)

// View is the tree to export. Its files are [source.File]s.
type View interface {
	fs.FS
	// Fingerprint changes whenever the content of any file may have changed.
	Fingerprint() (string, error)
}

// Options configure [Run].
type Options struct {
	// Part selects a subset of the shards. The zero value selects them all.
	Part Part
	// Hardlink enables hard links for shards that are identical to a source file.
	Hardlink bool
	// Source is the view's source tree, and SourcePath the path that it was opened
	// from. Both are unset for a remote source.
	Source     fs.FS
	SourcePath string
	// Adapters has the files of each local adapter that is merged into the view, by the
	// path that it was opened from. Their permissions restrict every exported file.
	Adapters map[string]fs.FS
	// Progress may be nil.
	Progress progress.Reporter
}

// FileStats counts files and their bytes.
type FileStats struct {
	Files int
	Bytes int64
}

func countFiles(files []*file) FileStats {
	tally := FileStats{Files: len(files)}
	for _, f := range files {
		tally.Bytes += f.size
	}
	return tally
}

func (t *FileStats) add(other FileStats) {
	t.Files += other.Files
	t.Bytes += other.Bytes
}

// Result summarizes one run.
type Result struct {
	Written, Cloned, Linked FileStats
	// Resumed counts the files that already existed in the output directory.
	Resumed FileStats
	// MissingShards is the number of shards that other parts have yet to write. If it
	// is 0, the checkpoint is complete.
	MissingShards int
	// LinkError is the error of the last failed hard link, if any.
	LinkError error
}

// exporter is the state of one run.
type exporter struct {
	Options
	logger    *slog.Logger
	view      View
	directory string
	files     []*file
	version   contentVersion
	// encoderVersion is that of the view, or 0 if it has no provenance file.
	encoderVersion int64
	// verified contains the records of files whose bytes this run has compared.
	verified map[journalRecord]bool
	journal  *journal
	// staged contains the temporary files that finalizeCheckpoint has yet to publish.
	staged map[*file]bool
	result Result
}

// Run writes the view, or one part of it, into directory. After a failure, another
// Run resumes and keeps the completed shards.
func Run(ctx context.Context, view View, directory string, options Options) (Result, error) {
	e, err := newExporter(view, directory, options)
	if err != nil {
		return Result{}, err
	}
	e.logger = logging.FromContext(ctx)
	err = e.runExport(ctx)
	if errors.Is(err, fs.ErrNotExist) && e.hasAllFiles() {
		// Another run completed the export and removed StateDirectory while this one was starting.
		e.result = Result{}
		err = e.runExport(ctx)
	}
	return e.result, err
}

func (e *exporter) runExport(ctx context.Context) (err error) {
	present, missing, err := e.scanDirectory()
	if err != nil {
		return err
	}
	if err := e.rejectForeignConfig(present, missing); err != nil {
		return err
	}
	defer func() {
		// A directory that was rejected stays unmodified.
		if err == nil || e.journal != nil {
			err = errors.Join(err, e.cleanUpState())
		}
	}()

	assigned := e.Part.assignFiles(e.files)
	finished := len(missing) == 0
	compared, err := e.verifyFiles(ctx, present, func(f *file) verificationLevel {
		switch {
		case assigned[f] || !f.isShard():
			return verifyContentVersion
		case finished:
			return verifySize // Each part compares only its own shards.
		default:
			return verifyFingerprint
		}
	})
	e.result.Resumed = countFiles(present)
	if err != nil {
		return err
	}
	for _, f := range present {
		e.logFile(f, "resumed")
	}
	if finished {
		return nil
	}

	e.staged = map[*file]bool{}
	if e.journal, err = openJournal(e.directory, e.getDirectoryMode(), e.Part.Count > 1); err != nil {
		return err
	}
	if err := e.writeFiles(ctx, filterFiles(missing, func(f *file) bool { return assigned[f] })); err != nil {
		return err
	}
	if err := e.journal.appendRecords(compared...); err != nil {
		return err
	}
	return e.finalizeCheckpoint(ctx)
}

// finalizeCheckpoint publishes the remaining files if no shard is missing. Each
// part scans the directory after publishing its own shards, so the last part sees
// all of them.
func (e *exporter) finalizeCheckpoint(ctx context.Context) error {
	if err := syncPath(e.directory); err != nil {
		return err
	}
	present, missing, err := e.scanDirectory()
	if err != nil {
		return err
	}
	unwritten := filterFiles(missing, func(f *file) bool { return !e.staged[f] })
	if e.result.MissingShards = len(filterFiles(unwritten, (*file).isShard)); e.result.MissingShards > 0 {
		return nil
	}
	if err := e.verifyFilesStrictly(ctx, present); err != nil {
		return err
	}
	if err := e.writeFiles(ctx, unwritten); err != nil {
		return err
	}
	last := e.files[len(e.files)-1]
	if err := e.publishFiles(ctx, filterFiles(missing, func(f *file) bool { return f != last })); err != nil {
		return err
	}
	return e.publishFiles(ctx, filterFiles(missing, func(f *file) bool { return f == last }))
}

// publishFiles renames staged files to their final paths and syncs their directories.
func (e *exporter) publishFiles(ctx context.Context, files []*file) error {
	var existingFiles []*file
	directories := map[string]bool{}
	for _, f := range files {
		if err := ctx.Err(); err != nil {
			return err
		}
		for name := filepath.Dir(f.name); !directories[name]; name = filepath.Dir(name) {
			directories[name] = true
		}
		if err := e.publishFile(f); errors.Is(err, fs.ErrExist) {
			existingFiles = append(existingFiles, f)
		} else if err != nil {
			return err
		}
	}
	for name := range directories {
		if err := syncPath(filepath.Join(e.directory, name)); err != nil {
			return err
		}
	}
	return e.verifyFilesStrictly(ctx, existingFiles)
}

// publishFile renames a staged file to its final path. It returns [fs.ErrExist] if
// that path exists, as when the same part runs twice concurrently.
func (e *exporter) publishFile(f *file) error {
	temporaryPath := e.journal.getTemporaryPath(f)
	info, err := os.Stat(temporaryPath)
	if err != nil {
		return err
	}
	if f.isShard() {
		// Write the record first, so that any run that sees the shard also finds its record.
		if err := e.journal.appendRecords(e.newRecord(f, info)); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(e.getOutputPath(f)), 0o777); err != nil {
		return err
	}
	err = renameNoReplace(temporaryPath, e.getOutputPath(f))
	if errors.Is(err, fs.ErrExist) {
		return errors.Join(err, os.Remove(temporaryPath))
	}
	return err
}

// cleanUpState removes this run's temporary files, and StateDirectory if the
// export is complete.
func (e *exporter) cleanUpState() error {
	var err error
	if e.journal != nil {
		err = e.journal.close()
		e.journal = nil
	}
	// Check after unlocking, so that one of two runs that exit concurrently removes the state.
	if e.hasAllFiles() {
		removeStateDirectory(e.directory)
	}
	return err
}

// logFile records how f was obtained: written, cloned, linked, or resumed from an earlier run.
func (e *exporter) logFile(f *file, action string) {
	e.logger.Debug("export file", "file", f.name, "action", action, "bytes", f.size)
}

func (e *exporter) getOutputPath(f *file) string { return filepath.Join(e.directory, f.name) }

func filterFiles(files []*file, predicate func(*file) bool) []*file {
	return slices.DeleteFunc(slices.Clone(files), func(f *file) bool { return !predicate(f) })
}
