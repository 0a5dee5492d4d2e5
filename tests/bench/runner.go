//go:build linux

package main

import (
	"cmp"
	"fmt"
	"log"
	"os"
	"slices"
	"time"
)

// A job prepares the caches and runs a workload once. Only the workload is timed.
type job func() (measurement, error)

// A row is one line of a table.
type row struct {
	name  string
	job   job
	peers []peer
}

// A peer is another tool that runs a row's workload. Rows with the same workload
// share its measurement.
type peer struct {
	tool, workload string
	job            job
}

func (p peer) getKey() string { return p.tool + ": " + p.workload }

// A group is a set of rows whose runs are interleaved with those of one baseline.
type group struct {
	baselineName string
	baseline     job
	// compareThroughput compares bytes per second instead of time, because the baseline reads a different file.
	compareThroughput bool
	rows              []row
}

// A section is one table.
type section struct {
	name   string
	groups []group
}

func (s section) listRowNames() []string {
	var names []string
	for _, group := range s.groups {
		for _, row := range group.rows {
			names = append(names, row.name)
		}
	}
	return names
}

func (b *bench) runSection(s section) error {
	start := time.Now()
	printHeading(s.name)
	for _, group := range s.groups {
		if err := b.runGroup(s.name, group); err != nil {
			return err
		}
	}
	log.Printf("%s took %s", s.name, time.Since(start).Round(time.Second))
	return os.RemoveAll(b.getWorkPath("out"))
}

// runGroup prints and saves each row after its last run.
func (b *bench) runGroup(section string, g group) error {
	if len(g.rows) == 0 {
		return nil
	}
	var baseline series
	rowSeries := make([]series, len(g.rows))
	roundCount := max(b.runCount, 1)
	for round := range roundCount {
		for i, row := range g.rows {
			if b.runCount > 0 {
				b.appendSample(&rowSeries[i], row.name, row.job)
				// The baseline runs after the first row, because it may copy that row's output.
				if i == 0 && g.baseline != nil {
					b.appendSample(&baseline, g.baselineName, g.baseline)
				}
			}
			if round < roundCount-1 {
				continue
			}
			key := section + ": " + row.name
			if b.runCount > 0 {
				b.results.recordRow(key, g, rowSeries[i].computeMedian(), baseline.computeMedian())
			}
			b.runPeers(key, row.peers)
			b.results.printRow(section, row.name)
			if err := b.results.writeFile(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *bench) runPeers(rowKey string, peers []peer) {
	for _, peer := range peers {
		b.results.linkPeer(rowKey, peer)
		if peer.job == nil || b.peerRunCount == 0 || b.completedPeers[peer.getKey()] {
			continue
		}
		b.completedPeers[peer.getKey()] = true
		var runs series
		for range b.peerRunCount {
			b.appendSample(&runs, peer.getKey(), peer.job)
		}
		b.results.Peers[peer.getKey()] = runs.computeMedian()
	}
}

// A series contains the samples of one job. A single failure invalidates all of them.
type series struct {
	samples []measurement
	failed  bool
}

func (b *bench) appendSample(s *series, name string, job job) {
	if s.failed {
		return
	}
	sample, err := job()
	if err != nil {
		log.Printf("FAILED %s: %v", name, err)
		b.failureCount++
		*s = series{failed: true}
		return
	}
	s.samples = append(s.samples, sample)
}

// computeMedian returns the sample with the median time (the upper one for an even
// count), with PeakBytes set to the maximum over all samples.
func (s series) computeMedian() measurement {
	if len(s.samples) == 0 {
		return measurement{Failed: s.failed}
	}
	sorted := slices.SortedFunc(slices.Values(s.samples), func(a, b measurement) int { return cmp.Compare(a.Seconds, b.Seconds) })
	median := sorted[len(sorted)/2]
	for _, sample := range s.samples {
		median.PeakBytes = max(median.PeakBytes, sample.PeakBytes)
		median.Runs = append(median.Runs, sample.Seconds)
	}
	return median
}

func formatMebibytes(bytes int64) string { return fmt.Sprintf("%.0f MiB", float64(bytes)/(1<<20)) }
