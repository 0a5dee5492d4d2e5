package filenames

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

const (
	maxGlobBytes     = 4096
	anyDepthWildcard = "**"
)

// Glob matches slash-separated paths relative to a checkpoint. Its components use
// the syntax of [path.Match], and ** matches any number of components. A glob that
// matches a directory matches everything below it.
type Glob struct {
	text       string
	components []string
}

// ParseGlob validates text.
func ParseGlob(text string) (Glob, error) {
	cleaned := path.Clean(text)
	if text == "" || len(text) > maxGlobBytes || cleaned == "." || path.IsAbs(cleaned) || strings.HasPrefix(cleaned+"/", "../") {
		return Glob{}, fmt.Errorf("glob %.200q must be a path relative to the source directory, such as \"data/*.json\"", text)
	}
	components := strings.Split(strings.ReplaceAll(cleaned, "[!", "[^"), "/")
	for _, component := range components {
		if _, err := path.Match(component, ""); err != nil {
			return Glob{}, fmt.Errorf("glob %q: %w", text, err)
		}
	}
	return Glob{text: cleaned, components: components}, nil
}

// String returns the glob's normalized text.
func (g Glob) String() string { return g.text }

// MarshalText implements [encoding.TextMarshaler].
func (g Glob) MarshalText() ([]byte, error) { return []byte(g.text), nil }

// Includes reports whether the glob selects name, and whether it can select a
// path below name. As in a shell, only a literal dot matches a leading dot.
func (g Glob) Includes(name string) (isMatch, canMatchBelow bool) {
	return matchComponents(g.components, name, false)
}

// Excludes reports whether the glob removes name. As in .gitignore, wildcards match
// a leading dot, and a glob without a slash applies at every depth.
func (g Glob) Excludes(name string) bool {
	components := g.components
	if len(components) == 1 {
		components = []string{anyDepthWildcard, components[0]}
	}
	isMatch, _ := matchComponents(components, name, true)
	return isMatch
}

// matchComponents tracks every reachable position in components, so that repeated
// ** wildcards cause no backtracking.
func matchComponents(components []string, name string, matchesDotfiles bool) (isMatch, canMatchBelow bool) {
	components = append(slices.Clip(components), anyDepthWildcard)
	isReachable := make([]bool, len(components)+1)
	skipWildcards := func() {
		for index, component := range components {
			isReachable[index+1] = isReachable[index+1] || isReachable[index] && component == anyDepthWildcard
		}
	}
	isReachable[0] = true
	skipWildcards()
	for baseName := range strings.SplitSeq(name, "/") {
		isReachable[len(components)] = false
		for index, component := range slices.Backward(components) {
			matches := isReachable[index] && (matchesDotfiles || !strings.HasPrefix(baseName, ".") || component[0] == '.')
			if matches {
				matches, _ = path.Match(component, baseName) // ParseGlob has validated component
			}
			isReachable[index] = matches && component == anyDepthWildcard
			isReachable[index+1] = isReachable[index+1] || matches
		}
		skipWildcards()
	}
	return isReachable[len(components)], slices.Contains(isReachable, true)
}
