package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"qfs/internal/checkpoint"
	"qfs/internal/compare"
	"qfs/internal/progress"
	"qfs/internal/report"
	"qfs/views"
)

// diffCacheSize is small because a diff reads each tile once, sequentially.
const diffCacheSize = 48 << 20

// DiffOptions configure a comparison.
type DiffOptions struct {
	// MaxError is the largest relative error per tensor that passes.
	MaxError float64
	Progress progress.Reporter
	// Imatrix is empty, or the path of the importance matrix with which checkpoint B was exported.
	Imatrix string
	// LoRA has adapters to merge into checkpoint A, each as ADAPTER[:SCALE].
	LoRA []string
}

// DiffCheckpoints compares the checkpoint at locationB with the one at locationA.
// If both fail to load, it returns both errors.
func DiffCheckpoints(ctx context.Context, locationA, locationB string, options DiffOptions) ([]report.Comparison, error) {
	limitGCHeadroom()
	var checkpoints []*checkpoint.Checkpoint
	var trees []fs.FS
	var loadErrors []error
	for _, location := range []string{locationA, locationB} {
		tree, err := openTree(ctx, location)
		if err != nil {
			loadErrors = append(loadErrors, err)
			continue
		}
		defer tree.Close()
		loaded, err := loadDecodableCheckpoint(tree, location)
		if err != nil {
			loadErrors = append(loadErrors, err)
			continue
		}
		defer loaded.Close()
		checkpoints, trees = append(checkpoints, loaded), append(trees, tree)
	}
	if len(loadErrors) > 0 {
		return nil, errors.Join(loadErrors...)
	}
	if len(options.LoRA) > 0 {
		selection := &ViewSelection{Names: []string{"bf16"}, Adjustments: views.Adjustments{LoRA: options.LoRA}}
		source, err := openSource(ctx, locationA, selection, diffCacheSize)
		if err != nil {
			return nil, err
		}
		defer source.Close()
		checkpoints[0] = source.Views[0].MergedCheckpoint()
	}
	var folded compare.FoldedValues
	if options.Imatrix != "" {
		values, source, err := reproduceFolds(ctx, trees[0], trees[1], options)
		if err != nil {
			return nil, fmt.Errorf("comparing %s with %s: %w", locationA, locationB, err)
		}
		defer source.Close()
		folded = values
	}
	comparison, err := compareCheckpoints(checkpoints[0], checkpoints[1], folded, locationA, locationB, options)
	if err == nil {
		comparison.TotalSizeB, err = checkpoints[1].ComputeTotalSize()
	}
	if err == nil && options.Imatrix == "" && comparison.CountExceeding(0) > 0 {
		if comparison.Note = explainFolds(trees[0], trees[1]); comparison.Note != "" {
			comparison.KeepPatterns = nil
		}
	}
	return []report.Comparison{comparison}, err
}

// DiffViews compares each selected view with its source checkpoint at location.
func DiffViews(ctx context.Context, location string, selection *ViewSelection, options DiffOptions) ([]report.Comparison, error) {
	limitGCHeadroom()
	source, err := openSource(ctx, location, selection, diffCacheSize)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	original, err := loadDecodableCheckpoint(source.tree, location)
	if err != nil {
		return nil, err
	}
	defer original.Close()
	comparisons := make([]report.Comparison, len(source.Views))
	for i, view := range source.Views {
		if comparisons[i], err = compareView(original, location, view, options); err != nil {
			return nil, err
		}
		comparisons[i].UsesImatrix = view.ImatrixDigest() != ""
		// A view retains the headers and extents of every shard that was read.
		source.Views[i] = nil
	}
	return comparisons, nil
}

func compareView(original *checkpoint.Checkpoint, location string, view *views.View, options DiffOptions) (report.Comparison, error) {
	options.Progress = progress.WithSubject(options.Progress, view.Name())
	original = cmp.Or(view.MergedCheckpoint(), original)
	if view.GGUFTensors() != nil {
		result, err := compareGGUFView(original, view, options.Progress)
		comparison, err := newComparison(original, result, err, location, view.Name(), options)
		comparison.TotalSizeB = view.Size()
		return comparison, err
	}
	converted, err := loadDecodableCheckpoint(view, "view "+view.Name())
	if err != nil {
		return report.Comparison{}, err
	}
	comparison, err := compareCheckpoints(original, converted, view.FoldedValues(), location, view.Name(), options)
	comparison.TotalSizeB = view.Size()
	return comparison, errors.Join(err, converted.Close())
}

func compareCheckpoints(a, b *checkpoint.Checkpoint, folded compare.FoldedValues, nameA, nameB string, options DiffOptions) (report.Comparison, error) {
	result, err := compare.FoldedCheckpoints(a, b, folded, options.Progress)
	return newComparison(a, result, err, nameA, nameB, options)
}

func newComparison(a *checkpoint.Checkpoint, result *compare.Result, err error, nameA, nameB string, options DiffOptions) (report.Comparison, error) {
	if err != nil {
		return report.Comparison{}, fmt.Errorf("comparing %s with %s: %w", nameA, nameB, err)
	}
	sizeA, err := a.ComputeTotalSize()
	return report.Comparison{Result: result, A: nameA, B: nameB, MaxError: options.MaxError, TotalSizeA: sizeA}, err
}

// loadDecodableCheckpoint prefixes errors with name, because both checkpoints
// of a diff have the same file names.
func loadDecodableCheckpoint(tree fs.FS, name string) (*checkpoint.Checkpoint, error) {
	loaded, err := checkpoint.Load(tree)
	if err == nil && loaded.CheckDecodable() != nil {
		err = errors.Join(loaded.CheckDecodable(), loaded.Close())
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return loaded, nil
}
