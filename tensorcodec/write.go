package tensorcodec

import (
	"encoding/binary"
	"maps"
	"slices"
	"strconv"

	"qfs/internal/jsonedit"
)

// AppendHeader appends the header of a shard that stores the tensors in the
// given order, padded to 8 bytes. It sets their Offset and Size.
func AppendHeader(dst []byte, metadata map[string]string, tensors []Tensor) []byte {
	start := len(dst)
	dst = append(binary.LittleEndian.AppendUint64(dst, 0), '{')
	if metadata != nil {
		dst = append(dst, `"`+metadataKey+`":{`...)
		for _, key := range slices.Sorted(maps.Keys(metadata)) {
			dst = append(jsonedit.AppendString(dst, key), ':')
			dst = append(jsonedit.AppendString(dst, metadata[key]), ',')
		}
		dst = append(closeList(dst, '}'), ',')
	}
	var offset int64
	for i := range tensors {
		tensor := &tensors[i]
		tensor.Offset, tensor.Size = offset, tensor.ByteLength()
		offset += tensor.Size
		dst = append(appendEntry(dst, tensor), ',')
	}
	dst = closeList(dst, '}')
	for (len(dst)-start)%8 != 0 {
		dst = append(dst, ' ')
	}
	size := len(dst) - start
	binary.LittleEndian.PutUint64(dst[start:], uint64(size-lengthBytes))
	for i := range tensors {
		tensors[i].Offset += int64(size)
	}
	return dst
}

func appendEntry(dst []byte, tensor *Tensor) []byte {
	dst = append(jsonedit.AppendString(dst, tensor.Name), `:{"dtype":"`...)
	dst = append(append(dst, tensor.DType.String()...), `","shape":`...)
	dst = append(AppendShape(dst, tensor.Shape), `,"data_offsets":[`...)
	dst = append(strconv.AppendInt(dst, tensor.Offset, 10), ',')
	return append(strconv.AppendInt(dst, tensor.Offset+tensor.Size, 10), "]}"...)
}

// AppendShape appends a shape in header syntax, such as [128,256].
func AppendShape(dst []byte, shape []int64) []byte {
	dst = append(dst, '[')
	for _, length := range shape {
		dst = append(strconv.AppendInt(dst, length, 10), ',')
	}
	return closeList(dst, ']')
}

// closeList appends bracket, replacing any trailing comma.
func closeList(dst []byte, bracket byte) []byte {
	if last := len(dst) - 1; dst[last] == ',' {
		dst = dst[:last]
	}
	return append(dst, bracket)
}
