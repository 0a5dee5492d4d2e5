package report

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"

	"qfs/internal/compare"
	"qfs/internal/jsonedit"
	"qfs/quant"
)

type jsonMetrics struct {
	RelError    nullableFloat `json:"rel_error"`
	MaxAbsError nullableFloat `json:"max_abs_error"`
	Cosine      nullableFloat `json:"cosine"`
	Values      int64         `json:"values"`
	NonFiniteA  int64         `json:"non_finite_a"`
	NonFiniteB  int64         `json:"non_finite_b"`
	Flushed     int64         `json:"flushed_to_zero"`
}

type jsonSummary struct {
	jsonMetrics
	A          string             `json:"a"`
	B          string             `json:"b"`
	SizeA      int64              `json:"size_a"`
	SizeB      int64              `json:"size_b"`
	Equal      bool               `json:"equal"`
	Passes     bool               `json:"passes"`
	Mismatches int                `json:"faults"`
	Outliers   int                `json:"outliers"`
	Keep       []string           `json:"keep"`
	Omitted    []string           `json:"omitted,omitempty"`
	Note       string             `json:"note,omitempty"`
	Config     []jsonConfigChange `json:"config"`
	Kinds      []jsonKind         `json:"kinds"`
}

type jsonConfigChange struct {
	File string          `json:"file"`
	Key  string          `json:"key"`
	A    json.RawMessage `json:"a,omitempty"`
	B    json.RawMessage `json:"b,omitempty"`
}

type jsonKind struct {
	Name string `json:"name"`
	jsonMetrics
	Tensors int    `json:"tensors"`
	Flagged int    `json:"flagged"`
	Worst   string `json:"worst"`
}

type jsonTensor struct {
	Name   string `json:"name"`
	Status string `json:"status"`
	jsonMetrics
	Expected      nullableFloat    `json:"expected_error"`
	Hotspot       *jsonHotspot     `json:"hotspot,omitempty"`
	IsFolded      bool             `json:"folded,omitempty"`
	DominantCount int64            `json:"dominant_values,omitempty"`
	A             *jsonStorageInfo `json:"a"`
	B             *jsonStorageInfo `json:"b"`
}

type jsonHotspot struct {
	FirstRow int           `json:"first_row"`
	LastRow  int           `json:"last_row"`
	RelError nullableFloat `json:"rel_error"`
}

type jsonStorageInfo struct {
	Encoding string  `json:"encoding"`
	Shape    []int64 `json:"shape"`
}

// WriteJSON writes each comparison as one object, with a line for each tensor.
// Several comparisons are wrapped as {"views": [...]}.
func WriteJSON(w io.Writer, comparisons []Comparison) error {
	out := bufio.NewWriter(w)
	prefix, suffix := "", "\n"
	if len(comparisons) > 1 {
		prefix, suffix = `{"views":[`, "]}\n"
	}
	for _, c := range comparisons {
		fmt.Fprint(out, prefix)
		prefix = ",\n"
		if err := writeComparison(out, c); err != nil {
			return err
		}
	}
	fmt.Fprint(out, suffix)
	return out.Flush()
}

// writeComparison encodes one tensor at a time to avoid a second copy of all
// results.
func writeComparison(out io.Writer, c Comparison) error {
	summary, err := json.Marshal(newJSONSummary(c))
	if err != nil {
		return err
	}
	fmt.Fprintf(out, `%s,"tensors":[`, summary[:len(summary)-1])
	separator := "\n"
	for _, t := range c.Tensors {
		line, err := json.Marshal(newJSONTensor(t))
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s%s", separator, line)
		separator = ",\n"
	}
	fmt.Fprint(out, "\n]}")
	return nil
}

func newJSONSummary(c Comparison) jsonSummary {
	summary := jsonSummary{
		jsonMetrics: newJSONMetrics(&c.Total), A: c.A, B: c.B, SizeA: c.SizeA, SizeB: c.SizeB,
		Equal: c.CountExceeding(0) == 0, Passes: c.Passes(), Outliers: c.CountByStatus(compare.Outlier),
		Keep: append([]string{}, c.KeepPatterns...), Omitted: c.Omitted, Note: c.Note, Config: []jsonConfigChange{}, Kinds: []jsonKind{},
	}
	for _, t := range c.Tensors {
		if t.Status.IsMismatch() {
			summary.Mismatches++
		}
	}
	for _, s := range c.ConfigChanges {
		summary.Config = append(summary.Config, jsonConfigChange{s.File, s.Key, jsonedit.QuoteNonFinite([]byte(s.A)), jsonedit.QuoteNonFinite([]byte(s.B))})
	}
	for _, kind := range c.Kinds {
		summary.Kinds = append(summary.Kinds, jsonKind{kind.Name, newJSONMetrics(&kind.Difference), kind.TensorCount, kind.FlaggedCount, kind.Worst.Name})
	}
	return summary
}

func newJSONMetrics(s *quant.Difference) jsonMetrics {
	return jsonMetrics{nullableFloat(s.RelError()), nullableFloat(s.MaxAbsDiff), nullableFloat(s.Cosine()), s.ValueCount, s.NonFiniteA, s.NonFiniteB, s.Flushed}
}

func newJSONTensor(t *compare.Tensor) jsonTensor {
	tensor := jsonTensor{
		Name: t.Name, Status: t.Status.String(), IsFolded: t.IsFolded, jsonMetrics: newJSONMetrics(&t.Difference),
		Expected: nullableFloat(t.ExpectedError), A: newJSONStorageInfo(t.A), B: newJSONStorageInfo(t.B),
	}
	maxAbsError, cosine := getMetrics(t)
	if t.Status == compare.NonFinite {
		maxAbsError, cosine = t.MaxAbsDiff, t.Cosine() // of the finite values
	}
	tensor.RelError, tensor.MaxAbsError, tensor.Cosine = nullableFloat(t.RelError()), nullableFloat(maxAbsError), nullableFloat(cosine)
	if t.Dominance != nil {
		tensor.DominantCount = t.Dominance.ValueCount
	}
	if hotspot := t.Hotspot; hotspot != nil {
		tensor.Hotspot = &jsonHotspot{hotspot.FirstRow, hotspot.LastRow, nullableFloat(hotspot.RelError)}
	}
	return tensor
}

func newJSONStorageInfo(stored compare.StorageInfo) *jsonStorageInfo {
	if stored.Encoding == "" {
		return nil
	}
	return &jsonStorageInfo{stored.Encoding, append([]int64{}, stored.Shape...)}
}
