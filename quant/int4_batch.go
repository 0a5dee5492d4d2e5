package quant

// The generator in _gen type-checks this file alone to obtain the field offsets.

// searchLaneCount is the number of blocks that a search kernel processes together. Each
// block occupies one vector lane, so its sums are in column order at every vector width.
const searchLaneCount = 16

// searchLanes contains one value per block of a search iteration.
type searchLanes = [searchLaneCount]float32

// int4Batch is the state of the Int4 search kernels.
type int4Batch struct {
	// maxima contains each block's maxAbs. Its unit is a power of two, by which the search
	// divides the weights so that no sum overflows or underflows.
	maxima, units searchLanes
	// The range that the codes must cover, and the weights' root mean square, in units.
	centers, inverseRanges, rootMeanSquares searchLanes
	// maxInverses is the reciprocal of the scale type's minimum positive value, in units.
	maxInverses searchLanes

	// The best candidate. Its gain is the weighted sum of squared weights minus that of
	// squared errors. Its scale is not yet rounded for storage, and may be 0.
	gains, scales, zeroPoints searchLanes

	// maxInverseFactor is 2^-64 divided by the scale type's minimum positive value. Unlike
	// that value and its reciprocal, it is a normal float32.
	maxInverseFactor float32
	// inverseWidth is the reciprocal of the number of columns per block.
	inverseWidth float32
}
