package tensorcodec

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func buildShard(header string, dataBytes int) []byte {
	file := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	return append(file, make([]byte, dataBytes)...)
}

func readHeaderFromBytes(file []byte) (*Header, error) {
	return ReadHeader(bytes.NewReader(file), int64(len(file)))
}

func formatEntry(name, dtype, shape string, start, end int) string {
	return fmt.Sprintf(`%q:{"dtype":%q,"shape":%s,"data_offsets":[%d,%d]}`, name, dtype, shape, start, end)
}

func formatObject(entries ...string) string { return "{" + strings.Join(entries, ",") + "}" }

var malformedFiles = map[string]struct {
	file     []byte
	expected string
}{
	"empty":            {nil, "too short"},
	"lfs pointer":      {[]byte("version https://git-lfs.github.com/spec/v1\n"), "LFS"},
	"huge header":      {binary.LittleEndian.AppendUint64(nil, 1<<63), "over the limit"},
	"truncated header": {buildShard("{}      ", 0)[:12], "inside its header"},
	"no header":        {buildShard("", 0), "not valid JSON"},
	"not an object":    {buildShard("[]", 0), "not a JSON object"},
	"deep nesting":     {buildShard(strings.Repeat("[", 1e5), 0), "nested deeper"},
	"entry not a map":  {buildShard(`{"a":1}`, 0), "a: unknown dtype"},
	"unknown dtype":    {buildShard(formatObject(formatEntry("a", "F7", "[1]", 0, 1)), 1), `a: unknown dtype "F7"`},
	"negative shape":   {buildShard(formatObject(formatEntry("a", "U8", "[-1]", 0, 1)), 1), "a: shape"},
	"fraction shape":   {buildShard(formatObject(formatEntry("a", "U8", "[1.5]", 0, 1)), 1), "a: shape"},
	"overflow":         {buildShard(formatObject(formatEntry("a", "U8", "[4294967296,4294967296]", 0, 0)), 0), "2^48"},
	"hidden overflow":  {buildShard(formatObject(formatEntry("a", "U8", "[0,4294967296,4294967296]", 0, 0)), 0), "2^48"},
	"half a byte":      {buildShard(formatObject(formatEntry("a", "F4", "[3]", 0, 1)), 1), "does not match"},
	"wrong size":       {buildShard(formatObject(formatEntry("a", "F32", "[2]", 0, 4)), 4), "a: F32 [2] does not match"},
	"reversed":         {buildShard(formatObject(formatEntry("a", "U8", "[1]", 1, 0)), 1), "a: data_offsets"},
	"duplicate name":   {buildShard(formatObject(formatEntry("a", "U8", "[1]", 0, 1), formatEntry("a", "U8", "[1]", 1, 2)), 2), "a: duplicate key"},
	"gap":              {buildShard(formatObject(formatEntry("a", "U8", "[1]", 1, 2)), 2), "gap of 1 byte before a"},
	"overlap":          {buildShard(formatObject(formatEntry("a", "U8", "[2]", 0, 2), formatEntry("b", "U8", "[2]", 1, 3)), 3), "b overlaps"},
	"short":            {buildShard(formatObject(formatEntry("a", "U8", "[2]", 0, 2)), 1), "1 byte shorter"},
	"trailing":         {buildShard(formatObject(formatEntry("a", "U8", "[2]", 0, 2)), 4), "2 bytes longer"},
	"number metadata":  {buildShard(`{"__metadata__":{"a":1}}`, 0), "strings to strings"},
}

func TestMalformedFilesReturnSpecificErrors(t *testing.T) {
	for name, test := range malformedFiles {
		t.Run(name, func(t *testing.T) {
			if _, err := readHeaderFromBytes(test.file); err == nil || !strings.Contains(err.Error(), test.expected) {
				t.Errorf("got %v, expected %q", err, test.expected)
			}
		})
	}
}

func TestLongHeaderRoundTrips(t *testing.T) {
	expected := &Header{Metadata: map[string]string{"format": "pt", "q\"": "é\n"}}
	for i := range 2000 {
		shape := [][]int64{{}, {0, 4}, {2, 4}}[i%3]
		expected.Tensors = append(expected.Tensors, Tensor{Name: fmt.Sprintf("t\\%d", i), DType: U8 + DType(i%18), Shape: shape})
	}
	file := AppendHeader(nil, expected.Metadata, expected.Tensors)
	expected.Size = int64(len(file))
	last := expected.Tensors[len(expected.Tensors)-1]
	actual, err := readHeaderFromBytes(append(file, make([]byte, last.Offset+last.Size-expected.Size)...))
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(expected, actual, cmpopts.EquateEmpty()); diff != "" || expected.Size%8 != 0 || expected.Size < initialReadBytes {
		t.Errorf("header of %d bytes: %s", expected.Size, diff)
	}
}

// Every accepted header must round-trip through AppendHeader.
func FuzzReadHeader(f *testing.F) {
	f.Add(buildShard(formatObject(`"__metadata__":{"a":"b"}`, formatEntry("b", "BF16", "[ 1, 2 ]", 4, 8), formatEntry("a", "F32", "[]", 0, 4)), 8))
	for _, test := range malformedFiles {
		f.Add(test.file[:min(len(test.file), 300)])
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		header, err := readHeaderFromBytes(file)
		if err != nil {
			return
		}
		reparsed, err := readHeaderFromBytes(append(AppendHeader(nil, header.Metadata, header.Tensors), file[header.Size:]...))
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(header.Tensors, reparsed.Tensors); diff != "" {
			t.Error(diff)
		}
	})
}
