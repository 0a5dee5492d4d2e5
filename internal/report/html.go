package report

import (
	"bufio"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html/template"
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/tidwall/pretty"

	"qfs/internal/compare"
	"qfs/internal/termsafe"
	"qfs/internal/units"
)

// Signature is near the start of every generated page, and distinguishes it from a
// user's file.
const Signature = `<meta name="generator" content="qfs diff">`

var (
	//go:embed page/page.html
	pageTemplate string
	//go:embed page/page.css
	pageStyle string
	//go:embed page/*.js
	scriptFiles embed.FS
)

// scriptNames are concatenated in this order. The last one starts the page.
var scriptNames = []string{"dom", "chart", "views", "summary", "heat_colors", "heat_map", "name_filter", "tensor_table", "main"}

// pageView is a comparison as the page's script reads it.
type pageView struct {
	Label      string        `json:"label"`
	ShortLabel string        `json:"shortLabel"`
	Size       int64         `json:"size"`
	Error      nullableFloat `json:"error"`
	IsBest     bool          `json:"isBest"`
	// PartialShare is empty unless most weights are not converted.
	PartialShare string      `json:"partialShare"`
	Cells        []string    `json:"cells"`
	Outcome      string      `json:"outcome"`
	HasWarning   bool        `json:"hasWarning"`
	StatusCounts string      `json:"statusCounts"`
	Totals       [][2]string `json:"totals"`
	Caveat       string      `json:"caveat"`
	Suggestion   string      `json:"suggestion"`
	Code         string      `json:"code"`
	IsCommand    bool        `json:"isCommand"`
	Settings     [][3]string `json:"settings"`
}

func readScript() (script []byte, err error) {
	for _, name := range scriptNames {
		text, err := scriptFiles.ReadFile("page/" + name + ".js")
		if err != nil {
			return nil, err
		}
		script = append(script, text...)
	}
	return script, nil
}

// WriteHTML writes a self-contained page. Strings from the checkpoints are embedded only
// as escaped text, or as JSON that the script converts to text nodes.
func WriteHTML(w io.Writer, comparisons []Comparison) error {
	page, err := template.New("page").Parse(pageTemplate)
	if err != nil {
		return err
	}
	script, err := readScript()
	if err != nil {
		return err
	}
	views := make([]pageView, len(comparisons))
	for i, s := range summarizeComparisons(comparisons) {
		views[i] = newPageView(s)
	}
	out := bufio.NewWriter(w)
	digest := sha256.Sum256(script)
	err = page.Execute(out, map[string]any{
		"Style": template.CSS(pageStyle), "Digest": base64.StdEncoding.EncodeToString(digest[:]),
		"A": termsafe.Escape(comparisons[0].A), "ViewColumns": viewColumns, "Views": views,
	})
	if err != nil {
		return err
	}
	for _, c := range comparisons {
		if err := writeRows(out, c); err != nil {
			return err
		}
	}
	fmt.Fprintf(out, "<script>%s</script>\n", script)
	return out.Flush()
}

func newPageView(s *summary) pageView {
	view := pageView{
		Label: s.formatLabel(), ShortLabel: s.formatShortLabel(), Size: s.TotalSizeB, Error: nullableFloat(s.relError), IsBest: s.isBest, Cells: s.formatRow(),
		Outcome: s.formatOutcome(), HasWarning: s.mismatchCount+len(s.nonFiniteNames) > 0, StatusCounts: s.formatStatusCounts(),
		Totals: listTotals(s), Caveat: s.formatCaveat(), IsCommand: len(s.RerunFlags) > 0, Settings: [][3]string{},
	}
	view.Suggestion, view.Code = s.formatSuggestion()
	if s.isPartial() {
		view.PartialShare = s.formatShare()
	}
	for _, change := range s.ConfigChanges {
		view.Settings = append(view.Settings, [3]string{termsafe.Escape(formatConfigKey(change)), indentSetting(change.A), indentSetting(change.B)})
	}
	return view
}

// indentSetting returns the JSON value with one member per line.
func indentSetting(value string) string {
	lines := strings.Split(strings.TrimSpace(string(pretty.Pretty([]byte(value)))), "\n")
	for i, line := range lines {
		lines[i] = termsafe.Escape(line)
	}
	return strings.Join(lines, "\n")
}

// listTotals returns the name and value of each headline figure.
func listTotals(s *summary) [][2]string {
	totals := [][2]string{
		{"relative error", formatFloat(s.relError)},
		{"largest absolute error", formatFloat(s.Total.MaxAbsDiff)},
		{"cosine", formatCosine(s.Total.Cosine())},
		{"flushed to zero", humanize.Comma(s.Total.Flushed)},
	}
	if s.mismatchCount > 0 {
		totals = [][2]string{{"mismatched tensors", humanize.Comma(int64(s.mismatchCount))}}
	}
	return append(totals,
		[2]string{"weights converted", s.formatShare()},
		[2]string{"size of A → B", units.FormatSize(s.TotalSizeA) + " → " + units.FormatSize(s.TotalSizeB)})
}

// writeRows writes one array per tensor, in the field order that main.js expects.
// The encoder escapes <, so no name can close the script element.
func writeRows(out io.Writer, c Comparison) error {
	fmt.Fprint(out, `<script type="application/json" class="rows">[`)
	encoder := json.NewEncoder(out)
	separator := ""
	for _, t := range c.Tensors {
		fmt.Fprint(out, separator)
		separator = ","
		maxAbsError, cosine := getMetrics(t)
		err := encoder.Encode([]any{
			termsafe.Escape(t.Name), getSeverity(t.Status), t.A.Encoding, t.B.Encoding, t.ValueCount,
			roundNumber(t.RelError()), roundNumber(maxAbsError), roundNumber(cosine), t.Flushed, t.NonFiniteA + t.NonFiniteB, formatFinding(t),
			roundNumber(t.GetRankingError()),
		})
		if err != nil {
			return err
		}
	}
	fmt.Fprint(out, "]</script>\n")
	return nil
}

// getSeverity returns 0 to 3 for equal, differing, outlier and mismatch.
func getSeverity(status compare.Status) uint8 { return uint8(min(status, compare.Outlier+1)) }

// roundNumber keeps 8 significant digits, more than the page displays, to reduce its
// size.
func roundNumber(x float64) json.RawMessage { return appendNumber(nil, x, 8) }
