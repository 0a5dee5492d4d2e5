package tests

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"

	"qfs/tensorcodec"
	"qfs/views"
)

// The files below releasedDirectory come from the first release, and are never regenerated.
const (
	releasedDirectory = "testdata/released/v1"
	releasedSource    = releasedDirectory + "/source"
)

// releasedTensorHashes is hashTensors of each export's bf16 view, as the first release decoded it.
var releasedTensorHashes = map[string]string{
	"fp4-moe":      "9c49dc72c0a7b096b47ba2220133acdc8f8d7a264ab5932737cfa73365f0f4e1",
	"fp8-block128": "c89a5a20c755313850dba7067c28519f029416bf82514cf229510a5a57cf3c0a",
	"int4":         "301a8e236764f4b2c52e08c70dc3f2f6cd5df225146bcd8b9aa9605ad9ae9795",
	"mixed":        "525569148ae95a3a08855dcbab815bfafdadbf1e70eabb9bc271197c3c76068e",
}

// releasedRecipeSources maps each recipe to a checkpoint of listGoldenCheckpoints that it applies to.
var releasedRecipeSources = map[string]string{
	"all-keys.yaml":            "synth/moe",
	"all-roles.yaml":           "synth/moe",
	"cast-fp8.yaml":            "recipes/plain-cast",
	"cast-model.yaml":          "core/dense-f16",
	"fp8-lm-head.yaml":         "recipes/lm-head",
	"keep-sensitive.yaml":      "synth/moe",
	"like-published.yaml":      "released/v1",
	"nvfp4-experts.yaml":       "synth/moe",
	"per-tensor-o-a-proj.yaml": "synth/modelopt-o-a-proj",
	"per-tensor-wo-a.yaml":     "recipes/per-tensor",
	"plain-cast.yaml":          "recipes/plain-cast",
	"small-blocks.yaml":        "synth/moe",
}

// copyReleasedRecipes returns a directory with the recipes and the reference
// checkpoint that like-published.yaml names by a relative path.
func copyReleasedRecipes(t *testing.T) string {
	t.Helper()
	directory := t.TempDir()
	requireNoError(t, os.CopyFS(directory, os.DirFS(releasedDirectory+"/recipes")))
	requireNoError(t, os.CopyFS(filepath.Join(directory, "published"), os.DirFS(releasedDirectory+"/exports/fp8-block128")))
	return directory
}

// hashTensors hashes the name, dtype, shape and data of every tensor in directory.
// The result does not depend on sharding or header layout.
func hashTensors(t *testing.T, directory string) string {
	t.Helper()
	shardPaths, err := filepath.Glob(filepath.Join(directory, "*.safetensors"))
	requireNoError(t, err)
	var lines []string
	for _, path := range shardPaths {
		content := readFile(t, path)
		header, err := tensorcodec.ReadHeader(bytes.NewReader(content), int64(len(content)))
		requireNoError(t, err)
		for _, tensor := range header.Tensors {
			lines = append(lines, fmt.Sprintf("%s %s %d %x", tensor.Name, tensor.DType, tensor.Shape, sha256.Sum256(content[tensor.Offset:][:tensor.Size])))
		}
	}
	slices.Sort(lines)
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, lines)))
}

func TestReleasedExportsDecodeToTheSameValues(t *testing.T) {
	for name, expected := range releasedTensorHashes {
		outputDirectory := t.TempDir()
		mustRunQFS(t, "export", filepath.Join(releasedDirectory, "exports", name), outputDirectory, "--view", "bf16")
		if actual := hashTensors(t, outputDirectory); actual != expected {
			t.Errorf("%s: the decoded tensors have hash %s, expected %s", name, actual, expected)
		}
	}
}

func TestReleasedRecipesStillApply(t *testing.T) {
	entries, err := os.ReadDir(releasedDirectory + "/recipes")
	if err != nil || len(entries) != len(releasedRecipeSources) {
		t.Fatalf("found %d recipes, expected %d: %v", len(entries), len(releasedRecipeSources), err)
	}
	checkpoints, recipeDirectory := listGoldenCheckpoints(t), copyReleasedRecipes(t)
	for recipe, checkpoint := range releasedRecipeSources {
		mustRunQFS(t, "plan", checkpoints[checkpoint], "--view", filepath.Join(recipeDirectory, recipe))
	}
}

func TestReleasedProvenanceRecipesStillParse(t *testing.T) {
	encoderVersion := readEncoderVersion(t)
	for name := range releasedTensorHashes {
		exportDirectory := filepath.Join(releasedDirectory, "exports", name)
		provenance := readJSON(t, exportDirectory, "qfs.json")
		recipePath := filepath.Join(t.TempDir(), "recipe.yaml")
		requireNoError(t, os.WriteFile(recipePath, []byte(provenance.Get("recipe").Raw), 0o644))
		if _, err := views.LoadRecipe(recipePath); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if provenance.Get("encoder").Int() == encoderVersion {
			mustRunQFS(t, "export", releasedSource, exportDirectory, "--view", recipePath, "--check")
		}
	}
}

func TestReleasedPartialExportResumes(t *testing.T) {
	outputDirectory := t.TempDir()
	requireNoError(t, os.CopyFS(outputDirectory, os.DirFS(releasedDirectory+"/unfinished")))
	mustRunQFS(t, "export", releasedSource, outputDirectory, "--view", "fp8-block128", "--part", "1/2")
	mustRunQFS(t, "export", releasedSource, outputDirectory, "--view", "fp8-block128", "--check")
	if _, err := os.Stat(filepath.Join(outputDirectory, ".qfs-export")); err == nil {
		t.Error("the completed export still contains .qfs-export")
	}
}

// A checkout changes every mtime, so the resume above compares bytes and cannot detect a renamed journal key.
func TestJournalKeepsItsReleasedKeys(t *testing.T) {
	readKeyTypes := func(exportDirectory string) map[string]gjson.Type {
		journals, err := filepath.Glob(filepath.Join(exportDirectory, ".qfs-export", "*.journal"))
		if err != nil || len(journals) != 1 {
			t.Fatalf("%s: found journals %q, expected one: %v", exportDirectory, journals, err)
		}
		keyTypes := map[string]gjson.Type{}
		for key, value := range gjson.ParseBytes(readFile(t, journals[0])).Map() {
			keyTypes[key] = value.Type
		}
		return keyTypes
	}
	outputDirectory := t.TempDir()
	mustRunQFS(t, "export", releasedSource, outputDirectory, "--view", "fp8-block128", "--part", "0/2")
	if diff := cmp.Diff(readKeyTypes(releasedDirectory+"/unfinished"), readKeyTypes(outputDirectory)); diff != "" {
		t.Errorf("journal keys (-released +current):\n%s", diff)
	}
}
