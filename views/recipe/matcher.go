package recipe

import (
	"iter"
	"slices"
)

// Matcher finds the patterns that match a name. Its cost per name does not depend
// on the number of literal patterns. It is safe for concurrent use.
type Matcher struct {
	patterns Patterns
	// literalIndexes has the index of the first pattern with each literal text.
	literalIndexes    map[string]int
	expressionIndexes []int
}

// Compile returns a matcher for the patterns.
func (p Patterns) Compile() *Matcher {
	m := &Matcher{patterns: p, literalIndexes: map[string]int{}}
	for index, pattern := range p {
		if pattern.expression != nil {
			m.expressionIndexes = append(m.expressionIndexes, index)
		} else if _, isDuplicate := m.literalIndexes[pattern.Text]; !isDuplicate {
			m.literalIndexes[pattern.Text] = index
		}
	}
	return m
}

// FindFirst returns the first pattern that matches any non-empty name of names, or nil.
func (m *Matcher) FindFirst(names ...string) *Pattern {
	firstIndex := len(m.patterns)
	for _, name := range names {
		if name == "" {
			continue
		}
		if index, ok := m.literalIndexes[name]; ok {
			firstIndex = min(firstIndex, index)
		}
		for _, index := range m.expressionIndexes {
			if index >= firstIndex {
				break
			}
			if m.patterns[index].Matches(name) {
				firstIndex = index
			}
		}
	}
	if firstIndex == len(m.patterns) {
		return nil
	}
	return m.patterns[firstIndex]
}

// ListUnmatched returns, in order, the patterns that match no non-empty name of names.
func (m *Matcher) ListUnmatched(names iter.Seq[string]) Patterns {
	isMatched, remainingIndexes := make([]bool, len(m.patterns)), slices.Clone(m.expressionIndexes)
	for name := range names {
		if len(remainingIndexes)+len(m.literalIndexes) == 0 {
			break
		}
		if name == "" {
			continue
		}
		if index, ok := m.literalIndexes[name]; ok {
			isMatched[index] = true
		}
		remainingIndexes = slices.DeleteFunc(remainingIndexes, func(index int) bool {
			isMatched[index] = m.patterns[index].Matches(name)
			return isMatched[index]
		})
	}
	var unmatched Patterns
	for index, pattern := range m.patterns {
		if pattern.expression == nil {
			index = m.literalIndexes[pattern.Text]
		}
		if !isMatched[index] {
			unmatched = append(unmatched, pattern)
		}
	}
	return unmatched
}
