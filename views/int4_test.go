package views

import (
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"qfs/internal/format"
	"qfs/internal/synth"
	"qfs/views/internal/tile"
)

// describeInt4Modules maps each packed module to its group size, with "z" appended if
// it has zero points. It also checks that the config assigns each module that encoding.
func describeInt4Modules(t *testing.T, tree fs.FS) map[string]string {
	t.Helper()
	tensors, descriptions := readTensors(tree), map[string]string{}
	config := format.ParseConfig(readConfigValue(tree, format.ConfigKey), nil, "", nil)
	for name, codes := range tensors {
		module, isPacked := strings.CutSuffix(name, ".weight_packed")
		if !isPacked {
			continue
		}
		width := int(8 * codes.Shape[1] / tensors[module+".weight_scale"].Shape[1])
		_, hasZeroPoints := tensors[module+".weight_zero_point"]
		if descriptions[module] = fmt.Sprint(width); hasZeroPoints {
			descriptions[module] += "z"
		}
		if encodings := config.Dialect.SelectEncodings(config, module, 0); len(encodings) != 1 || encodings[0].Block.Cols != width || encodings[0].Asymmetric != hasZeroPoints {
			t.Errorf("%s is stored as %s, but the config declares %+v", module, descriptions[module], encodings)
		}
	}
	return descriptions
}

func TestInt4ChoosesGroupSizeAndZeroPoints(t *testing.T) {
	generateLlama := func(hidden, intermediate int64) fs.FS {
		return generateCheckpoint(t, synth.Llama(synth.Size{Layers: 1, Hidden: hidden, Intermediate: intermediate, Vocabulary: 8}))
	}
	const mlp, expert = "model.layers.0.mlp.", "model.layers.0.mlp.experts.0."
	const suppliedConfig = "config: {quantization_config: {quant_method: compressed-tensors}}"
	const patchedGroup = "config: {quantization_config: {config_groups: {W4A16: {weights: {symmetric: true}}}}}"
	aligned, unaligned := generateLlama(256, 128), generateLlama(192, 256)
	moe := generateCheckpoint(t, synth.MoE(synth.Size{Layers: 1, Hidden: 256, Intermediate: 192, Experts: 2, Vocabulary: 8}))
	oddRows := generateModel(t, "llama", newBF16Weight(mlp+"gate_proj", 36, 128), newBF16Weight(mlp+"up_proj", 36, 128),
		newBF16Weight(mlp+"down_proj", 100, 192), newBF16Weight("model.layers.0.self_attn.o_proj", 128, 128))
	for name, test := range map[string]struct {
		tree   fs.FS
		recipe string
		// prefix precedes up_proj and down_proj, whose descriptions are expected.
		prefix, expected string
	}{
		"default":                  {aligned, "int4", mlp, "128z 128z"},
		"symmetric":                {aligned, "{base: int4, symmetric: true}", mlp, "128 128"},
		"plain rounding":           {aligned, "{base: int4, search: false}", mlp, "128 128"},
		"symmetric rule":           {aligned, "{base: int4, rules: [{match: '*.down_proj', scheme: int4, symmetric: true}]}", mlp, "128z 128"},
		"groups of 64":             {unaligned, "int4", mlp, "64z 128z"},
		"groups of 32":             {generateLlama(128, 96), "{base: int4, tp: 1}", mlp, "128z 32z"},
		"explicit block":           {unaligned, "{base: int4, block: 1x128}", mlp, " 128z"},
		"explicit narrow block":    {unaligned, "{base: int4, block: 1x64}", mlp, "64z 64z"},
		"block without a kernel":   {aligned, "{base: int4, block: 1x16}", mlp, "16 16"},
		"plain rounding keeps 128": {unaligned, "{base: int4, symmetric: true}", mlp, " 128"},
		"searched symmetric":       {unaligned, "{base: int4, symmetric: true, search: true}", mlp, "64 128"},
		"columns per rank":         {aligned, "{base: int4, tp: 2}", mlp, "128z 64z"},
		"rows per rank":            {generateLlama(128, 96), "int4", mlp, "128 32z"},
		"partial words and tiles":  {oddRows, "int4", mlp, "128 "},
		"supplied config":          {unaligned, "{base: int4, " + suppliedConfig + "}", mlp, " 128"},
		"patched config group":     {aligned, "{base: int4, " + patchedGroup + "}", mlp, "128 128"},
		"required with own config": {aligned, "{base: int4, symmetric: false, " + suppliedConfig + "}", mlp, "128z 128z"},
		"experts share one width":  {moe, "int4", expert, "64 64"},
		"required for experts":     {moe, "{base: int4, symmetric: false}", expert, "64z 64z"},
	} {
		modules := describeInt4Modules(t, buildView(t, test.tree, test.recipe))
		if actual := modules[test.prefix+"up_proj"] + " " + modules[test.prefix+"down_proj"]; actual != test.expected {
			t.Errorf("%s: up_proj and down_proj are %q, expected %q", name, actual, test.expected)
		}
	}

	for recipe, expected := range map[string]string{
		"{base: int4, symmetric: false, only: '*.mlp.*'}":                             "multiple of 8 rows, not 36",
		"{base: int4, symmetric: false, search: false}":                               "always searches",
		"{base: int8, symmetric: true}":                                               "no rule with the scheme int4",
		"rules: [{role: mlp, scheme: int8, symmetric: true}]":                         "always symmetric",
		"{base: int4, rules: [{match: '*.up_proj', scheme: int4, symmetric: false}]}": "splits a group",
	} {
		_, err := tryBuildView(oddRows, recipe)
		assertErrorContains(t, err, expected)
	}
	if guard := readConfigValue(buildView(t, moe, "{base: int4, symmetric: false}"), guardKey).Str; !strings.Contains(guard, "zero points") {
		t.Errorf("experts with zero points have the guard %q", guard)
	}
}

