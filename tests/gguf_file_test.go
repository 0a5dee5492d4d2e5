package tests

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"path/filepath"
	"reflect"
	"testing"

	"qfs/gguf"
	"qfs/internal/format"
	"qfs/quant"
)

// ggufFile is a parsed file. Its fields have the form of those in a case's expected.json.
type ggufFile struct {
	metadata map[string]map[string]any
	tensors  map[string]ggufTensor
}

type ggufTensor struct {
	Type       quant.Elem
	Dimensions []int
	Bytes      []byte
}

func (tensor ggufTensor) getBand() *quant.Band {
	columnCount := tensor.Dimensions[0]
	return quant.NewFloatBand(tensor.Type, len(tensor.Bytes)/tensor.Type.Bytes(columnCount), columnCount, tensor.Bytes)
}

var ggufValueTypes = map[uint32]struct {
	name string
	zero any
}{
	2: {"UINT16", uint16(0)}, 4: {"UINT32", uint32(0)}, 5: {"INT32", int32(0)}, 6: {"FLOAT32", float32(0)}, 7: {"BOOL", false},
	8: {"STRING", ""}, 9: {"ARRAY", nil}, 10: {"UINT64", uint64(0)},
}

// ggufParser shares no code with the writer. It panics on a truncated file.
type ggufParser struct {
	data   []byte
	offset int
}

func (p *ggufParser) readBytes(length int) []byte {
	p.offset += length
	return p.data[p.offset-length : p.offset]
}

func (p *ggufParser) readUint32() uint32 { return binary.LittleEndian.Uint32(p.readBytes(4)) }
func (p *ggufParser) readLength() int    { return int(binary.LittleEndian.Uint64(p.readBytes(8))) }
func (p *ggufParser) readString() string { return string(p.readBytes(p.readLength())) }
func (p *ggufParser) skipPadding()       { p.readBytes(-p.offset & 31) }

// readScalar returns every number as a float64, as encoding/json does.
func (p *ggufParser) readScalar(valueType uint32) any {
	zero := ggufValueTypes[valueType].zero
	if zero == "" {
		return p.readString()
	}
	value := reflect.New(reflect.TypeOf(zero))
	if _, err := binary.Decode(p.readBytes(binary.Size(zero)), binary.LittleEndian, value.Interface()); err != nil {
		panic(err)
	}
	if zero == false {
		return value.Elem().Bool()
	}
	return value.Elem().Convert(reflect.TypeFor[float64]()).Float()
}

func (p *ggufParser) readField() map[string]any {
	const maxInlineLength = 16
	valueType := p.readUint32()
	if name := ggufValueTypes[valueType].name; name != "ARRAY" {
		return map[string]any{"type": name, "value": p.readScalar(valueType)}
	}
	valueType = p.readUint32()
	name, values := "ARRAY of "+ggufValueTypes[valueType].name, make([]any, p.readLength())
	start := p.offset
	for i := range values {
		values[i] = p.readScalar(valueType)
	}
	if len(values) <= maxInlineLength {
		return map[string]any{"type": name, "value": values}
	}
	return map[string]any{"type": name, "length": float64(len(values)), "sha256": fmt.Sprintf("%x", sha256.Sum256(p.data[start:p.offset]))}
}

// readGGUF also checks that tensors are aligned, contiguous and in header order, as llama.cpp requires.
func readGGUF(t *testing.T, path string) ggufFile {
	t.Helper()
	p := &ggufParser{data: readFile(t, path)}
	if signature := string(p.readBytes(8)); signature != "GGUF\x03\x00\x00\x00" {
		t.Fatalf("%s starts with %q", path, signature)
	}
	file := ggufFile{map[string]map[string]any{}, map[string]ggufTensor{}}
	tensorCount, keyCount := p.readLength(), p.readLength()
	for range keyCount {
		key := p.readString()
		file.metadata[key] = p.readField()
	}
	names, offsets := make([]string, tensorCount), make([]int, tensorCount)
	for i := range names {
		names[i] = p.readString()
		dimensions := make([]int, p.readUint32())
		for j := range dimensions {
			dimensions[j] = p.readLength()
		}
		file.tensors[names[i]] = ggufTensor{Type: format.FindGGMLTarget(gguf.Type(p.readUint32()).String()).Code, Dimensions: dimensions}
		offsets[i] = p.readLength()
	}
	p.skipPadding()
	dataStart := p.offset
	for i, name := range names {
		if offsets[i] != p.offset-dataStart {
			t.Fatalf("%s: offset %d, expected %d", name, offsets[i], p.offset-dataStart)
		}
		tensor, weightCount := file.tensors[name], 1
		for _, length := range tensor.Dimensions {
			weightCount *= length
		}
		tensor.Bytes = p.readBytes(tensor.Type.Bytes(weightCount))
		file.tensors[name] = tensor
		p.skipPadding()
	}
	if p.offset != len(p.data) {
		t.Fatalf("%s has %d bytes, expected %d", path, len(p.data), p.offset)
	}
	return file
}

func listGGUFFiles(t *testing.T, directory string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(directory, "*.gguf"))
	requireNoError(t, err)
	return paths
}

// readOnlyGGUF parses the single GGUF file of a view.
func readOnlyGGUF(t *testing.T, directory string) ggufFile {
	t.Helper()
	paths := listGGUFFiles(t, directory)
	if len(paths) != 1 {
		t.Fatalf("%s has the GGUF files %q, expected one", directory, paths)
	}
	return readGGUF(t, paths[0])
}
