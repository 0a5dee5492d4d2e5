package format

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"qfs/internal/family"
)

// The targets of a config group name only its modules, so that a layer which qfs does
// not know stays unquantized. They must match each module under every loader's prefix.
const (
	anyPrefixExpression = `(.*\.)?`
	anyIndexExpression  = `\d+`
	// expertLeaf stands for every projection of every expert.
	expertLeaf       = "\x00"
	expertExpression = `\d+\.[\w.]+`
)

// layerName is a name split at the list of layers, such as "model." and
// "layers.*.mlp.up_proj" with the indexes "3".
type layerName struct {
	prefix, suffix, indexes string
}

// splitLayerName returns false for a name without an index.
func splitLayerName(name string) (layerName, bool) {
	components := strings.Split(name, ".")
	start, indexes := -1, []string{}
	for i, component := range components {
		if family.IsIndex(component) || component == family.AnyIndex {
			if start < 0 {
				start = max(i-1, 0)
			}
			components[i], indexes = family.AnyIndex, append(indexes, component)
		}
	}
	if start < 0 {
		return layerName{}, false
	}
	prefix := strings.Join(append(components[:start:start], ""), ".")
	return layerName{prefix, strings.Join(components[start:], "."), strings.Join(indexes, ".")}, true
}

// layerNameSet maps suffixes to prefixes to indexes.
type layerNameSet map[string]map[string][]string

func (s layerNameSet) add(name layerName) {
	if s[name.suffix] == nil {
		s[name.suffix] = map[string][]string{}
	}
	s[name.suffix][name.prefix] = append(s[name.suffix][name.prefix], name.indexes)
}

// listConfigTargets names the modules that include selects. Unless usesExpressions, it
// uses exact names wherever possible, which take priority over other groups' expressions.
func listConfigTargets(model *Model, include func(*Module) bool, usesExpressions bool) (targets []string) {
	members, others := layerNameSet{}, layerNameSet{}
	for module := range model.iterateUnits() {
		isMember := include(module)
		for _, name := range module.GetAliases(module.Name).List(module.GetUnitName()) {
			isExact := module.Experts == "" && !strings.Contains(name, family.AnyIndex)
			if module.Experts != "" {
				name += "." + expertLeaf
			}
			switch layer, hasIndex := splitLayerName(name); {
			case isMember && isExact && (!hasIndex || !usesExpressions):
				targets = append(targets, name)
			case isMember && !hasIndex:
				targets = append(targets, "re:"+anyPrefixExpression+quoteName(name)+"$")
			case isMember:
				members.add(layer)
			case hasIndex:
				others.add(layer)
			}
		}
		// If the table lacks vLLM's prefix, only an exact name gets vLLM's renaming.
		if isMember && module.Experts != "" && !model.Architecture.Flags.Has(family.InVLLM) {
			for _, expert := range model.listDescendants(module.Experts + ".0") {
				targets = append(targets, expert.Name)
			}
		}
	}
	for _, name := range model.Architecture.UnstoredNames {
		if layer, hasIndex := splitLayerName(name); hasIndex {
			others.add(layer)
		}
	}
	return SortUnique(append(targets, mergeLeaves(listExpressions(members, others))...))
}

// listExpressions returns the most general expressions that match members and not others.
func listExpressions(members, others layerNameSet) (expressions []string) {
	for suffix, indexesByPrefix := range members {
		otherPrefixes := slices.Collect(maps.Keys(others[suffix]))
		if !slices.ContainsFunc(otherPrefixes, func(prefix string) bool { return indexesByPrefix[prefix] == nil }) &&
			(len(otherPrefixes) == 0 || haveEqualIndexes(indexesByPrefix)) {
			for _, indexes := range indexesByPrefix {
				expressions = append(expressions, formatExpressions(anyPrefixExpression, suffix, indexes, len(otherPrefixes) > 0)...)
				break
			}
			continue
		}
		endsOtherPrefix := map[string]bool{"": true}
		for _, other := range otherPrefixes {
			for rest, hasMore := other, indexesByPrefix[other] == nil; hasMore; _, rest, hasMore = strings.Cut(rest, ".") {
				endsOtherPrefix[rest] = true
			}
		}
		for prefix, indexes := range indexesByPrefix {
			start := regexp.QuoteMeta(prefix)
			if !endsOtherPrefix[prefix] {
				start = anyPrefixExpression + start
			}
			expressions = append(expressions, formatExpressions(start, suffix, indexes, others[suffix][prefix] != nil)...)
		}
	}
	return expressions
}

func haveEqualIndexes(indexesByPrefix map[string][]string) bool {
	var first []string
	for _, indexes := range indexesByPrefix {
		if indexes = SortUnique(slices.Clone(indexes)); first != nil && !slices.Equal(first, indexes) {
			return false
		}
		first = indexes
	}
	return true
}

// formatExpressions matches suffix with any indexes or, if isPartial, only with those given.
func formatExpressions(start, suffix string, indexTuples []string, isPartial bool) (expressions []string) {
	if !isPartial {
		return []string{start + quoteName(suffix)}
	}
	layersByRest := map[string][]string{}
	for _, tuple := range indexTuples {
		layer, rest, _ := strings.Cut(tuple, ".")
		layersByRest[rest] = append(layersByRest[rest], quoteName(layer))
	}
	for rest, layers := range layersByRest {
		slices.SortFunc(layers, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
		indexes := append([]string{"(" + strings.Join(slices.Compact(layers), "|") + ")"}, strings.Split(quoteName(rest), `\.`)...)
		components := strings.Split(suffix, ".")
		for i, component := range components {
			if components[i] = quoteName(component); component == family.AnyIndex {
				components[i], indexes = indexes[0], indexes[1:]
			}
		}
		expressions = append(expressions, start+strings.Join(components, `\.`))
	}
	return expressions
}

// quoteName returns the expression for a name that may contain family.AnyIndex and expertLeaf.
func quoteName(name string) string {
	return placeholderReplacer.Replace(regexp.QuoteMeta(name))
}

var placeholderReplacer = strings.NewReplacer(`\*`, anyIndexExpression, expertLeaf, expertExpression)

var leafPattern = regexp.MustCompile(`^(.*\\\.)(\w+)$`)

// mergeLeaves joins the expressions that differ only in their last component.
func mergeLeaves(expressions []string) (targets []string) {
	leavesByParent := map[string][]string{}
	for _, expression := range expressions {
		if match := leafPattern.FindStringSubmatch(expression); match != nil {
			leavesByParent[match[1]] = append(leavesByParent[match[1]], match[2])
		} else {
			targets = append(targets, "re:"+expression+"$")
		}
	}
	for parent, leaves := range leavesByParent {
		targets = append(targets, "re:"+parent+"("+strings.Join(SortUnique(leaves), "|")+")$")
	}
	return targets
}
