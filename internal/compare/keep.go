package compare

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"qfs/internal/checkpoint"
	"qfs/internal/family"
)

// maxLiteralPatterns is the number of layers of one kind above which a single
// regular expression replaces the per-layer patterns.
const maxLiteralPatterns = 2

// moduleSelector selects one module or, if isPrefix is set, all modules under name.
type moduleSelector struct {
	name     string
	isPrefix bool
}

// buildKeepPatterns matches the quantized modules that are outliers or non-finite,
// and all modules that must share their scheme. The patterns contain no quote, space
// or control character.
func buildKeepPatterns(pairs []*pair) []string {
	selectors, groups := map[moduleSelector]bool{}, map[family.Fusion]bool{}
	for _, p := range pairs {
		if module := p.findModuleToKeep(); module != nil {
			selectors[newSelector(module)], groups[module.GetSchemeGroup()] = true, true
		}
	}
	delete(groups, family.Fusion{})
	for _, p := range pairs {
		if p.a != nil && p.a.module != nil && groups[p.a.module.GetSchemeGroup()] {
			selectors[newSelector(p.a.module)] = true
		}
	}

	type kind struct {
		before string
		after  moduleSelector
	}
	layers := map[kind][]string{}
	for selector := range maps.Keys(selectors) {
		before, layer, after := cutLayerIndex(selector.name)
		key := kind{before, moduleSelector{after, selector.isPrefix}}
		layers[key] = append(layers[key], layer)
	}
	var patterns []string
	for key, layerIndexes := range layers {
		slices.SortFunc(layerIndexes, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
		if len(layerIndexes) > maxLiteralPatterns {
			patterns = append(patterns, "re:^"+escapeRegexp(key.before)+"("+strings.Join(layerIndexes, "|")+")"+key.after.formatRegexp())
			continue
		}
		for _, layerIndex := range layerIndexes {
			patterns = append(patterns, moduleSelector{key.before + layerIndex + key.after.name, key.after.isPrefix}.formatPattern())
		}
	}
	slices.Sort(patterns)
	return patterns
}

func (p *pair) findModuleToKeep() *checkpoint.Module {
	if p.Status != Outlier && p.Status != NonFinite || p.a.module == nil {
		return nil
	}
	// Leaving a module unquantized does not fix a NaN in checkpoint A.
	if !p.b.isQuantized() || p.NonFiniteA > 0 {
		return nil
	}
	return p.a.module
}

func newSelector(module *checkpoint.Module) moduleSelector {
	if module.Experts != "" {
		return moduleSelector{module.Experts, true}
	}
	return moduleSelector{name: module.Name}
}

func (selector moduleSelector) formatPattern() string {
	switch {
	case strings.ContainsFunc(selector.name, needsEscaping):
		return "re:^" + selector.formatRegexp()
	case selector.isPrefix:
		return selector.name + ".*"
	}
	return selector.name
}

func (selector moduleSelector) formatRegexp() string {
	if selector.isPrefix {
		return escapeRegexp(selector.name) + `\..*$`
	}
	return escapeRegexp(selector.name) + "$"
}

// needsEscaping reports whether a glob, a shell or a terminal might interpret r.
func needsEscaping(r rune) bool {
	return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.", r)
}

// escapeRegexp returns a regular expression that matches name literally.
func escapeRegexp(name string) string {
	var expression strings.Builder
	for _, r := range name {
		switch {
		case r == '.':
			expression.WriteString(`\.`)
		case needsEscaping(r):
			fmt.Fprintf(&expression, `\x{%x}`, r)
		default:
			expression.WriteRune(r)
		}
	}
	return expression.String()
}
