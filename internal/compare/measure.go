package compare

import (
	"context"
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"qfs/internal/progress"
	"qfs/quant"
)

const (
	// valuesPerBand is the read size: small enough that both sides are still in the L2
	// cache when they are decoded.
	valuesPerBand = 128 << 10
	// valuesPerJob approximates a view's tile size, so that workers rarely block on the
	// same tile.
	valuesPerJob = 1 << 20
	// maxWorkers bounds memory use and the number of tiles that a view must cache.
	maxWorkers = 32
	// jobQueueLength is the number of jobs that are prefetched ahead of the workers.
	jobQueueLength = 16
)

// bandDifference is the difference over a range of rows.
type bandDifference struct {
	quant.Difference
	firstRow, rowCount int
}

// selectWorse returns the band with the greater mean squared error, or b on a tie.
func (b bandDifference) selectWorse(other bandDifference) bandDifference {
	if b.rowCount == 0 || other.SumSqDiff*float64(b.rowCount) > b.SumSqDiff*float64(other.rowCount) {
		return other
	}
	return b
}

// jobGroup collects the jobs of one pair. The last job to finish sums the results in
// index order, so that rounding does not depend on scheduling.
type jobGroup struct {
	*pair
	jobs    []job
	pending atomic.Int64
}

type job struct {
	group        *jobGroup
	total, worst bandDifference
	// magnitudes is a sample of A, or nil if the values are equal or not float32.
	magnitudes []float32
}

func measureAll(pairs []*pair, reporter progress.Reporter) error {
	var total int64
	for _, p := range pairs {
		if p.rowCount > 0 {
			total += p.countBytes(p.rowCount)
		}
	}
	reporter.Begin("comparing", total)
	group, ctx := errgroup.WithContext(context.Background())
	jobs := make(chan *job, jobQueueLength)
	for range min(runtime.GOMAXPROCS(0), maxWorkers) {
		group.Go(func() error {
			for j := range jobs {
				if err := j.run(); err != nil {
					return err
				}
				reporter.Advance(j.group.countBytes(j.total.rowCount))
			}
			return nil
		})
	}
	enqueueJobs(ctx, pairs, jobs)
	close(jobs)
	return group.Wait()
}

// enqueueJobs sends jobs in order, which keeps reads sequential and limits how many
// experts of a transposed stack are in memory.
func enqueueJobs(ctx context.Context, pairs []*pair, jobs chan<- *job) {
	for _, p := range pairs {
		if p.rowCount == 0 {
			continue
		}
		step := chooseRowCount(valuesPerJob, p.columnCount)
		group := &jobGroup{pair: p, jobs: make([]job, (p.rowCount+step-1)/step)}
		group.pending.Store(int64(len(group.jobs)))
		for i := range group.jobs {
			band := bandDifference{firstRow: i * step, rowCount: min(step, p.rowCount-i*step)}
			group.jobs[i] = job{group: group, total: band}
			p.a.prefetch(band.firstRow, band.rowCount)
			p.b.prefetch(band.firstRow, band.rowCount)
			select {
			case jobs <- &group.jobs[i]:
			case <-ctx.Done():
				return
			}
		}
	}
}

// chooseRowCount returns the largest power-of-two row count, at least 1, that spans
// at most maxValues values. Such bands align with the usual block sizes.
func chooseRowCount(maxValues, columnCount int) int {
	rowCount := 1
	for 2*rowCount*columnCount <= maxValues {
		rowCount *= 2
	}
	return rowCount
}

func (s *side) prefetch(firstRow, rowCount int) {
	if s.matrix != nil {
		s.matrix.PrefetchRows(firstRow, rowCount)
	}
}

func (j *job) run() error {
	group := j.group
	end, step := j.total.firstRow+j.total.rowCount, chooseRowCount(valuesPerBand, group.columnCount)
	for firstRow := j.total.firstRow; firstRow < end; firstRow += step {
		rowCount := min(step, end-firstRow)
		difference, err := j.measure(firstRow, rowCount)
		if err != nil {
			return err
		}
		j.total.Add(difference)
		j.worst = j.worst.selectWorse(bandDifference{difference, firstRow, rowCount})
	}
	if j.total.MaxAbsDiff == 0 {
		j.magnitudes = nil
	}
	if group.pending.Add(-1) == 0 {
		return group.mergeJobs()
	}
	return nil
}

func (g *jobGroup) mergeJobs() error {
	var magnitudes []float32
	for i := range g.jobs {
		g.Add(g.jobs[i].total.Difference)
		g.worstBand = g.worstBand.selectWorse(g.jobs[i].worst)
		magnitudes = append(magnitudes, g.jobs[i].magnitudes...)
	}
	if len(magnitudes) > 0 && g.mayHaveDominantValues(magnitudes) {
		return g.measureBulk()
	}
	return nil
}

func (j *job) measure(firstRow, rowCount int) (difference quant.Difference, err error) {
	p := j.group.pair
	if p.a.matrix == nil || p.b.matrix == nil {
		return p.measureScalar(firstRow*p.columnCount, rowCount*p.columnCount)
	}
	err = p.a.matrix.ReadRows(firstRow, rowCount, quant.F32, func(a *quant.Band) error {
		return p.b.matrix.ReadRows(firstRow, rowCount, quant.F32, func(b *quant.Band) error {
			difference = quant.Compare(a, b)
			j.sampleMagnitudes(a, firstRow)
			return nil
		})
	})
	return difference, err
}
