//go:build linux

package main

import (
	"errors"
	"fmt"
	"html"
	"maps"
	"os"
	"slices"
	"strings"
)

type bar struct {
	label, color string
	seconds      float64
}

// drawChart draws three bars for each row that has a peer: qfs, the baseline and the peer.
func (r *results) drawChart(path string, s section) error {
	const width, marginLeft, marginRight, marginTop, barHeight, clusterGap = 820, 190, 190, 44, 13, 12
	var rowNames []string
	var clusters [][]bar
	var maxSeconds float64
	for _, name := range s.listRowNames() {
		row := r.Rows[s.name+": "+name]
		bars := []bar{{"qfs", "#0b6bcb", row.QFS.Seconds}, {row.BaselineName, "#9aa4af", row.Baseline.Seconds}}
		for _, tool := range slices.Sorted(maps.Keys(row.Peers)) {
			bars = append(bars, bar{tool, "#e08a1e", r.Peers[row.Peers[tool]].Seconds})
		}
		if len(bars) == 2 || slices.ContainsFunc(bars, func(b bar) bool { return b.seconds == 0 }) {
			continue
		}
		for _, bar := range bars {
			maxSeconds = max(maxSeconds, bar.seconds)
		}
		rowNames, clusters = append(rowNames, name), append(clusters, bars)
	}
	if len(clusters) == 0 {
		return errors.New("no peer results to chart: run section " + s.name + " with -python first")
	}

	var body strings.Builder
	y := marginTop
	for i, bars := range clusters {
		fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end" font-size="12">%s</text>`+"\n",
			marginLeft-10, y+len(bars)*barHeight/2+4, html.EscapeString(rowNames[i]))
		for _, bar := range bars {
			barWidth := bar.seconds / maxSeconds * (width - marginLeft - marginRight)
			fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/>`, marginLeft, y, barWidth, barHeight-2, bar.color)
			fmt.Fprintf(&body, `<text x="%.1f" y="%d">%.2f s  %s</text>`+"\n", marginLeft+barWidth+6, y+barHeight-3, bar.seconds, html.EscapeString(bar.label))
			y += barHeight
		}
		y += clusterGap
	}
	svg := fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="11" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="%d" y="26" font-size="15" font-weight="bold">Seconds to convert a checkpoint (shorter is better)</text>
%s</svg>
`, width, y, marginLeft, body.String())
	return os.WriteFile(path, []byte(svg), 0o644)
}
