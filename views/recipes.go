package views

import "qfs/views/recipe"

// Recipe says what a view does to each module. It applies to any checkpoint.
type Recipe = recipe.Recipe

// Adjustments change recipes as their top-level keys of the same names do.
type Adjustments = recipe.Adjustments

// DefaultViews names the built-in views that a mount shows by default.
func DefaultViews() []string { return recipe.ListDefaults() }

// BuiltinViews names all built-in views.
func BuiltinViews() []string { return recipe.ListBuiltins() }

// LoadRecipe returns a built-in view's recipe, or reads a YAML file.
func LoadRecipe(nameOrPath string) (*Recipe, error) { return recipe.Load(nameOrPath) }

// ParseRecipe parses a recipe. path gives the view's default name, the base
// directory of a relative reference, and the file name in errors.
func ParseRecipe(path string, text []byte) (*Recipe, error) { return recipe.Parse(path, text) }

// Like returns the recipe that encodes each module as a reference checkpoint does.
func Like(reference string) *Recipe { return recipe.Like(reference) }

// GGUFViews returns the names of the built-in GGUF views, from the largest to the smallest.
func GGUFViews() []string { return recipe.ListGGUF() }
