package synth

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"qfs/tensorcodec"
)

// Adapter describes a PEFT adapter with float32 factors for every projection of a model.
type Adapter struct {
	// Model must be unquantized, without stacks.
	Model Checkpoint
	Rank  int64
	Seed  uint64
}

// Write creates directory if needed and writes the adapter into it.
func (a Adapter) Write(directory string) error {
	factors := Checkpoint{Seed: a.Seed}
	for _, tensor := range a.Model.Tensors {
		if strings.HasSuffix(tensor.Name, "_proj.weight") {
			prefix := "base_model.model." + strings.TrimSuffix(tensor.Name, "weight")
			factors.Tensors = append(factors.Tensors,
				New(prefix+"lora_A.weight", tensorcodec.F32, a.Rank, tensor.Shape[1]), New(prefix+"lora_B.weight", tensorcodec.F32, tensor.Shape[0], a.Rank))
		}
	}
	config := map[string]any{"peft_type": "LORA", "r": a.Rank, "lora_alpha": 2 * a.Rank, "target_modules": ".*_proj", "base_model_name_or_path": "org/base"}
	return errors.Join(os.MkdirAll(directory, 0o755), writeJSON(filepath.Join(directory, "adapter_config.json"), config),
		factors.writeShard(filepath.Join(directory, "adapter_model.safetensors"), factors.Tensors))
}
