package compare_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"qfs/internal/checkpoint"
	"qfs/internal/compare"
	"qfs/internal/synth"
	"qfs/source"
	"qfs/tensorcodec"
)

type nopReporter struct{}

func (nopReporter) Begin(string, int64) {}
func (nopReporter) Advance(int64)       {}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func writeCheckpoint(t *testing.T, model synth.Checkpoint) string {
	t.Helper()
	directory := t.TempDir()
	if err := model.Write(directory); err != nil {
		t.Fatal(err)
	}
	return directory
}

func diffDirectories(a, b string) *compare.Result {
	var sides []*checkpoint.Checkpoint
	for _, directory := range []string{a, b} {
		tree := must(source.Open(directory))
		defer tree.Close()
		side := must(checkpoint.Load(tree))
		defer side.Close()
		sides = append(sides, side)
	}
	return must(compare.Checkpoints(sides[0], sides[1], nopReporter{}))
}

func diffCheckpoints(t *testing.T, a, b synth.Checkpoint) *compare.Result {
	t.Helper()
	return diffDirectories(writeCheckpoint(t, a), writeCheckpoint(t, b))
}

func newCheckpoint(tensors ...synth.Tensor) synth.Checkpoint {
	return synth.Checkpoint{Tensors: tensors}
}

// newTensor returns a tensor that contains values. The default shape is a vector.
func newTensor[T any](name string, dtype tensorcodec.DType, values []T, shape ...int64) synth.Tensor {
	if shape == nil {
		shape = []int64{int64(len(values))}
	}
	return synth.Tensor{Name: name, DType: dtype, Shape: shape, Data: must(binary.Append([]byte{}, binary.LittleEndian, values))}
}

func TestMetricsMatchNaiveSumOnAnyCoreCount(t *testing.T) {
	const rowCount, columnCount = 2100, 1001
	random := rand.New(rand.NewPCG(1, 2))
	a, b := make([]float32, rowCount*columnCount), make([]float32, rowCount*columnCount)
	var sumSqA, sumSqB, dot, sumSqDiff, maxAbsDiff float64
	var flushed int64
	for i := range a {
		a[i] = float32(random.NormFloat64())
		if b[i] = float32(math.Round(float64(a[i])*8) / 8); b[i] == 0 {
			flushed++
		}
		x, y := float64(a[i]), float64(b[i])
		sumSqA, sumSqB, dot, sumSqDiff, maxAbsDiff = sumSqA+x*x, sumSqB+y*y, dot+x*y, sumSqDiff+(x-y)*(x-y), max(maxAbsDiff, math.Abs(x-y))
	}
	directory := func(values []float32) string {
		return writeCheckpoint(t, newCheckpoint(newTensor("m.weight", tensorcodec.F32, values, rowCount, columnCount), newTensor("flat", tensorcodec.F32, values),
			newTensor("long.weight", tensorcodec.F32, values, 2, rowCount*columnCount/2)))
	}
	left, right := directory(a), directory(b)

	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	serial := diffDirectories(left, right)
	for _, actual := range serial.Tensors {
		for name, pair := range map[string][2]float64{
			"error": {actual.RelError(), math.Sqrt(sumSqDiff / sumSqA)}, "cosine": {actual.Cosine(), dot / math.Sqrt(sumSqA*sumSqB)}, "maxAbsDiff": {actual.MaxAbsDiff, maxAbsDiff},
		} {
			if !(math.Abs(pair[0]/pair[1]-1) < 1e-6) {
				t.Errorf("%s: %s is %v, expected %v", actual.Name, name, pair[0], pair[1])
			}
		}
		if actual.Flushed != flushed || actual.ValueCount != rowCount*columnCount {
			t.Errorf("%s: %d of %d flushed, expected %d of %d", actual.Name, actual.Flushed, actual.ValueCount, flushed, rowCount*columnCount)
		}
	}
	runtime.GOMAXPROCS(7)
	if parallel := diffDirectories(left, right); len(serial.Tensors) != 3 || !reflect.DeepEqual(serial, parallel) {
		t.Errorf("total with 7 workers is %+v, expected %+v as with 1", parallel.Total, serial.Total)
	}
}

