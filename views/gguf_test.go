package views

import (
	"bytes"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/tidwall/gjson"

	"qfs/internal/synth"
	"qfs/source"
	"qfs/tensorcodec"
	"qfs/views/internal/tile"
	"qfs/views/recipe"
)

func loadGGUFCase(t testing.TB, name string) fstest.MapFS {
	return copyToMemory(t, os.DirFS("../tests/testdata/gguf-cases/"+name+"/source"))
}

// generateWithTokenizer adds the tokenizer of a case to a checkpoint with a vocabulary of 384.
func generateWithTokenizer(t testing.TB, c synth.Checkpoint) fstest.MapFS {
	files, donor := generateCheckpoint(t, c), loadGGUFCase(t, "llama")
	files["tokenizer.json"], files["tokenizer_config.json"] = donor["tokenizer.json"], donor["tokenizer_config.json"]
	return files
}

func newGPTOSSWithTokenizer(t testing.TB) fstest.MapFS {
	c := synth.GPTOSS(synth.Size{Layers: 1, Hidden: 256, Intermediate: 128, Experts: 2, Vocabulary: 384})
	c.Config["num_experts_per_tok"] = 2
	for name, length := range map[string]int64{
		"self_attn.q_proj.bias": 256, "self_attn.k_proj.bias": 256, "self_attn.v_proj.bias": 256, "self_attn.o_proj.bias": 256,
		"self_attn.sinks": 4, "mlp.router.bias": 2,
	} {
		c.Tensors = append(c.Tensors, synth.New("model.layers.0."+name, tensorcodec.BF16, length))
	}
	return generateWithTokenizer(t, c)
}

func readEntryPoint(v *View) []byte { return must(fs.ReadFile(v, v.EntryPoint())) }

func TestGGUFRangesEqualTheWholeFile(t *testing.T) {
	trees := map[string]fs.FS{"gpt-oss": newGPTOSSWithTokenizer(t), "llama": loadGGUFCase(t, "llama"), "deepseek_v3": loadGGUFCase(t, "deepseek_v3")}
	for name, tree := range trees {
		for _, view := range recipe.ListGGUF() {
			expected := readEntryPoint(buildView(t, tree, view))
			// Tiles of a few rows in a small cache make most reads cross tiles and evict them.
			s := openWithTiles(tree, tile.Options{CodesCacheBytes: 64 << 10, TileBytes: 3000, MaxCachedReadBytes: 9000})
			v := must(s.View(must(LoadRecipe(view))))
			file := must(source.OpenFile(v, v.EntryPoint()))
			var readers sync.WaitGroup
			for seed := range uint64(3) {
				readers.Go(func() {
					random := rand.New(rand.NewPCG(seed, 0))
					for range 40 {
						offset := random.IntN(len(expected))
						actual := bytes.Repeat([]byte{0xA5}, min(1+random.IntN(1<<random.IntN(16)), len(expected)-offset))
						source.Prefetch(file, int64(offset), int64(len(actual)))
						if n, _ := file.ReadAt(actual, int64(offset)); n != len(actual) || !bytes.Equal(actual, expected[offset:][:n]) {
							t.Errorf("%s, %s: %d bytes at offset %d differ", name, view, len(actual), offset)
						}
						source.MarkConsumed(file, int64(offset), int64(len(actual)))
					}
				})
			}
			readers.Wait()
		}
	}
}

func TestGGUFOfQuantizedSourceEqualsThatOfItsDecodedView(t *testing.T) {
	for name, views := range map[string][]string{"llama": {"fp8-block128", "int4", "nvfp4"}, "deepseek_v3": {"fp8-1d-256", "int8", "mxfp4"}} {
		for _, view := range views {
			quantized := copyToMemory(t, buildView(t, loadGGUFCase(t, name), view))
			decoded := copyToMemory(t, buildView(t, quantized, "bf16"))
			if !bytes.Equal(readEntryPoint(buildView(t, quantized, "gguf-bf16")), readEntryPoint(buildView(t, decoded, "gguf-bf16"))) {
				t.Errorf("%s in %s: the GGUF files differ", name, view)
			}
		}
	}
}

func TestGGUFCopiesTensorsOfTheSameType(t *testing.T) {
	for view, expectedTileCount := range map[string]int64{"gguf-bf16": 0, "gguf-f16": 1} {
		v := buildView(t, loadGGUFCase(t, "llama"), view)
		index := slices.IndexFunc(v.GGUFTensors(), func(t GGUFTensor) bool { return t.Name == "blk.0.ffn_up.weight" })
		must(must(source.OpenFile(v, v.EntryPoint())).ReadAt(make([]byte, 100), v.GGUFTensors()[index].Offset))
		if tileCount := v.source.Stats().TilesConverted; tileCount != expectedTileCount {
			t.Errorf("%s converted %d tiles, expected %d", view, tileCount, expectedTileCount)
		}
	}
}

