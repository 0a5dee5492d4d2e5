package app

import (
	"fmt"
	"slices"
	"strings"

	"qfs/views"
)

// ViewSelection specifies the views to build. The zero value selects the default views.
type ViewSelection struct {
	// Names are built-in view names or paths of recipe files.
	Names []string
	// Like is the location of a reference checkpoint. If set, it adds one view.
	Like        string
	Adjustments views.Adjustments

	// cachedRecipes prevents a second read, because a recipe file can be a pipe.
	cachedRecipes []*views.Recipe
}

// CountViews returns the number of explicitly selected views.
func (s *ViewSelection) CountViews() int {
	if s.Like != "" {
		return len(s.Names) + 1
	}
	return len(s.Names)
}

// CheckSingleView returns an error unless exactly one view is selected.
func (s *ViewSelection) CheckSingleView() error {
	if s.CountViews() != 1 {
		return fmt.Errorf("specify exactly one view with --view or --like; the built-in views are %s", strings.Join(views.BuiltinViews(), ", "))
	}
	return nil
}

func (s *ViewSelection) loadRecipes() ([]*views.Recipe, error) {
	if s.cachedRecipes != nil {
		return s.cachedRecipes, nil
	}
	names := s.Names
	if s.CountViews() == 0 {
		names = views.DefaultViews()
	}
	var recipes []*views.Recipe
	if s.Like != "" {
		recipes = append(recipes, views.Like(s.Like))
	}
	for _, name := range names {
		recipe, err := views.LoadRecipe(name)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(recipes, func(other *views.Recipe) bool { return other.Name == recipe.Name }) {
			return nil, fmt.Errorf("duplicate view name %s; set a different \"name\" in one recipe", recipe.Name)
		}
		recipes = append(recipes, recipe)
	}
	if err := s.Adjustments.Apply(recipes...); err != nil {
		return nil, err
	}
	s.cachedRecipes = recipes
	return recipes, nil
}

// listReferences returns the locations of the reference checkpoints and adapters of the recipes.
func (s *ViewSelection) listReferences() (locations []string) {
	recipes, _ := s.loadRecipes() // openSource reports the error
	for _, recipe := range recipes {
		if location := recipe.Reference(); location != "" {
			locations = append(locations, location)
		}
		for _, adapter := range recipe.Adapters() {
			locations = append(locations, adapter.Location)
		}
	}
	return locations
}