func TestEveryDTypeIsCompared(t *testing.T) {
	const name = "m.weight"
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	newF32Tensor := func(values ...float32) synth.Tensor { return newTensor(name, tensorcodec.F32, values) }
	newF6Tensor := func(last byte) synth.Tensor { return newTensor(name, tensorcodec.F6E2M3, []byte{1, 2, last}, 4) }
	for title, c := range map[string]struct {
		a, b       synth.Tensor
		status     compare.Status
		maxAbsDiff float64
	}{
		"the last bit of an I64":  {newTensor(name, tensorcodec.I64, []int64{-1 << 62}), newTensor(name, tensorcodec.I64, []int64{-1<<62 + 1}), compare.Outlier, 1},
		"the last bit of a U64":   {newTensor(name, tensorcodec.U64, []uint64{1 << 63}), newTensor(name, tensorcodec.U64, []uint64{1<<63 + 1}), compare.Outlier, 1},
		"the last bit of an F64":  {newTensor(name, tensorcodec.F64, []float64{1}), newTensor(name, tensorcodec.F64, []float64{1 + 0x1p-52}), compare.Outlier, 0x1p-52},
		"integers of two widths":  {newTensor(name, tensorcodec.I8, []int8{-3, 7}), newTensor(name, tensorcodec.I64, []int64{-3, 7}), compare.Equal, 0},
		"signed against unsigned": {newTensor(name, tensorcodec.I8, []int8{-1}), newTensor(name, tensorcodec.U8, []byte{255}), compare.Outlier, 256},
		"a mask":                  {newTensor(name, tensorcodec.Bool, []byte{1, 0}), newTensor(name, tensorcodec.Bool, []byte{1, 1}), compare.Outlier, 1},
		"F64 against a module":    {newTensor(name, tensorcodec.F64, []float64{1, 2, 3, 4}, 2, 2), newTensor(name, tensorcodec.F32, []float32{1, 2, 3, 6}, 2, 2), compare.Outlier, 2},
		"an imaginary part":       {newTensor(name, tensorcodec.C64, []complex64{1 + 2i}), newTensor(name, tensorcodec.C64, []complex64{1 + 5i}), compare.Outlier, 3},
		"complex against real":    {newTensor(name, tensorcodec.C64, []complex64{1}), newF32Tensor(1), compare.Incomparable, 0},
		"equal 6-bit floats":      {newF6Tensor(3), newF6Tensor(3), compare.Equal, 0},
		"other 6-bit floats":      {newF6Tensor(3), newF6Tensor(4), compare.Incomparable, 1},
		"empty tensors":           {synth.New(name, tensorcodec.F32, 0, 4), synth.New(name, tensorcodec.BF16, 0, 4), compare.Equal, 0},
		"zeros of either sign":    {newF32Tensor(0), newF32Tensor(float32(math.Copysign(0, -1))), compare.Equal, 0},
		"zeros against values":    {newF32Tensor(0, 0), newF32Tensor(0, 1), compare.Outlier, 1},
		"the same NaN":            {newF32Tensor(nan, inf, 1), newF32Tensor(nan, inf, 1), compare.Equal, 0},
		"a NaN that moved":        {newF32Tensor(nan, 1), newF32Tensor(1, nan), compare.NonFinite, 0},
		"an F64 infinity":         {newF32Tensor(1), newTensor(name, tensorcodec.F64, []float64{math.Inf(-1)}), compare.NonFinite, 0},
		"a transposed shape":      {synth.New(name, tensorcodec.F32, 2, 3), synth.New(name, tensorcodec.F32, 3, 2), compare.ShapeMismatch, 0},
	} {
		result := diffCheckpoints(t, newCheckpoint(c.a), newCheckpoint(c.b))
		actual := result.Tensors[0]
		if len(result.Tensors) != 1 || actual.Status != c.status || actual.MaxAbsDiff != c.maxAbsDiff {
			t.Errorf("%s: status %v with MaxAbsDiff %g, expected %v with %g", title, actual.Status, actual.MaxAbsDiff, c.status, c.maxAbsDiff)
		}
		if passes := result.CountExceeding(0) == 0; passes != (c.status == compare.Equal) {
			t.Errorf("%s: passes with --max-error 0 is %v, expected %v", title, passes, !passes)
		}
		if passes := result.CountExceeding(math.Inf(1)) == 0; passes == c.status.IsMismatch() {
			t.Errorf("%s: passes with an infinite --max-error is %v, expected %v", title, passes, !passes)
		}
	}
}

func TestTotalExcludesIndexTensors(t *testing.T) {
	indices := newTensor("position_ids", tensorcodec.I64, []int64{1e6})
	result := diffCheckpoints(t, newCheckpoint(indices, newTensor("w", tensorcodec.F32, []float32{2})), newCheckpoint(indices, newTensor("w", tensorcodec.F32, []float32{3})))
	if actual := result.Total.RelError(); actual != 0.5 {
		t.Errorf("the total error is %g, expected 0.5", actual)
	}
}

