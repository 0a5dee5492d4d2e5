package recipe

import (
	"slices"
	"testing"
)

func TestMatcherAgreesWithLinearSearch(t *testing.T) {
	patterns, err := appendPatterns(nil, []string{"a.up", "*.up", "b.up", "a.up", "c", "re:^d", "e", "*.down", "e"}, "")
	if err != nil {
		t.Fatal(err)
	}
	matcher := patterns.Compile()
	for _, names := range [][]string{{"a.up"}, {"b.up"}, {"c"}, {"d1", "c"}, {"e", "d1"}, {"x"}, {"", "x.down", "e"}} {
		matchesAny := func(pattern *Pattern) bool { return slices.ContainsFunc(names, pattern.Matches) }
		var expected *Pattern
		if index := slices.IndexFunc(patterns, matchesAny); index >= 0 {
			expected = patterns[index]
		}
		if actual := matcher.FindFirst(names...); actual != expected {
			t.Errorf("FindFirst(%q) = %v, expected %v", names, actual, expected)
		}
		if actual := matcher.ListUnmatched(slices.Values(names)); !slices.Equal(actual, slices.DeleteFunc(slices.Clone(patterns), matchesAny)) {
			t.Errorf("ListUnmatched(%q) = %v", names, actual)
		}
	}
}
