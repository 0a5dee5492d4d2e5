//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
)

// realInputPattern matches the keys of the rows and peers whose input is the real model.
var realInputPattern = regexp.MustCompile(`\breal to |^first-token: `)

// A measurement is the result of one run, or the median of Runs.
type measurement struct {
	Seconds    float64   `json:"seconds,omitempty"`
	CPUSeconds float64   `json:"cpu_seconds,omitempty"`
	Runs       []float64 `json:"runs,omitempty"`
	Bytes      int64     `json:"bytes,omitempty"`
	PeakBytes  int64     `json:"peak_bytes,omitempty"`
	Note       string    `json:"note,omitempty"`
	Failed     bool      `json:"failed,omitempty"`
}

func (f measurement) getThroughput() float64 { return float64(f.Bytes) / f.Seconds / 1e9 }

type result struct {
	QFS               measurement `json:"qfs"`
	Baseline          measurement `json:"baseline,omitzero"`
	BaselineName      string      `json:"baseline_name,omitempty"`
	CompareThroughput bool        `json:"by_rate,omitempty"`
	MeasuredAt        time.Time   `json:"measured,omitzero"`
	// Peers maps a tool to its key in results.Peers.
	Peers map[string]string `json:"peers,omitempty"`
}

// results is the content of results.json. A run replaces the rows that it measures and keeps the rest.
type results struct {
	path string
	// RealModelPath is the model that the input "real" was when it was measured.
	RealModelPath string                 `json:"real_model,omitempty"`
	Rows          map[string]result      `json:"rows"`
	Peers         map[string]measurement `json:"peers"`
}

func loadResults(path string) (*results, error) {
	r := &results{path: path, Rows: map[string]result{}, Peers: map[string]measurement{}}
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	}
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, r); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

// selectRealModel deletes the results of another real model, so that no ratio compares two models.
func (r *results) selectRealModel(path string) {
	if path == "" || path == r.RealModelPath {
		return
	}
	r.RealModelPath = path
	maps.DeleteFunc(r.Rows, func(key string, _ result) bool { return realInputPattern.MatchString(key) })
	maps.DeleteFunc(r.Peers, func(key string, _ measurement) bool { return realInputPattern.MatchString(key) })
}

func (r *results) writeFile() error {
	text, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(r.path+".new", append(text, '\n'), 0o644); err != nil {
		return err
	}
	return os.Rename(r.path+".new", r.path)
}

func (r *results) recordRow(key string, g group, qfs, baseline measurement) {
	r.Rows[key] = result{
		QFS: qfs, Baseline: baseline, BaselineName: g.baselineName, CompareThroughput: g.compareThroughput,
		MeasuredAt: time.Now().UTC().Truncate(time.Second),
	}
}

func (r *results) linkPeer(key string, p peer) {
	row := r.Rows[key]
	if row.Peers == nil {
		row.Peers = map[string]string{}
	}
	row.Peers[p.tool] = p.getKey()
	r.Rows[key] = row
}

func (r *results) printReport(sections []section) {
	for _, section := range sections {
		printHeading(section.name)
		for _, name := range section.listRowNames() {
			r.printRow(section.name, name)
		}
	}
}

func printHeading(section string) {
	fmt.Printf("\n### %s\n\n", section)
	fmt.Println("| job | seconds (range) | CPU seconds | GB/s | peak RSS | baseline | ratio | peers and notes |")
	fmt.Println("|---|--:|--:|--:|--:|---|--:|---|")
}

func (r *results) printRow(section, name string) {
	row, ok := r.Rows[section+": "+name]
	if !ok {
		return
	}
	var seconds, cpu, throughput, peakMemory, baseline, ratio string
	qfs, baselineMeasurement := row.QFS, row.Baseline
	if qfs.Failed {
		seconds = "failed"
	}
	if qfs.Seconds > 0 {
		seconds = fmt.Sprintf("%.3f (%.3f-%.3f)", qfs.Seconds, slices.Min(qfs.Runs), slices.Max(qfs.Runs))
		cpu, peakMemory = fmt.Sprintf("%.3f", qfs.CPUSeconds), formatMebibytes(qfs.PeakBytes)
	}
	if qfs.Bytes > 0 {
		throughput = fmt.Sprintf("%.2f", qfs.getThroughput())
	}
	switch {
	case baselineMeasurement.Failed:
		baseline = row.BaselineName + " failed"
	case baselineMeasurement.Seconds == 0 || qfs.Seconds == 0:
	case row.CompareThroughput:
		baseline = fmt.Sprintf("%s %.2f GB/s", row.BaselineName, baselineMeasurement.getThroughput())
		ratio = fmt.Sprintf("%.0f%%", 100*qfs.getThroughput()/baselineMeasurement.getThroughput())
	default:
		baseline = fmt.Sprintf("%s %.3f s", row.BaselineName, baselineMeasurement.Seconds)
		ratio = fmt.Sprintf("%.2fx", qfs.Seconds/baselineMeasurement.Seconds)
	}
	fmt.Printf("| %s |\n", strings.Join([]string{name, seconds, cpu, throughput, peakMemory, baseline, ratio, r.formatNotes(row)}, " | "))
}

func (r *results) formatNotes(row result) string {
	var notes []string
	for _, tool := range slices.Sorted(maps.Keys(row.Peers)) {
		switch peer := r.Peers[row.Peers[tool]]; {
		case peer.Failed:
			notes = append(notes, tool+" failed")
		case peer.Seconds > 0:
			note := fmt.Sprintf("%s %.1f s, %s", tool, peer.Seconds, formatMebibytes(peer.PeakBytes))
			if row.QFS.Seconds > 0 {
				note += fmt.Sprintf(" (%.1fx)", peer.Seconds/row.QFS.Seconds)
			}
			notes = append(notes, note)
		}
	}
	if row.QFS.Note != "" {
		notes = append(notes, row.QFS.Note)
	}
	return strings.Join(notes, "; ")
}
