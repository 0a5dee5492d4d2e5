package compare

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"qfs/cache"
	"qfs/quant"
)

// A few huge values inflate the norm of A, which hides any error in the other
// values. This file measures those other values, the bulk, separately.
const (
	// At most one in maxDominantRatio non-zero values is dominant, and each is at
	// least 2^dominantExponentGap times the magnitude at that quantile. With more of
	// them, the other values look like dead rows, which any scheme may flush.
	maxDominantRatio    = 12
	dominantExponentGap = 4
	// minInflation is the factor by which dominant values must increase the squared norm.
	minInflation = 4
	// minSampledInflation is lower than minInflation, to allow for sampling error.
	minSampledInflation = 2.5
	samplesPerRow       = 32
	sampledRowsPerJob   = 6
)

// bulkDifference is the difference of a pair without its dominant values.
type bulkDifference struct {
	quant.Difference
	worstBand     bandDifference
	dominantCount int64
}

// getExponent returns the biased exponent of a float32.
func getExponent(data []byte, index int) uint8 {
	return uint8(binary.LittleEndian.Uint32(data[4*index:]) >> 23)
}

// sampleMagnitudes adds evenly spaced magnitudes from the job's sampled rows that start in
// band, which has the rows of A from firstRow.
func (j *job) sampleMagnitudes(band *quant.Band, firstRow int) {
	// A vector is read as one column, so a sample spans several of its rows.
	rowsPerSample := min(max(samplesPerRow/band.Cols, 1), j.total.rowCount)
	sampleCount := min(sampledRowsPerJob, j.total.rowCount/rowsPerSample)
	// An odd stride does not stay within one column of every block.
	stride := rowsPerSample*band.Cols/samplesPerRow | 1
	for i := range sampleCount {
		row := j.total.firstRow + i*j.total.rowCount/sampleCount - firstRow
		if row < 0 || row >= band.Rows {
			continue
		}
		quant.UseRows(band, row, min(rowsPerSample, band.Rows-row), func(values []float32) {
			for index := i % stride; index < len(values); index += stride {
				j.magnitudes = append(j.magnitudes, float32(math.Abs(float64(values[index]))))
			}
		})
	}
}

// mayHaveDominantValues compares A's mean square with an estimate from sampled
// magnitudes. It spares ordinary tensors the passes of measureBulk.
func (p *pair) mayHaveDominantValues(magnitudes []float32) bool {
	sampleCount := len(magnitudes)
	nonZero := slices.DeleteFunc(magnitudes, func(x float32) bool { return !(x > 0) })
	if 2*len(nonZero) < sampleCount {
		return true // A may be the side whose other values were flushed.
	}
	slices.Sort(nonZero)
	// For a normal distribution, this quantile is about the standard deviation.
	deviation := float64(nonZero[2*(len(nonZero)-1)/3])
	estimate := deviation * deviation * float64(len(nonZero)) / float64(sampleCount)
	return p.SumSqA/float64(p.ValueCount) > minSampledInflation*estimate
}

// forEachBand calls visit with each band of both sides, decoded to float32.
func (p *pair) forEachBand(visit func(a, b []byte, firstRow, rowCount int)) error {
	step := min(chooseRowCount(valuesPerBand, p.columnCount), p.rowCount)
	a, b := cache.NewBuffer(4*step*p.columnCount), cache.NewBuffer(4*step*p.columnCount)
	defer a.Release()
	defer b.Release()
	for firstRow := 0; firstRow < p.rowCount; firstRow += step {
		rowCount := min(step, p.rowCount-firstRow)
		valueCount := rowCount * p.columnCount
		_, errA := p.a.readValues(a.Bytes, firstRow*p.columnCount, valueCount)
		_, errB := p.b.readValues(b.Bytes, firstRow*p.columnCount, valueCount)
		if err := cmp.Or(errA, errB); err != nil {
			return err
		}
		visit(a.Bytes[:4*valueCount], b.Bytes[:4*valueCount], firstRow, rowCount)
	}
	return nil
}

// exponentHistogram counts values by their biased float32 exponent. Zeros have exponent 0.
type exponentHistogram [256]int64

// findDominantExponent returns the lowest exponent of the values that may be
// dominant, and their count.
func (h *exponentHistogram) findDominantExponent() (exponent int, dominantCount int64) {
	var nonZeroCount int64
	for _, count := range h[1:] {
		nonZeroCount += count
	}
	remaining := max(nonZeroCount/maxDominantRatio, 1)
	for exponent = len(h) - 1; exponent > 0 && h[exponent] <= remaining; exponent-- {
		remaining -= h[exponent]
	}
	if exponent == 0 {
		return 0, 0
	}
	exponent = min(exponent+dominantExponentGap+1, len(h))
	for _, count := range h[exponent:] {
		dominantCount += count
	}
	return exponent, dominantCount
}

// measureBulk sets p.bulk if A has dominant values. B stands in where A is zero.
func (p *pair) measureBulk() error {
	var histogram exponentHistogram
	err := p.forEachBand(func(a, b []byte, _, _ int) {
		for i := range len(a) / 4 {
			histogram[cmp.Or(getExponent(a, i), getExponent(b, i))]++
		}
	})
	minExponent, dominantCount := histogram.findDominantExponent()
	if err != nil || dominantCount == 0 {
		return err
	}
	bulk := &bulkDifference{dominantCount: dominantCount}
	err = p.forEachBand(func(a, b []byte, firstRow, rowCount int) {
		for i := range len(a) / 4 {
			if int(getExponent(a, i)) >= minExponent {
				clear(a[4*i:][:4])
				clear(b[4*i:][:4])
			}
		}
		difference := quant.Compare(quant.NewFloatBand(quant.F32, rowCount, p.columnCount, a), quant.NewFloatBand(quant.F32, rowCount, p.columnCount, b))
		bulk.Add(difference)
		bulk.worstBand = bulk.worstBand.selectWorse(bandDifference{difference, firstRow, rowCount})
	})
	if p.SumSqA >= minInflation*bulk.SumSqA {
		p.bulk = bulk
	}
	return err
}
