package gguf

import (
	"encoding/binary"
	"fmt"
	"reflect"
)

const (
	magic   = "GGUF"
	version = 3
	// These limits are llama.cpp's.
	maxTensorNameBytes = 63
	maxDimensionCount  = 4
)

// valueTypes are the numbers of the types of metadata values.
var valueTypes = map[reflect.Kind]uint32{
	reflect.Uint8: 0, reflect.Int8: 1, reflect.Uint16: 2, reflect.Int16: 3, reflect.Uint32: 4, reflect.Int32: 5, reflect.Float32: 6,
	reflect.Bool: 7, reflect.String: 8, reflect.Slice: 9, reflect.Uint64: 10, reflect.Int64: 11, reflect.Float64: 12,
}

var littleEndian = binary.LittleEndian

// EncodeHeader returns a padded header. It rejects input that llama.cpp would reject.
func EncodeHeader(metadata []KeyValue, tensors []Tensor) (header []byte, err error) {
	header = littleEndian.AppendUint32([]byte(magic), version)
	header = littleEndian.AppendUint64(littleEndian.AppendUint64(header, uint64(len(tensors))), uint64(len(metadata)))
	seenKeys := map[string]bool{}
	for _, entry := range metadata {
		if seenKeys[entry.Key] {
			return nil, fmt.Errorf("duplicate GGUF key %s", entry.Key)
		}
		seenKeys[entry.Key] = true
		if header, err = appendValue(appendString(header, entry.Key), entry.Value); err != nil {
			return nil, fmt.Errorf("GGUF key %s: %w", entry.Key, err)
		}
	}
	var offset int64
	for _, tensor := range tensors {
		if len(tensor.Name) > maxTensorNameBytes || len(tensor.Dimensions) > maxDimensionCount {
			return nil, fmt.Errorf("GGUF tensor %s %v exceeds the limit of %d bytes per name or %d dimensions",
				tensor.Name, tensor.Dimensions, maxTensorNameBytes, maxDimensionCount)
		}
		header = tensor.appendEntry(header, offset)
		offset += AlignSize(tensor.Size)
	}
	return append(header, make([]byte, AlignSize(int64(len(header)))-int64(len(header)))...), nil
}

// EntrySize returns the number of bytes that the tensor adds to a header, before padding.
func (t Tensor) EntrySize() int64 { return int64(len(t.appendEntry(nil, 0))) }

func (t Tensor) appendEntry(dst []byte, offset int64) []byte {
	dst = littleEndian.AppendUint32(appendString(dst, t.Name), uint32(len(t.Dimensions)))
	for _, length := range t.Dimensions {
		dst = littleEndian.AppendUint64(dst, uint64(length))
	}
	return littleEndian.AppendUint64(littleEndian.AppendUint32(dst, uint32(t.Type)), uint64(offset))
}

func appendString(dst []byte, text string) []byte {
	return append(littleEndian.AppendUint64(dst, uint64(len(text))), text...)
}

// encodedValue is a value's type and content, as in a header.
type encodedValue []byte

// EncodeStrings returns a [KeyValue.Value] that is equivalent to texts. It is one
// allocation, so the garbage collector does not scan a whole vocabulary.
func EncodeStrings(texts []string) any {
	size := 16
	for _, text := range texts {
		size += 8 + len(text)
	}
	encoded, _ := appendValue(make([]byte, 0, size), texts)
	return encodedValue(encoded)
}

func appendValue(dst []byte, value any) ([]byte, error) {
	if encoded, ok := value.(encodedValue); ok {
		return append(dst, encoded...), nil
	}
	reflected := reflect.ValueOf(value)
	valueType, isValid := valueTypes[reflected.Kind()]
	dst = littleEndian.AppendUint32(dst, valueType)
	if reflected.Kind() == reflect.Slice {
		valueType, isValid = valueTypes[reflected.Type().Elem().Kind()]
		dst = littleEndian.AppendUint64(littleEndian.AppendUint32(dst, valueType), uint64(reflected.Len()))
	}
	if !isValid {
		return nil, fmt.Errorf("a value of type %T has no GGUF type", value)
	}
	switch typed := value.(type) {
	case string:
		return appendString(dst, typed), nil
	case []string:
		for _, text := range typed {
			dst = appendString(dst, text)
		}
		return dst, nil
	}
	return binary.Append(dst, littleEndian, value)
}
