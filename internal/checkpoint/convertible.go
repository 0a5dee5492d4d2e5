package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"qfs/internal/filenames"
)

// adapterTensorPattern matches the factors that PEFT, diffusers and kohya write.
var adapterTensorPattern = regexp.MustCompile(`(^|[._])lora[._](A|B|up|down|embedding_[AB]|magnitude_vector)(\.|$)`)

// containsAdapterTensors reports whether at least half of a shard's tensors are adapter factors.
func containsAdapterTensors(shard *Shard) bool {
	factorCount := 0
	for _, tensor := range shard.Tensors {
		switch {
		case !strings.Contains(tensor.Name, "lora"):
			if strings.Contains(tensor.Name, ".base_layer.") {
				return false
			}
		case adapterTensorPattern.MatchString(tensor.Name):
			factorCount++
		}
	}
	return factorCount > 0 && 2*factorCount >= len(shard.Tensors)
}

// CheckConvertible returns an error if the checkpoint is not a complete model.
func (c *Checkpoint) CheckConvertible() error {
	if _, err := fs.Stat(c.sideFiles.tree, filenames.ExportState); err == nil {
		return fmt.Errorf("the source contains %s, so it is an unfinished export; run that export again first", filenames.ExportState)
	}
	// A model with built-in adapters has many factors too, but it also has a config.
	isFullModel := func(shard *Shard) bool {
		return !filenames.IsAdapter(shard.Name) && (len(c.Configs) > 0 || !containsAdapterTensors(shard))
	}
	if slices.ContainsFunc(c.Shards, isFullModel) {
		return nil
	}
	return fmt.Errorf("%s: %w; use its base model as the source, and merge the adapter with --lora", c.Shards[0].Name, ErrAdapter)
}

// ErrAdapter reports an adapter that is given as a checkpoint.
var ErrAdapter = errors.New("a PEFT or LoRA adapter, not a full model")

// maxNamesInError bounds the file names that an error lists.
const maxNamesInError = 10

func (c *Checkpoint) newNoShardsError() error {
	entries, _ := fs.ReadDir(c.sideFiles.tree, ".") // loading has listed it
	var weightNames, modelDirectories []string
	for _, entry := range entries {
		if name := entry.Name(); entry.IsDir() && isFile(c.sideFiles.tree, name+"/"+filenames.Config) {
			modelDirectories = append(modelDirectories, name+"/")
		} else if filenames.IsMainWeights(name) || filenames.DescribeUnsupportedWeights(name) != "" && name != "training_args.bin" {
			weightNames = append(weightNames, name)
		}
	}
	joinNames := func(names []string) string { return strings.Join(names[:min(len(names), maxNamesInError)], ", ") }
	switch {
	case len(weightNames) > 0:
		advice := cmp.Or(filenames.DescribeUnsupportedWeights(weightNames...), "qfs does not read these")
		return fmt.Errorf("no .safetensors file, only %s; %s", joinNames(weightNames), advice)
	case len(modelDirectories) > 0:
		return fmt.Errorf("no .safetensors file; give the directory that contains the model's shards, such as %s", joinNames(modelDirectories))
	}
	return errors.New("no .safetensors file; give the directory that contains the model's shards")
}
