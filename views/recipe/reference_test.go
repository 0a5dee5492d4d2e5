package recipe

import (
	"os"
	"strings"
	"testing"
)

func TestLikeResolvesPathsAsTheShellDoes(t *testing.T) {
	root := t.TempDir()
	t.Setenv("HOME", root+"/real")
	for _, err := range []error{
		os.MkdirAll(root+"/real/recipes", 0o755), os.Mkdir(root+"/real/ref", 0o755), os.Mkdir(root+"/ref", 0o755),
		os.Symlink("real/recipes", root+"/link"), os.WriteFile(root+"/real/ref/marker", nil, 0o644),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, location := range []string{"../ref", "~/ref"} {
		r, err := Parse(root+"/link/view.yaml", []byte("like: "+location))
		if err == nil {
			_, err = os.Stat(r.Reference() + "/marker")
		}
		if err != nil {
			t.Errorf("like: %s: %v", location, err)
		}
	}
}

func TestUnknownViewGetsARelevantHint(t *testing.T) {
	for name, expected := range map[string]string{
		"fp8":  `did you mean "fp8-block128", "fp8-1d-256", "fp8-dynamic", or "fp8-tensor"?`,
		"gguf": `did you mean "gguf-bf16", "gguf-f16", "gguf-q8_0", `, "Q4_K_M": `did you mean "gguf-q4_k_m"?`, "gguf-q2_k": `or "gguf-q4_0"?`,
		"awq": `"int4"`, "NVFP4": `did you mean "nvfp4"?`, "int9": `did you mean "int8"?`, "smallest": `"smallest" (known: `,
	} {
		if _, err := Load(name); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: error %v, expected it to contain %s", name, err, expected)
		}
	}
}
