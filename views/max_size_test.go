package views

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"qfs/internal/synth"
)

var maxSizeModel = synth.Size{Layers: 12, Hidden: 256, Intermediate: 256, Experts: 2, Vocabulary: 512}

func buildViewOfSize(t *testing.T, tree fs.FS, base string, maxSize int64) *View {
	t.Helper()
	return buildView(t, tree, fmt.Sprintf("{base: %s, max_size: %d}", base, maxSize))
}

func listLoaderNames(v *View) (names []string) {
	for _, loader := range v.Report().Loaders {
		name, _, _ := strings.Cut(loader, " (")
		names = append(names, name)
	}
	return names
}

func TestMaxSizeFillsTheBudgetAndGivesItsRecipe(t *testing.T) {
	tree := generateWithTokenizer(t, synth.Llama(maxSizeModel))
	for _, base := range []string{"int4", "nvfp4", "fp8-block128", "gguf-q4_k_m"} {
		baseView := buildView(t, tree, base)
		for _, percent := range []int64{115, 170} {
			maxSize := baseView.Size() * percent / 100
			v := buildViewOfSize(t, tree, base, maxSize)
			if v.Size() > maxSize || v.Size() < maxSize*95/100 || !slices.Equal(listLoaderNames(v), listLoaderNames(baseView)) {
				t.Errorf("%s has %d of %d bytes and the loaders %q", base, v.Size(), maxSize, listLoaderNames(v))
			}
			// The recipe names every decision, so qfs.json is the same only if the mix is.
			expected, actual := must(fs.ReadFile(v, "qfs.json")), must(fs.ReadFile(buildView(t, tree, v.Report().Recipe), "qfs.json"))
			if !bytes.Equal(actual, expected) || bytes.Contains(expected, []byte("max_size")) {
				t.Errorf("the printed recipe gives:\n%s\nexpected:\n%s", actual, expected)
			}
		}
	}
}

func TestMaxSizeUpgradesTheWeightWithTheLargestError(t *testing.T) {
	// Each group of the weight has one outlier, beside which its other values round to zero.
	const name = "model.layers.5.mlp.down_proj"
	model := synth.Llama(maxSizeModel)
	index := slices.IndexFunc(model.Tensors, func(tensor synth.Tensor) bool { return tensor.Name == name+".weight" })
	group := slices.Concat([]byte{0xf0, 0x41}, bytes.Repeat([]byte{0x60, 0x3f, 0x60, 0xbf}, 63), []byte{0, 0}) // 30, then ±0.875
	model.Tensors[index].Data = bytes.Repeat(group, 2*256)
	tree := generateCheckpoint(t, model)
	v := buildViewOfSize(t, tree, "int4", buildView(t, tree, "int4").Size()+40_000)
	var upgraded []string
	for _, modules := range v.Report().Modules {
		if modules.To == "fp8-dynamic" {
			upgraded = append(upgraded, modules.Pattern)
		}
	}
	if !slices.Equal(upgraded, []string{name}) {
		t.Errorf("upgraded %q, expected only %s", upgraded, name)
	}
}

func TestMaxSizeKeepsLoadersAndUserRules(t *testing.T) {
	for _, model := range []synth.Checkpoint{synth.MoE(maxSizeModel), synth.Qwen35(maxSizeModel), synth.MoE(maxSizeModel).BlockFP8()} {
		tree := generateCheckpoint(t, model)
		for _, base := range []string{"int4", "nvfp4"} {
			baseView := buildView(t, tree, base)
			v := buildView(t, tree, fmt.Sprintf("{base: %s, max_size: %d, rules: [{match: '*.0.*.o_proj', scheme: %[1]s}]}", base, baseView.Size()*3/2))
			tensors := readTensors(v)
			isPinned := func(name string) bool { return strings.HasSuffix(name, ".0.self_attn.o_proj.weight_packed") }
			losesLoader := slices.ContainsFunc(listLoaderNames(baseView), func(name string) bool { return !slices.Contains(listLoaderNames(v), name) })
			if v.Size() < baseView.Size()*5/4 || losesLoader || !slices.ContainsFunc(slices.Collect(maps.Keys(tensors)), isPinned) {
				t.Errorf("%s grew from %d to %d bytes, and loads in %q:\n%s", base, baseView.Size(), v.Size(), listLoaderNames(v), v.Report().Recipe)
			}
		}
	}
}

