package report

import (
	"slices"
	"strings"

	"qfs/internal/termsafe"
)

// Flag is a command-line flag as the user gave it.
type Flag struct {
	Name, Value string
	// IsBoolean means that Value cannot be a separate argument.
	IsBoolean bool
}

// String returns the flag as shell words.
func (f Flag) String() string {
	switch {
	case !f.IsBoolean:
		return "--" + f.Name + " " + termsafe.QuoteForShell(f.Value)
	case f.Value == "true":
		return "--" + f.Name
	}
	return "--" + f.Name + "=" + termsafe.QuoteForShell(f.Value)
}

// ListKeepFlags returns the flags that leave the outliers unquantized.
func (c Comparison) ListKeepFlags() (flags []Flag) {
	for _, pattern := range c.KeepPatterns {
		flags = append(flags, Flag{Name: "keep", Value: pattern})
	}
	return flags
}

func joinFlags(flags []Flag, separator string) string {
	words := make([]string, len(flags))
	for i, flag := range flags {
		words[i] = flag.String()
	}
	return strings.Join(words, separator)
}

// formatLabel returns the name of B and the flags that adjust it.
func (c Comparison) formatLabel() string {
	return strings.TrimSuffix(termsafe.Escape(c.B)+" "+joinFlags(c.Adjustments, " "), " ")
}

// formatShortLabel is formatLabel with each flag once and without its value.
func (c Comparison) formatShortLabel() string {
	var names []string
	for _, flag := range c.Adjustments {
		name := "--" + flag.Name
		if flag.IsBoolean {
			name = flag.String()
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return termsafe.Escape(c.B)
	}
	return termsafe.Escape(c.B) + " with " + strings.Join(names, ", ")
}

// formatSuggestion returns an introduction and either the command that leaves the outliers
// unquantized or, if there is none, their patterns. Both are empty without outliers.
func (c Comparison) formatSuggestion() (introduction, code string) {
	switch {
	case len(c.KeepPatterns) == 0:
		return "", ""
	case len(c.RerunFlags) == 0:
		return "qfs has no command that rebuilds B with the outliers unquantized. Their modules match these patterns:", strings.Join(c.KeepPatterns, " ")
	}
	location := c.A
	if strings.HasPrefix(location, "-") {
		location = "./" + location
	}
	const continuation = " \\\n  "
	return "To compare again with the outliers unquantized, run:",
		"qfs diff " + termsafe.QuoteForShell(location) + " " + joinFlags(c.RerunFlags, " ") + continuation + joinFlags(c.ListKeepFlags(), continuation)
}
