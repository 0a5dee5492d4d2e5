package views

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"qfs/internal/imatrix/imatrixtest"
	"qfs/internal/synth"
	"qfs/source"
	"qfs/tensorcodec"
)

// writeImatrix returns the path of a new importance matrix for tree. edit may be nil.
func writeImatrix(t testing.TB, tree fs.FS, edit func(name string, sums, counts []float32)) string {
	entries := imatrixtest.Generate(must(must(Open(tree, Options{})).describeGGUF()))
	for i := 0; edit != nil && i < len(entries); i++ {
		edit(entries[i].Name, entries[i].Sums, entries[i].Counts)
	}
	var file bytes.Buffer
	path := filepath.Join(t.TempDir(), "imatrix.gguf")
	must(0, imatrixtest.WriteGGUF(&file, entries))
	must(0, os.WriteFile(path, file.Bytes(), 0o600))
	return path
}

func doubleFirstSum(_ string, sums, _ []float32) { sums[0] *= 2 }

func TestImatrixIsIdentifiedByItsContent(t *testing.T) {
	tree := generateWithTokenizer(t, synth.Llama(synth.Size{Layers: 1, Hidden: 256, Intermediate: 256, Vocabulary: 384}))
	path, copyPath, otherPath := writeImatrix(t, tree, nil), writeImatrix(t, tree, nil), writeImatrix(t, tree, doubleFirstSum)
	for base, fileName := range map[string]string{"int4": "model.safetensors", "gguf-q4_k_m": ""} {
		build := func(path string) *View { return buildView(t, tree, "base: "+base+"\nimatrix: "+path) }
		v, copied, other := build(path), build(copyPath), build(otherPath)
		if fileName == "" {
			fileName = v.EntryPoint()
		}
		describe := func(v *View) []string {
			return []string{must(v.Fingerprint()), must(fs.Stat(v, fileName)).ModTime().String(), string(must(fs.ReadFile(v, "qfs.json"))), string(must(fs.ReadFile(v, fileName)))}
		}
		expected, otherProperties := describe(v), describe(other)
		for i, property := range describe(copied) {
			if property != expected[i] || otherProperties[i] == expected[i] {
				t.Errorf("%s: property %d must be the same for a copy of the matrix, and differ for another matrix", base, i)
			}
		}

		digest, provenance := fmt.Sprintf("sha256:%x", sha256.Sum256(must(os.ReadFile(path)))), expected[2]
		if gjson.Get(provenance, "imatrix").Str != digest {
			t.Errorf("%s: got %s, expected digest %s", base, provenance, digest)
		}
		replay := func(path string) (*View, error) {
			r := must(ParseRecipe("qfs.json", []byte(gjson.Get(provenance, "recipe").Raw)))
			must(0, Adjustments{Imatrix: path}.Apply(r))
			return must(Open(tree, Options{})).View(r)
		}
		if !slices.Equal(describe(must(replay(copyPath))), expected) {
			t.Errorf("%s: the recipe in qfs.json gives another view", base)
		}
		for _, wrongPath := range []string{"", otherPath} {
			_, err := replay(wrongPath)
			assertErrorContains(t, err, digest, wrongPath)
		}
	}
}

