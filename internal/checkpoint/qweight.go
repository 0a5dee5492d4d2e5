package checkpoint

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"qfs/internal/family"
	"qfs/internal/filenames"
	"qfs/internal/format"
	"qfs/internal/jsonedit"
)

func isQWeight(tensor *Tensor) bool { return strings.HasSuffix(tensor.Name, "."+format.QWeightName) }

// loadQWeightFiles opens the side configs of an AWQ or GPTQ checkpoint, which then are no side files.
func (l *fileLoader) loadQWeightFiles(names []string) {
	if !slices.ContainsFunc(l.Shards, func(shard *Shard) bool { return slices.ContainsFunc(shard.Tensors, isQWeight) }) {
		return
	}
	for _, name := range filenames.QWeightConfigs {
		if containsSorted(names, name) {
			l.openConfig(name)
		}
	}
	_ = l.wait() // the caller reports the errors
	slices.SortFunc(l.QWeightConfigs, func(a, b *Document) int {
		return slices.Index(filenames.QWeightConfigs, a.Name) - slices.Index(filenames.QWeightConfigs, b.Name)
	})
	// AutoGPTQ names its file gptq_model-4bit-128g.safetensors, which transformers finds only through an index.
	if len(l.Indexes) == 0 && !containsSorted(names, filenames.Index) && !containsSorted(names, filenames.SingleShard) {
		l.Indexes = append(l.Indexes, &Index{Name: filenames.Index, Metadata: jsonedit.Document("{}")})
	}
}

func (c *Checkpoint) listSideConfigs() (configs []format.SideConfig) {
	for _, document := range c.QWeightConfigs {
		configs = append(configs, format.SideConfig{Name: document.Name, Settings: gjson.ParseBytes(document.Text)})
	}
	return configs
}

// addQWeightModule is addModule for the qweight of an AWQ or GPTQ checkpoint.
func (c *Checkpoint) addQWeightModule(name string, codesIndex int, class family.Class, hasBias func(module string) bool) {
	codes := c.Tensors[codesIndex]
	storage := &Storage{Codes: codes, checkpoint: c}
	var errs []error
	var knownTensors []*Tensor
	for _, tensor := range c.listSiblings(codesIndex, codes.Name[:len(name)+1]) {
		leaf := tensor.Name[len(name)+1:]
		part := format.ClassifyQWeightTensor(leaf)
		if strings.Contains(leaf, ".") || part == format.PartBias && hasBias(name) {
			continue
		}
		if part == format.PartBias {
			part = format.PartActivationScale // Conversion drops it too.
		}
		if storage.addTensor(tensor, part) {
			knownTensors = append(knownTensors, tensor)
		} else {
			errs = append(errs, tensor.Errorf("qfs does not know how this tensor applies to the weight of its module"))
		}
	}
	match, rowCount := c.Quantization.MatchQWeight(storage.getHeaders())
	errs = append(errs, storage.applyMatch(match, rowCount))
	if class.Role == family.Embedding {
		errs = append(errs, codes.Errorf("qfs cannot decode a quantized embedding; use a checkpoint that quantizes only linear layers"))
	}
	storage.recordDecodeError(errs...)
	var matrix Matrix = &storedMatrix{storage: storage, rowCount: rowCount}
	if class.Traits.Has(family.Conv1D) {
		// The quantizer replaced this [inputs, outputs] weight with a linear layer.
		matrix, c.hasQuantizedConv1D = &transposedMatrix{expertKey: expertKey{storage: storage}, rowCount: storage.columnCount}, true
	}
	module := newModule(name, matrix, storage, class)
	for _, tensor := range knownTensors {
		tensor.Module = module
	}
	c.Modules = append(c.Modules, module)
}

// checkQWeightPart detects a part of an AWQ or GPTQ module that has no qweight.
func (c *Checkpoint) checkQWeightPart(t *Tensor) {
	module, leaf := family.SplitName(t.Name)
	switch part := format.ClassifyQWeightTensor(leaf); {
	case part == format.PartScales && len(t.Shape) == 1:
		c.decodeErrors = append(c.decodeErrors, t.Errorf("AutoAWQ divides an activation by these scales, and qfs cannot fold them into the next layer; "+
			"use the original or a GPTQ checkpoint of this model"))
	case part == format.PartScales, part == format.PartZeroPoints, part == format.PartGroupIndex:
		c.decodeErrors = append(c.decodeErrors, t.Errorf("%s has no 2-D qweight; the checkpoint is incomplete or uses an unsupported layout", module))
	}
}

// typesWithConfiguredBiases are the model types whose config determines which linear layers have a bias.
var typesWithConfiguredBiases = []string{"cohere", "gemma", "gemma2", "llama", "mistral", "mixtral", "phi3", "qwen2", "qwen2_moe", "qwen2_vl"}

// newBiasPredicate returns a function that is false for a module that loaders build
// without a bias. AutoGPTQ stores a bias of zeros for those too.
func (c *Checkpoint) newBiasPredicate() func(module string) bool {
	if !slices.Contains(typesWithConfiguredBiases, c.Architecture.Type) {
		return func(string) bool { return true }
	}
	hasAttentionBias, hasMLPBias := c.GetSetting("attention_bias").Bool() || c.GetSetting("bias").Bool(), c.GetSetting("mlp_bias").Bool()
	hasQKVBias := hasAttentionBias || strings.HasPrefix(c.Architecture.Type, "qwen2") || c.GetSetting("qkv_bias").Bool()
	return func(module string) bool {
		switch {
		case !strings.HasPrefix(module, "model.layers."):
			return true
		case strings.HasSuffix(module, ".self_attn.o_proj"):
			return hasAttentionBias
		case strings.Contains(module, ".self_attn."):
			return hasQKVBias
		}
		return hasMLPBias
	}
}
