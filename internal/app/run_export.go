package app

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	"qfs/internal/export"
)

// runWithExport replaces the mount with a temporary export of the view.
func (r *run) runWithExport(ctx context.Context, mountErr error) (exitCode int, err error) {
	view := r.mount.Views[0]
	entryPoint, sizeBytes := view.EntryPoint(), view.Size()
	r.reporter.ReportMountFailure(mountErr)
	directory, err := r.createDirectory(orderDisksFirst(r.tempDirectories), func(tempDirectory string) error {
		return checkExportSpace(tempDirectory, uint64(sizeBytes), readMemoryBudget())
	})
	if err != nil {
		return 0, err
	}
	defer r.removeDirectory(directory)
	if err := directory.appendManifest(runManifest{IsExporting: true}); err != nil {
		return 0, err
	}

	received, err := r.exportUntilSignal(ctx, filepath.Join(directory.path, r.name))
	if number, ok := received.(syscall.Signal); ok {
		return signalExitBase + int(number), nil
	} else if err != nil {
		return 0, err
	}
	if err := directory.recordExportedPaths(); err != nil {
		return 0, err
	}
	if err := r.shareExport(directory.path); err != nil {
		return 0, err
	}
	// The command can use the memory of the tile cache.
	r.closeMount()
	debug.FreeOSMemory()
	if err := directory.inheritLock(); err != nil {
		return 0, err
	}
	return r.runCommand(directory, entryPoint)
}

// exportUntilSignal returns the signal that canceled the export, if any.
func (r *run) exportUntilSignal(ctx context.Context, directory string) (os.Signal, error) {
	exporter := &Exporter{View: r.mount.Views[0], source: r.mount.Source}
	r.reporter.ReportExportStart(directory, exporter.View.Size())
	defer r.reporter.ReportExportEnd()
	result := make(chan error, 1)
	go func() {
		_, err := exporter.WriteDirectory(ctx, directory, export.Options{Progress: r.reporter})
		result <- err
	}()
	select {
	case err := <-result:
		return nil, err
	case received := <-r.signals:
		r.cancel()
		select {
		case <-result:
		case <-time.After(drainTimeout): // A read of a stalled source cannot be canceled.
		}
		return received, nil
	}
}

// shareExport applies --allow-other. Only a source that all users can read is shared,
// because the export's files cannot have the source's owner.
func (r *run) shareExport(directory string) error {
	switch {
	case r.mount.fsOptions.Share == nil:
		return nil
	case r.mount.AccessRestriction != nil:
		r.errorLog.Print("--allow-other: the export stays private, because not every user can read the source")
		return nil
	}
	if err := os.Chmod(directory, 0o755); err != nil {
		return fmt.Errorf("--allow-other: %w", err)
	}
	return nil
}
