//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"qfs/internal/synth"
	"qfs/tensorcodec"
)

// The huge tensor has more than 2^32 elements. Its tail is its last row of 128x128 blocks.
const (
	hugeTensorName                = "model.layers.0.mlp.down_proj.weight"
	tailRowCount, hugeColumnCount = 128, 1 << 16
)

// exportedInputs are views of the input "bf16" whose exports are also used as inputs.
var exportedInputs = []string{"fp8-1d-256", "fp4-moe", "fp8-dynamic", "fp8-tensor", "int8", "int4", "mxfp4", "nvfp4"}

// scaleSize reduces size if the flag -small is set.
func (b *bench) scaleSize(size synth.Size) synth.Size {
	if b.useSmallInputs {
		size.Layers, size.Experts, size.Vocabulary = 1, max(size.Experts/8, 2), size.Vocabulary/32
	}
	return size
}

// listGenerators maps each input name to the function that writes it. An input has
// about 1.1 billion weights, unless its name indicates another size.
func (b *bench) listGenerators() map[string]func(directory string) error {
	moeSize := b.scaleSize(synth.Size{Layers: 9, Hidden: 2048, Intermediate: 1024, Experts: 16, Vocabulary: 32000})
	denseSize := b.scaleSize(synth.Size{Layers: 22, Hidden: 2048, Intermediate: 5632, Vocabulary: 32000})
	// The layers of Llama 3 8B, whose MLP weights are read in several strips if transposed.
	largeDenseSize := b.scaleSize(synth.Size{Layers: 5, Hidden: 4096, Intermediate: 14336, Vocabulary: 4096})
	smallExpertsSize := b.scaleSize(synth.Size{Layers: 22, Hidden: 512, Intermediate: 128, Experts: 256, Vocabulary: 4096})
	// Llama 4's own experts: 240 MiB each.
	largeExpertsSize := b.scaleSize(synth.Size{Layers: 1, Hidden: 5120, Intermediate: 8192, Experts: 16, Vocabulary: 4096})
	embeddingSize := b.scaleSize(synth.Size{Layers: 1, Hidden: 4096, Intermediate: 4096, Vocabulary: 262144})
	partialBlocksSize := b.scaleSize(synth.Size{Layers: 12, Hidden: 2880, Intermediate: 1440, Experts: 6, Vocabulary: 8000})

	hugeEmbedding := synth.Llama(embeddingSize)
	hugeEmbedding.Tensors = slices.DeleteFunc(hugeEmbedding.Tensors, func(t synth.Tensor) bool { return t.Name == "lm_head.weight" })
	hugeEmbedding.Config["tie_word_embeddings"] = true

	fp8Reference := synth.MoE(moeSize).BlockFP8()
	fp8Reference.Sparse = true
	for i, tensor := range fp8Reference.Tensors {
		if tensor.DType == tensorcodec.F32 {
			fp8Reference.Tensors[i].DType = tensorcodec.BF16
		}
	}

	listGenerators := map[string]func(string) error{
		"10-mb":            synth.Llama(synth.Size{Layers: 2, Hidden: 512, Intermediate: 1024, Vocabulary: 512}).Write,
		"huge-embedding":   hugeEmbedding.Write,
		"fp8-reference":    fp8Reference.Write,
		"deepseek-v3":      func(directory string) error { return synth.DeepSeekV3(1).Write(directory) },
		"deepseek-v3x10":   func(directory string) error { return synth.DeepSeekV3(10).Write(directory) },
		"huge-tensor-tail": newSingleTensorCheckpoint(tailRowCount).Write,
		"huge-tensor":      b.writeHugeTensor,
	}
	listGenerators["huge-embedding-gguf"] = newTokenizedGenerator(hugeEmbedding)
	listGenerators["deepseek-v3-gguf"] = func(directory string) error { return newTokenizedGenerator(synth.DeepSeekV3(1))(directory) }
	for name, checkpoint := range map[string]synth.Checkpoint{
		"bf16":             synth.MoE(moeSize),
		"f16":              synth.MoE(moeSize).F16(),
		"f32":              synth.MoE(moeSize).F32(),
		"fp8-block128":     synth.MoE(moeSize).BlockFP8(),
		"modelopt-nvfp4":   synth.MoE(moeSize).ModelOptNVFP4(),
		"awq":              synth.Llama(largeDenseSize).AWQ(),
		"gptq":             synth.Llama(largeDenseSize).GPTQ(false),
		"gptq-act-order":   synth.Llama(largeDenseSize).GPTQ(true),
		"gpt-oss":          synth.GPTOSS(moeSize),
		"deepseek-v4":      synth.DeepSeekV4(moeSize),
		"stacks":           synth.Qwen35(moeSize),
		"transposed-stack": synth.Llama4(moeSize),
		"large-experts":    synth.Llama4(largeExpertsSize),
		"moe":              newFoldableMoE(moeSize),
		"dense":            synth.Llama(denseSize),
		"dense-fp8":        synth.Llama(denseSize).BlockFP8(),
		"small-experts":    synth.MoE(smallExpertsSize),
		"partial-blocks":   synth.MoE(partialBlocksSize).BlockFP8(),
	} {
		listGenerators[name] = checkpoint.WithShardCount(4).Write
	}
	addAdapterGenerators(listGenerators, synth.Llama(denseSize))
	b.addFeatureGenerators(listGenerators)
	for _, input := range imatrixInputs {
		listGenerators[input+imatrixSuffix] = b.newImatrixGenerator(input)
	}
	for _, view := range exportedInputs {
		listGenerators[view] = func(directory string) error {
			source, err := b.ensureInput("bf16")
			if err == nil {
				_, err = captureOutput(b.newQFSCommand("export", source, directory, "--view", view))
			}
			return err
		}
	}
	return listGenerators
}

