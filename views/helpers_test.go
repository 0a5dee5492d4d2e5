package views

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/tidwall/gjson"

	"qfs/internal/jsonedit"
	"qfs/internal/synth"
	"qfs/tensorcodec"
)

// smallSize has dimensions that are multiples of every view's block size.
var smallSize = synth.Size{Layers: 1, Hidden: 256, Intermediate: 128, Experts: 2, Vocabulary: 16}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// copyToMemory returns a mutable in-memory copy of tree.
func copyToMemory(t testing.TB, tree fs.FS) fstest.MapFS {
	t.Helper()
	files := fstest.MapFS{}
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(tree, name)
		files[name] = &fstest.MapFile{Data: data}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func generateCheckpoint(t testing.TB, c synth.Checkpoint) fstest.MapFS {
	t.Helper()
	directory := t.TempDir()
	if err := c.Write(directory); err != nil {
		t.Fatal(err)
	}
	return copyToMemory(t, os.DirFS(directory))
}

// generateWithConfig generates a checkpoint with the given config.json and tensors.
func generateWithConfig(t testing.TB, config string, tensors ...synth.Tensor) fstest.MapFS {
	t.Helper()
	files := generateCheckpoint(t, synth.Checkpoint{Tensors: tensors})
	files["config.json"] = &fstest.MapFile{Data: []byte(config)}
	return files
}

func newBF16Weight(module string, shape ...int64) synth.Tensor {
	return synth.New(module+".weight", tensorcodec.BF16, shape...)
}

func loadFixture(t testing.TB, name string) fstest.MapFS {
	return copyToMemory(t, os.DirFS(filepath.Join("..", "tests", "testdata", "cases", name)))
}

// tryBuildView applies a recipe, given as a built-in name or as YAML. The like key
// selects an element of references by index: "0", "1" and so on.
func tryBuildView(tree fs.FS, recipe string, references ...fs.FS) (*View, error) {
	if !strings.Contains(recipe, ":") {
		recipe = "base: " + recipe
	}
	parsed, err := ParseRecipe("test.yaml", []byte(recipe))
	if err != nil {
		return nil, err
	}
	s, err := Open(tree, Options{OpenReference: func(name string) (fs.FS, error) { return references[name[0]-'0'], nil }})
	if err != nil {
		return nil, err
	}
	return s.View(parsed)
}

func buildView(t testing.TB, tree fs.FS, recipe string, references ...fs.FS) *View {
	t.Helper()
	v, err := tryBuildView(tree, recipe, references...)
	if err != nil {
		t.Fatalf("%s: %v", recipe, err)
	}
	return v
}

func assertErrorContains(t testing.TB, err error, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if err == nil || !strings.Contains(err.Error(), substring) {
			t.Errorf("got error %v, expected it to contain %q", err, substring)
		}
	}
}

func readConfigValue(tree fs.FS, path string) gjson.Result {
	return gjson.GetBytes(must(fs.ReadFile(tree, "config.json")), path)
}

func assertJSONEqual(t testing.TB, actual gjson.Result, expected string) {
	t.Helper()
	var actualValue, expectedValue any
	if err := json.Unmarshal([]byte(expected), &expectedValue); err != nil {
		t.Fatal(err)
	}
	if json.Unmarshal([]byte(actual.Raw), &actualValue) != nil || !bytes.Equal(jsonedit.Marshal(actualValue), jsonedit.Marshal(expectedValue)) {
		t.Errorf("got %s, expected %s", actual.Get("@ugly").Raw, expected)
	}
}

type rawTensor struct {
	tensorcodec.Tensor
	shard string
	data  []byte
}

type rawTensors map[string]rawTensor

func readTensors(tree fs.FS) rawTensors {
	tensors := rawTensors{}
	for _, shard := range must(fs.Glob(tree, "*.safetensors")) {
		file := must(fs.ReadFile(tree, shard))
		for _, t := range must(tensorcodec.ReadHeader(bytes.NewReader(file), int64(len(file)))).Tensors {
			tensors[t.Name] = rawTensor{t, shard, file[t.Offset:][:t.Size]}
		}
	}
	return tensors
}

// listQuantizedModules returns the sorted names of the modules that a view quantizes.
func listQuantizedModules(v *View) (names []string) {
	for _, m := range v.plan.(safetensorsPlan).Checkpoint().Modules {
		if v.plan.(safetensorsPlan).IsQuantized(m) {
			names = append(names, m.Name)
		}
	}
	return names
}

func assertTensorsEqual(t testing.TB, actual, expected rawTensors) {
	t.Helper()
	if actualNames, expectedNames := slices.Sorted(maps.Keys(actual)), slices.Sorted(maps.Keys(expected)); !slices.Equal(actualNames, expectedNames) {
		t.Fatalf("got tensors %q, expected %q", actualNames, expectedNames)
	}
	for name, expectedTensor := range expected {
		if actualTensor := actual[name]; actualTensor.DType != expectedTensor.DType || !slices.Equal(actualTensor.Shape, expectedTensor.Shape) || !bytes.Equal(actualTensor.data, expectedTensor.data) {
			t.Errorf("%s: got %s %v, expected %s %v with the same bytes", name, actualTensor.DType, actualTensor.Shape, expectedTensor.DType, expectedTensor.Shape)
		}
	}
}
