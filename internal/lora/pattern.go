package lora

import (
	"errors"
	"fmt"
	"regexp"
)

// These limits bound the time of matching every pattern with every module.
const maxPatternCount, maxExpressionCount, maxPatternBytes = 20_000, 1000, 1000

var (
	// plainPattern matches a name, in which only dots have a special meaning.
	plainPattern = regexp.MustCompile(`^[\w.]*$`)
	// divergentSyntax matches what Go compiles, and Python rejects or reads differently.
	divergentSyntax = regexp.MustCompile(`\[:|\{,|\\[CEPQpz0-9]|\\x\{|\(\?[^:P]`)
)

// patternTable is a setting with its rank_pattern or alpha_pattern.
type patternTable struct {
	defaultValue    float64
	entries         []patternEntry
	indexByPattern  map[string]int
	expressionCount int
}

type patternEntry struct {
	pattern string
	// expression is nil for a plain pattern. An adapter can have one of those per module.
	expression *regexp.Regexp
	value      float64
}

func (t *patternTable) addPattern(pattern string, value float64) (err error) {
	if index, ok := t.indexByPattern[pattern]; ok {
		t.entries[index].value = value // As in Python, a duplicate key keeps its first position.
		return nil
	}
	entry := patternEntry{pattern: pattern, value: value}
	switch {
	case len(t.entries) == maxPatternCount || t.expressionCount == maxExpressionCount || len(pattern) > maxPatternBytes:
		return fmt.Errorf("exceeds the limit of %d names, %d regular expressions and %d bytes each", maxPatternCount, maxExpressionCount, maxPatternBytes)
	case !plainPattern.MatchString(pattern):
		if entry.expression, err = regexp.Compile(`^(.*\.)?(` + pattern + `)$`); err != nil || divergentSyntax.MatchString(pattern) {
			return errors.New("qfs cannot match this regular expression as Python does; replace it with the names of its modules")
		}
		t.expressionCount++
	}
	if t.indexByPattern == nil {
		t.indexByPattern = map[string]int{}
	}
	t.indexByPattern[pattern], t.entries = len(t.entries), append(t.entries, entry)
	return nil
}

// lookUp returns the value of the first pattern that matches the last components of name.
func (t *patternTable) lookUp(name string) float64 {
	for _, entry := range t.entries {
		if entry.expression != nil && entry.expression.MatchString(name) || entry.expression == nil && matchesPlain(entry.pattern, name) {
			return entry.value
		}
	}
	if index, ok := t.indexByPattern[name]; ok {
		return t.entries[index].value
	}
	return t.defaultValue
}

func matchesPlain(pattern, name string) bool {
	start := len(name) - len(pattern)
	if start < 0 || start > 0 && name[start-1] != '.' {
		return false
	}
	for i := len(pattern) - 1; i >= 0; i-- {
		if pattern[i] != '.' && pattern[i] != name[start+i] {
			return false
		}
	}
	return true
}
