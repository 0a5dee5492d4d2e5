package imatrix

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math"
	"testing"

	"qfs/gguf"
	"qfs/internal/imatrix/imatrixtest"
	"qfs/internal/synth"
)

func parseBytes(file []byte) (*File, error) {
	return Parse("test.imatrix", bytes.NewReader(file), int64(len(file)))
}

var twoEntries = entries{{Name: "a", Sums: []float32{1, 2, 3, 4}, Counts: []float32{9, 9}}, {Name: "b", Sums: []float32{5, 6}, Counts: []float32{9}}}

func TestDigestIsTheSHA256OfTheFile(t *testing.T) {
	file := encodeFile(imatrixtest.WriteGGUF, twoEntries)
	if actual, expected := must(parseBytes(file)).Digest, fmt.Sprintf("sha256:%x", sha256.Sum256(file)); actual != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}

func TestTruncatedFilesAreRejected(t *testing.T) {
	// The last bytes are padding in GGUF, and optional in the legacy format.
	for name, optionalBytes := range map[string]int{"GGUF": 28, "legacy": 8} {
		file := encodeFile(formats[name], twoEntries)
		must(parseBytes(file[:len(file)-optionalBytes]))
		for length := range len(file) - optionalBytes {
			_, err := parseBytes(file[:length])
			assertErrorContains(t, err, "test.imatrix", "the file ends")
		}
	}
}

func TestMalformedFilesAreRejected(t *testing.T) {
	encodeGGUF := func(metadata []gguf.KeyValue, tensors ...gguf.Tensor) []byte {
		return append(must(gguf.EncodeHeader(metadata, tensors)), make([]byte, 256)...)
	}
	newTensor := func(name string, dimensions ...int) gguf.Tensor {
		return gguf.Tensor{Name: name, Dimensions: dimensions}
	}
	for expected, file := range map[string][]byte{
		"it is a model":               encodeGGUF([]gguf.KeyValue{{Key: "tokenizer.ggml.model", Value: "gpt2"}}),
		"general.alignment is 0":      encodeGGUF([]gguf.KeyValue{{Key: "general.alignment", Value: uint32(0)}}),
		"it has no entry":             encodeGGUF(nil),
		`"a.lora_a" does not end in`:  encodeGGUF(nil, newTensor("a.lora_a", 4)),
		"4 sums and 0 counts":         encodeGGUF(nil, newTensor("a.in_sum2", 4)),
		"4 sums and 3 counts":         encodeGGUF(nil, newTensor("a.in_sum2", 4), newTensor("a.counts", 3)),
		`duplicate tensor "a.counts"`: encodeGGUF(nil, newTensor("a.counts", 1), newTensor("a.counts", 1)),
		"dimension 4294967296":        encodeGGUF(nil, newTensor("a.in_sum2", 1<<32, 1<<32)),
		"has type F16":                encodeGGUF(nil, gguf.Tensor{Name: "a.in_sum2", Type: gguf.F16}),
		"GGUF version 50331648":       []byte("GGUF\x00\x00\x00\x03"),
		`duplicate entry "a"`:         encodeFile(imatrixtest.WriteLegacy, entries{twoEntries[0], twoEntries[0]}),
		"entry count":                 []byte("some calibration text"),
	} {
		_, err := parseBytes(file)
		assertErrorContains(t, err, "test.imatrix", expected)
	}
}

func FuzzParse(f *testing.F) {
	c, model := describeModel(f, synth.MoE(synth.Size{Layers: 1, Hidden: 8, Intermediate: 4, Experts: 2, Vocabulary: 4}))
	for _, write := range formats {
		f.Add(encodeFile(write, imatrixtest.Generate(model)))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		calibration, err := assignFile(file, model)
		if err != nil {
			return
		}
		for _, m := range c.Modules {
			vector := calibration.FindModuleVector(m)
			if vector == nil {
				continue
			}
			_, importance := readMatrix(calibration.WeightMatrix(m.Matrix, vector, nil))
			for column := range m.ColumnCount {
				if !(importance[column] > 0 && importance[column] <= math.MaxFloat32) {
					t.Fatalf("%s: column %d has importance %g", m.Name, column, importance[column])
				}
			}
		}
	})
}
