package plan

import (
	"iter"
	"slices"
	"strings"

	"qfs/internal/checkpoint"
	"qfs/internal/family"
	"qfs/views/recipe"
)

// recipeMatchers are the compiled patterns of a recipe.
type recipeMatchers struct {
	keep, only *recipe.Matcher
	// rules is indexed like the recipe's rules.
	rules []*recipe.Matcher
}

func compileMatchers(r *recipe.Recipe) recipeMatchers {
	matchers := recipeMatchers{keep: r.Keep.Compile(), only: r.Only.Compile()}
	for _, rule := range r.Rules {
		matchers.rules = append(matchers.rules, rule.Match.Compile())
	}
	return matchers
}

// matchNames are the names by which a pattern selects something. Unused ones are empty.
type matchNames [3]string

// getModuleNames includes the names of the experts and the stack that contain m.
func getModuleNames(m *checkpoint.Module) matchNames {
	names := matchNames{m.Name, m.Experts}
	if m.Stack != nil {
		names[2] = strings.TrimSuffix(m.Stack.Name, ".weight")
	}
	return names
}

// getTensorNames treats a tensor of any shape as part of the module that its name implies.
func getTensorNames(t *checkpoint.Tensor) matchNames {
	if modules := t.Modules(); len(modules) > 0 {
		return getModuleNames(modules[0])
	}
	parent, leaf := family.SplitName(t.Name)
	names := matchNames{parent}
	if leaf != "weight" && leaf != "bias" {
		names[1] = t.Name
	}
	if before, _, isExpert := strings.Cut(t.Name, ".experts."); isExpert {
		names[2] = before + ".experts"
	}
	return names
}

// findPattern returns the first pattern that matches any of names, or nil.
func findPattern(matcher *recipe.Matcher, names matchNames) *recipe.Pattern {
	return matcher.FindFirst(names[:]...)
}

func iterateNames[Item any](items []Item, getNames func(Item) matchNames) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, item := range items {
			names := getNames(item)
			if slices.ContainsFunc(names[:], func(name string) bool { return !yield(name) }) {
				return
			}
		}
	}
}

// keepsTensor reports whether the recipe names a tensor as one to leave unquantized.
func (p *Plan) keepsTensor(t *checkpoint.Tensor) bool {
	names := getTensorNames(t)
	for i, rule := range p.recipe.Rules {
		if (rule.Scheme == recipe.SchemeKeep || rule.Scheme == recipe.SchemeSource) && findPattern(p.matchers.rules[i], names) != nil {
			return true
		}
	}
	return findPattern(p.matchers.keep, names) != nil
}
