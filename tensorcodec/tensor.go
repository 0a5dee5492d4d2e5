// Package tensorcodec parses, validates and writes safetensors headers.
//
// A shard is an 8-byte little-endian length, a JSON header of that length, and the
// tensor data with no gap or overlap. The header therefore determines the offset of
// every byte. This package never reads or writes tensor data.
package tensorcodec

// Limits on what [ReadHeader] accepts.
const (
	// MaxHeaderBytes is the format's own limit.
	MaxHeaderBytes = 100_000_000
	// MaxRank is the maximum number of dimensions of a tensor.
	MaxRank = 16
	// MaxElements limits a tensor's element count, so that its size in bits cannot
	// overflow.
	MaxElements = 1 << 48
)

const (
	lengthBytes = 8
	metadataKey = "__metadata__"
)

// Tensor is one entry of a header.
type Tensor struct {
	Name  string
	DType DType
	Shape []int64
	// Offset is relative to the start of the file.
	Offset, Size int64
}

// Elements returns the product of the shape, which is 1 for a scalar.
func (t *Tensor) Elements() int64 {
	count := int64(1)
	for _, length := range t.Shape {
		count *= length
	}
	return count
}

// ByteLength returns the size in bytes computed from DType and Shape.
func (t *Tensor) ByteLength() int64 { return t.Elements() * int64(t.DType.Bits()) / 8 }

// Header describes a shard.
type Header struct {
	Metadata map[string]string
	// Tensors are sorted by Offset.
	Tensors []Tensor
	// Size is the offset of the first tensor.
	Size int64
}
