// Package report renders checkpoint comparisons as text, JSON and HTML.
package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"qfs/internal/compare"
	"qfs/internal/termsafe"
)

// Comparison is a result with the display names of its sides.
type Comparison struct {
	*compare.Result
	A, B string
	// MaxError is the maximum relative error allowed per tensor.
	MaxError float64
	// Note is empty, or says why the values differ by design.
	Note string
	// TotalSizeA and TotalSizeB are the displayed sizes in bytes, which include side files.
	TotalSizeA, TotalSizeB int64
	// Adjustments are the flags that alter the view B.
	Adjustments []Flag
	// UsesImatrix means that B is a view whose weights depend on an importance matrix.
	UsesImatrix bool
	// RerunFlags make qfs diff rebuild B from A, and accept the keep flags. They are nil
	// if no flags do.
	RerunFlags []Flag
}

// Passes reports whether every tensor is within MaxError.
func (c Comparison) Passes() bool { return c.CountExceeding(c.MaxError) == 0 }

// formatOutcome returns the headline, which states first what the metrics cannot show.
func (s *summary) formatOutcome() string {
	if s.mismatchCount > 0 {
		return fmt.Sprintf("B does not match A in %s: %s.", english.Plural(s.mismatchCount, "tensor", ""), s.joinStatusCounts(compare.Outlier+1))
	}
	outcome := s.formatVerdict()
	if count := len(s.nonFiniteNames); count > 0 {
		outcome = fmt.Sprintf("A and B both have a NaN or an infinity in %s, such as %s. %s", english.Plural(count, "tensor", ""), termsafe.Escape(s.nonFiniteNames[0]), outcome)
	}
	if len(s.Omitted) > 0 {
		outcome = "B omits " + english.Plural(len(s.Omitted), "tensor", "") + ". " + outcome
	}
	return outcome
}

// formatVerdict returns one sentence that states why the comparison passes or fails.
func (c Comparison) formatVerdict() string {
	exceedingCount := c.CountExceeding(c.MaxError)
	switch {
	case c.CountExceeding(0) == 0:
		return "The values are equal."
	case c.MaxError == 0:
		return fmt.Sprintf("The values differ in %s.", english.Plural(exceedingCount, "tensor", ""))
	case exceedingCount == 0:
		return fmt.Sprintf("Every tensor is within --max-error %g.", c.MaxError)
	}
	return fmt.Sprintf("Exceeding --max-error %g: %s.", c.MaxError, english.Plural(exceedingCount, "tensor", ""))
}

var statusLabels = [...]string{
	compare.Equal: "equal", compare.Differs: "differing as expected", compare.Outlier: "far above the expected error",
	compare.Incomparable: "not comparable", compare.OnlyInB: "only in B", compare.ShapeMismatch: "with a shape mismatch",
	compare.OnlyInA: "only in A", compare.NonFinite: "with a NaN or an infinity on one side",
}

// joinStatusCounts lists the tensor count of each status down to minStatus, most severe first.
func (c Comparison) joinStatusCounts(minStatus compare.Status) string {
	var counts []string
	for status := len(statusLabels) - 1; status >= int(minStatus); status-- {
		if count := c.CountByStatus(compare.Status(status)); count > 0 {
			counts = append(counts, humanize.Comma(int64(count))+" "+statusLabels[status])
		}
	}
	return strings.Join(counts, ", ")
}

func (c Comparison) formatStatusCounts() string {
	text := strings.TrimSuffix(english.Plural(len(c.Tensors), "tensor", "")+": "+c.joinStatusCounts(compare.Equal), ": ")
	if foldedCount := c.CountFolded(); foldedCount > 0 {
		text += "; " + humanize.Comma(int64(foldedCount)) + " compared after folding B's column scales into A"
	}
	if len(c.Omitted) > 0 {
		text += "; " + humanize.Comma(int64(len(c.Omitted))) + " more in A that the view omits"
	}
	return text
}

// formatFinding describes a tensor's status and dominant values, or returns "".
func formatFinding(t *compare.Tensor) string {
	finding := formatStatusFinding(t)
	if t.Dominance == nil || t.Status.IsMismatch() {
		return finding
	}
	return strings.TrimPrefix(finding+"; error excludes "+english.Plural(int(t.Dominance.ValueCount), "dominant value", ""), "; ")
}

// formatStatusFinding describes a mismatch, an outlier or non-finite values, or returns "".
func formatStatusFinding(t *compare.Tensor) string {
	switch {
	case t.Status == compare.NonFinite, t.Status < compare.Outlier && t.NonFiniteA > 0:
		return fmt.Sprintf("NaN or infinite: %s in A, %s in B", humanize.Comma(t.NonFiniteA), humanize.Comma(t.NonFiniteB))
	case t.Status == compare.ShapeMismatch:
		return fmt.Sprintf("shape %v in A, %v in B", t.A.Shape, t.B.Shape)
	case t.Status == compare.Incomparable:
		return fmt.Sprintf("%s and %s differ and cannot be measured", t.A.Encoding, t.B.Encoding)
	case t.Status.IsMismatch():
		return statusLabels[t.Status]
	case t.Status != compare.Outlier:
		return ""
	case t.Hotspot != nil:
		return fmt.Sprintf("OUTLIER: %s in rows %d-%d, expected %s", formatFloat(t.Hotspot.RelError), t.Hotspot.FirstRow, t.Hotspot.LastRow, formatFloat(t.ExpectedError))
	}
	return "OUTLIER: expected " + formatFloat(t.ExpectedError)
}

// formatFloat formats x with three significant digits, and NaN as a dash.
func formatFloat(x float64) string {
	switch {
	case math.IsNaN(x):
		return "-"
	case math.IsInf(x, 0):
		return "inf"
	}
	return strconv.FormatFloat(x, 'g', 3, 64)
}

// nullableFloat is encoded as JSON null unless it is finite.
type nullableFloat float64

func (n nullableFloat) MarshalJSON() ([]byte, error) { return appendNumber(nil, float64(n), -1), nil }

func appendNumber(dst []byte, x float64, digits int) []byte {
	if math.IsNaN(x) || math.IsInf(x, 0) {
		return append(dst, "null"...)
	}
	return strconv.AppendFloat(dst, x, 'g', digits, 64)
}

// getMetrics returns NaN for both metrics if the tensor has a mismatch.
func getMetrics(t *compare.Tensor) (maxAbsError, cosine float64) {
	if t.Status.IsMismatch() {
		return math.NaN(), math.NaN()
	}
	return t.MaxAbsDiff, t.Cosine()
}
