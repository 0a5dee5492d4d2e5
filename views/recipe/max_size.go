package recipe

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"qfs/internal/namerange"

	"go.yaml.in/yaml/v3"
)

// maxIndexesPerPattern keeps a generated pattern within maxPatternBytes.
const maxIndexesPerPattern = 256

// WithUpgrades returns a copy of the recipe without a maximum size, whose first rules
// give each scheme to the modules of exactly those names.
func (r *Recipe) WithUpgrades(namesByScheme map[string][]string) (*Recipe, error) {
	var rules []Rule
	for _, scheme := range slices.Sorted(maps.Keys(namesByScheme)) {
		patterns, err := appendPatterns(nil, describeNames(namesByScheme[scheme]), "max_size")
		if err != nil {
			return nil, err
		}
		rules = append(rules, Rule{Match: patterns, Scheme: scheme})
	}
	upgraded := r.Clone()
	upgraded.Rules, upgraded.MaxSize = append(rules, r.Rules...), 0
	// A large size can leave no weight that uses the importance matrix.
	upgraded.imatrix.IsShared = r.imatrix.IsShared || rules != nil
	return upgraded, nil
}

// describeNames returns one pattern for the names that differ only in their layer index.
func describeNames(names []string) (patterns []string) {
	var templates [][2]string
	indexes := map[[2]string][]int{}
	for _, name := range names {
		prefix, index, suffix, isLayer := namerange.CutFirstNumber(name)
		if !isLayer {
			patterns = append(patterns, "re:^"+regexp.QuoteMeta(name)+"$")
			continue
		}
		template := [2]string{regexp.QuoteMeta(prefix), regexp.QuoteMeta(suffix)}
		if indexes[template] == nil {
			templates = append(templates, template)
		}
		indexes[template] = append(indexes[template], index)
	}
	for _, template := range templates {
		slices.Sort(indexes[template])
		for chunk := range slices.Chunk(indexes[template], maxIndexesPerPattern) {
			alternatives := strings.ReplaceAll(strings.Trim(fmt.Sprint(chunk), "[]"), " ", "|")
			patterns = append(patterns, "re:^"+template[0]+"("+alternatives+")"+template[1]+"$")
		}
	}
	return patterns
}

// FormatYAML returns a recipe that qfs recorded as JSON in the usual syntax.
func FormatYAML(recorded []byte) string {
	var document yaml.Node
	if yaml.Unmarshal(recorded, &document) != nil {
		return string(recorded)
	}
	clearStyles(&document)
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	_ = errors.Join(encoder.Encode(&document), encoder.Close()) // Neither fails for a parsed document and a Builder.
	return text.String()
}

// clearStyles replaces JSON's braces and quotes by YAML's defaults.
func clearStyles(node *yaml.Node) {
	node.Style = 0
	for _, child := range node.Content {
		clearStyles(child)
	}
}

func (a Adjustments) applyMaxSize(recipes []*Recipe) error {
	maxSize, err := parseSize(a.MaxSize, "maximum size")
	for _, r := range recipes {
		if r.MaxSize = cmp.Or(maxSize, r.MaxSize); r.MaxSize != 0 && r.reference != "" {
			return errors.New("a maximum size and like are mutually exclusive, because the reference sets each scheme; give only one")
		}
	}
	return err
}
