package tests

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"qfs/quant"
)

// Each directory below testdata/gguf-cases contains a source checkpoint, and an expected.json
// with what llama.cpp's converter and llama-quantize make of it.

// maxGGUFErrorRatio bounds a k-quant's error relative to that of llama-quantize.
const maxGGUFErrorRatio = 1.02

type expectedGGUF struct {
	Metadata map[string]map[string]any
	Tensors  map[string]struct {
		Type  string
		Shape []int
		// SHA256 is empty for a type whose bytes depend on the encoder's search.
		SHA256        string
		RelativeError float64 `json:"relative_error"`
	}
}

func getGGUFCasePath(name string) string { return filepath.Join("testdata/gguf-cases", name, "source") }

func forEachGGUFCase(t *testing.T, runTest func(t *testing.T, source string, expectedViews map[string]expectedGGUF)) {
	paths, err := filepath.Glob("testdata/gguf-cases/*/expected.json")
	if err != nil || len(paths) == 0 {
		t.Fatal("no expected.json found in testdata/gguf-cases:", err)
	}
	for _, path := range paths {
		name := filepath.Base(filepath.Dir(path))
		t.Run(name, func(t *testing.T) {
			var expected struct{ Views map[string]expectedGGUF }
			requireNoError(t, json.Unmarshal(readFile(t, path), &expected))
			runTest(t, getGGUFCasePath(name), expected.Views)
		})
	}
}

func TestGGUFCasesThroughExport(t *testing.T) {
	forEachGGUFCase(t, func(t *testing.T, source string, expectedViews map[string]expectedGGUF) {
		root := t.TempDir()
		for view := range expectedViews {
			mustRunQFS(t, "export", source, filepath.Join(root, view), "--view", view)
		}
		checkGGUFViews(t, root, expectedViews)
	})
}

func TestGGUFCasesThroughMount(t *testing.T) {
	forEachGGUFCase(t, func(t *testing.T, source string, expectedViews map[string]expectedGGUF) {
		var args []string
		for view := range expectedViews {
			args = append(args, "--view", view)
		}
		m := mountQFS(t, source, args...)
		checkGGUFViews(t, m.mountpoint, expectedViews)
		mustRunQFS(t, "export", source, m.path("gguf-q4_k_m"), "--check", "--view", "gguf-q4_k_m")
	})
}

// checkGGUFViews checks the directory of each view in root.
func checkGGUFViews(t *testing.T, root string, expectedViews map[string]expectedGGUF) {
	// The BF16 view is the baseline of errors, and its own hashes are checked like any other's.
	originals := readOnlyGGUF(t, filepath.Join(root, "gguf-bf16")).tensors
	for view, expected := range expectedViews {
		file := readOnlyGGUF(t, filepath.Join(root, view))
		for key, field := range expected.Metadata {
			if difference := cmp.Diff(field, file.metadata[key]); difference != "" {
				t.Errorf("%s: %s (-expected +actual):\n%s", view, key, difference)
			}
		}
		if difference := cmp.Diff(slices.Sorted(maps.Keys(expected.Tensors)), slices.Sorted(maps.Keys(file.tensors))); difference != "" {
			t.Fatalf("%s: tensor names (-expected +actual):\n%s", view, difference)
		}
		for name, tensor := range file.tensors {
			expectedTensor := expected.Tensors[name]
			switch hash := fmt.Sprintf("%x", sha256.Sum256(tensor.Bytes)); {
			case tensor.Type.String() != expectedTensor.Type || !slices.Equal(tensor.Dimensions, expectedTensor.Shape):
				t.Errorf("%s: %s is %s %v, expected %s %v", view, name, tensor.Type, tensor.Dimensions, expectedTensor.Type, expectedTensor.Shape)
			case expectedTensor.SHA256 == "":
				difference := quant.Compare(originals[name].getBand(), tensor.getBand())
				if !(difference.RelError() <= maxGGUFErrorRatio*expectedTensor.RelativeError) {
					t.Errorf("%s: %s has a relative error of %g, expected %g", view, name, difference.RelError(), expectedTensor.RelativeError)
				}
			case hash != expectedTensor.SHA256:
				t.Errorf("%s: %s has the hash %s, expected %s", view, name, hash, expectedTensor.SHA256)
			}
		}
	}
}