func TestMaxSizeUpgradesWithinOnly(t *testing.T) {
	const text = "{base: int4, only: ['*.mlp.*'], max_size: %d}"
	tree := generateCheckpoint(t, synth.Llama(maxSizeModel))
	maxSize := buildView(t, tree, "{base: int4, only: ['*.mlp.*']}").Size() * 110 / 100
	v := buildView(t, tree, fmt.Sprintf(text, maxSize))
	isUnselected := func(name string) bool { return !strings.Contains(name, ".mlp.") }
	if v.Size() > maxSize || v.Size() < maxSize*95/100 || slices.ContainsFunc(listQuantizedModules(v), isUnselected) {
		t.Errorf("the view has %d of %d bytes and quantizes %q", v.Size(), maxSize, listQuantizedModules(v))
	}
}

func TestMaxSizeDoesNotRoundCopiedCodes(t *testing.T) {
	model := synth.MoE(synth.Size{Layers: 2, Hidden: 256, Intermediate: 256, Experts: 2, Vocabulary: 64})
	for _, testCase := range []struct {
		base string
		tree fs.FS
	}{
		{"fp8-block128", generateCheckpoint(t, model.BlockFP8())},
		{"nvfp4", generateCheckpoint(t, model.ModelOptNVFP4())},
		{"nvfp4", buildView(t, generateCheckpoint(t, model), "mxfp4")},
	} {
		baseView := buildView(t, testCase.tree, testCase.base)
		assertTensorsEqual(t, readTensors(buildViewOfSize(t, testCase.tree, testCase.base, 2*baseView.Size())), readTensors(baseView))
	}
}

func TestMaxSizeNamesASampledNaNAndTheRemedy(t *testing.T) {
	const name = "model.layers.1.mlp.down_proj"
	model := synth.Llama(synth.Tiny)
	index := slices.IndexFunc(model.Tensors, func(tensor synth.Tensor) bool { return tensor.Name == name+".weight" })
	model.Tensors[index].Data = bytes.Repeat([]byte{0xc0, 0x7f}, 256*256)
	tree := generateCheckpoint(t, model)
	_, err := tryBuildView(tree, "{base: int4, max_size: 1MB}")
	assertErrorContains(t, err, name, "NaN", "--keep")
	buildView(t, tree, "{base: int4, max_size: 1MB, keep: ["+name+"]}")
}

func TestMaxSizeLimits(t *testing.T) {
	tree := generateCheckpoint(t, synth.Llama(synth.Tiny))
	minSize := buildView(t, tree, "int4").Size()
	_, err := tryBuildView(tree, fmt.Sprintf("{base: int4, max_size: %d}", minSize-1))
	assertErrorContains(t, err, "smallest possible size", fmt.Sprintf("(%d bytes)", minSize))
	if v := buildViewOfSize(t, tree, "int4", minSize); v.Size() != minSize {
		t.Errorf("got %d bytes, expected %d", v.Size(), minSize)
	}
	v := buildViewOfSize(t, tree, "int4", 1<<40)
	if notes := strings.Join(v.Notes(), "\n"); v.Size() < buildView(t, tree, "int8").Size() || !strings.Contains(notes, "of the maximum size") {
		t.Errorf("an ample size gives %d bytes and the notes %q", v.Size(), notes)
	}
	for text, expected := range map[string]string{"{base: int4, max_size: 120}": "invalid maximum size", "{like: '0', max_size: 1GB}": "mutually exclusive"} {
		_, err := tryBuildView(tree, text, tree)
		assertErrorContains(t, err, expected)
	}
}

func TestMaxSizeReadsABoundedSample(t *testing.T) {
	model := synth.MoE(synth.Size{Layers: 2, Hidden: 4096, Intermediate: 2048, Experts: 16, Vocabulary: 64})
	model.Sparse = true
	directory := t.TempDir()
	if err := model.Write(directory); err != nil {
		t.Fatal(err)
	}
	s := must(Open(os.DirFS(directory), Options{}))
	defer s.Close()
	must(s.View(must(ParseRecipe("test.yaml", []byte("{base: int4, max_size: 1GB}")))))
	if bytesRead := s.Stats().SourceBytesRead; bytesRead < 1<<20 || bytesRead > model.Size()/200 {
		t.Errorf("read %d of %d bytes", bytesRead, model.Size())
	}
}
