package quant

import (
	"math"
	"slices"
)

const (
	// minGroupImportance bounds the ratio of the weights within a group. Below it,
	// rounding errors would dominate the least-squares sums.
	minGroupImportance = 0x1p-12
	maxF16             = 65504
)

// With importance, the best grid often fits a few columns almost exactly, so the searches
// have more candidates.
var (
	importanceFitCandidates = []fitCandidate{
		{0, 0}, {-1, 0}, {-0.5, 0}, {0.5, 0}, {1, 0},
		{0, 0.33}, {-1, 0.33}, {-0.5, 0.33}, {0.5, 0.33}, {1, 0.33},
		{0, -0.33}, {-1, -0.33}, {-0.5, -0.33}, {0.5, -0.33}, {1, -0.33},
	}
	importanceAffineScaleOffsets = []float32{0, 1, -1, 2, -2}
	importanceQ6KScaleOffsets    = []float32{0, 1, -1, 2, -2, 3, -3, 4, 5, 6, 7, 8, 9, 10}
	// A candidate maps a block's peak to this many steps beyond the lowest code.
	symmetricExtraCodes = []float32{0, 0.4, -0.4, 0.8, -0.8, 1.2, -1.2, -1.6}
)

// columnImportance yields the error weights of consecutive values of a band.
type columnImportance struct {
	// weights has a row's weights, repeated so that a batch can start at any column. It is
	// empty if the band has no importance.
	weights     []float32
	columnCount int
	// column is that of the current batch's first value.
	column int
}

// reset scales each group to a maximum of 1, so that the sums of a search stay in range.
func (c *columnImportance) reset(importance []float32, groupLength int) {
	c.weights, c.columnCount = c.weights[:0], len(importance)
	for group := range slices.Chunk(importance, groupLength) {
		var maximum float32
		for _, weight := range group {
			if weight > maximum {
				maximum = weight
			}
		}
		for _, weight := range group {
			if weight /= maximum; weight < minGroupImportance {
				weight = minGroupImportance
			}
			c.weights = append(c.weights, weight)
		}
	}
	for c.isPresent() && len(c.weights) < c.columnCount+batchLaneCount*groupLength {
		c.weights = append(c.weights, c.weights[:c.columnCount]...)
	}
}

func (c *columnImportance) isPresent() bool { return c.columnCount > 0 }

// setWeights fills the batch's weights. minWeight applies only without importance.
func (e *ggmlEncoder) setWeights(k *kernels, minWeight float32) {
	if !e.importance.isPresent() {
		k.computeWeights(&e.ggmlBatch, minWeight)
		return
	}
	e.transposeGroups(k, &e.weights, e.importance.weights[e.importance.column:])
	k.sumWeights(&e.ggmlBatch)
}

// searchSymmetricScales replaces the plain scales of Q4_0 or Q5_0 where others have a lower error.
func (e *ggmlEncoder) searchSymmetricScales(k *kernels, values []float32) {
	e.transposeGroups(k, &e.columns, values)
	k.findRanges(&e.ggmlBatch)
	e.setWeights(k, 0)
	e.baseScales, e.origins, e.gains = e.scales, laneArray{}, laneArray{}
	e.keepPlainGrid(k)
	for _, extraCodes := range symmetricExtraCodes {
		k.fitScale(&e.ggmlBatch, 1-extraCodes/e.minCode)
	}
	e.keepBetterGrid(k)
}

// searchAffineGrids is searchSymmetricScales for Q4_1 and Q5_1.
func (e *ggmlEncoder) searchAffineGrids(k *kernels) {
	e.setWeights(k, 0)
	e.keepPlainGrid(k)
	e.fitAffineGrids(k, importanceFitCandidates)
	e.keepBetterGrid(k)
}

// keepPlainGrid starts a search among F16 grids, which are stored as codes with a unit of 1.
func (e *ggmlEncoder) keepPlainGrid(k *kernels) {
	fillLanes(k, &e.errors, float32(math.Inf(1)))
	fillLanes(k, &e.scaleUnits, 1)
	e.originUnits = e.scaleUnits
	k.multiply(e.originUnits[:], -1)
	e.evaluateF16Grid(k)
}

// keepBetterGrid ends that search, and sets the scales and origins.
func (e *ggmlEncoder) keepBetterGrid(k *kernels) {
	e.evaluateF16Grid(k)
	e.scales, e.origins = e.scaleCodes, e.originCodes
}

func (e *ggmlEncoder) evaluateF16Grid(k *kernels) {
	e.candidateScaleCodes, e.candidateOriginCodes = e.scales, e.origins
	for _, lanes := range []*laneArray{&e.candidateScaleCodes, &e.candidateOriginCodes} {
		k.clampMin(lanes[:], -maxF16)
		k.clampMax(lanes[:], maxF16)
		k.encode[F16](lanes[:], e.storedScales[:], unitScale, singleRunShift)
		k.decode[F16](lanes[:], e.storedScales[:], unitScale, singleRunShift)
	}
	e.candidateInverses = e.candidateScaleCodes
	k.invertAbove(e.candidateInverses[:], 0)
	k.evaluateGrid(&e.ggmlBatch)
}
