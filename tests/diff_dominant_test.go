package tests

import (
	"encoding/binary"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"qfs/internal/synth"
	"qfs/tensorcodec"
)

func TestDiffFlagsATensorFlushedByOneHugeWeight(t *testing.T) {
	const name = "model.layers.0.mlp.down_proj.weight"
	model, directory := synth.Llama(synth.Size{Layers: 1, Hidden: 256, Intermediate: 256, Vocabulary: 16}), t.TempDir()
	random, values := rand.New(rand.NewPCG(1, 2)), make([]float32, 256*256)
	for i := range values {
		values[i] = float32(0.02 * random.NormFloat64())
	}
	values[777] = 1e6
	data, err := binary.Append(nil, binary.LittleEndian, values)
	requireNoError(t, err)
	tensor := &model.Tensors[slices.IndexFunc(model.Tensors, func(tensor synth.Tensor) bool { return tensor.Name == name })]
	tensor.DType, tensor.Data = tensorcodec.F32, data
	requireNoError(t, model.Write(directory))

	// The other tensors are within this limit.
	args := []string{"diff", directory, "--view", "nvfp4", "--max-error", "0.2"}
	result := runQFS(t, append(args, "--json")...)
	first := gjson.Get(result.stdout, "tensors.0")
	if result.exitCode != 1 || first.Get("name").Str != name || first.Get("status").Str != "outlier" ||
		first.Get("rel_error").Num < 0.99 || first.Get("dominant_values").Int() != 1 {
		t.Errorf("exit code %d and first tensor %s, expected 1 and the outlier %s: %s", result.exitCode, first, name, result.stderr)
	}
	if text := runQFS(t, args...).stdout; !strings.Contains(text, "excludes 1 dominant value") || !strings.Contains(text, "--keep model.layers.0.mlp.down_proj\n") {
		t.Errorf("the report lacks the finding or the --keep flag:\n%s", text)
	}
}

func TestDiffJSONQuotesNonFiniteConfigValues(t *testing.T) {
	var directories [2]string
	for i, config := range []string{`{"limit": [0.0, Infinity, "NaN Infinity"], "x": NaN}`, `{"limit": [-Infinity], "y": {"z": NaN}}`} {
		directories[i] = t.TempDir()
		requireNoError(t, synth.Llama(synth.Tiny).Write(directories[i]))
		requireNoError(t, os.WriteFile(filepath.Join(directories[i], "config.json"), []byte(config), 0o644))
	}
	output := mustRunQFS(t, "diff", directories[0], directories[1], "--json").stdout
	const expected = `[{"file":"config.json","key":"limit","a":[0.0,"Infinity","NaN Infinity"],"b":["-Infinity"]},` +
		`{"file":"config.json","key":"x","a":"NaN"},{"file":"config.json","key":"y","b":{"z":"NaN"}}]`
	if actual := gjson.Get(output, "config").Raw; !gjson.Valid(output) || actual != expected {
		t.Errorf("config is %s, expected %s", actual, expected)
	}
}
