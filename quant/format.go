package quant

import "fmt"

// Elem is the little-endian storage type of one number. Four-bit elements are packed
// two per byte, with the even column in the low nibble.
type Elem uint8

// The element types.
const (
	None Elem = iota
	F32
	F16
	BF16
	E4M3
	E5M2
	E4M3FNUZ
	E5M2FNUZ
	E8M0 // 2^(byte - 127); 255 is NaN
	E2M1
	Int8
	Int4 // -8..7, stored plus 8
	elemCount
)

var elemNames = [elemCount]string{
	None: "none", F32: "F32", F16: "F16", BF16: "BF16", E4M3: "E4M3", E5M2: "E5M2",
	E4M3FNUZ: "E4M3FNUZ", E5M2FNUZ: "E5M2FNUZ", E8M0: "E8M0", E2M1: "E2M1", Int8: "INT8", Int4: "INT4",
}

// String returns the element's usual name, such as "E4M3".
func (e Elem) String() string {
	if e.IsGGMLBlock() {
		return e.getGGMLType().name
	}
	if e >= elemCount {
		return fmt.Sprintf("Elem(%d)", uint8(e))
	}
	return elemNames[e]
}

// Bits returns the width of one element. For a GGML block type it excludes the scales.
func (e Elem) Bits() int {
	if e.IsGGMLBlock() {
		return e.getGGMLType().codeBits
	}
	switch e {
	case None:
		return 0
	case F32:
		return 32
	case F16, BF16:
		return 16
	case E2M1, Int4:
		return 4
	default:
		return 8
	}
}

// Bytes returns the size of elementCount elements, rounded up to whole bytes, or to
// whole blocks of a GGML block type.
func (e Elem) Bytes(elementCount int) int {
	if e.IsGGMLBlock() {
		return ceilDivide(elementCount, e.BlockLength()) * e.getGGMLType().blockBytes
	}
	return (elementCount*e.Bits() + 7) / 8
}

// Block is the rectangle of weights that share a scale. Zero means the whole
// dimension: {1, 0} is one scale per row, and {0, 0} one scale per tensor.
type Block struct{ Rows, Cols int }

// Grid returns how many blocks, partial ones included, cover a matrix.
func (b Block) Grid(rowCount, columnCount int) (blockRowCount, blockColumnCount int) {
	return ceilDivide(rowCount, b.Rows), ceilDivide(columnCount, b.Cols)
}

func ceilDivide(length, divisor int) int {
	if divisor == 0 {
		return 1
	}
	return (length + divisor - 1) / divisor
}

// Global specifies how the global (per-tensor) scale is applied.
type Global uint8

// The global scale modes.
const (
	NoGlobal         Global = iota
	GlobalDivides           // value = code x (scale / global)
	GlobalMultiplies        // value = code x (scale x global)
)

// Format specifies how to decode a band. If Scale is None, the codes are the values.
type Format struct {
	Code   Elem
	Scale  Elem
	Block  Block
	Global Global
}

// Band is a range of whole rows of a matrix, as stored. Its slices need no
// alignment.
type Band struct {
	Format
	Rows, Cols int
	// Codes contains Rows rows of Code.Bytes(Cols) bytes.
	Codes []byte
	// Scales contains one row of scales per block row that the band intersects.
	Scales []byte
	// ZeroPoints is nil, or contains one int8 per scale, which is subtracted from that
	// block's integer codes.
	ZeroPoints []byte
	// RowOffset is the index of the band's first row within its first block row. It must
	// be 0 in the destination of Convert.
	RowOffset int
	// GlobalScale is the per-tensor scale, unused if Global is NoGlobal.
	GlobalScale float32
	// Importance is nil, or contains one positive, finite weight per column. In the source
	// of Convert, it makes Int4, TwoLevel and MXFP4 encoders with single-row blocks search
	// for the scales that minimize the squared errors multiplied by it.
	Importance []float32
	// ColumnFactors and RowFactors are nil, or multiply the decoded values of each column
	// and then of each row.
	ColumnFactors, RowFactors []float32
}

// Method is the algorithm that computes scales and codes.
type Method uint8

// The methods. amax is a block's maximum absolute value, and s is its scale. If
// amax is not 0, s is at least the minimum positive value of the scale's type.
const (
	// Cast rounds each value to a float type, with no scale. It is the only method that
	// accepts NaN and infinity.
	Cast Method = iota
	// FullRange is s = amax / 448, or 1 if amax is 0. Values are divided by the float32
	// scale, which is then rounded for storage.
	FullRange
	// SixRange is FullRange with s = max(amax, 1e-12) / 6.
	SixRange
	// Reciprocal is s = amax x f32(1/6). Values are multiplied by 1 / s and rounded to
	// E2M1.
	Reciprocal
	// StoredScale is s = amax / 448, 127.5 or 7.5, or 1 if amax is 0. It is rounded to
	// the scale's type before values are divided by it.
	StoredScale
	// Microscale is MXFP4 (E2M1 codes) and MXFP8 (E4M3 codes): s = 2^(e - 2) or 2^(e -
	// 8), where e is amax's exponent, plus 1 if its significand is 1.75 or more.
	Microscale
	// TwoLevel is NVFP4: E4M3 block scales and a global scale.
	TwoLevel
	// GGML writes F32, F16, BF16 or a GGML block type, and rejects a value outside the
	// type's range. GGMLMXFP4 repacks an MXFP4 source exactly, and accepts no other.
	GGML
	// Asymmetric is Int4 with a zero point from -8 to 7 per block, written to ZeroPoints.
	// It always searches for the scale and zero point with the minimum weighted error.
	Asymmetric
)

// Encoder is a format with the algorithm that produces it.
type Encoder struct {
	Format
	Method Method
	// Pow2 rounds the scale of FullRange, SixRange or Reciprocal up to a power
	// of two before it is used.
	Pow2 bool
	// Search evaluates several scales per block and selects the one with the minimum
	// error. It applies to TwoLevel, and to StoredScale with Int4, where it is Asymmetric's
	// search with a zero point of 0.
	Search bool
	// ModelElem is the float type to which a loader decodes the weights; None means
	// F32. A weight that is finite in that type also decodes to a finite value.
	ModelElem Elem
}

// NeedsTensorMax reports whether encoding a band requires the maximum absolute value
// of the whole tensor.
func (e Encoder) NeedsTensorMax() bool {
	return e.Method == TwoLevel || e.Method != Cast && e.Method != GGML && e.Block.Rows == 0
}
