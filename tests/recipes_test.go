package tests

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"qfs/internal/synth"
)

func TestExampleRecipesProduceExpectedOutput(t *testing.T) {
	writeModel := func(c synth.Checkpoint) string {
		directory := t.TempDir()
		requireNoError(t, c.Write(directory))
		return directory
	}
	moeSource := writeModel(synth.MoE(synth.Tiny))

	// like-published.yaml resolves its reference relative to its own directory, so both are copied.
	recipeDirectory := t.TempDir()
	requireNoError(t, os.CopyFS(recipeDirectory, os.DirFS("../examples")))
	referenceDirectory := filepath.Join(recipeDirectory, "published")
	requireNoError(t, os.CopyFS(referenceDirectory, os.DirFS("testdata/cases/recipes/like/reference")))

	testCases := map[string]struct {
		source string
		// equivalentFlags must produce the same bytes as the recipe; nil if no flags do.
		equivalentFlags []string
		// The view's tensor table must have a row with rowPrefix, and config.json must contain configSubstring.
		rowPrefix, configSubstring string
	}{
		"like-published":  {getCasePath("recipes/like"), []string{"--like", referenceDirectory}, "fc.weight_scale_inv\tBF16\t[1,3]", "kernel_projection"},
		"fp8-lm-head":     {getCasePath("recipes/lm-head"), strings.Fields("--view fp8-block128 --only lm_head"), "lm_head.weight\tF8_E4M3", "FP8_BLOCK128"},
		"per-tensor-wo-a": {getCasePath("recipes/per-tensor"), strings.Fields("--view fp8-tensor --only *.wo_a"), "model.layers.0.attn.wo_a.weight_scale_inv\tF32\t[1]", `"weight_block_size":null`},
		"plain-cast":      {getCasePath("recipes/plain-cast"), strings.Fields("--view bf16-cast"), "layers.0.attn.wq_a.scale\tBF16", "ue8m0"},
		"keep-sensitive":  {moeSource, strings.Fields("--view fp8-block128 --keep *.layers.0.* --keep *.o_proj"), "model.layers.1.self_attn.o_proj.weight\tBF16", `"model.layers.0.mlp.experts"`},
		"small-blocks":    {moeSource, nil, "model.layers.0.mlp.experts.0.up_proj.weight_scale_inv\tF32\t[256,8]", `"weight_block_size":[1,64]`},
		"nvfp4-experts":   {moeSource, nil, "model.layers.0.mlp.experts.0.up_proj.weight_packed\tU8", "mixed-precision"},

		"per-tensor-o-a-proj": {writeModel(newModelOptWithOAProj()), nil, "model.layers.0.self_attn.o_a_proj.weight_scale_inv\tF32\t[1]", `"per_tensor_fp8_modules":["*.o_a_proj"]`},
	}
	examples, err := os.ReadDir("../examples")
	if err != nil || len(examples) != len(testCases) {
		t.Errorf("found %d example files for %d test cases: %v", len(examples), len(testCases), err)
	}
	for name, testCase := range testCases {
		t.Run(name, func(t *testing.T) {
			recipe, outputDirectory := filepath.Join(recipeDirectory, name+".yaml"), filepath.Join(t.TempDir(), "out")
			mustRunQFS(t, "export", testCase.source, outputDirectory, "--view", recipe)
			if config := gjson.GetBytes(readFile(t, outputDirectory, "config.json"), "@ugly").Raw; !strings.Contains(config, testCase.configSubstring) {
				t.Errorf("%s not found in config.json: %s", testCase.configSubstring, config)
			}
			if testCase.equivalentFlags != nil {
				mustRunQFS(t, append([]string{"export", testCase.source, outputDirectory, "--check"}, testCase.equivalentFlags...)...)
			}
			m := mountQFS(t, testCase.source, "--view", recipe)
			if table := string(readFile(t, m.path(".qfs", name+".tsv"))); !strings.Contains("\n"+table, "\n"+testCase.rowPrefix) {
				t.Errorf("no row starts with %q in the tensor table:\n%s", testCase.rowPrefix, table)
			}
			mustRunQFS(t, "export", testCase.source, m.path(name), "--check", "--view", recipe)
		})
	}
}

func TestMountServesMultipleRecipes(t *testing.T) {
	source := t.TempDir()
	requireNoError(t, synth.MoE(synth.Tiny).Write(source))
	m := mountQFS(t, source, "--view", "../examples/small-blocks.yaml", "--view", "../examples/nvfp4-experts.yaml", "--view", "bf16")
	configs, err := filepath.Glob(m.path("*", "config.json"))
	if expected := []string{m.path("bf16/config.json"), m.path("nvfp4-experts/config.json"), m.path("small-blocks/config.json")}; !slices.Equal(configs, expected) {
		t.Errorf("got config files %q, expected %q: %v", configs, expected, err)
	}
}

func TestSearchFlagSetsRecipeKey(t *testing.T) {
	for flag, expected := range map[string]bool{"--search": true, "--search=false": false} {
		outputDirectory := t.TempDir()
		mustRunQFS(t, "export", getCasePath("core/dense-bf16"), outputDirectory, "--view", "int4", flag)
		if actual := readJSON(t, outputDirectory, "qfs.json").Get("recipe.rules.0.search"); !actual.IsBool() || actual.Bool() != expected {
			t.Errorf("%s: search = %q in qfs.json, expected %t", flag, actual, expected)
		}
	}
}
