package tests

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"qfs/internal/synth"
	"qfs/tensorcodec"
	"qfs/views"
	"qfs/views/recipe"
)

// goldenSize has more than one block per dimension, and keeps each model near 1 MB.
var goldenSize = synth.Size{Layers: 1, Hidden: 256, Intermediate: 256, Experts: 2, Vocabulary: 64}

var goldenModels = map[string]synth.Checkpoint{
	"llama":          synth.Llama(goldenSize).WithShardCount(2),
	"llama-f16":      synth.Llama(goldenSize).F16(),
	"llama-f32":      synth.Llama(goldenSize).F32(),
	"partial-blocks": synth.Llama(synth.Size{Layers: 1, Hidden: 192, Intermediate: 320, Vocabulary: 64}),
	"multiple-tiles": synth.Llama(synth.Size{Layers: 1, Hidden: 256, Intermediate: 8448, Vocabulary: 64}),
	"moe":            synth.MoE(synth.Tiny).WithShardCount(3),
	"moe-block-fp8":  synth.MoE(goldenSize).BlockFP8().WithShardCount(2),
	"moe-modelopt":   synth.MoE(goldenSize).ModelOptNVFP4(),
	"stacked":        synth.Qwen35(goldenSize),
	"transposed":     synth.Llama4(goldenSize),
	"gpt-oss":        synth.GPTOSS(goldenSize),
	"deepseek-v4":    synth.DeepSeekV4(goldenSize),

	"modelopt-o-a-proj": newModelOptWithOAProj(),
}

// newModelOptWithOAProj returns the kind of source that per-tensor-o-a-proj.yaml is written for.
func newModelOptWithOAProj() synth.Checkpoint {
	model := synth.MoE(synth.Tiny).ModelOptNVFP4()
	model.Tensors = append(model.Tensors, synth.New("model.layers.0.self_attn.o_a_proj.weight", tensorcodec.BF16, 128, 256))
	return model
}

// goldenOptions lists the exports to pin besides the built-in views and the
// released recipes, as a checkpoint and the flags of `qfs export`. $ADAPTER and
// $IMATRIX are generated for that checkpoint.
var goldenOptions = []string{
	"synth/moe --view=int4 --search",
	"synth/moe --view=int4 --search=false",
	"synth/moe --view=nvfp4 --search=false",
	"synth/moe --view=fp8-block128 --scale=pow2",
	"synth/moe --view=fp8-block128 --scale=bf16 --block=64x64",
	"synth/moe --view=fp8-dynamic --keep=*.layers.0.*",
	"synth/moe --view=int8 --only=*.o_proj",
	"synth/moe --view=int4 --tp=2",
	"synth/stacked --view=int4 --search",
	"synth/transposed --view=fp8-block128 --scale=pow2",
	"synth/moe-block-fp8 --view=fp8-block128 --only=lm_head",
	"formats/ct-int4 --view=int8 --only=lm_head",
	"recipes/like --like=testdata/cases/recipes/like/reference",
	"recipes/like --like=testdata/cases/recipes/like/reference-config",
	"ct-original --like=testdata/cases/formats/ct-fp8-dynamic/source",
	"ct-original --like=testdata/cases/formats/ct-int4/source",
	"ct-original --like=testdata/cases/formats/ct-nvfp4/source",
	"released/v1 --like=testdata/released/v1/exports/mixed",
	"gguf-cases/llama --view=gguf-q4_k_m --split-size=200kB --keep=*.o_proj",
	"synth/moe --view=nvfp4 --max-size=1.8MB",
	"synth/llama --view=int4 --max-size=400kB",
	"gguf-cases/llama --view=gguf-q4_0 --max-size=700kB",
	"synth/llama --view=bf16 --lora=$ADAPTER",
	"synth/llama --view=fp8-dynamic --lora=$ADAPTER:0.5",
	"synth/llama --view=int4 --imatrix=$IMATRIX",
	"synth/llama --view=nvfp4 --imatrix=$IMATRIX",
	"gguf-cases/llama --view=gguf-q4_k_m --imatrix=$IMATRIX",
}

