package format

import (
	"fmt"
	"iter"
	"regexp"
	"strings"

	"qfs/internal/family"
)

// linearClass is the compressed-tensors target that selects every linear layer.
const linearClass = "Linear"

// ModuleList is a config's list of modules, matched as its loaders match it.
type ModuleList struct {
	// Err names an entry that Go cannot compile. Such an entry matches nothing.
	Err error

	names    map[string]bool
	patterns map[string]*regexp.Regexp
	// matchesWholeNames is false if a name also matches any consecutive components
	// of a module's name.
	matchesWholeNames bool
}

// CompileModuleList compiles names, globs and re: expressions.
func CompileModuleList(dialect Dialect, entries ...string) *ModuleList {
	list := &ModuleList{names: map[string]bool{}, patterns: map[string]*regexp.Regexp{}, matchesWholeNames: dialect.Spec().matchesWholeNames}
	for _, entry := range entries {
		expression, isRegexp := strings.CutPrefix(entry, "re:")
		// buildFP8SkipList anchors ambiguous entries.
		if isAnchored := strings.HasPrefix(entry, "^") || strings.HasSuffix(entry, "$"); !isRegexp && (list.matchesWholeNames || !isAnchored) {
			if !strings.Contains(entry, "*") {
				list.names[entry] = true
				continue
			}
			expression = strings.ReplaceAll(regexp.QuoteMeta(entry), `\*`, ".*") + `(\.|$)`
		}
		if pattern, err := regexp.Compile("^(?:" + expression + ")"); err == nil {
			list.patterns[entry] = pattern
		} else {
			list.Err = fmt.Errorf("qfs cannot compile the config's module pattern %q: %w", entry, err)
		}
	}
	return list
}

// findEntries yields the entries that match a module, in no fixed order.
func (l *ModuleList) findEntries(module string) iter.Seq[string] {
	return func(yield func(string) bool) {
		if l.matchesWholeNames && l.names[module] && !yield(module) {
			return
		}
		for prefix := module; !l.matchesWholeNames && prefix != ""; prefix, _ = family.SplitName(prefix) {
			for components, hasMore := prefix, true; hasMore; _, components, hasMore = strings.Cut(components, ".") {
				if l.names[components] && !yield(components) {
					return
				}
			}
		}
		for entry, pattern := range l.patterns {
			if pattern.MatchString(module) && !yield(entry) {
				return
			}
		}
	}
}

// Contains reports whether an entry matches a module.
func (l *ModuleList) Contains(module string) bool {
	for range l.findEntries(module) {
		return true
	}
	return false
}

func (l *ModuleList) containsLinearClass() bool { return l.names[linearClass] }
