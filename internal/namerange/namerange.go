// Package namerange shortens lists of names that differ only in their numbers, such
// as those of layers and experts.
package namerange

import (
	"slices"
	"strconv"
	"strings"
)

// Group is a pattern, such as "layers.{0-2,5}.mlp", that expands to exactly the
// names at the indexes in Members.
type Group struct {
	Pattern string
	Members []int
}

// placeholder replaces a number in a name's template. It cannot occur in valid
// UTF-8.
const placeholder = "\xff"

type member struct {
	index   int
	numbers []int
}

// rangeProduct is a set of members whose numbers are the Cartesian product of
// ranges.
type rangeProduct struct {
	ranges  []string
	members []int
}

// Index is a list of names, parsed and sorted once so that many subsets can be grouped.
type Index struct {
	templates []string
	// members has the names of each template, sorted by their numbers.
	members [][]member
}

// NewIndex parses names.
func NewIndex(names []string) *Index {
	x := &Index{}
	indexByTemplate := map[string]int{}
	var template []byte
	for index, name := range names {
		m := member{index: index}
		template = template[:0]
		for component := range strings.SplitSeq(name, ".") {
			if number, ok := parseNumber(component); ok {
				m.numbers, component = append(m.numbers, number), placeholder
			}
			template = append(append(template, component...), '.')
		}
		templateIndex, ok := indexByTemplate[string(template)]
		if !ok {
			templateIndex, indexByTemplate[string(template)] = len(x.templates), len(x.templates)
			x.templates, x.members = append(x.templates, string(template[:len(template)-1])), append(x.members, nil)
		}
		x.members[templateIndex] = append(x.members[templateIndex], m)
	}
	for _, members := range x.members {
		slices.SortFunc(members, func(a, b member) int { return slices.Compare(a.numbers, b.numbers) })
	}
	return x
}

// GroupSubset groups the names whose index includes accepts. The patterns are ordered
// by the first occurrence of their templates among all names.
func (x *Index) GroupSubset(includes func(index int) bool) (groups []Group) {
	var subset []member
	for templateIndex, template := range x.templates {
		subset = subset[:0]
		for _, m := range x.members[templateIndex] {
			if includes(m.index) {
				subset = append(subset, m)
			}
		}
		if len(subset) == 0 {
			continue
		}
		for _, product := range partitionMembers(subset, 0) {
			pattern := template
			for _, text := range product.ranges {
				pattern = strings.Replace(pattern, placeholder, text, 1)
			}
			groups = append(groups, Group{pattern, product.members})
		}
	}
	return groups
}

// GroupNames groups all of names.
func GroupNames(names []string) []Group {
	return NewIndex(names).GroupSubset(func(int) bool { return true })
}

func parseNumber(component string) (int, bool) {
	if component == "" || component[0] < '0' || component[0] > '9' || component[0] == '0' && len(component) > 1 {
		return 0, false
	}
	number, err := strconv.Atoi(component)
	return number, err == nil
}

// partitionMembers splits sorted members, whose first depth numbers are equal, into
// Cartesian products.
func partitionMembers(members []member, depth int) []rangeProduct {
	if depth >= len(members[0].numbers)-1 {
		return []rangeProduct{mergeLastNumbers(members, depth)}
	}
	var merged []rangeProduct
	var numbers [][]int
	indexByKey := map[string]int{}
	for len(members) > 0 {
		number, runLength := members[0].numbers[depth], 1
		for runLength < len(members) && members[runLength].numbers[depth] == number {
			runLength++
		}
		for _, inner := range partitionMembers(members[:runLength], depth+1) {
			key := strings.Join(inner.ranges, ".")
			groupIndex, ok := indexByKey[key]
			if !ok {
				groupIndex, indexByKey[key] = len(merged), len(merged)
				merged, numbers = append(merged, rangeProduct{ranges: inner.ranges}), append(numbers, nil)
			}
			merged[groupIndex].members, numbers[groupIndex] = append(merged[groupIndex].members, inner.members...), append(numbers[groupIndex], number)
		}
		members = members[runLength:]
	}
	for groupIndex := range merged {
		merged[groupIndex].ranges = append([]string{formatRanges(numbers[groupIndex])}, merged[groupIndex].ranges...)
	}
	return merged
}

// mergeLastNumbers returns the one product of members that differ at most in the number at depth.
func mergeLastNumbers(members []member, depth int) rangeProduct {
	product, numbers := rangeProduct{members: make([]int, len(members))}, make([]int, 0, len(members))
	for i, m := range members {
		product.members[i], numbers = m.index, append(numbers, m.numbers[depth:]...)
	}
	if len(numbers) > 0 {
		product.ranges = []string{formatRanges(slices.Compact(numbers))}
	}
	return product
}

func formatRanges(numbers []int) string {
	if len(numbers) == 1 {
		return strconv.Itoa(numbers[0])
	}
	var runs []string
	for len(numbers) > 0 {
		runLength, text := 1, strconv.Itoa(numbers[0])
		for runLength < len(numbers) && numbers[runLength] == numbers[0]+runLength {
			runLength++
		}
		if runLength > 1 {
			text += "-" + strconv.Itoa(numbers[runLength-1])
		}
		runs, numbers = append(runs, text), numbers[runLength:]
	}
	return "{" + strings.Join(runs, ",") + "}"
}

// CutFirstNumber returns the first component of name that is a number, such as a layer's
// index, with the text before and after it.
func CutFirstNumber(name string) (prefix string, number int, suffix string, isFound bool) {
	offset := 0
	for component := range strings.SplitSeq(name, ".") {
		if number, ok := parseNumber(component); ok {
			return name[:offset], number, name[offset+len(component):], true
		}
		offset += len(component) + 1
	}
	return name, 0, "", false
}
