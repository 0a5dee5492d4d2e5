package quant

// The generator in _gen type-checks this file alone to obtain the field offsets.

const (
	// batchLaneCount is the number of groups in a batch. A group is a run of 16 or 32
	// values with one scale: a block, or a sub-block of a k-quant.
	batchLaneCount = 64
	maxGroupLength = 32
)

// laneArray contains one number per group.
type laneArray = [batchLaneCount]float32

// ggmlBatch is the state of the GGML kernels. Each group occupies one vector lane, so its
// sums have the same order at every vector width. A group's grid is the set of values
// origin + scale x code, for each code from minCode to maxCode.
type ggmlBatch struct {
	// columns[i] contains value i of every group, and weights[i] the weight of its error.
	columns, weights [maxGroupLength]laneArray

	// A peak is the first value of maximum magnitude.
	minima, maxima, peaks laneArray
	// The sums of weight and of weight x value.
	weightSums, weightedValueSums laneArray

	// fitGrid varies the base grid. It keeps the grid with the maximum gain, which is the
	// weighted sum of squared values minus that of squared errors.
	baseScales, baseOrigins, scales, origins, gains laneArray

	// A k-quant stores scale = scaleUnit x scaleCode and origin = -originUnit x originCode.
	// evaluateGrid keeps the codes with the minimum error.
	scaleUnits, originUnits, scaleCodes, originCodes, errors laneArray
	// The grid that proposeGrid passes to evaluateGrid, with the reciprocal of its scale.
	candidateScaleCodes, candidateOriginCodes, candidateInverses laneArray

	groupLength                    int
	minCode, maxCode, maxScaleCode float32
}
