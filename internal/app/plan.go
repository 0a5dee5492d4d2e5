package app

import (
	"context"
	"errors"
	"slices"
	"sync"

	"qfs/views"
)

// PlanResult describes the selected views of a source.
type PlanResult struct {
	Views        []views.Report `json:"views"`
	SkippedViews []SkippedView  `json:"left_out"`
	// GGUF is nil if views were selected.
	GGUF *GGUFListing `json:"gguf,omitempty"`
}

// GGUFListing has the GGUF views, or the reason that the model has none.
type GGUFListing struct {
	Views  []views.Report `json:"views"`
	Reason string         `json:"reason,omitempty"`

	skippedViews []SkippedView
}

// loadGGUFRecipes omits the adjustments that only tune the default views. Only is an error,
// because a GGUF view would convert the modules that it excludes.
func loadGGUFRecipes(a views.Adjustments) (recipes []*views.Recipe, err error) {
	for _, name := range views.GGUFViews() {
		recipe, err := views.LoadRecipe(name)
		if err != nil {
			return nil, err
		}
		recipes = append(recipes, recipe)
	}
	return recipes, views.Adjustments{Keep: a.Keep, Only: a.Only, Imatrix: a.Imatrix, LoRA: a.LoRA, MaxSize: a.MaxSize}.Apply(recipes...)
}

func listGGUFViews(source *views.Source, adjustments views.Adjustments) *GGUFListing {
	listing := &GGUFListing{Views: []views.Report{}}
	recipes, err := loadGGUFRecipes(adjustments)
	if err != nil {
		listing.Reason = err.Error()
		return listing
	}
	for _, recipe := range recipes {
		if view, err := source.View(recipe); err != nil {
			listing.Reason, listing.skippedViews = err.Error(), append(listing.skippedViews, SkippedView{Name: recipe.Name, err: err})
		} else {
			listing.Views = append(listing.Views, view.Report())
		}
	}
	if len(listing.Views) > 0 { // The others exceed the maximum size.
		listing.Reason = ""
	}
	return listing
}

// PlanViews reports on the selected views. It reads no weights, unless a view has a maximum size.
func PlanViews(ctx context.Context, location string, selection *ViewSelection) (PlanResult, error) {
	source, err := openSourceAllowingNoViews(ctx, location, selection, 0)
	if err != nil {
		return PlanResult{}, err
	}
	defer source.Close()
	result := PlanResult{
		Views:        make([]views.Report, len(source.Views)),
		SkippedViews: append([]SkippedView{}, source.SkippedViews...), // [] in JSON, not null
	}
	var group sync.WaitGroup
	if selection.CountViews() == 0 {
		group.Go(func() { result.GGUF = listGGUFViews(source.checkpoint, selection.Adjustments) })
	}
	for i, view := range source.Views {
		group.Go(func() { result.Views[i] = view.Report() })
	}
	group.Wait()
	// GGUF views are smaller, so they can fit a maximum size that no other view fits.
	exceedsMaxSize := func(skipped SkippedView) bool { return errors.As(skipped.err, new(*views.MaxSizeError)) }
	if len(result.Views) == 0 && (len(result.GGUF.Views) == 0 || !slices.ContainsFunc(source.SkippedViews, exceedsMaxSize)) {
		return PlanResult{}, explainNoViews(slices.Concat(source.SkippedViews, result.GGUF.skippedViews))
	}
	return result, nil
}