// newFoldableMoE has a routing that llama.cpp can compute, which folds and GGUF views need.
func newFoldableMoE(size synth.Size) synth.Checkpoint {
	checkpoint := synth.MoE(size)
	checkpoint.Config["norm_topk_prob"] = true
	return checkpoint
}

func newSingleTensorCheckpoint(rowCount int64) synth.Checkpoint {
	return synth.Checkpoint{
		Config:  map[string]any{"model_type": "llama", "torch_dtype": "bfloat16"},
		Tensors: []synth.Tensor{synth.New(hugeTensorName, tensorcodec.BF16, rowCount, hugeColumnCount)},
	}
}

// writeHugeTensor writes a sparse file with one huge tensor, whose tail equals the input "huge-tensor-tail".
func (b *bench) writeHugeTensor(directory string) error {
	hugeCheckpoint := newSingleTensorCheckpoint(1<<32/hugeColumnCount + tailRowCount)
	hugeCheckpoint.Sparse = true
	tailDirectory, err := b.ensureInput("huge-tensor-tail")
	if err := errors.Join(err, hugeCheckpoint.Write(directory)); err != nil {
		return err
	}
	tailShard, err := os.ReadFile(listShards(tailDirectory)[0])
	if err != nil {
		return err
	}
	tailBytes := tailShard[len(tailShard)-2*tailRowCount*hugeColumnCount:]
	file, err := os.OpenFile(listShards(directory)[0], os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	if _, err = file.Seek(-int64(len(tailBytes)), io.SeekEnd); err == nil {
		_, err = file.Write(tailBytes)
	}
	return errors.Join(err, file.Close())
}

// ensureInput returns the directory of the named input, and generates it on first use.
func (b *bench) ensureInput(name string) (string, error) {
	if name == "real" {
		return filepath.Abs(b.realModelPath)
	}
	directory := b.getWorkPath("inputs", name)
	if _, err := os.Stat(directory); err == nil {
		return directory, nil
	}
	log.Printf("generating %s", directory)
	partialDirectory := directory + ".partial"
	if err := os.RemoveAll(partialDirectory); err != nil {
		return "", err
	}
	if err := b.listGenerators()[name](partialDirectory); err != nil {
		return "", fmt.Errorf("generating %s: %w", name, err)
	}
	return directory, os.Rename(partialDirectory, directory)
}

func (b *bench) generateAllInputs() error {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(b.listGenerators())) {
		_, err := b.ensureInput(name)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
