package quant

import "os"

const (
	// vectorStep is the number of values per iteration of a vector kernel.
	vectorStep = 64
	// minVectorShift is log2 of the shortest run that fills the widest vector.
	minVectorShift = 4
	// singleRunShift is a shift so large that every value uses scales[0].
	singleRunShift = 48
)

// A codec converts len(values) numbers between float32 and codes, in either
// direction. Value i uses scales[i>>shift].
type codec func(values []float32, codes []byte, scales []float32, shift uint)

// An elementwiseKernel combines each value with operand, in place. len(values) is a
// multiple of vectorStep.
type elementwiseKernel func(values []float32, operand float32)

// A searchKernel quantizes block i with scales[i]. If the squared error is below
// minErrors[i], it stores the error there and candidates[i] in best[i]. columns, which
// contains magnitudes, and importance have the layout of transposeBatches. len(minErrors)
// is a multiple of searchLaneCount.
type searchKernel func(minErrors, best, candidates, scales, columns, importance []float32, blockWidth int)

// kernels is the dispatch table of one instruction set.
type kernels struct {
	name string

	// decode multiplies codes by their scales.
	decode [elemCount]codec
	// encode divides values by their scales and saturates. F32, F16, BF16 and
	// E8M0 are plain casts, which ignore the scales.
	encode [elemCount]codec
	// encodeE2M1Product multiplies where encode[E2M1] divides.
	encodeE2M1Product codec
	// applyZeroPoints replaces each value with (value - zeroPoint) x scale.
	applyZeroPoints func(values, zeroPoints, scales []float32, shift uint)
	// updateMaxAbs sets maxima[i>>shift] to the maximum of itself and |values[i]|. NaN
	// orders above infinity, so one check of a maximum detects both.
	updateMaxAbs func(maxima, values []float32, shift uint)

	multiply, divide, reverseDivide, clampMin, clampMax, replaceZero elementwiseKernel
	applyFactors                                                     func(values, columnFactors []float32, rowFactor float32)
	// keepExponent adds carry to each value's bits and clears the significand.
	keepExponent func(values []float32, carry int32)
	// offsetE4M3 adds offset to positive codes, clamped to exclude zero and NaN.
	// len(src) is a multiple of vectorStep.
	offsetE4M3 func(dst, src []byte, offset int)

	// transposeBatches transposes each batch of searchLaneCount blocks: the first value of
	// every block, then the second, and so on. It applies mask to the bits of each value.
	transposeBatches func(columns, values []float32, blockWidth int, mask uint32)
	// evaluateWeightedE2M1 multiplies each squared error by its importance.
	evaluateE2M1, evaluateWeightedE2M1 searchKernel

	int4Kernels
	ggmlKernels
	// addProduct is nil in the portable set.
	addProduct productKernel

	compare   func(a, b []float32) Difference
	transpose func(dst, src []byte, rowCount, columnCount, dstStride, srcStride, elementBytes int)
}

var activeKernels = selectKernels(os.Getenv("QFS_KERNELS"))

// listSupportedKernels returns the sets that this CPU supports, slowest first.
func listSupportedKernels() []*kernels {
	return append([]*kernels{newPortableKernels()}, listVectorKernels()...)
}

func selectKernels(requestedName string) *kernels {
	sets := listSupportedKernels()
	for _, set := range sets {
		if set.name == requestedName {
			return set
		}
	}
	return sets[len(sets)-1]
}

func newPortableKernels() *kernels {
	return &kernels{
		name: "portable",
		decode: [elemCount]codec{
			F32: decodeF32, F16: decodeF16, BF16: decodeBF16,
			E4M3: newByteDecoder(e4m3ToFloat32), E5M2: newByteDecoder(e5m2ToFloat32),
			E4M3FNUZ: newByteDecoder(e4m3FNUZToFloat32), E5M2FNUZ: newByteDecoder(e5m2FNUZToFloat32),
			E8M0: newByteDecoder(e8m0ToFloat32), Int8: newByteDecoder(int8ToFloat32),
			E2M1: newNibbleDecoder(e2m1ToFloat32), Int4: newNibbleDecoder(int4ToFloat32),
		},
		encode: [elemCount]codec{
			F32: encodeF32, F16: encodeF16, BF16: encodeBF16, E8M0: encodeE8M0,
			E4M3: encodeE4M3, E2M1: encodeE2M1, Int8: encodeInt8, Int4: encodeInt4,
		},
		encodeE2M1Product:    encodeE2M1Product,
		applyZeroPoints:      applyZeroPoints,
		updateMaxAbs:         updateMaxAbs,
		applyFactors:         applyFactors,
		multiply:             multiply,
		divide:               divide,
		reverseDivide:        reverseDivide,
		clampMin:             clampMin,
		clampMax:             clampMax,
		replaceZero:          replaceZero,
		keepExponent:         keepExponent,
		offsetE4M3:           offsetE4M3,
		transposeBatches:     transposeBatches,
		evaluateE2M1:         evaluateE2M1,
		evaluateWeightedE2M1: evaluateE2M1,
		int4Kernels:          portableInt4Kernels,
		ggmlKernels:          portableGGMLKernels,
		compare:              compare,
		transpose:            transpose,
	}
}
