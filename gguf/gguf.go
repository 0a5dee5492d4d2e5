// Package gguf writes the header of a GGUF file, the model format of llama.cpp.
//
// A file is a header followed by the bytes of its tensors, in the header's order.
// The header and each tensor are padded with zeros to a multiple of [Alignment].
package gguf

import "fmt"

// Alignment is the format's default, which this package always uses.
const Alignment = 32

// AlignSize rounds size up to a multiple of [Alignment].
func AlignSize(size int64) int64 { return (size + Alignment - 1) &^ (Alignment - 1) }

// Type is the encoding of a tensor.
type Type uint32

// The types that qfs writes, with their numbers in GGML.
const (
	F32   Type = 0
	F16   Type = 1
	Q4_0  Type = 2
	Q4_1  Type = 3
	Q5_0  Type = 6
	Q5_1  Type = 7
	Q8_0  Type = 8
	Q4K   Type = 12
	Q5K   Type = 13
	Q6K   Type = 14
	BF16  Type = 30
	MXFP4 Type = 39
)

var typeNames = map[Type]string{
	F32: "F32", F16: "F16", Q4_0: "Q4_0", Q4_1: "Q4_1", Q5_0: "Q5_0", Q5_1: "Q5_1", Q8_0: "Q8_0",
	Q4K: "Q4_K", Q5K: "Q5_K", Q6K: "Q6_K", BF16: "BF16", MXFP4: "MXFP4",
}

// String returns llama.cpp's name of the type, such as "Q4_K".
func (t Type) String() string {
	if name, ok := typeNames[t]; ok {
		return name
	}
	return fmt.Sprintf("Type(%d)", uint32(t))
}

// ParseType is the inverse of [Type.String] for this package's constants.
func ParseType(name string) (Type, error) {
	for t, typeName := range typeNames {
		if typeName == name {
			return t, nil
		}
	}
	return 0, fmt.Errorf("unknown GGUF tensor type %q", name)
}

// KeyValue is one entry of metadata. Value is a string, a bool, a float or an integer
// of a fixed size, or a slice of one of these. Its Go type determines its GGUF type.
type KeyValue struct {
	Key   string
	Value any
}

// Tensor is a tensor's entry in a header.
type Tensor struct {
	Name string
	// Dimensions start with the length of a row.
	Dimensions []int
	Type       Type
	// Size is in bytes, without padding.
	Size int64
}

// Location is the position of a tensor's data among the files of a model.
type Location struct {
	// Name and Type are llama.cpp's, such as "blk.0.attn_q.weight" and "Q4_K".
	Name, Type string
	File       string
	// Offset is from the start of File. Size is in bytes, without padding.
	Offset, Size int64
}
