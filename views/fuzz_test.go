package views

import (
	"io/fs"
	"maps"
	"path/filepath"
	"testing"
	"testing/fstest"

	"qfs/internal/jsonedit"
	"qfs/internal/synth"
)

var minimalSize = synth.Size{Layers: 1, Hidden: 32, Intermediate: 32, Experts: 1, Vocabulary: 2}

// checkViewIsValid checks that v is a loadable checkpoint if err is nil.
func checkViewIsValid(t *testing.T, v *View, err error) {
	if err != nil {
		return
	}
	v.Report()
	for _, name := range must(fs.Glob(v, "*.json")) {
		text := must(fs.ReadFile(v, name))
		if _, err := jsonedit.ParseLenient(text); err != nil || int64(len(text)) != must(fs.Stat(v, name)).Size() {
			t.Fatalf("%s: %v in %q", name, err, text)
		}
	}
	if _, err := Open(v, Options{}); err != nil {
		t.Fatal(err)
	}
}

func FuzzRecipe(f *testing.F) {
	for recipe := range invalidRecipes {
		f.Add(recipe)
	}
	f.Add("{base: int8, keep: '*.o_proj', tp: 2, rules: [{role: experts, scheme: nvfp4, search: no}], config: {a: [1, {b: ~}]}}")
	tree := generateCheckpoint(f, synth.MoE(minimalSize))
	f.Fuzz(func(t *testing.T, text string) {
		if recipe, err := ParseRecipe("fuzz.yaml", []byte(text)); err == nil && recipe.Reference() == "" {
			v, err := must(Open(tree, Options{})).View(recipe)
			checkViewIsValid(t, v, err)
		}
	})
}

func fuzzFile(f *testing.F, name string, trees ...fstest.MapFS) {
	for i, tree := range trees {
		f.Add(uint8(i), tree[name].Data)
	}
	f.Fuzz(func(t *testing.T, treeIndex uint8, text []byte) {
		tree := maps.Clone(trees[int(treeIndex)%len(trees)])
		tree[name] = &fstest.MapFile{Data: text}
		for _, recipe := range []string{"bf16", "mxfp4", "{base: fp8-block128, only: lm_head, tp: 2}", "like: '0'"} {
			v, err := tryBuildView(tree, recipe, tree)
			checkViewIsValid(t, v, err)
		}
	})
}

func FuzzConfig(f *testing.F) {
	trees := []fstest.MapFS{generateCheckpoint(f, synth.Llama4(minimalSize)), generateCheckpoint(f, synth.MoE(minimalSize).ModelOptNVFP4())}
	for _, name := range []string{"core/config-quirks", "formats/ct-int4", "formats/gpt-oss", "formats/deepseek-v4"} {
		trees = append(trees, loadFixture(f, filepath.Join(name, "source")))
	}
	fuzzFile(f, "config.json", trees...)
}

func FuzzIndex(f *testing.F) {
	fuzzFile(f, "model.safetensors.index.json", generateCheckpoint(f, synth.Llama(minimalSize).WithShardCount(2)), loadFixture(f, "core/index-decides/source"))
}
