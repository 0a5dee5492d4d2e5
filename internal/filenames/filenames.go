// Package filenames defines the file names that have a meaning in a checkpoint.
package filenames

import (
	"path"
	"slices"
	"strings"
)

// Names and suffixes of a checkpoint's files.
const (
	Config = "config.json"
	// MistralParams is the config of Mistral's native format.
	MistralParams  = "params.json"
	ModelOptConfig = "hf_quant_config.json"
	ModelCard      = "README.md"
	// Provenance records the source and recipe of a view.
	Provenance = "qfs.json"
	// ExportState is the directory that marks an unfinished export.
	ExportState = ".qfs-export"
	// AdapterConfig and AdapterWeights are the files of a PEFT adapter.
	AdapterConfig  = "adapter_config.json"
	AdapterWeights = "adapter_model.safetensors"
	// SentenceModules and PipelineIndex list the components of a
	// sentence-transformers model and of a diffusers pipeline.
	SentenceModules = "modules.json"
	PipelineIndex   = "model_index.json"

	ShardSuffix = ".safetensors"
	IndexSuffix = ShardSuffix + ".index.json"
	// SingleShard is the shard of a checkpoint that needs no index.
	SingleShard  = "model" + ShardSuffix
	Index        = "model" + IndexSuffix
	MistralIndex = "consolidated" + IndexSuffix
)

// QWeightConfigs are the files in which AWQ and GPTQ tools store their settings, by priority.
var QWeightConfigs = []string{"quantize_config.json", "quant_config.json", "quantization_config.json"}

// IsSafetensors reports whether name has the suffix of a shard.
func IsSafetensors(name string) bool { return strings.HasSuffix(name, ShardSuffix) }

// IsShard reports whether name is a safetensors or GGUF file at the top level of a view.
func IsShard(name string) bool {
	return (IsSafetensors(name) || IsGGUF(name)) && !strings.Contains(name, "/")
}

// IsGGUF reports whether name has the extension of a GGUF file.
func IsGGUF(name string) bool { return strings.EqualFold(path.Ext(name), ".gguf") }

func isPickle(name string) bool {
	return slices.Contains([]string{".bin", ".pt", ".pth", ".ckpt", ".pkl"}, strings.ToLower(path.Ext(name)))
}

// DescribeUnsupportedWeights tells the user how to replace the weight files
// among names that are in another format. It returns "" if there are none.
func DescribeUnsupportedWeights(names ...string) string {
	switch {
	case slices.ContainsFunc(names, IsGGUF):
		return "qfs reads safetensors, not GGUF; use the checkpoint that the GGUF file was made from"
	case slices.ContainsFunc(names, isPickle):
		return "qfs reads safetensors, not PyTorch pickles; load the model and save it with save_pretrained"
	}
	return ""
}
