package views

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"
)

func generateComposite(t *testing.T, modelType, module string) fs.FS {
	config := fmt.Sprintf(`{"model_type": %q, "text_config": {"a": 1}, "vision_config": {"a": 1}, "ffn_config": {"a": 1}}`, modelType)
	return generateWithConfig(t, config, newBF16Weight(module, 256, 256))
}

func TestSubConfigsGetTheSettingsOrAGuard(t *testing.T) {
	qwen := generateComposite(t, "qwen3_5", "model.language_model.layers.0.mlp.down_proj")
	clip := generateComposite(t, "clip", "text_model.encoder.layers.0.mlp.fc1")
	for _, test := range []struct {
		tree fs.FS
		// expected has the keys that the view adds to text_config and to vision_config.
		recipe, expected string
	}{
		{qwen, "int8", "quantization_config;"},
		{qwen, "fp8-1d-256", "quantization_config transformers_weights;"},
		{qwen, "{base: fp8-1d-256, config: {transformers_weights: null}}", "quantization_config;"},
		{buildView(t, qwen, "fp8-1d-256"), "int8", "quantization_config;"},
		{clip, "int8", "transformers_weights;transformers_weights"},
		{buildView(t, clip, "int8"), "bf16", ";"},
		{generateComposite(t, "novel", downProj), "int8", ";"},
	} {
		view := buildView(t, test.tree, test.recipe)
		listAddedKeys := func(subConfig string) (keys []string) {
			for _, key := range readConfigValue(view, subConfig+".@keys").Array()[1:] {
				keys = append(keys, key.Str)
			}
			return keys
		}
		if actual := strings.Join(listAddedKeys("text_config"), " ") + ";" + strings.Join(listAddedKeys("vision_config"), " "); actual != test.expected {
			t.Errorf("%s adds %q, expected %q", test.recipe, actual, test.expected)
		}
		assertJSONEqual(t, readConfigValue(view, "ffn_config"), `{"a": 1}`)
	}
}
