package quant

// GGML's block types. A block stores its own scales, so a band of such a type has
// Scale None, and its column count is a multiple of BlockLength.
const (
	Q8_0 Elem = firstGGMLElem + iota
	Q4_0
	Q5_0
	Q5_1
	Q4K
	Q5K
	Q6K
	// GGMLMXFP4 is an E8M0 scale followed by 32 E2M1 codes.
	GGMLMXFP4
	Q4_1

	firstGGMLElem Elem = 32
)

const (
	// ggmlBlockLength is the number of values in a block, except for the k-quants.
	ggmlBlockLength = 1 << ggmlBlockShift
	ggmlBlockShift  = 5
	// superBlockLength is the number of values in a k-quant block.
	superBlockLength = 256
)

// ggmlType describes one block type.
type ggmlType struct {
	name                              string
	codeBits, blockLength, blockBytes int
	// runShift is log2 of the number of values that share a scale.
	runShift uint
	isAffine bool
	unpack   blockUnpacker
}

var ggmlTypes = [...]ggmlType{
	Q8_0 - firstGGMLElem:      {"Q8_0", 8, ggmlBlockLength, 34, 5, false, unpackQ8_0},
	Q4_0 - firstGGMLElem:      {"Q4_0", 4, ggmlBlockLength, 18, 5, false, unpackQ4_0},
	Q4_1 - firstGGMLElem:      {"Q4_1", 4, ggmlBlockLength, 20, 5, true, unpackQ4_1},
	Q5_0 - firstGGMLElem:      {"Q5_0", 5, ggmlBlockLength, 22, 5, false, unpackQ5_0},
	Q5_1 - firstGGMLElem:      {"Q5_1", 5, ggmlBlockLength, 24, 5, true, unpackQ5_1},
	Q4K - firstGGMLElem:       {"Q4_K", 4, superBlockLength, 144, 5, true, unpackQ4K},
	Q5K - firstGGMLElem:       {"Q5_K", 5, superBlockLength, 176, 5, true, unpackQ5K},
	Q6K - firstGGMLElem:       {"Q6_K", 6, superBlockLength, 210, 4, false, unpackQ6K},
	GGMLMXFP4 - firstGGMLElem: {"MXFP4", 4, ggmlBlockLength, 17, 5, false, unpackGGMLMXFP4},
}

// IsGGMLBlock reports whether e is one of GGML's block types.
func (e Elem) IsGGMLBlock() bool { return e >= firstGGMLElem && int(e-firstGGMLElem) < len(ggmlTypes) }

func (e Elem) getGGMLType() *ggmlType { return &ggmlTypes[e-firstGGMLElem] }

// BlockLength returns the number of values in a block of a GGML block type, and 1 for
// any other type.
func (e Elem) BlockLength() int {
	if e.IsGGMLBlock() {
		return e.getGGMLType().blockLength
	}
	return 1
}

// NewGGMLEncoder returns the encoder of F32, F16, BF16 or a GGML block type.
func NewGGMLEncoder(elem Elem) Encoder { return Encoder{Format: Format{Code: elem}, Method: GGML} }

// IsMXFP4 reports whether a band of this format can be converted to GGMLMXFP4.
func (f Format) IsMXFP4() bool {
	return f == Format{Code: E2M1, Scale: E8M0, Block: Block{Rows: 1, Cols: ggmlBlockLength}}
}
