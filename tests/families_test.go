package tests

import (
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"qfs/internal/synth"
	"qfs/source"
	"qfs/tensorcodec"
	"qfs/views"
)

// familyFixture lists the weight tensors of a model saved by transformers, and which
// of them are converted in a view that real loaders accepted. interop/fixtures.py
// generates the data in testdata/families.txt.
type familyFixture struct {
	view        string
	model       synth.Checkpoint
	isConverted map[string]bool
}

func readFamilyFixtures(t *testing.T) map[string]*familyFixture {
	t.Helper()
	content, err := os.ReadFile("testdata/families.txt")
	if err != nil {
		t.Fatal(err)
	}
	families := map[string]*familyFixture{}
	for section := range strings.SplitSeq(strings.TrimSpace(string(content)), "\n\n") {
		lines := strings.Split(section, "\n")
		headerFields := strings.Fields(lines[0])
		config := map[string]any{"model_type": headerFields[1], "hidden_size": 256, "dtype": "bfloat16"}
		family := &familyFixture{headerFields[2], synth.Checkpoint{Config: config, Sparse: true}, map[string]bool{}}
		for _, line := range lines[1:] {
			fields := strings.Fields(line)
			var shape []int64
			for dimensionText := range strings.SplitSeq(fields[1], "x") {
				dimension, err := strconv.ParseInt(dimensionText, 10, 64)
				if err != nil {
					t.Fatal(err)
				}
				shape = append(shape, dimension)
			}
			for _, name := range expandBraces(fields[2]) {
				family.model.Tensors = append(family.model.Tensors, synth.New(name, tensorcodec.BF16, shape...))
				family.isConverted[name] = fields[0] == "converts"
			}
		}
		families[headerFields[0]] = family
	}
	return families
}

func expandBraces(pattern string) (names []string) {
	prefix, rest, found := strings.Cut(pattern, "{")
	if !found {
		return []string{pattern}
	}
	alternatives, suffix, _ := strings.Cut(rest, "}")
	for alternative := range strings.SplitSeq(alternatives, ",") {
		names = append(names, expandBraces(prefix+alternative+suffix)...)
	}
	return names
}

// openView writes the fixture's checkpoint and applies recipeText to it.
func (f *familyFixture) openView(t *testing.T, recipeText string) *views.View {
	t.Helper()
	path := t.TempDir()
	requireNoError(t, f.model.Write(path))
	directory, err := source.Open(path)
	requireNoError(t, err)
	t.Cleanup(func() { _ = directory.Close() })
	checkpoint, err := views.Open(directory, views.Options{})
	requireNoError(t, err)
	t.Cleanup(func() { _ = checkpoint.Close() })
	recipe, err := views.ParseRecipe("recipe.yaml", []byte(recipeText))
	requireNoError(t, err)
	view, err := checkpoint.View(recipe)
	requireNoError(t, err)
	return view
}

func readViewDTypes(t *testing.T, view fs.FS) map[string]tensorcodec.DType {
	t.Helper()
	shard, err := view.Open("model.safetensors")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = shard.Close() }()
	info, err := shard.Stat()
	if err != nil {
		t.Fatal(err)
	}
	header, err := tensorcodec.ReadHeader(shard.(io.ReaderAt), info.Size())
	if err != nil {
		t.Fatal(err)
	}
	dtypes := map[string]tensorcodec.DType{}
	for _, tensor := range header.Tensors {
		dtypes[tensor.Name] = tensor.DType
	}
	return dtypes
}

func readConfigList(t *testing.T, view fs.FS, path string) (entries []string) {
	t.Helper()
	config, err := fs.ReadFile(view, "config.json")
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range gjson.GetBytes(config, "quantization_config."+path).Array() {
		entries = append(entries, entry.Str)
	}
	return entries
}