func TestViewThatCannotUseTheImatrix(t *testing.T) {
	tree := generateWithTokenizer(t, synth.Llama(synth.Size{Layers: 1, Hidden: 256, Intermediate: 256, Vocabulary: 384}))
	path := writeImatrix(t, tree, nil)
	for _, base := range []string{"bf16", "int8", "gguf-q8_0"} {
		if _, err := tryBuildView(tree, "base: "+base+"\nimatrix: "+path); !errors.Is(err, ErrImatrixUnused) {
			t.Errorf("%s: got error %v, expected ErrImatrixUnused", base, err)
		}
		r := must(LoadRecipe(base))
		must(0, Adjustments{Imatrix: path}.Apply(r, must(LoadRecipe("int4"))))
		v := must(must(Open(tree, Options{})).View(r))
		if must(v.Fingerprint()) != must(buildView(t, tree, base).Fingerprint()) || !strings.Contains(strings.Join(v.Notes(), "\n"), "does not use the importance matrix") {
			t.Errorf("%s beside int4: expected the view without the matrix and a note, got notes %q", base, v.Notes())
		}
	}
	// Copying the codes loses nothing, so they are not encoded again.
	for _, base := range []string{"int4", "nvfp4", "mxfp4"} {
		if _, err := tryBuildView(copyToMemory(t, buildView(t, tree, base)), "base: "+base+"\nimatrix: "+path); !errors.Is(err, ErrImatrixUnused) {
			t.Errorf("%s source: got error %v, expected ErrImatrixUnused", base, err)
		}
	}
	_, err := tryBuildView(tree, "base: int4\nimatrix: "+writeImatrix(t, tree, func(_ string, sums, _ []float32) { clear(sums) }))
	assertErrorContains(t, err, "no data for any converted weight")
}

func TestStackedMXFP4ExpertsAreWeighted(t *testing.T) {
	tree := copyToMemory(t, buildView(t, newGPTOSSWithTokenizer(t), "bf16"))
	// Values that came from MXFP4 would be encoded exactly, whatever their importance.
	for _, tensor := range readTensors(tree) {
		for i := 0; len(tensor.Shape) == 3 && tensor.DType == tensorcodec.BF16 && i < len(tensor.data); i += 2 {
			tree[tensor.shard].Data[tensor.Offset+int64(i)] ^= byte(i * 37 % 127)
		}
	}
	path := writeImatrix(t, tree, func(_ string, _, counts []float32) { counts[0] = float32(100 * (2 - len(counts))) })
	original, plain, weighted := decodeWeights(tree), decodeWeights(buildView(t, tree, "mxfp4")), decodeWeights(buildView(t, tree, "base: mxfp4\nimatrix: "+path))
	for name, weight := range weighted {
		isChanged, relativeError := !slices.Equal(weight.values, plain[name].values), computeRelativeError(original[name], weight)
		if isChanged != strings.Contains(name, "experts.1.") || relativeError > 0.25 {
			t.Errorf("%s: changed: %v, with error %g; expected a change only in the expert with data", name, isChanged, relativeError)
		}
	}
}

func TestImatrixIsReadLazily(t *testing.T) {
	tree := generateCheckpoint(t, synth.Llama(smallSize))
	path := writeImatrix(t, tree, nil)
	v := buildView(t, tree, "base: int4\nimatrix: "+path)
	if actual, expected := v.source.Stats().SourceBytesRead, buildView(t, tree, "int4").source.Stats().SourceBytesRead; actual != expected {
		t.Errorf("creating the view read %d bytes of the source, expected %d", actual, expected)
	}
	must(0, os.WriteFile(path, must(os.ReadFile(writeImatrix(t, tree, doubleFirstSum))), 0o600))
	if _, err := fs.ReadFile(v, "model.safetensors"); !errors.Is(err, source.ErrChanged) {
		t.Errorf("got error %v after the matrix was overwritten, expected ErrChanged", err)
	}
}

func TestImatrixPathIsRelativeToTheRecipe(t *testing.T) {
	if actual := must(ParseRecipe("recipes/a.yaml", []byte("base: int4\nimatrix: a.gguf"))).Imatrix().Path; actual != "recipes/a.gguf" {
		t.Errorf("got %s, expected recipes/a.gguf", actual)
	}
	tree := generateCheckpoint(t, synth.Llama(smallSize))
	for location, expected := range map[string]string{"''": "imatrix is empty", "hf://a/b": "not a local file", "/": "not a regular file", "absent": "absent: no such file"} {
		_, err := tryBuildView(tree, "base: int4\nimatrix: "+location)
		assertErrorContains(t, err, expected)
	}
}