func TestActivationScalesAreComparedOnlyIfOnBothSides(t *testing.T) {
	newWithInputScale := func(scale ...float32) synth.Checkpoint {
		c := newCheckpoint(synth.New("q_proj.weight", tensorcodec.BF16, 4, 4)).BlockFP8()
		if scale != nil {
			c.Tensors = append(c.Tensors, newTensor("q_proj.input_scale", tensorcodec.F32, scale))
		}
		return c
	}
	if actual := diffCheckpoints(t, newWithInputScale(1), newWithInputScale()).CountExceeding(0); actual != 0 {
		t.Errorf("a dropped input_scale makes %d tensors differ", actual)
	}
	if worst := diffCheckpoints(t, newWithInputScale(1), newWithInputScale(2)).Tensors[0]; worst.Name != "q_proj.input_scale" || worst.Status != compare.Outlier {
		t.Errorf("a doubled input_scale gives %s: %v", worst.Name, worst.Status)
	}
}

func TestTransposedStackMatchesSplitExperts(t *testing.T) {
	config := map[string]any{"model_type": "llama4", "hidden_size": 3}
	stacked := newCheckpoint(newTensor("mlp.experts.gate_up_proj", tensorcodec.F32, []float32{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, 2, 3, 2))
	split := newCheckpoint(
		newTensor("mlp.experts.0.gate_proj.weight", tensorcodec.F32, []float32{1, 3, 5}, 1, 3),
		newTensor("mlp.experts.0.up_proj.weight", tensorcodec.F32, []float32{2, 4, 6}, 1, 3),
		newTensor("mlp.experts.1.gate_proj.weight", tensorcodec.F32, []float32{7, 9, 11}, 1, 3),
		newTensor("mlp.experts.1.up_proj.weight", tensorcodec.F32, []float32{8, 10, 13}, 1, 3),
	).WithShardCount(3)
	stacked.Config, split.Config = config, config
	result := diffCheckpoints(t, stacked, split)
	if worst := result.Tensors[0]; result.CountByStatus(compare.Equal) != 3 || len(result.Tensors) != 4 || worst.Name != "mlp.experts.1.up_proj.weight" || worst.MaxAbsDiff != 1 {
		t.Errorf("%d of %d are equal, and the worst is %+v", result.CountByStatus(compare.Equal), len(result.Tensors), worst)
	}
}

func TestMismatchesSortBeforeOutliers(t *testing.T) {
	newScalar := func(name string, value float32) synth.Tensor {
		return newTensor(name, tensorcodec.F32, []float32{value})
	}
	result := diffCheckpoints(t,
		newCheckpoint(newScalar("a_equal", 1), newScalar("b_near", 1), newScalar("c_off", 1), newScalar("d_far", 1), newScalar("f_shape", 1), newScalar("g_removed", 1), newScalar("h_nan", 1)),
		newCheckpoint(newScalar("a_equal", 1), newScalar("b_near", 1-0x1p-24), newScalar("c_off", 2), newScalar("d_far", 9), newScalar("e_new", 1),
			synth.New("f_shape", tensorcodec.F32, 2), newScalar("h_nan", float32(math.NaN()))))
	var actual []string
	for _, tensor := range result.Tensors {
		actual = append(actual, fmt.Sprint(tensor.Name, " ", tensor.Status))
	}
	expected := []string{"h_nan non_finite", "g_removed only_in_a", "f_shape shape_mismatch", "e_new only_in_b", "d_far outlier", "c_off outlier", "b_near differs", "a_equal equal"}
	if !slices.Equal(actual, expected) {
		t.Errorf("got %q, expected %q", actual, expected)
	}
}

func TestConfigComparisonIgnoresFormatting(t *testing.T) {
	writeWithConfig := func(config string) string {
		directory := writeCheckpoint(t, newCheckpoint(synth.New("w", tensorcodec.F32, 1)))
		if err := os.WriteFile(filepath.Join(directory, "config.json"), []byte(config), 0o644); err != nil {
			t.Fatal(err)
		}
		return directory
	}
	result := diffDirectories(
		writeWithConfig(`{"eps": 1e-6, "limit": [0, Infinity], "x": NaN, "text_config": {"n": 1, "s": "é"}, "gone": null, "top": Infinity}`),
		writeWithConfig(`{"text_config": {"s": "\u00e9", "n": 2}, "x": NaN, "limit": [0.0,Infinity], "eps": 0.000001, "new": {"a": [1, 2]}, "top": -Infinity}`))
	expected := []compare.ConfigChange{
		{File: "config.json", Key: "gone", A: "null"},
		{File: "config.json", Key: "new", B: `{"a":[1,2]}`},
		{File: "config.json", Key: "text_config.n", A: "1", B: "2"},
		{File: "config.json", Key: "top", A: "Infinity", B: "-Infinity"},
	}
	if difference := cmp.Diff(expected, result.ConfigChanges); difference != "" || result.CountExceeding(0) != 0 {
		t.Errorf("%d tensors differ; settings (-expected +got):\n%s", result.CountExceeding(0), difference)
	}
}