func TestFamiliesConvertWhatLoadersAccept(t *testing.T) {
	for name, family := range readFamilyFixtures(t) {
		t.Run(name, func(t *testing.T) {
			view := family.openView(t, "base: "+family.view)
			dtypes := readViewDTypes(t, view)
			skipList := append(readConfigList(t, view, "modules_to_not_convert"), readConfigList(t, view, "ignore")...)
			for _, tensor := range family.model.Tensors {
				isConverted := dtypes[tensor.Name] != tensorcodec.BF16
				if isConverted != family.isConverted[tensor.Name] {
					t.Errorf("%s: converted = %t, expected %t", tensor.Name, isConverted, !isConverted)
				}
				module, isWeight := strings.CutSuffix(tensor.Name, ".weight")
				if isWeight && len(tensor.Shape) == 2 && slices.Contains(skipList, module) == isConverted {
					t.Errorf("%s: converted = %t, which contradicts the skip list", module, isConverted)
				}
			}
		})
	}
}

func TestCompressedConfigUsesLoaderModuleNames(t *testing.T) {
	const (
		baseRecipe      = "base: int4"
		keepLayerRecipe = "{base: int4, keep: ['*.layers.1.*']}"
		mixedRecipe     = "{base: int4, rules: [{match: ['*.layers.0.mlp.down_proj'], scheme: int8}]}"
		onlyHeadRecipe  = "{base: int8, only: ['*lm_head']}"
		ignorePath      = "ignore"
		int8TargetsPath = "config_groups.W8A8.targets"
	)
	families := readFamilyFixtures(t)
	for _, testCase := range []struct {
		family, recipe, listPath, module string
		isListed                         bool
	}{
		{"qwen2_vl", baseRecipe, ignorePath, "model.visual.blocks.0.attn.qkv", true},
		{"qwen2_vl", baseRecipe, ignorePath, "model.language_model.layers.1.mlp.up_proj", false},
		{"qwen2_vl", keepLayerRecipe, ignorePath, "model.language_model.layers.1.mlp.up_proj", true},
		{"kimi_k25", baseRecipe, ignorePath, "model.vision_tower.layers.0.attn.k_proj", true},
		{"kimi_linear", baseRecipe, ignorePath, "model.layers.0.self_attn.forget_gate.f_a_proj", true},
		{"gemma3n_text", baseRecipe, ignorePath, "model.self_decoder.altup_projections.0", true},
		{"glm4v_moe", baseRecipe, ignorePath, "model.visual.blocks.0.attn.qkv_proj", true},
		{"phimoe", baseRecipe, ignorePath, "model.layers.0.mlp.router", true},
		{"deepseek_v4", baseRecipe, ignorePath, "model.layers.1.self_attn.compressor.indexer.kv_proj", true},
		{"deepseek_v4", baseRecipe, ignorePath, "model.layers.1.self_attn.kv_proj", true}, // vLLM loads it only as block FP8.
		{"deepseek_v4", baseRecipe, ignorePath, "model.layers.1.mlp.experts.0.w1", false},
		{"qwen3_5_moe-stacked", keepLayerRecipe, ignorePath, "model.language_model.layers.1.mlp.experts.0.up_proj", true},
		{"gemma3", mixedRecipe, int8TargetsPath, "model.language_model.layers.0.mlp.down_proj", true},
		{"llama4", onlyHeadRecipe, ignorePath, "lm_head", false},
	} {
		entries := readConfigList(t, families[testCase.family].openView(t, testCase.recipe), testCase.listPath)
		isListed := slices.ContainsFunc(entries, func(entry string) bool {
			expression, isRegexp := strings.CutPrefix(entry, "re:")
			return entry == testCase.module || isRegexp && regexp.MustCompile("^"+expression).MatchString(testCase.module)
		})
		if isListed != testCase.isListed {
			t.Errorf("family %s, recipe %s: module %s listed in %s = %t, expected %t: %q", testCase.family, testCase.recipe, testCase.module, testCase.listPath, isListed, testCase.isListed, entries)
		}
	}
}
