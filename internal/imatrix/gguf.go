package imatrix

import (
	"maps"
	"math/bits"
	"slices"
	"strings"

	"qfs/gguf"
)

const (
	ggufMagic    = "GGUF"
	sumsSuffix   = ".in_sum2"
	countsSuffix = ".counts"

	maxKeyCount       = 1 << 12
	maxDimensionCount = 4
)

// The types of metadata values that the parser distinguishes.
const (
	uint32Type = 4
	stringType = 8
	arrayType  = 9
)

// scalarBytes is the size of each metadata type that has a fixed size.
var scalarBytes = map[uint64]int64{0: 1, 1: 1, 2: 2, 3: 2, uint32Type: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}

// ggufTensor is a float32 tensor. Its offset is from the end of the header.
type ggufTensor struct{ offset, valueCount int64 }

// parseGGUF continues after the magic number.
func (f *File) parseGGUF(r *headerReader) {
	if version := r.readUint32(); version != 2 && version != 3 {
		r.failf("GGUF version %d; expected 2 or 3", version)
	}
	tensorCount := r.checkLimit(r.readUint64(), 2*maxEntryCount, "tensor count")
	alignment := r.readAlignment(r.checkLimit(r.readUint64(), maxKeyCount, "key count"))
	tensors := map[string]ggufTensor{}
	for ; tensorCount > 0 && r.err == nil; tensorCount-- {
		name := r.readString()
		if _, isDuplicate := tensors[name]; isDuplicate {
			r.failf("duplicate tensor %q", name)
		}
		tensors[name] = r.readTensor(name)
	}
	dataOffset := (r.offset + alignment - 1) / alignment * alignment
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		if tensor := tensors[name]; dataOffset+tensor.offset+4*tensor.valueCount > r.size {
			r.failf("the file ends at byte %d, before the end of tensor %q; download or create it again", r.size, name)
		}
		name = strings.TrimSuffix(strings.TrimSuffix(name, sumsSuffix), countsSuffix)
		sums, counts := tensors[name+sumsSuffix], tensors[name+countsSuffix]
		if sums.valueCount == 0 || counts.valueCount == 0 || sums.valueCount%counts.valueCount != 0 {
			r.failf("entry %q has %d sums and %d counts; expected the same number of sums for each count", name, sums.valueCount, counts.valueCount)
		}
		f.entries[name] = &entry{name, dataOffset + sums.offset, sums.valueCount, dataOffset + counts.offset, counts.valueCount}
	}
}

func (r *headerReader) readString() string {
	return string(r.readBytes(r.checkLimit(r.readUint64(), maxNameBytes, "name length")))
}

// readAlignment reads all metadata, and returns the alignment of the tensors.
func (r *headerReader) readAlignment(keyCount int64) (alignment int64) {
	alignment = gguf.Alignment
	for ; keyCount > 0 && r.err == nil; keyCount-- {
		switch key, valueType := r.readString(), r.readUint32(); {
		case strings.HasPrefix(key, "tokenizer."):
			r.failf("it is a model; run llama-imatrix on it, and use that output")
		case key == "general.alignment" && valueType == uint32Type:
			if value := r.readUint32(); bits.OnesCount64(value) == 1 {
				alignment = int64(value)
			} else {
				r.failf("general.alignment is %d; expected a power of two", value)
			}
		case valueType == arrayType:
			elementType := r.readUint32()
			r.skipValues(elementType, r.checkLimit(r.readUint64(), maxHeaderBytes, "array length"))
		default:
			r.skipValues(valueType, 1)
		}
	}
	return alignment
}

func (r *headerReader) skipValues(valueType uint64, valueCount int64) {
	if valueType != stringType && scalarBytes[valueType] == 0 {
		r.failf("unknown metadata type %d", valueType)
	}
	r.skip(valueCount * scalarBytes[valueType])
	for ; valueType == stringType && valueCount > 0 && r.err == nil; valueCount-- {
		r.skip(r.checkLimit(r.readUint64(), maxHeaderBytes, "string length"))
		r.checkLimit(uint64(r.offset), maxHeaderBytes, "metadata size")
	}
}

func (r *headerReader) readTensor(name string) ggufTensor {
	if !strings.HasSuffix(name, sumsSuffix) && !strings.HasSuffix(name, countsSuffix) {
		r.failf("tensor %q does not end in %s or %s", name, sumsSuffix, countsSuffix)
	}
	tensor := ggufTensor{valueCount: 1}
	for range r.checkLimit(r.readUint32(), maxDimensionCount, "dimension count") {
		tensor.valueCount *= r.checkLimit(r.readUint64(), maxFileBytes/4/max(tensor.valueCount, 1), "dimension")
	}
	if tensorType := gguf.Type(r.readUint32()); tensorType != gguf.F32 {
		r.failf("tensor %q has type %s; expected F32", name, tensorType)
	}
	tensor.offset = r.checkLimit(r.readUint64(), maxFileBytes, "tensor offset")
	return tensor
}
