package app

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"qfs/views"
	"qfs/views/recipe"
)

func TestFormatRunName(t *testing.T) {
	workingDirectory := filepath.Join(t.TempDir(), "Current")
	if err := os.Mkdir(workingDirectory, 0o700); err != nil {
		t.Fatal(err)
	}
	t.Chdir(workingDirectory)
	const snapshot = "/cache/hub/models--org--Qwen3-0.6B/snapshots/0123abcd"
	for location, expected := range map[string]string{
		"/models/Qwen3-0.6B/":                  "Qwen3-0.6B-int4",
		".":                                    "Current-int4",
		"model.safetensors":                    "Current-int4",
		"/models/tuned.safetensors":            "tuned-int4",
		snapshot:                               "Qwen3-0.6B-int4",
		snapshot + "/model.safetensors":        "Qwen3-0.6B-int4",
		snapshot + "/text_encoder":             "Qwen3-0.6B-text_encoder-int4",
		"/hub/models--gpt2/snapshots/0123abcd": "gpt2-int4",
		"hf://org/Qwen3-0.6B":                  "Qwen3-0.6B-int4",
		"hf://models/org/Qwen3-0.6B/":          "Qwen3-0.6B-int4",
		"hf://org/Qwen3-0.6B@refs/pr/1":        "Qwen3-0.6B-int4",
		"/models/.my \"model\" $(2)":           "my-model-2-int4",
		"/":                                    "model-int4",
		"/" + strings.Repeat("模", 80):          strings.Repeat("模", 33) + "-int4",
	} {
		if actual := formatRunName(location, "int4"); actual != expected {
			t.Errorf("formatRunName(%q) = %q, expected %q", location, actual, expected)
		}
	}
}

func TestHashRunNameDiffersBetweenFineTunes(t *testing.T) {
	newAdapter := func(digest string, scale float64) views.Adapter {
		return views.Adapter{Adapter: recipe.Adapter{Digest: digest, Scale: scale}}
	}
	first, second := newAdapter("sha256:a", 1), newAdapter("sha256:b", 1)
	hashes := map[string]bool{}
	for _, adapters := range [][]views.Adapter{nil, {first}, {second}, {newAdapter("sha256:a", 0.5)}, {first, second}} {
		hash := hashRunName("model-bf16", adapters)
		if hashes[hash] {
			t.Errorf("duplicate hash %s for adapters %v", hash, adapters)
		}
		hashes[hash] = true
	}
}