func TestInt4EmbeddingIsSymmetric(t *testing.T) {
	tree := generateCheckpoint(t, synth.Llama(synth.Size{Layers: 1, Hidden: 128, Intermediate: 128, Vocabulary: 64}))
	modules := describeInt4Modules(t, buildView(t, tree, "{base: int4, only: ['*.embed_tokens', '*.down_proj']}"))
	if expected := map[string]string{"model.embed_tokens": "128", downProj: "128z"}; !maps.Equal(modules, expected) {
		t.Errorf("got %v, expected %v", modules, expected)
	}
}

func TestNarrowerGroupsKeepAViewLoadable(t *testing.T) {
	moe := generateCheckpoint(t, synth.MoE(synth.Size{Layers: 3, Hidden: 256, Intermediate: 192, Experts: 2, Vocabulary: 8}))
	v := buildView(t, moe, "{base: int4, keep: '*.2.mlp.experts'}")
	if guard := readConfigValue(v, guardKey); guard.Exists() || slices.ContainsFunc(listQuantizedModules(v), func(name string) bool { return strings.Contains(name, ".experts.") }) {
		t.Errorf("next to unquantized experts, the view quantizes %q and has the guard %q", listQuantizedModules(v), guard)
	}
}

func TestZeroPointsDoNotDependOnTiles(t *testing.T) {
	// Neither the row count nor the requested tile height is a multiple of 8.
	tree := generateModel(t, "llama", newBF16Weight(downProj, 43, 256))
	const recipe = "{base: int4, symmetric: false, only: '*.down_proj'}"
	whole := buildView(t, tree, recipe)
	source := openWithTiles(tree, tile.Options{CodesCacheBytes: 1 << 20, TileBytes: 5 * 256})
	assertTensorsEqual(t, readTensors(must(source.View(must(ParseRecipe("test.yaml", []byte(recipe)))))), readTensors(whole))

	decoded := decodeWeights(whole)[downProj]
	if actual := computeRelativeError(decodeWeights(tree)[downProj], decoded); !(actual <= errorBounds["int4"]) {
		t.Errorf("relative error is %v", actual)
	}
	if actual := computeRelativeError(decoded, decodeWeights(buildView(t, whole, "bf16"))[downProj]); !(actual <= 1.0/256) {
		t.Errorf("the bf16 view differs from the reference decoder by %v", actual)
	}
}

func TestInt4SourcesAndReferencesAreReproduced(t *testing.T) {
	tree := generateCheckpoint(t, synth.MoE(synth.Size{Layers: 1, Hidden: 256, Intermediate: 192, Experts: 2, Vocabulary: 8}))
	for _, recipe := range []string{"int4", "{base: int4, block: 1x32}", "{base: int4, symmetric: true}"} {
		source := copyToMemory(t, buildView(t, tree, recipe))
		expected := readTensors(source)
		assertTensorsEqual(t, readTensors(buildView(t, source, "int4")), expected)
		assertTensorsEqual(t, readTensors(buildView(t, tree, "like: '0'", source)), expected)
		configOnly := maps.Clone(source)
		maps.DeleteFunc(configOnly, func(name string, _ *fstest.MapFile) bool { return name != "config.json" })
		assertTensorsEqual(t, readTensors(buildView(t, tree, "like: '0'", configOnly)), expected)

		// A repack to other scales, or to explicit zero points, keeps every value.
		for _, repack := range []string{"{base: int4, scale: f32}", "{base: int4, symmetric: false}"} {
			actual := decodeWeights(buildView(t, source, repack))
			for module, weight := range decodeWeights(source) {
				if !slices.Equal(actual[module].values, weight.values) {
					t.Errorf("%s of %s changes %s", repack, recipe, module)
				}
			}
		}
	}
}
