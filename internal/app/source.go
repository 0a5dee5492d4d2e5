package app

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"qfs/internal/checkpoint"
	"qfs/internal/logging"
	"qfs/views"
)

// Source is an open checkpoint and its selected views.
type Source struct {
	Views []*views.View
	// SkippedViews are the default views that are incompatible with the checkpoint.
	SkippedViews []SkippedView

	location   string
	references []string
	tree       fileTree
	checkpoint *views.Source
}

// SkippedView is a view that could not be built.
type SkippedView struct {
	Name   string `json:"view"`
	Reason string `json:"reason"`

	err error
}

// openSource opens the checkpoint at location and builds the selected views. A
// cacheSize of 0 means [views.DefaultCacheSize].
func openSource(ctx context.Context, location string, selection *ViewSelection, cacheSize int64) (*Source, error) {
	s, err := openSourceAllowingNoViews(ctx, location, selection, cacheSize)
	if err == nil && len(s.Views) == 0 {
		return nil, errors.Join(explainNoViews(s.SkippedViews), s.Close())
	}
	return s, err
}

// explainNoViews returns the error for a source on which every view was skipped.
func explainNoViews(skippedViews []SkippedView) error {
	var smallest *views.MaxSizeError
	for _, skipped := range skippedViews {
		if sizeError, ok := errors.AsType[*views.MaxSizeError](skipped.err); ok && (smallest == nil || sizeError.SmallestSize < smallest.SmallestSize) {
			smallest = sizeError
		}
	}
	if smallest != nil {
		return fmt.Errorf("no view fits, and the smallest is %s: %w", smallest.View, smallest)
	}
	// If even bf16 fails, the cause is the source or the flags, so omit the view name.
	return skippedViews[0].err
}

// openSourceAllowingNoViews is like openSource, but every default view can be skipped.
func openSourceAllowingNoViews(ctx context.Context, location string, selection *ViewSelection, cacheSize int64) (*Source, error) {
	logger, startTime := logging.FromContext(ctx), time.Now()
	recipes, err := selection.loadRecipes()
	if err != nil {
		return nil, err
	}
	s := &Source{location: location, references: selection.listReferences()}
	if s.tree, err = openTree(ctx, location); err != nil {
		return nil, err
	}
	s.checkpoint, err = views.Open(s.tree, views.Options{
		CacheSize:     cacheSize,
		OpenReference: func(reference string) (fs.FS, error) { return openTree(ctx, reference) },
		Logger:        logger,
	})
	if errors.Is(err, checkpoint.ErrAdapter) {
		err = newAdapterSourceError(location, s.tree)
	}
	if err != nil {
		return nil, errors.Join(err, s.tree.Close())
	}
	if err := s.buildViews(recipes, selection.CountViews() == 0); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	usesImatrix := func(view *views.View) bool { return view.ImatrixDigest() != "" }
	if selection.Adjustments.Imatrix != "" && len(s.Views) > 0 && !slices.ContainsFunc(s.Views, usesImatrix) {
		return nil, errors.Join(fmt.Errorf("%w, and no selected view has any", views.ErrImatrixUnused), s.Close())
	}
	if isRemote(location) {
		tuneGCForDownloads()
	}
	logger.Debug("opened source", "location", location, "tensors", s.checkpoint.TensorCount(),
		"views", len(s.Views), "skipped_views", len(s.SkippedViews), "duration", time.Since(startTime))
	return s, nil
}

// Close closes the checkpoint. Its views cannot be read afterwards.
func (s *Source) Close() error { return errors.Join(s.checkpoint.Close(), s.tree.Close()) }

// buildViews returns an error if any recipe fails, unless allowSkipping is set.
func (s *Source) buildViews(recipes []*views.Recipe, allowSkipping bool) error {
	builtViews, buildErrors := make([]*views.View, len(recipes)), make([]error, len(recipes))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, recipe := range recipes {
		group.Go(func() error {
			builtViews[i], buildErrors[i] = s.checkpoint.View(recipe)
			return nil
		})
	}
	_ = group.Wait() // the errors are in buildErrors
	var viewErrors []error
	for i, err := range buildErrors {
		if err == nil {
			s.Views = append(s.Views, builtViews[i])
			continue
		}
		s.SkippedViews = append(s.SkippedViews, SkippedView{recipes[i].Name, err.Error(), err})
		viewErrors = append(viewErrors, fmt.Errorf("%s: %w", recipes[i].Name, err))
	}
	if allowSkipping {
		return nil
	}
	return errors.Join(viewErrors...)
}
