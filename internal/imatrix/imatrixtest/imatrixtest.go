// Package imatrixtest generates importance matrices for tests and benchmarks.
package imatrixtest

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"strings"

	"qfs/gguf"
	"qfs/internal/ggufmodel"
)

// Entry is the statistics of one tensor.
type Entry struct {
	Name string
	// Sums has the same number of values for each of Counts.
	Sums, Counts []float32
}

// Generate returns log-normal statistics for each matrix in the layers of model. As in a
// real file, tensors with the same input have the same values.
func Generate(model *ggufmodel.Model) (entries []Entry) {
	random := rand.New(rand.NewPCG(1, 2))
	sharedInputs := strings.NewReplacer("attn_k.", "attn_q.", "attn_v.", "attn_q.", "ffn_up", "ffn_gate")
	entriesByInput := map[string]Entry{}
	for _, tensor := range model.Tensors {
		if tensor.IsF32 || !strings.HasPrefix(tensor.Name, "blk.") {
			continue
		}
		input := sharedInputs.Replace(tensor.Name)
		entry, ok := entriesByInput[input]
		if !ok {
			matrixCount := 1
			if len(tensor.Dimensions) > 2 {
				matrixCount = tensor.Dimensions[2]
			}
			for range matrixCount {
				entry.Counts = append(entry.Counts, 512)
			}
			entry.Sums = make([]float32, matrixCount*tensor.Dimensions[0])
			for i := range entry.Sums {
				entry.Sums[i] = float32(512 * math.Exp(2*random.NormFloat64()))
			}
			entriesByInput[input] = entry
		}
		entries = append(entries, Entry{tensor.Name, entry.Sums, entry.Counts})
	}
	return entries
}

// WriteGGUF writes entries in llama-imatrix's default format.
func WriteGGUF(w io.Writer, entries []Entry) error {
	var tensors []gguf.Tensor
	var contents [][]float32
	add := func(name string, values []float32, matrixCount int) {
		tensors = append(tensors, gguf.Tensor{Name: name, Dimensions: []int{len(values) / matrixCount, matrixCount}, Size: 4 * int64(len(values))})
		contents = append(contents, values)
	}
	for _, entry := range entries {
		add(entry.Name+".in_sum2", entry.Sums, len(entry.Counts))
		add(entry.Name+".counts", entry.Counts, len(entry.Counts))
	}
	header, err := gguf.EncodeHeader([]gguf.KeyValue{
		{Key: "general.type", Value: "imatrix"}, {Key: "imatrix.datasets", Value: []string{"synthetic"}}, {Key: "imatrix.chunk_count", Value: uint32(1)},
	}, tensors)
	fields := []any{header}
	for i, tensor := range tensors {
		fields = append(fields, contents[i], make([]byte, gguf.AlignSize(tensor.Size)-tensor.Size))
	}
	return errors.Join(err, writeFields(w, fields))
}

// WriteLegacy writes entries in the format of imatrix.dat, as one chunk.
func WriteLegacy(w io.Writer, entries []Entry) error {
	fields := []any{int32(len(entries))}
	for _, entry := range entries {
		means := make([]float32, len(entry.Sums))
		for i, sum := range entry.Sums {
			means[i] = 1
			if count := entry.Counts[i*len(entry.Counts)/len(entry.Sums)]; count > 0 {
				means[i] = sum / count
			}
		}
		fields = append(fields, int32(len(entry.Name)), []byte(entry.Name), int32(1), int32(len(means)), means)
	}
	return writeFields(w, append(fields, int32(1), int32(0)))
}

func writeFields(w io.Writer, fields []any) error {
	buffered := bufio.NewWriter(w)
	for _, field := range fields {
		if err := binary.Write(buffered, binary.LittleEndian, field); err != nil {
			return err
		}
	}
	return buffered.Flush()
}
