package imatrix

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"qfs/internal/checkpoint"
	"qfs/internal/ggufmodel"
	"qfs/internal/imatrix/imatrixtest"
	"qfs/internal/synth"
	"qfs/quant"
	"qfs/tensorcodec"
)

type entries = []imatrixtest.Entry

type writeFunc func(io.Writer, entries) error

var formats = map[string]writeFunc{"GGUF": imatrixtest.WriteGGUF, "legacy": imatrixtest.WriteLegacy}

var smallSize = synth.Size{Layers: 2, Hidden: 128, Intermediate: 64, Experts: 3, Vocabulary: 16}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func encodeFile(write writeFunc, content entries) []byte {
	var file bytes.Buffer
	if err := write(&file, content); err != nil {
		panic(err)
	}
	return file.Bytes()
}

func assignFile(file []byte, model *ggufmodel.Model) (*Calibration, error) {
	parsed, err := Parse("test.imatrix", bytes.NewReader(file), int64(len(file)))
	if err != nil {
		return nil, err
	}
	return parsed.Assign(model)
}

func describeDirectory(t testing.TB, directory string) (*checkpoint.Checkpoint, *ggufmodel.Model) {
	c := must(checkpoint.Load(os.DirFS(directory)))
	t.Cleanup(func() { _ = c.Close() })
	return c, must(ggufmodel.Describe(c))
}

func describeModel(t testing.TB, model synth.Checkpoint) (*checkpoint.Checkpoint, *ggufmodel.Model) {
	directory := t.TempDir()
	model.Config["norm_topk_prob"] = true
	if err := model.Write(directory); err != nil {
		t.Fatal(err)
	}
	return describeDirectory(t, directory)
}

// newLinearAttentionModel has a projection whose columns llama.cpp reorders.
func newLinearAttentionModel() synth.Checkpoint {
	model := synth.Llama(synth.Size{Layers: 1, Hidden: 128, Intermediate: 64, Vocabulary: 16})
	model.Tensors = slices.DeleteFunc(model.Tensors, func(tensor synth.Tensor) bool { return strings.Contains(tensor.Name, "self_attn") })
	for key, value := range map[string]any{
		"model_type": "qwen3_5_text", "linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_key_head_dim": 16, "linear_value_head_dim": 16,
	} {
		model.Config[key] = value
	}
	for name, shape := range map[string][]int64{
		"in_proj_qkv.weight": {160, 128}, "in_proj_z.weight": {96, 128}, "in_proj_a.weight": {6, 128}, "in_proj_b.weight": {6, 128},
		"out_proj.weight": {128, 96}, "conv1d.weight": {160, 1, 4}, "A_log": {6}, "dt_bias": {6}, "norm.weight": {16},
	} {
		model.Tensors = append(model.Tensors, synth.New("model.layers.0.linear_attn."+name, tensorcodec.BF16, shape...))
	}
	return model
}

// findEntry returns an entry whose values no other entry shares.
func findEntry(content entries, name string) *imatrixtest.Entry {
	entry := &content[slices.IndexFunc(content, func(entry imatrixtest.Entry) bool { return entry.Name == name })]
	entry.Sums, entry.Counts = slices.Clone(entry.Sums), slices.Clone(entry.Counts)
	return entry
}

func findTensor(model *ggufmodel.Model, name string) *ggufmodel.Tensor {
	return model.Tensors[slices.IndexFunc(model.Tensors, func(tensor *ggufmodel.Tensor) bool { return tensor.Name == name })]
}

// readMatrix returns the values of a matrix, and the importance of its columns.
func readMatrix(matrix checkpoint.Matrix) (values, importance []float32) {
	rowCount, columnCount := matrix.Shape()
	values, data := make([]float32, rowCount*columnCount), make([]byte, 4*rowCount*columnCount)
	must(0, matrix.ReadRows(0, rowCount, quant.F32, func(band *quant.Band) error {
		importance = band.Importance
		return quant.Decode(data, quant.F32, band)
	}))
	must(binary.Decode(data, binary.LittleEndian, values))
	return values, importance
}

func assertProportional[A, B float32 | float64](t *testing.T, label string, actual []A, expected []B) {
	t.Helper()
	if len(actual) != len(expected) {
		t.Fatalf("%s: got %d values, expected %d", label, len(actual), len(expected))
	}
	for i := range actual {
		if ratio := float64(actual[i]) / float64(actual[0]) * float64(expected[0]) / float64(expected[i]); !(ratio > 0.9999 && ratio < 1.0001) {
			t.Fatalf("%s: value %d is %g times the expected one", label, i, ratio)
		}
	}
}

func assertErrorContains(t *testing.T, err error, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if err == nil || !strings.Contains(err.Error(), substring) {
			t.Errorf("got error %v, expected it to contain %q", err, substring)
		}
	}
}
