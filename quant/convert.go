package quant

import (
	"errors"
	"math"
)

// ErrNonFinite reports a NaN or an infinity in the input of a scaled encoding.
var ErrNonFinite = errors.New("contains a NaN or an infinity, which cannot be quantized")

// Convert decodes src and encodes it into dst, which has enc's format and src's
// shape. The caller allocates dst.Codes, dst.Scales and, for Asymmetric,
// dst.ZeroPoints, which are fully overwritten, and sets dst.GlobalScale for TwoLevel. dst
// must start at a block row boundary, and end at one or at the last row of the matrix. If
// enc.NeedsTensorMax, tensorMax is the maximum absolute value of the whole tensor.
//
// Convert is safe for concurrent use, and does not allocate once its pooled scratch
// buffers have grown.
func Convert(dst, src *Band, enc Encoder, tensorMax float32) error {
	if err := checkConversion(dst, src, enc); err != nil {
		return err
	}
	if enc.NeedsTensorMax() && !isFinite(tensorMax) {
		return ErrNonFinite
	}
	scratch := acquireWorkspace()
	defer scratch.release()
	if enc.Method == Cast {
		castBand(dst, src, &scratch.source)
		return nil
	}
	scratch.source.reset(src)
	if enc.Method == GGML {
		return scratch.encodeGGML(dst, src)
	}
	scratch.target.reset(dst, enc)
	if err := scratch.target.quantize(&scratch.source, tensorMax); err != nil {
		return err
	}
	if scratch.target.bandMaxAbs >= maxFinite[enc.ModelElem]/maxRoundingGrowth {
		scratch.reduceOverflowingCodes(dst, src, enc.ModelElem)
	}
	return nil
}

func castBand(dst, src *Band, source *decoder) {
	if src.Cols == 0 {
		return
	}
	source.reset(src)
	encode := source.kernels.encode[dst.Code]
	for start, chunkSize := 0, source.getChunkSize(); start < src.Rows*src.Cols; start += chunkSize {
		encode(source.read(start, chunkSize), dst.Codes[dst.Code.Bytes(start):], unitScale, singleRunShift)
	}
}

// MaxAbs returns the maximum absolute decoded value of src, or ErrNonFinite.
func MaxAbs(src *Band) (float32, error) {
	if err := src.validate(); err != nil || src.Cols == 0 {
		return 0, err
	}
	scratch := acquireWorkspace()
	defer scratch.release()
	scratch.source.reset(src)
	maxAbs := scratch.source.computeMaxAbs()
	if !isFinite(maxAbs) {
		return 0, ErrNonFinite
	}
	return maxAbs, nil
}

// ComputeGlobalScale returns the GlobalScale of a TwoLevel tensor, which maps the
// block that contains tensorMax to the maximum E4M3 scale. It is always finite.
func ComputeGlobalScale(tensorMax float32) float32 {
	if tensorMax == 0 {
		return 1
	}
	return min(maxE4M3*maxE2M1/tensorMax, math.MaxFloat32)
}

// Decode writes the values of src to dst as elements of type elem, which must
// be F32, F16 or BF16.
func Decode(dst []byte, elem Elem, src *Band) error {
	band := NewFloatBand(elem, src.Rows, src.Cols, dst)
	return Convert(band, src, Encoder{Format: band.Format}, 0)
}

// UseRows calls use with the decoded values of some rows of a valid band. They are valid only during the call.
func UseRows(src *Band, firstRow, rowCount int, use func(values []float32)) {
	scratch := acquireWorkspace()
	defer scratch.release()
	scratch.source.reset(src)
	use(scratch.source.read(firstRow*src.Cols, rowCount*src.Cols))
}

// NewFloatBand returns a band of unscaled values of type elem, stored in data.
func NewFloatBand(elem Elem, rowCount, columnCount int, data []byte) *Band {
	return &Band{Format: Format{Code: elem}, Rows: rowCount, Cols: columnCount, Codes: data}
}