func TestViewsMatchGoldenHashes(t *testing.T) {
	actual := goldenRecord{encoderVersion: readEncoderVersion(t), hashes: map[string]string{}}
	checkpoints := listGoldenCheckpoints(t)
	for name, source := range checkpoints {
		// The input's own entry distinguishes a changed fixture from a changed encoder.
		actual.hashes[name+" (input)"] = hashDirectory(t, source)
		for _, view := range views.BuiltinViews() {
			if !slices.Contains(recipe.ListGGUF(), view) {
				actual.hashes[name+" "+view] = hashExport(t, source, "--view", view)
			}
		}
	}
	// Only these checkpoints have a tokenizer, which GGUF needs.
	ggufSources, err := filepath.Glob("testdata/gguf-cases/*/source")
	requireNoError(t, err)
	for _, source := range ggufSources {
		name := strings.TrimPrefix(filepath.Dir(source), "testdata/")
		checkpoints[name] = source
		actual.hashes[name+" (input)"] = hashDirectory(t, source)
		for _, view := range recipe.ListGGUF() {
			actual.hashes[name+" "+view] = hashExport(t, source, "--view", view)
		}
	}
	for _, options := range goldenOptions {
		fields := strings.Fields(options)
		actual.hashes[fields[0]+" "+strings.Join(fields[1:], ",")] = hashExport(t, checkpoints[fields[0]], expandGoldenFlags(t, fields[0], checkpoints[fields[0]], fields[1:])...)
	}
	recipeDirectory := copyReleasedRecipes(t)
	for recipeName, name := range releasedRecipeSources {
		actual.hashes[name+" "+recipeName] = hashExport(t, checkpoints[name], "--view", filepath.Join(recipeDirectory, recipeName))
	}

	mismatches := readGoldenRecord(t).compare(actual, *updateGolden)
	for _, mismatch := range mismatches {
		t.Error(mismatch)
	}
	if *updateGolden && len(mismatches) == 0 {
		actual.writeFile(t)
	}
}

// expandGoldenFlags replaces each variable in flags by the path of a seeded input.
func expandGoldenFlags(t *testing.T, checkpointName, source string, flags []string) (expanded []string) {
	t.Helper()
	writeInput := func(variable string) string {
		if variable == "IMATRIX" {
			return writeImatrix(t, source)
		}
		directory := t.TempDir()
		requireNoError(t, synth.Adapter{Model: goldenModels[strings.TrimPrefix(checkpointName, "synth/")], Rank: 4, Seed: 1}.Write(directory))
		return directory
	}
	for _, flag := range flags {
		expanded = append(expanded, os.Expand(flag, writeInput))
	}
	return expanded
}

// listGoldenCheckpoints maps each checkpoint's name to its directory, and writes the synthetic ones.
func listGoldenCheckpoints(t *testing.T) map[string]string {
	t.Helper()
	checkpoints := map[string]string{"ct-original": "testdata/cases/ct-original", "released/v1": releasedSource}
	sources, err := filepath.Glob("testdata/cases/*/*/source")
	requireNoError(t, err)
	for _, source := range sources {
		checkpoints[strings.TrimPrefix(filepath.Dir(source), "testdata/cases/")] = source
	}
	for name, model := range goldenModels {
		directory := t.TempDir()
		requireNoError(t, model.Write(directory))
		checkpoints["synth/"+name] = directory
	}
	return checkpoints
}

func readEncoderVersion(t *testing.T) int64 {
	t.Helper()
	outputDirectory := t.TempDir()
	mustRunQFS(t, "export", releasedSource, outputDirectory, "--view", "bf16")
	return readJSON(t, outputDirectory, "qfs.json").Get("encoder").Int()
}

// hashExport returns the hashes of an export, or rejectedEntry if qfs reports an error.
func hashExport(t *testing.T, source string, flags ...string) string {
	t.Helper()
	outputDirectory := t.TempDir()
	defer func() { requireNoError(t, os.RemoveAll(outputDirectory)) }()
	result := runQFS(t, append([]string{"export", source, outputDirectory}, flags...)...)
	// A Go panic also exits with code 2.
	if result.exitCode == 2 && !strings.Contains(result.stderr, "goroutine ") {
		return rejectedEntry
	}
	if result.exitCode != 0 {
		t.Fatalf("qfs export %s %q: exit code %d: %s", source, flags, result.exitCode, result.stderr)
	}
	return hashDirectory(t, outputDirectory)
}

// hashDirectory returns two SHA-256 hashes, truncated to 128 bits, of file paths
// and contents: one for the shards and one for all other files.
func hashDirectory(t *testing.T, directory string) string {
	t.Helper()
	shardHash, otherHash := sha256.New(), sha256.New()
	requireNoError(t, fs.WalkDir(os.DirFS(directory), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		hash := otherHash
		if strings.HasSuffix(path, ".safetensors") || strings.HasSuffix(path, ".gguf") {
			hash = shardHash
		}
		fmt.Fprintf(hash, "%x  %s\n", sha256.Sum256(readFile(t, directory, path)), path)
		return nil
	}))
	return fmt.Sprintf("%.16x %.16x", shardHash.Sum(nil), otherHash.Sum(nil))
}