func TestGGUFRecipesOverrideTypes(t *testing.T) {
	moe, gptOSS := loadGGUFCase(t, "qwen3_moe"), newGPTOSSWithTokenizer(t)
	for _, testCase := range []struct {
		tree     fs.FS
		recipe   string
		expected map[string]string
	}{
		{moe, "keep: [lm_head, '*.experts']", map[string]string{"output": "BF16", "blk.0.ffn_up_exps": "BF16", "token_embd": "Q4_K"}},
		{buildView(t, moe, "int8"), "keep: '*.q_proj'", map[string]string{"blk.0.attn_q": "BF16", "blk.0.attn_k": "Q4_K"}},
		{moe, "rules: [{role: attention, scheme: q8_0}]", map[string]string{"blk.0.attn_v": "Q8_0", "blk.0.ffn_up_exps": "Q4_K"}},
		{moe, "rules: [{role: projections, scheme: q5_k}]", map[string]string{"blk.0.attn_v": "Q5_K", "token_embd": "Q4_K", "output": "Q6_K"}},
		{moe, "rules: [{match: '*.down_proj', scheme: f16}, {match: '*', scheme: q4_0}]", map[string]string{
			"blk.0.ffn_down_exps": "F16", "output": "Q4_0", "blk.0.ffn_gate_inp": "F32", "output_norm": "F32",
		}},
		{gptOSS, "", map[string]string{"blk.0.ffn_gate_exps": "MXFP4", "blk.0.ffn_down_exps": "MXFP4", "blk.0.attn_q": "Q4_K"}},
		{gptOSS, "rules: [{role: experts, scheme: q6_k}]", map[string]string{"blk.0.ffn_gate_exps": "Q6_K", "blk.0.ffn_down_exps": "Q8_0"}},
	} {
		v := buildView(t, testCase.tree, "base: gguf-q4_k_m\n"+testCase.recipe)
		readEntryPoint(v)
		actual := map[string]string{}
		for _, tensor := range v.GGUFTensors() {
			if name, ok := strings.CutSuffix(tensor.Name, ".weight"); ok && testCase.expected[name] != "" {
				actual[name] = tensor.Type
			}
		}
		if !maps.Equal(actual, testCase.expected) {
			t.Errorf("%s: types %v, expected %v", testCase.recipe, actual, testCase.expected)
		}
	}
}

func TestInvalidGGUFRecipesAreRejected(t *testing.T) {
	tree := loadGGUFCase(t, "qwen3_moe")
	for text, expected := range map[string]string{
		"base: gguf-q8_0\nkeep: '*.experts.1.*'":                      `the one GGUF tensor blk.0.ffn_gate_exps.weight, so they must have the same type; match all experts, as "model.layers.0.mlp.experts" does`,
		"base: gguf-q8_0\nkeep: '*.q_prj'":                            `did you mean "*.q_proj"?`,
		"base: gguf-q8_0\nrules: [{match: '*.gate', scheme: q8_0}]":   "matches only tensors that GGUF omits or stores as F32",
		"rules: [{role: mlp, scheme: int4}]\nbase: gguf-q8_0":         `line 1: unknown scheme "int4"`,
		"gguf: q8_0\nrules: [{role: mlp, scheme: q4_0, block: 1x64}]": "scheme q4_0 takes no options",
		"base: int8\nrules: [{role: mlp, scheme: q4_0}]":              `unknown scheme "q4_0"`,
		"base: gguf-q8_0\ntp: 2":                                      "line 2: tp applies only to safetensors views",
		"base: gguf-q8_0\nconfig: {rope_theta: 1}":                    "line 2: config applies only to safetensors views",
		"base: int8\ngguf: q8_0":                                      "mutually exclusive",
		"gguf: q4_k":                                                  `did you mean "q4_k_m"?`,
		"base: int8\nsplit_size: 1GB":                                 "applies only to GGUF views",
		"base: gguf-q8_0\nsplit_size: 50":                             `invalid split size "50"`,
	} {
		_, err := tryBuildView(tree, text)
		assertErrorContains(t, err, expected)
	}
}

func TestKeepingATiedHeadSuggestsTheEmbedding(t *testing.T) {
	_, err := tryBuildView(loadGGUFCase(t, "gemma3"), "base: gguf-q8_0\nkeep: lm_head")
	assertErrorContains(t, err, `the head is tied to the embedding; did you mean "model.embed_tokens"?`)
}

func TestGGUFProvenanceReproducesTheView(t *testing.T) {
	tree := loadGGUFCase(t, "llama")
	v := buildView(t, tree, "base: gguf-q4_0\nkeep: '*.o_proj'\nsplit_size: 0.3MB\nrules: [{role: mlp, scheme: q5_1}]")
	recorded := gjson.GetBytes(must(fs.ReadFile(v, "qfs.json")), "recipe").Raw
	if must(buildView(t, tree, recorded).Fingerprint()) != must(v.Fingerprint()) {
		t.Errorf("the recorded recipe gives another view: %s", recorded)
	}
}

func TestGGUFIdentityDependsOnTheTokenizer(t *testing.T) {
	tree := loadGGUFCase(t, "llama")
	before := buildView(t, tree, "gguf-q8_0")
	config := tree["tokenizer_config.json"]
	config.Data = bytes.Replace(config.Data, []byte("for message in"), []byte("for massage in"), 1)
	after := buildView(t, tree, "gguf-q8_0")
	if before.getModTime().Equal(after.getModTime()) || must(before.Fingerprint()) == must(after.Fingerprint()) {
		t.Error("another chat template gives the same mtime or fingerprint")
	}
}

func TestGGUFListsUnusedFilesAsExcluded(t *testing.T) {
	files := loadGGUFCase(t, "llama")
	expected := []string{"LICENSE", "README.md", "optimizer.pt"}
	for _, name := range expected {
		files[name] = &fstest.MapFile{Data: []byte("text")}
	}
	if actual := buildView(t, files, "gguf-q8_0").ExcludedFiles(); !slices.Equal(actual, expected) {
		t.Errorf("excluded files are %q, expected %q", actual, expected)
	}
}
