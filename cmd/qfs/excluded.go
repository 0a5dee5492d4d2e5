package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"qfs/internal/filenames"
	"qfs/internal/termsafe"
	"qfs/views"
)

// maxPrintedExclusions keeps the list of excluded files to about one line.
const maxPrintedExclusions = 10

// printExcludedFiles prints one line for each distinct list of excluded files.
func printExcludedFiles(out io.Writer, selectedViews ...*views.View) {
	for _, group := range groupExcludedFiles(selectedViews, (*views.View).Name, (*views.View).ExcludedFiles) {
		// The view has its own qfs.json, so that name would mislead.
		names := slices.DeleteFunc(slices.Clone(group.names), func(name string) bool { return name == filenames.Provenance })
		if len(names) == 0 {
			continue
		}
		text := strings.Join(names[:min(len(names), maxPrintedExclusions)], ", ")
		if len(names) > maxPrintedExclusions {
			text += fmt.Sprintf(" and %d more, which qfs plan lists", len(names)-maxPrintedExclusions)
		}
		// --include does not apply to GGUF views, whose entry point is a file.
		if slices.ContainsFunc(selectedViews, func(v *views.View) bool {
			return v.EntryPoint() == "." && slices.Equal(v.ExcludedFiles(), group.names)
		}) {
			text += " (--include GLOB adds files)"
		}
		fmt.Fprintf(out, "excluded%s: %s\n", group.qualifier, termsafe.Escape(text))
	}
}

// exclusionGroup is the files that some views exclude.
type exclusionGroup struct {
	// qualifier is " from VIEW, ...", or "" if the group covers all views.
	qualifier string
	names     []string
}

func groupExcludedFiles[View any](all []View, getName func(View) string, getExcluded func(View) []string) (groups []exclusionGroup) {
	for _, view := range all {
		names := getExcluded(view)
		if i := slices.IndexFunc(groups, func(group exclusionGroup) bool { return slices.Equal(group.names, names) }); i >= 0 {
			groups[i].qualifier += ", " + getName(view)
		} else {
			groups = append(groups, exclusionGroup{" from " + getName(view), names})
		}
	}
	if len(groups) == 1 {
		groups[0].qualifier = ""
	}
	return groups
}
