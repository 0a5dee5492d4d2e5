package plan

import (
	"reflect"
	"slices"

	"qfs/internal/format"
	"qfs/views/recipe"
)

// noteUnusedScheme adds the scheme's UnusedNote if no module has the scheme, and
// names the built-in view that the recipe equals without the scheme's rules.
func (b *builder) noteUnusedScheme(spec *format.Spec) {
	for _, target := range b.iterateTargets() {
		if target.Scheme.Spec() == spec {
			return
		}
	}
	effective := b.recipe.Clone()
	effective.Rules = slices.DeleteFunc(effective.Rules, func(rule recipe.Rule) bool { return rule.Scheme == spec.Name })
	for _, name := range recipe.ListBuiltins() {
		builtin, err := recipe.Load(name)
		if err == nil && b.reference == nil && reflect.DeepEqual(builtin.Clone().Settings, effective.Settings) {
			b.addNote("%s, so this view equals %s", spec.UnusedNote, name)
			return
		}
	}
	b.addNote("%s", spec.UnusedNote)
}
