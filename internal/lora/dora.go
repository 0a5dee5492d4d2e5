package lora

import (
	"math"
	"sync"

	"qfs/internal/checkpoint"
	"qfs/quant"
)

// normChunkWeights bounds the weights that a scan for norms has in memory.
const normChunkWeights = 1 << 18

// magnitudePatch is DoRA's last step: it scales each output to a trained Euclidean norm.
type magnitudePatch struct {
	magnitudes *checkpoint.Tensor
	// isPerColumn means that the outputs are the weight's columns, as in an embedding.
	isPerColumn bool

	// mu makes concurrent readers share one scan. A failed scan is retried.
	mu            sync.Mutex
	cachedFactors []float32
}

func (p *magnitudePatch) Apply(region checkpoint.Region) error {
	if !p.isPerColumn && !region.IsTransposed {
		return p.scaleRows(region)
	}
	factors, err := p.getFactors(region)
	if err != nil {
		return err
	}
	for row := range region.RowCount {
		values := region.GetRow(row)
		if p.isPerColumn && region.IsTransposed {
			multiplyAll(values, factors[region.FirstRow+row])
			continue
		}
		for column := range values {
			values[column] *= factors[column]
		}
	}
	return nil
}

// scaleRows needs no scan, because the region contains whole outputs.
func (p *magnitudePatch) scaleRows(region checkpoint.Region) error {
	magnitudes := make([]float32, region.RowCount)
	if err := readValues(magnitudes, p.magnitudes, region.FirstRow); err != nil {
		return err
	}
	for row, magnitude := range magnitudes {
		multiplyAll(region.GetRow(row), divideByNorm(magnitude, sumSquares(region.GetRow(row))))
	}
	return nil
}

// getFactors returns the factor of each output, from one scan of the whole weight.
func (p *magnitudePatch) getFactors(region checkpoint.Region) ([]float32, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cachedFactors != nil {
		return p.cachedFactors, nil
	}
	factors := make([]float32, p.magnitudes.Elements())
	if err := readValues(factors, p.magnitudes, 0); err != nil {
		return nil, err
	}
	sums, err := p.scanSquares(region.GetInput())
	if err != nil {
		return nil, err
	}
	for i, sum := range sums {
		factors[i] = divideByNorm(factors[i], sum)
	}
	p.cachedFactors = factors
	return factors, nil
}

func (p *magnitudePatch) scanSquares(weight checkpoint.Matrix) ([]float64, error) {
	rowCount, columnCount := weight.Shape()
	sums, chunkRowCount := make([]float64, p.magnitudes.Elements()), max(normChunkWeights/columnCount, 1)
	for firstRow := 0; firstRow < rowCount; firstRow += chunkRowCount {
		if nextRow := firstRow + chunkRowCount; nextRow < rowCount {
			weight.PrefetchRows(nextRow, min(chunkRowCount, rowCount-nextRow))
		}
		err := weight.ReadRows(firstRow, min(chunkRowCount, rowCount-firstRow), quant.F32, func(band *quant.Band) error {
			for row := range band.Rows {
				values := quant.ViewAsFloats(band.Codes)[row*columnCount:][:columnCount]
				if !p.isPerColumn {
					sums[firstRow+row] = sumSquares(values)
					continue
				}
				for column, value := range values {
					sums[column] += square(value)
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return sums, nil
}

// square is exact, so fusing it with an addition changes no bit.
func square(value float32) float64 { return float64(value) * float64(value) }

func sumSquares(values []float32) float64 {
	// Separate sums hide the latency of an addition.
	var a, b, c, d float64
	for ; len(values) >= 4; values = values[4:] {
		a, b, c, d = a+square(values[0]), b+square(values[1]), c+square(values[2]), d+square(values[3])
	}
	for _, value := range values {
		a += square(value)
	}
	return a + b + c + d
}

// divideByNorm returns 0 for an output of zeros, which a division would turn into NaNs.
func divideByNorm(magnitude float32, sumOfSquares float64) float32 {
	if sumOfSquares == 0 {
		return 0
	}
	return float32(float64(magnitude) / math.Sqrt(sumOfSquares))
}

func multiplyAll(values []float32, factor float32) {
	for i := range values {
		values[i] *= factor
	}
}
