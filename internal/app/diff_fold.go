package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/tidwall/gjson"

	"qfs/internal/checkpoint"
	"qfs/internal/filenames"
	"qfs/views"
)

// maxProvenanceBytes exceeds the size of a qfs.json with the largest recipe.
const maxProvenanceBytes = 8 << 20

// readProvenance returns an empty result for a checkpoint that qfs did not write.
func readProvenance(tree fs.FS) gjson.Result {
	file, err := tree.Open(filenames.Provenance)
	if err != nil {
		return gjson.Result{}
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxProvenanceBytes)) // the record is optional
	return gjson.ParseBytes(text)
}

// explainFolds returns why the tensors of two checkpoints differ by design, or "".
func explainFolds(treeA, treeB fs.FS) string {
	a, b := readProvenance(treeA), readProvenance(treeB)
	const explanation = "%s has column scales folded into its weights and norms, so they differ by design. " +
		"To measure the error, compare its source with it, and give --imatrix the file with digest %.71s."
	switch {
	case b.Get("folds").Int() > 0 && b.Get("recipe").Raw != a.Get("recipe").Raw:
		return fmt.Sprintf(explanation, "B", b.Get("imatrix").Str)
	case a.Get("folds").Int() > 0 && b.Get("folds").Int() == 0:
		return fmt.Sprintf(explanation, "A", a.Get("imatrix").Str)
	}
	return ""
}

// reproduceFolds applies the recipe of the export in treeB to treeA, and returns the folded
// values. They can be read until the caller closes source.
func reproduceFolds(ctx context.Context, treeA, treeB fs.FS, options DiffOptions) (values map[string]checkpoint.Matrix, source *views.Source, err error) {
	provenance := readProvenance(treeB)
	if provenance.Get("imatrix").Str == "" {
		return nil, nil, fmt.Errorf("the %s of B records no importance matrix; give the source as A and its export as B, or remove --imatrix", filenames.Provenance)
	}
	recipe, err := views.ParseRecipe(filenames.Provenance, []byte(provenance.Get("recipe").Raw))
	if err != nil {
		return nil, nil, err
	}
	if recipe.Reference() != "" {
		// The export has the encodings of its reference, which qfs.json does not locate.
		recipe = recipe.WithReference("checkpoint B")
	}
	if err := (views.Adjustments{Imatrix: options.Imatrix, LoRA: options.LoRA}).Apply(recipe); err != nil {
		return nil, nil, err
	}
	openReference := func(location string) (fs.FS, error) {
		if location != recipe.Reference() {
			return openTree(ctx, location)
		}
		return struct{ fs.FS }{treeB}, nil // the wrapper hides Close
	}
	if source, err = views.Open(treeA, views.Options{CacheSize: diffCacheSize, OpenReference: openReference}); err != nil {
		return nil, nil, err
	}
	view, err := source.View(recipe)
	if err != nil {
		return nil, nil, errors.Join(err, source.Close())
	}
	return view.FoldedValues(), source, nil
}
