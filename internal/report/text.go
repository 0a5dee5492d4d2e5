package report

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"

	"qfs/internal/compare"
	"qfs/internal/namerange"
	"qfs/internal/termsafe"
	"qfs/internal/units"
)

const (
	// minRowLimit is the minimum row limit of the kind and config tables, regardless of
	// top.
	minRowLimit = 20
	// maxValueWidth is the maximum number of characters displayed per config value.
	maxValueWidth = 60
)

// WriteText writes the comparisons for a terminal, each with at most top tensors.
// Several are followed by a table that compares them.
func WriteText(w io.Writer, comparisons []Comparison, top int) error {
	out := bufio.NewWriter(w)
	summaries := summarizeComparisons(comparisons)
	for _, s := range summaries {
		c := s.Comparison
		writeTotals(out, s)
		writeKinds(out, c, max(top, minRowLimit))
		writeTensors(out, c, top)
		writeUnmatched(out, c, top)
		writeNameGroups(out, "OMITTED FROM B", c.Omitted, top)
		writeConfigChanges(out, c, max(top, minRowLimit))
		if introduction, code := c.formatSuggestion(); code != "" {
			fmt.Fprintf(out, "\n%s\n  %s\n", introduction, code)
		}
		if len(summaries) > 1 {
			fmt.Fprintf(out, "\n%s\n\n", strings.Repeat("=", 72))
		}
	}
	if len(summaries) > 1 {
		writeViewTable(out, summaries)
	}
	return out.Flush()
}

func writeViewTable(out io.Writer, summaries []*summary) {
	fmt.Fprintf(out, "Views of %s (%s), by size:\n", termsafe.Escape(summaries[0].A), units.FormatSize(summaries[0].TotalSizeA))
	bySize := slices.SortedStableFunc(slices.Values(summaries), func(a, b *summary) int { return cmp.Compare(a.TotalSizeB, b.TotalSizeB) })
	writeTable(out, strings.ToUpper(strings.Join(viewColumns, "\t")), bySize, len(bySize), (*summary).formatRow)
}

func writeTotals(out io.Writer, s *summary) {
	fmt.Fprintf(out, "A  %s (%s)\n", termsafe.Escape(s.A), units.FormatSize(s.TotalSizeA))
	fmt.Fprintf(out, "B  %s (%s)\n\n%s\n%s\n", s.formatLabel(), units.FormatSize(s.TotalSizeB), s.formatOutcome(), s.formatStatusCounts())
	total := &s.Total
	if total.ValueCount > 0 && s.mismatchCount == 0 {
		fmt.Fprintf(out, "Relative error %s, largest absolute error %s, cosine %s\n", formatFloat(total.RelError()), formatFloat(total.MaxAbsDiff), formatCosine(total.Cosine()))
	}
	if caveat := s.formatCaveat(); caveat != "" {
		fmt.Fprintln(out, caveat)
	}
	if total.ValueCount > 0 {
		fmt.Fprintf(out, "%s values: %s flushed to zero; %s not finite in A, %s in B\n",
			humanize.Comma(total.ValueCount), humanize.Comma(total.Flushed), humanize.Comma(total.NonFiniteA), humanize.Comma(total.NonFiniteB))
	}
}

func formatCosine(x float64) string {
	if math.IsNaN(x) {
		return "-"
	}
	return fmt.Sprintf("%.6f", x)
}

func writeKinds(out io.Writer, c Comparison, limit int) {
	changed := takeUntil(c.Kinds, func(kind *compare.Kind) bool { return kind.Worst.Status == compare.Equal })
	writeTable(out, "KIND\tTENSORS\tERROR\tWORST\tFLAGGED", changed, limit, func(kind *compare.Kind) []string {
		relError := math.NaN()
		if kind.ValueCount > 0 && !kind.Worst.Status.IsMismatch() {
			relError = kind.RelError()
		}
		return []string{kind.Name, humanize.Comma(int64(kind.TensorCount)), formatFloat(relError), formatFloat(kind.Worst.RelError()), humanize.Comma(int64(kind.FlaggedCount))}
	})
}

func writeTensors(out io.Writer, c Comparison, limit int) {
	changed := takeUntil(c.Tensors, func(t *compare.Tensor) bool { return t.Status == compare.Equal })
	writeTable(out, "WORST TENSORS\tIN B\tERROR\tMAX ABS\tCOSINE\tFLUSHED\tFINDING", changed, limit, func(t *compare.Tensor) []string {
		maxAbsError, similarity := getMetrics(t)
		return []string{t.Name, cmp.Or(t.B.Encoding, "-"), formatFloat(t.RelError()), formatFloat(maxAbsError), formatCosine(similarity), humanize.Comma(t.Flushed), formatFinding(t)}
	})
}

// writeUnmatched groups the names that exist on only one side into ranges, if the
// table of worst tensors omitted any of them.
func writeUnmatched(out io.Writer, c Comparison, rowLimit int) {
	for _, status := range []compare.Status{compare.OnlyInA, compare.OnlyInB} {
		var names []string
		isTruncated := false
		for index, t := range c.Tensors {
			if t.Status == status {
				names, isTruncated = append(names, t.Name), index >= rowLimit
			}
		}
		if isTruncated {
			writeNameGroups(out, strings.ToUpper(statusLabels[status]), names, rowLimit)
		}
	}
}

func writeNameGroups(out io.Writer, title string, names []string, rowLimit int) {
	writeTable(out, title+"\tTENSORS", namerange.GroupNames(names), max(rowLimit, minRowLimit), func(group namerange.Group) []string {
		return []string{group.Pattern, humanize.Comma(int64(len(group.Members)))}
	})
}

func writeConfigChanges(out io.Writer, c Comparison, limit int) {
	truncateValue := func(value string) string {
		if runes := []rune(value); len(runes) > maxValueWidth {
			return string(runes[:maxValueWidth-3]) + "..."
		}
		return cmp.Or(value, "(absent)")
	}
	writeTable(out, "SETTING\tIN A\tIN B", c.ConfigChanges, limit, func(s compare.ConfigChange) []string {
		return []string{formatConfigKey(s), truncateValue(s.A), truncateValue(s.B)}
	})
}

func formatConfigKey(s compare.ConfigChange) string {
	return strings.TrimSuffix(s.File+": "+s.Key, ": ")
}

// takeUntil returns the items before the first one that satisfies isEnd.
func takeUntil[T any](items []T, isEnd func(T) bool) []T {
	if index := slices.IndexFunc(items, isEnd); index >= 0 {
		return items[:index]
	}
	return items
}

func writeTable[T any](out io.Writer, header string, items []T, limit int, formatRow func(T) []string) {
	if len(items) == 0 || limit == 0 {
		return
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, header)
	for _, item := range items[:min(limit, len(items))] {
		row := formatRow(item)
		for i := range row {
			row[i] = termsafe.Escape(row[i])
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	_ = table.Flush() // a Builder does not fail
	fmt.Fprintln(out)
	for line := range strings.Lines(text.String()) {
		fmt.Fprintln(out, strings.TrimRight(line, " \n"))
	}
	if len(items) > limit {
		fmt.Fprintf(out, "and %s more; --top %d shows all\n", humanize.Comma(int64(len(items)-limit)), len(items))
	}
}
