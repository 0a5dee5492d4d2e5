package app

import (
	"cmp"
	"context"
	"errors"
	"log"
	"log/slog"
	"os"
	"path/filepath"

	"qfs/fs"
	"qfs/internal/logging"
	"qfs/internal/progress"
	"qfs/internal/termsafe"
	"qfs/views"
)

// bufferedReadSettings turn off O_DIRECT in the loaders that default to it. It bypasses
// the page cache, so everything that was prefetched would be converted again.
var bufferedReadSettings = []string{
	"FASTSAFETENSORS_ODIRECT=0",
	"RUNAI_STREAMER_FS_STRATEGY=sync_buffered",
	"INSTANTTENSOR_BACKEND=MMAP",
}

// RunReporter receives the events of [RunCommand] that precede the command.
type RunReporter interface {
	ReportSource(mount *Mount)
	// ReportMountFailure announces that the view is exported instead of mounted.
	ReportMountFailure(mountErr error)
	// ReportExportStart and ReportExportEnd enclose the export's progress.
	ReportExportStart(directory string, sizeBytes int64)
	ReportExportEnd()
	progress.Reporter
}

// run is the state of one [RunCommand].
type run struct {
	mount           *Mount // nil once closed
	command         Command
	name            string // of the view directory
	tempDirectories []string
	signals         <-chan os.Signal
	cancel          context.CancelFunc // stops an export and its downloads
	reporter        RunReporter
	errorLog        *log.Logger
	debugLogger     *slog.Logger
}

// RunCommand makes the selected view available in a temporary directory, runs command
// with its path, cleans up, and returns the command's exit code. It mounts the view
// if it can, and otherwise exports it.
func RunCommand(ctx context.Context, location string, options *MountOptions, command Command, reporter RunReporter, errorLog *log.Logger) (exitCode int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := &run{cancel: cancel, command: command, reporter: reporter, errorLog: errorLog, debugLogger: logging.FromContext(ctx)}
	if r.tempDirectories, err = listTempDirectories(); err != nil {
		return 0, err
	}
	if r.mount, err = PrepareMount(ctx, location, options, errorLog); err != nil {
		return 0, err
	}
	defer r.closeMount()
	reporter.ReportSource(r.mount)
	r.name = formatRunName(location, r.mount.Views[0].Name())
	for _, tempDirectory := range r.tempDirectories {
		removeStaleRuns(tempDirectory, errorLog)
	}
	r.signals = catchSignals(forwardedSignals...)
	if err := fs.CheckAvailable(); err != nil {
		return r.runWithExport(ctx, err)
	}
	directory, err := r.createDirectory(r.tempDirectories, func(string) error { return nil })
	if err != nil {
		return 0, err
	}
	if err := r.mountView(directory.path); err != nil {
		r.removeDirectory(directory)
		return r.runWithExport(ctx, err)
	}
	defer r.removeDirectory(directory)
	if options.PrefetchView != "" {
		r.command.defaultEnvironment = bufferedReadSettings
	}
	exitCode, err = r.runCommand(directory, r.mount.Views[0].EntryPoint())
	r.logCleanupError(r.mount.stopServer(r.signals))
	return exitCode, err
}

// createDirectory creates the run directory in the first of tempDirectories that passes check.
func (r *run) createDirectory(tempDirectories []string, check func(tempDirectory string) error) (*runDirectory, error) {
	locations := append([]string{r.mount.location}, r.mount.references...)
	var errs []error
	for _, tempDirectory := range tempDirectories {
		directory, err := createRunDirectory(tempDirectory, hashRunName(r.name, r.mount.Views[0].Adapters()))
		if err == nil {
			if err = cmp.Or(checkOutputPath(directory.path, locations), check(tempDirectory)); err == nil {
				return directory, nil
			}
			r.removeDirectory(directory)
		}
		errs = append(errs, err)
	}
	return nil, errors.Join(append(errs, errors.New("set TMPDIR to choose another temporary directory"))...)
}

func (r *run) mountView(mountpoint string) error {
	m := r.mount
	prefetchPaths := m.fsOptions.Prefetch.Paths
	for i, pathInView := range prefetchPaths {
		prefetchPaths[i] = filepath.Join(r.name, pathInView)
	}
	return m.mountTree(mountpoint, renamedTree{views.Tree(m.checkpoint, m.Views), m.Views[0].Name(), r.name})
}

func (r *run) runCommand(directory *runDirectory, entryPoint string) (exitCode int, err error) {
	viewPath := filepath.Join(directory.path, r.name, entryPoint)
	// The arguments are not logged, because they can contain API keys.
	r.debugLogger.Debug("starting command", "program", r.command.program, "view_path", viewPath)
	exitCode, err = r.command.runWithView(viewPath, r.signals)
	r.debugLogger.Debug("command exited", "exit_code", exitCode)
	return exitCode, err
}

func (r *run) closeMount() {
	if r.mount != nil {
		_ = r.mount.Close() // The source was only read.
		r.mount = nil
	}
}

func (r *run) removeDirectory(directory *runDirectory) {
	r.logCleanupError(directory.remove(r.errorLog))
}

// logCleanupError only logs, because err must not replace the command's exit code.
func (r *run) logCleanupError(err error) {
	if err != nil {
		r.errorLog.Print(termsafe.Escape(err.Error()))
	}
}
