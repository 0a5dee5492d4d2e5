package views

import (
	"io/fs"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"
	"unicode/utf16"

	"github.com/tidwall/gjson"

	"qfs/internal/synth"
)

var invalidRecipes = map[string][]string{
	"base: int4\nkep: x\n":                                 {"line 2", `"kep"`, `did you mean "keep"`},
	"base: fp8-blok128\n":                                  {"line 1", `did you mean "fp8-block128"`},
	"rules:\n- role: expert\n  scheme: nvfp4\n":            {"line 2", `did you mean "experts"`},
	"rules:\n- role: mlp\n  scheme: nvpf4\n":               {"line 3", `did you mean "nvfp4"`},
	"rules:\n- scheme: int8\n":                             {"line 2", "a match or a role"},
	"rules:\n- {role: mlp, scheme: keep, block: 1x8}":      {"line 2", "takes no options"},
	"base: int4\nkeep:\n- lm_head\n- '*.dwn_proj'\n":       {"line 4", `did you mean "*.down_proj"`},
	"base: int4\nkeep: down_proj\n":                        {"line 2", `did you mean "*.down_proj"`},
	"base: int4\nkeep: lm_head.weight\n":                   {`did you mean "lm_head"`},
	"base: int4\nkeep: *.down_proj\n":                      {"line 2", "needs quotes"},
	"base: int4\nkeep: 're:('\n":                           {"line 2", "missing closing"},
	"base: int4\nonly: []\n":                               {"line 2", "at least one"},
	"base: int4\nonly: model.norm\n":                       {"no 2-D weight"},
	"base: int4\nkeep: '*.q_proj'\n":                       {"line 2", "splits a group", "k_proj"},
	"base: int4\nonly: '*.experts.0.*'\n":                  {"splits a group", "experts.1"},
	"base: int4\nbase: int8\n":                             {"line 2", "duplicate key"},
	"base: int4\nblock: 2x64\n":                            {"line 2", "1xN"},
	"base: int4\nblock: 1x96\nonly: lm_head\n":             {"lm_head", "groups of 96"},
	"base: fp8-1d-256\nblock: 0x4\n":                       {"line 2", "ROWSxCOLUMNS"},
	"base: nvfp4\nblock: 1x32\n":                           {"line 2", "no block size"},
	"base: int8\nscale: pow2\n":                            {"line 2", "no scales that can be pow2"},
	"base: int8\nsearch: true\n":                           {"line 2", "no scale search"},
	"base: int8\ntp: many\n":                               {"line 2", "an integer"},
	"base: int8\nname: ../up\n":                            {"not a valid directory name"},
	"base: int8\n---\nbase: int4\n":                        {"more than one"},
	"base: int8\nconfig: {a: .inf}\n":                      {"line 2", "not a valid JSON number"},
	"base: int8\nconfig: &a {a: *a}\n":                     {"nested deeper"},
	"description: nothing\n":                               {"needs a base"},
	"# nothing: here\n":                                    {"empty"},
	"base: int8\nrules: [{role: mlp, scheme: x}, 1]":       {"line 2", "unknown scheme"},
	"base: int8\nrules: [{role: experts, scheme: fp4-1d}]": {"cannot describe fp4-1d"},
}

func TestInvalidRecipeErrorMessages(t *testing.T) {
	tree := generateCheckpoint(t, synth.MoE(smallSize))
	for recipe, substrings := range invalidRecipes {
		t.Run(recipe, func(t *testing.T) {
			_, err := tryBuildView(tree, recipe)
			assertErrorContains(t, err, substrings...)
		})
	}
}

func TestAliasExpansionIsBounded(t *testing.T) {
	recipe := "base: int8\nconfig:\n  a: &a [1,1,1,1,1,1,1,1]\n"
	for name := 'b'; name < 'm'; name++ {
		recipe += "  " + string(name) + ": &" + string(name) + " [" + strings.Repeat("*"+string(name-1)+",", 8) + "]\n"
	}
	_, err := ParseRecipe("bomb.yaml", []byte(recipe))
	assertErrorContains(t, err, "bomb.yaml", "limit")
}

func TestRecipeFormattingDoesNotChangeView(t *testing.T) {
	const canonical = "base: fp8-1d-256\nblock: 1x64\nkeep:\n  - \"*.o_proj\"\nconfig:\n  a: 1.0\n  b: [x]\n"
	utf16Text := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(canonical)) {
		utf16Text = append(utf16Text, byte(unit), byte(unit>>8))
	}
	tree := generateCheckpoint(t, synth.Llama(smallSize))
	expected := copyToMemory(t, buildView(t, tree, canonical))
	for _, recipe := range []string{
		strings.ReplaceAll(canonical, "\n", "\r\n"),
		"\ufeff" + canonical,
		string(utf16Text),
		"---\nconfig: {b: [x], a: 1.0}   # why\n\nkeep:    '*.o_proj'\nblock: 1 X 64\nbase: fp8-1d-256\n---\n",
		// The recipe recorded in qfs.json reproduces the view.
		gjson.GetBytes(expected["qfs.json"].Data, "recipe").Raw,
	} {
		if actual := copyToMemory(t, buildView(t, tree, recipe)); !reflect.DeepEqual(actual, expected) {
			t.Errorf("%q produces a different view, with %s", recipe, actual["qfs.json"].Data)
		}
	}
}

func TestConfigAndIndexFormattingDoesNotChangeView(t *testing.T) {
	tree := generateCheckpoint(t, synth.Llama(smallSize).BlockFP8().WithShardCount(2))
	expected := copyToMemory(t, buildView(t, tree, "fp8-1d-256"))
	for name, reformat := range map[string]func(string) string{
		"crlf":     func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
		"bom":      func(text string) string { return "\ufeff" + text },
		"one line": func(text string) string { return gjson.Get(text, "@ugly").Raw },
		"tabs":     func(text string) string { return strings.ReplaceAll(text, " ", "\t") },
	} {
		reformatted := copyToMemory(t, tree)
		for _, file := range must(fs.Glob(reformatted, "*.json")) {
			reformatted[file] = &fstest.MapFile{Data: []byte(reformat(string(reformatted[file].Data)))}
		}
		if actual := copyToMemory(t, buildView(t, reformatted, "fp8-1d-256")); !reflect.DeepEqual(actual, expected) {
			t.Errorf("%s produces a different view, with %s", name, actual["config.json"].Data)
		}
	}
}

func TestOptionAppliesOnlyToSupportingViews(t *testing.T) {
	bf16Recipe, moeRecipe := must(LoadRecipe("bf16")), must(LoadRecipe("fp4-moe"))
	if err := (Adjustments{Block: "1x64"}).Apply(bf16Recipe, moeRecipe); err != nil {
		t.Fatal(err)
	}
	if expertBlock, defaultBlock := moeRecipe.Rules[0].Block, moeRecipe.Rules[1].Block; expertBlock != "1x64" || defaultBlock != "1x256" {
		t.Errorf("got blocks %s and %s", expertBlock, defaultBlock)
	}
	assertErrorContains(t, Adjustments{Block: "1x64"}.Apply(bf16Recipe), "no block size to change in bf16")
	_, err := LoadRecipe("nvpf4")
	assertErrorContains(t, err, `did you mean "nvfp4"`)
}
