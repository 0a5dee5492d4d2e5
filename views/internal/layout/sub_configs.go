package layout

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"qfs/internal/checkpoint"
	"qfs/internal/family"
	"qfs/internal/format"
	"qfs/internal/jsonedit"
	"qfs/views/internal/plan"
)

const (
	textConfigKey = "text_config"
	partGuard     = guardPrefix + "transformers ignores the scales of a quantized checkpoint when it loads only a part of the model. " +
		"Use the whole model's class, or the bf16 view of this checkpoint."
)

// protectSubConfigs covers classes such as CLIPTextModel, which see only their own
// sub-config and would load codes as weights. The table has the names of a causal LM
// that is built from text_config, so that one gets the settings. The others get a guard.
func protectSubConfigs(config jsonedit.Document, p *plan.Plan) jsonedit.Document {
	c := p.Checkpoint()
	flags, settings := c.Architecture.Flags, config.Get(format.ConfigKey)
	if !flags.Has(family.InTransformers) || !settings.IsObject() || !slices.ContainsFunc(c.Modules, p.IsQuantized) {
		return config
	}
	hasPlainTowers := len(c.Architecture.TowerRoots) > 0 &&
		!slices.ContainsFunc(c.Modules, func(m *checkpoint.Module) bool { return m.Role == family.Tower && p.IsQuantized(m) })
	guard := getGuard(config.Get(guardKey))
	return editSubConfigs(config, func(path []string, subConfig jsonedit.Document) jsonedit.Document {
		switch {
		case hasPlainTowers && slices.ContainsFunc(path, isTowerKey):
			return subConfig
		case !flags.Has(family.HasTextCausalLM) || !slices.Equal(path, []string{textConfigKey}):
			return subConfig.Set(partGuard, guardKey)
		}
		return replaceGuard(subConfig.SetRaw(settings.Raw, format.ConfigKey), guard)
	})
}

func isTowerKey(key string) bool {
	return strings.HasPrefix(key, "vision") || strings.HasPrefix(key, "audio")
}

// editSubConfigs edits each nested object that transformers can build a model from.
// Other objects may be passed to a constructor that rejects unknown keys.
func editSubConfigs(config jsonedit.Document, edit func(path []string, subConfig jsonedit.Document) jsonedit.Document, path ...string) jsonedit.Document {
	for key, value := range config.Get().ForEach {
		if !isSubConfig(key.Str, value) {
			continue
		}
		subPath := append(slices.Clip(path), key.Str)
		if edited := edit(subPath, editSubConfigs(jsonedit.Document(value.Raw), edit, subPath...)); string(edited) != value.Raw {
			config = config.SetRaw(string(edited), key.Str)
		}
	}
	return config
}

func isSubConfig(key string, value gjson.Result) bool {
	return value.IsObject() && (key == textConfigKey || key == "vision_config" || value.Get("model_type").Str != "")
}
