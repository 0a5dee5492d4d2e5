package checkpoint

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"qfs/internal/family"
	"qfs/internal/filenames"
	"qfs/internal/format"
	"qfs/internal/jsonedit"
	"qfs/tensorcodec"
)

// maxLayerCount bounds the names that are generated from num_hidden_layers.
const maxLayerCount = 4096

// GetSetting returns the value of the first key that a config defines, at its
// top level or in its text_config.
func (c *Checkpoint) GetSetting(keys ...string) gjson.Result {
	for _, config := range c.Configs {
		root := jsonedit.Document(config.Text).Get()
		for _, prefix := range []string{"", "text_config."} {
			for _, key := range keys {
				if value := jsonedit.GetMember(root, strings.Split(prefix+key, ".")...); value.Type != gjson.Null {
					return value
				}
			}
		}
	}
	return gjson.Result{}
}

func (c *Checkpoint) parseSettings() {
	c.Architecture, c.DType = c.findArchitecture(), c.detectDType()
	var modelOptFile []byte
	if c.ModelOptConfig != nil {
		modelOptFile = c.ModelOptConfig.Text
	}
	expertDType := c.GetSetting("expert_dtype", format.ConfigKey+".expert_dtype").Str
	c.Quantization = format.ParseConfig(c.findQuantizationSettings(), modelOptFile, expertDType, c.listSideConfigs())
	if c.Quantization.Err != nil {
		c.decodeErrors = append(c.decodeErrors, c.Quantization.Err)
	}
}

func (c *Checkpoint) findArchitecture() *family.Architecture {
	partTypes := map[string]string{}
	for _, part := range []string{"encoder", "decoder"} {
		if partType := c.GetSetting(part + ".model_type").Str; partType != "" && strings.HasSuffix(c.GetSetting("model_type").Str, "encoder-decoder") {
			partTypes[part] = partType
		}
	}
	return family.FindArchitecture(family.Settings{
		PartTypes:        partTypes,
		ModelType:        c.GetSetting("model_type").Str,
		TextModelType:    c.GetSetting("text_config.model_type", "llm_config.model_type", "language_config.model_type").Str,
		LayerCount:       int(min(max(c.GetSetting("num_hidden_layers").Int(), 0), maxLayerCount)),
		HasMistralParams: slices.ContainsFunc(c.Configs, func(config *Document) bool { return config.Name == filenames.MistralParams }),
		TensorNames: func(yield func(string) bool) {
			for _, tensor := range c.Tensors {
				if !yield(tensor.Name) {
					return
				}
			}
		},
	})
}

// findQuantizationSettings prefers the top level and text_config to other sub-configs.
func (c *Checkpoint) findQuantizationSettings() gjson.Result {
	settings := c.GetSetting(format.ConfigKeys...)
	for _, config := range c.Configs {
		if settings.Type == gjson.Null {
			settings = findNestedSettings(jsonedit.Document(config.Text).Get())
		}
	}
	return settings
}

func findNestedSettings(config gjson.Result) gjson.Result {
	for _, value := range config.ForEach {
		if !value.IsObject() || !strings.Contains(value.Raw, format.ConfigKey) {
			continue
		}
		if settings := jsonedit.GetMember(value, format.ConfigKey); settings.IsObject() {
			return settings
		}
		if settings := findNestedSettings(value); settings.Exists() {
			return settings
		}
	}
	return gjson.Result{}
}

// detectDType returns the config's dtype or, without one, the dtype of most weights.
func (c *Checkpoint) detectDType() tensorcodec.DType {
	switch strings.TrimPrefix(c.GetSetting("dtype", "torch_dtype").Str, "torch.") {
	case "bfloat16":
		return tensorcodec.BF16
	case "float16":
		return tensorcodec.F16
	case "float32":
		return tensorcodec.F32
	}
	elementCounts := map[tensorcodec.DType]int64{}
	for _, tensor := range c.Tensors {
		if !strings.Contains(tensor.Name, "scale") {
			elementCounts[tensor.DType] += tensor.Elements()
		}
	}
	mostCommon := tensorcodec.BF16
	for _, dtype := range []tensorcodec.DType{tensorcodec.F16, tensorcodec.F32} {
		if elementCounts[dtype] > elementCounts[mostCommon] {
			mostCommon = dtype
		}
	}
	return mostCommon
}
