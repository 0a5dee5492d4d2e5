package app

import (
	"context"
	"errors"
	"os/signal"
	"syscall"

	"qfs/internal/export"
	"qfs/internal/progress"
	"qfs/views"
)

// exportCacheSize is small because an export reads each tile once. Half is for scales.
const exportCacheSize = 64 << 20

// imatrixHeapBytes is about what an importance matrix adds to the heap for the largest models.
const imatrixHeapBytes = 16 << 20

// Exporter writes one view to a directory, or compares a directory with it.
type Exporter struct {
	View   *views.View
	source *Source
}

// OpenExporter opens the single selected view. The caller must call Close.
func OpenExporter(ctx context.Context, location string, selection *ViewSelection) (*Exporter, error) {
	if err := selection.CheckSingleView(); err != nil {
		return nil, err
	}
	recipes, err := selection.loadRecipes()
	if err != nil {
		return nil, err
	}
	cacheSize, hasImatrix := int64(exportCacheSize), recipes[0].Imatrix().Path != ""
	if hasImatrix {
		cacheSize -= imatrixHeapBytes
	}
	if recipes[0].IsGGUF() || hasImatrix {
		limitGCHeadroom()
	}
	source, err := openSource(ctx, location, selection, cacheSize)
	if err != nil {
		return nil, err
	}
	limitExportMemory(source)
	return &Exporter{View: source.Views[0], source: source}, nil
}

// Close closes the source.
func (e *Exporter) Close() error { return e.source.Close() }

// WriteDirectory exports the view. It sets the source fields of options itself.
func (e *Exporter) WriteDirectory(ctx context.Context, directory string, options export.Options) (export.Result, error) {
	if err := checkOutputPath(directory, e.source.references); err != nil {
		return export.Result{}, err
	}
	if !isRemote(e.source.location) {
		options.Source, options.SourcePath = e.source.listUsedFiles(), e.source.location
	}
	options.Adapters = e.source.listAdapterFiles()
	options.Progress = progress.WithSubject(options.Progress, e.View.Name())
	return export.Run(ctx, e.View, directory, options)
}

// CheckDirectory returns the differences between directory and the view.
func (e *Exporter) CheckDirectory(ctx context.Context, directory string, part export.Part, reporter progress.Reporter) ([]export.Difference, error) {
	return export.Check(ctx, e.View, directory, part, progress.WithSubject(reporter, e.View.Name()))
}

// RunResumable calls operation with a context that SIGINT or SIGTERM cancels. A
// second signal terminates the process.
func RunResumable(ctx context.Context, operation func(context.Context) error) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)
	err := operation(ctx)
	if err != nil && ctx.Err() != nil {
		return errors.New("interrupted; run the same command again to resume")
	}
	return err
}
