package report

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"qfs/internal/compare"
	"qfs/internal/termsafe"
	"qfs/internal/units"
	"qfs/quant"
)

// minFullShare is the converted share below which a view's error needs an explanation.
const minFullShare = 0.5

// summary contains the figures by which views are compared.
type summary struct {
	Comparison
	// relError is NaN if there is a mismatch, because Total omits the mismatched values.
	relError float64
	// converted covers the weights whose encoding differs between A and B.
	converted      quant.Difference
	shareConverted float64
	// worstError is the largest relative error of a tensor, or NaN if there is a mismatch.
	worstError    float64
	mismatchCount int
	// nonFiniteNames are the tensors with the same NaNs or infinities on both sides.
	nonFiniteNames []string
	// isBest means that no other view has a smaller size or error without the other being larger.
	isBest bool
}

func summarizeComparisons(comparisons []Comparison) []*summary {
	summaries := make([]*summary, len(comparisons))
	for i, c := range comparisons {
		summaries[i] = newSummary(c)
	}
	for _, s := range summaries {
		s.isBest = s.relError < math.Inf(1) && !slices.ContainsFunc(summaries, s.isDominatedBy)
	}
	return summaries
}

func newSummary(c Comparison) *summary {
	s := &summary{Comparison: c, relError: c.Total.RelError()}
	var weightCount, convertedCount int64
	for _, t := range c.Tensors {
		s.worstError = max(s.worstError, t.RelError())
		if t.Status.IsMismatch() {
			s.relError = math.NaN()
			s.mismatchCount++
		} else if t.NonFiniteA > 0 {
			s.nonFiniteNames = append(s.nonFiniteNames, t.Name)
		}
		if len(t.A.Shape) != 2 {
			continue
		}
		weightCount += t.A.Shape[0] * t.A.Shape[1]
		if t.B.Encoding != "" && t.B.Encoding != t.A.Encoding {
			convertedCount += t.A.Shape[0] * t.A.Shape[1]
			s.converted.Add(t.Difference)
		}
	}
	s.shareConverted = float64(convertedCount) / float64(max(weightCount, 1))
	return s
}

func (s *summary) isDominatedBy(other *summary) bool {
	return other.TotalSizeB <= s.TotalSizeB && other.relError <= s.relError && (other.TotalSizeB < s.TotalSizeB || other.relError < s.relError)
}

// getConvertedError returns the relative error of the converted weights alone, or NaN.
func (s *summary) getConvertedError() float64 {
	if s.mismatchCount > 0 || s.converted.ValueCount == 0 {
		return math.NaN()
	}
	return s.converted.RelError()
}

// isPartial reports whether B's error is small because most weights are not converted.
func (s *summary) isPartial() bool {
	return s.shareConverted < minFullShare && s.getConvertedError() > 0
}

func (s *summary) formatShare() string { return fmt.Sprintf("%.1f%%", 100*s.shareConverted) }

// formatCaveat returns what a reader of the totals must know, or "".
func (s *summary) formatCaveat() string {
	return strings.TrimSpace(s.explainTotals() + " " + termsafe.Escape(s.Note))
}

// explainTotals explains totals that are undefined or misleadingly small, or returns "".
func (s *summary) explainTotals() string {
	const undefined = "A mismatch leaves the total error and cosine undefined."
	switch {
	case s.isPartial():
		return fmt.Sprintf("Only %s of the weights are converted, which lowers the total error. Their own relative error is %s.", s.formatShare(), formatFloat(s.getConvertedError()))
	case s.mismatchCount == 0:
		return ""
	case s.Total.MaxAbsDiff == 0:
		return undefined
	}
	return undefined + " The values that can be compared have a relative error of " + formatFloat(s.Total.RelError()) + "."
}

// viewColumns are the headings of the cells that formatRow returns.
var viewColumns = []string{"View", "Size", "Error", "Converted", "Error of converted", "Worst tensor", "Outliers", "Note"}

// formatRow returns the view's row in the comparison table.
func (s *summary) formatRow() []string {
	return []string{
		s.formatShortLabel(), units.FormatSize(s.TotalSizeB), formatFloat(s.relError), s.formatShare(), formatFloat(s.getConvertedError()),
		formatFloat(s.worstError), humanize.Comma(int64(s.CountByStatus(compare.Outlier))), s.formatNote(),
	}
}

func (s *summary) formatNote() string {
	var notes []string
	addNote := func(applies bool, note string) {
		if applies {
			notes = append(notes, note)
		}
	}
	addNote(s.isBest, "best trade-off")
	addNote(s.mismatchCount > 0, english.Plural(s.mismatchCount, "mismatch", "mismatches"))
	addNote(len(s.nonFiniteNames) > 0, english.Plural(len(s.nonFiniteNames), "tensor", "")+" not finite")
	addNote(s.isPartial(), "mostly unconverted")
	addNote(len(s.Omitted) > 0, "omits "+english.Plural(len(s.Omitted), "tensor", ""))
	addNote(s.MaxError > 0 && !s.Passes(), "exceeds --max-error")
	return strings.Join(notes, "; ")
}
