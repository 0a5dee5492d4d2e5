package tensorcodec

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/tidwall/gjson"

	"qfs/internal/jsonedit"
)

// initialReadBytes covers most headers, which saves a round trip on remote storage.
const initialReadBytes = 64 << 10

// ErrLFSPointer reports a Git LFS pointer file instead of the file's content.
var ErrLFSPointer = errors.New("a Git LFS pointer, not the file itself; run `git lfs pull`")

// IsLFSPointer reports whether a file that starts with prefix is a Git LFS pointer.
func IsLFSPointer(prefix []byte) bool {
	return bytes.HasPrefix(prefix, []byte("version https://git-lfs"))
}

// ReadHeader reads a shard's header and checks it against the file's size.
func ReadHeader(file io.ReaderAt, fileSize int64) (*Header, error) {
	text, err := readHeaderJSON(file, fileSize)
	if err != nil {
		return nil, err
	}
	header, err := parseHeader(text)
	if err != nil {
		return nil, fmt.Errorf("malformed header: %w", err)
	}
	if err := header.checkCoverage(fileSize); err != nil {
		return nil, err
	}
	return header, nil
}

func readHeaderJSON(file io.ReaderAt, fileSize int64) ([]byte, error) {
	if fileSize < lengthBytes {
		return nil, fmt.Errorf("file size of %s is too short for a header; download it again", formatByteCount(fileSize))
	}
	start := make([]byte, min(fileSize, initialReadBytes))
	if n, err := file.ReadAt(start, 0); n < len(start) {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(start)
	switch {
	case IsLFSPointer(start):
		return nil, ErrLFSPointer
	case length > MaxHeaderBytes:
		return nil, fmt.Errorf("not a safetensors file: header length %d is over the limit of %d bytes", length, MaxHeaderBytes)
	case int64(length) > fileSize-lengthBytes:
		return nil, fmt.Errorf("truncated inside its header: header length is %d, file size is %d; download it again", length, fileSize)
	}
	text := make([]byte, length)
	if rest := text[copy(text, start[lengthBytes:]):]; len(rest) > 0 {
		if n, err := file.ReadAt(rest, initialReadBytes); n < len(rest) {
			return nil, err
		}
	}
	return text, nil
}

func parseHeader(text []byte) (*Header, error) {
	if err := jsonedit.CheckObject(text); err != nil {
		return nil, err
	}
	header := &Header{Size: lengthBytes + int64(len(text))}
	seen := map[string]bool{}
	for key, entry := range gjson.ParseBytes(text).ForEach {
		var err error
		switch name := key.Str; {
		case seen[name]:
			err = errors.New("duplicate key")
		case name == metadataKey:
			header.Metadata, err = parseMetadata(entry)
		default:
			var tensor Tensor
			tensor, err = parseTensor(entry, header.Size)
			// A copy lets the header's text be freed.
			tensor.Name = strings.Clone(name)
			header.Tensors = append(header.Tensors, tensor)
		}
		if err != nil {
			return nil, fmt.Errorf("%.200s: %w", key.Str, err)
		}
		seen[key.Str] = true
	}
	slices.SortStableFunc(header.Tensors, func(a, b Tensor) int {
		return cmp.Or(cmp.Compare(a.Offset, b.Offset), cmp.Compare(a.Size, b.Size))
	})
	return header, nil
}

func parseMetadata(entry gjson.Result) (map[string]string, error) {
	if entry.Type == gjson.Null {
		return nil, nil
	}
	metadata := map[string]string{}
	valid := entry.IsObject()
	for key, value := range entry.ForEach {
		valid = valid && value.Type == gjson.String
		metadata[strings.Clone(key.Str)] = strings.Clone(value.Str)
	}
	if !valid {
		return nil, errors.New("must map strings to strings")
	}
	return metadata, nil
}

func parseTensor(entry gjson.Result, dataStart int64) (Tensor, error) {
	var tensor Tensor
	var dtype, shape, offsets gjson.Result
	for key, value := range entry.ForEach {
		switch key.Str {
		case "dtype":
			dtype = value
		case "shape":
			shape = value
		case "data_offsets":
			offsets = value
		}
	}
	var ok bool
	if tensor.DType, ok = ParseDType(dtype.Str); !ok {
		return tensor, fmt.Errorf("unknown dtype %.40q", dtype.String())
	}
	if tensor.Shape, ok = parseIntegers(shape, make([]int64, 0, 2)); !ok {
		return tensor, fmt.Errorf("shape must be an array of at most %d non-negative integers", MaxRank)
	}
	span, ok := parseIntegers(offsets, make([]int64, 0, 2))
	if !ok || len(span) != 2 || span[0] > span[1] {
		return tensor, errors.New("data_offsets must be [start, end] with 0 <= start <= end")
	}
	tensor.Offset, tensor.Size = dataStart+span[0], span[1]-span[0]
	return tensor, tensor.checkSize()
}

// parseIntegers parses an array of integers below 2^62, so that their sums cannot
// overflow.
func parseIntegers(array gjson.Result, integers []int64) ([]int64, bool) {
	if !array.IsArray() {
		return nil, false
	}
	list := strings.TrimSpace(array.Raw[1 : len(array.Raw)-1])
	if list == "" {
		return integers, true
	}
	for field := range strings.SplitSeq(list, ",") {
		count, err := strconv.ParseUint(strings.TrimSpace(field), 10, 62)
		if err != nil || len(integers) == MaxRank {
			return nil, false
		}
		integers = append(integers, int64(count))
	}
	return integers, true
}

func (t *Tensor) checkSize() error {
	// Skip zero dimensions, so that no product of a subset of the dimensions overflows.
	count := int64(1)
	for _, length := range t.Shape {
		if length > MaxElements/count {
			return fmt.Errorf("shape %v is over the limit of 2^48 elements", t.Shape)
		}
		count *= max(length, 1)
	}
	if t.Elements()*int64(t.DType.Bits())%8 != 0 || t.ByteLength() != t.Size {
		return fmt.Errorf("%s %v does not match its data_offsets, which span %s", t.DType, t.Shape, formatByteCount(t.Size))
	}
	return nil
}

func (h *Header) checkCoverage(fileSize int64) error {
	offset := h.Size
	for _, tensor := range h.Tensors {
		switch {
		case tensor.Offset < offset:
			return fmt.Errorf("malformed header: %s overlaps the previous tensor", tensor.Name)
		case tensor.Offset > offset:
			return fmt.Errorf("malformed header: a gap of %s before %s", formatByteCount(tensor.Offset-offset), tensor.Name)
		}
		offset += tensor.Size
	}
	switch {
	case fileSize < offset:
		return fmt.Errorf("%s shorter than its header declares; download it again", formatByteCount(offset-fileSize))
	case fileSize > offset:
		return fmt.Errorf("%s longer than its header declares; download it again", formatByteCount(fileSize-offset))
	}
	return nil
}

func formatByteCount(count int64) string {
	return fmt.Sprintf("%d %s", count, english.PluralWord(int(count), "byte", ""))
}
