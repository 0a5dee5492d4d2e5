package layout

import (
	"bytes"

	"qfs/internal/jsonedit"
)

const (
	weightMapStart = ",\n  \"weight_map\": {"
	indexEnd       = "\n  }\n}\n"
)

// renderIndexPrefix returns the text of an index up to its first weight_map entry.
func renderIndexPrefix(metadata jsonedit.Document, tensorBytes int64) []byte {
	text := metadata.Set(tensorBytes, "metadata", "total_size").Indent()
	return append(bytes.TrimSuffix(text, []byte("\n}\n")), weightMapStart...)
}

func appendIndexEntry(dst []byte, tensor, shard string) []byte {
	dst = append(jsonedit.AppendString(append(dst, "\n    "...), tensor), ": "...)
	return append(jsonedit.AppendString(dst, shard), ',')
}

func renderIndex(metadata jsonedit.Document, tensors []TensorInfo) []byte {
	var tensorBytes int64
	for i := range tensors {
		tensorBytes += tensors[i].Size
	}
	text := renderIndexPrefix(metadata, tensorBytes)
	for i := range tensors {
		text = appendIndexEntry(text, tensors[i].Name, tensors[i].Shard)
	}
	return append(bytes.TrimSuffix(text, []byte(",")), indexEnd...)
}

// indexSizer computes the size of renderIndex's result without sorting or storing it.
type indexSizer struct {
	entryBytes, tensorBytes int64
	scratch                 []byte
}

func (s *indexSizer) addShard(shard string, tensors []outputTensor) {
	bytesWithoutName := len(appendIndexEntry(nil, "", shard)) - len(`""`)
	for i := range tensors {
		s.scratch = jsonedit.AppendString(s.scratch[:0], tensors[i].Name)
		s.entryBytes += int64(bytesWithoutName + len(s.scratch))
		s.tensorBytes += tensors[i].Size
	}
}

func (s *indexSizer) getSize(metadata jsonedit.Document) int64 {
	return int64(len(renderIndexPrefix(metadata, s.tensorBytes))+len(indexEnd)) + max(s.entryBytes-int64(len(",")), 0)
}
