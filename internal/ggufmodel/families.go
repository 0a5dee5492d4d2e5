package ggufmodel

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"qfs/internal/checkpoint"
	"qfs/internal/filenames"
)

// family converts one model type.
type family struct {
	architecture string
	// defaults is a JSON object with the values that transformers gives to absent keys.
	defaults string
	// describe adds the metadata and the tensors.
	describe func(*builder)
}

// families is indexed by the model_type of a text model.
var families = map[string]family{
	"llama":            {"llama", llamaDefaults, describeLlama},
	"mistral":          {"llama", mistralDefaults, describeMistral},
	"mixtral":          {"llama", mixtralDefaults, describeMixtral},
	"ministral3":       {"mistral3", ministral3Defaults, describeMinistral3},
	"qwen2":            {"qwen2", qwen2Defaults, describeQwen2},
	"qwen2_moe":        {"qwen2moe", qwen2MoEDefaults, describeQwen2MoE},
	"qwen3":            {"qwen3", qwen3Defaults, describeQwen3},
	"qwen3_moe":        {"qwen3moe", qwen3MoEDefaults, describeQwen3MoE},
	"qwen3_next":       {"qwen3next", qwen3NextDefaults, describeQwen3Next},
	"qwen3_5_text":     {"qwen35", qwen35Defaults, describeQwen35},
	"qwen3_5_moe_text": {"qwen35moe", qwen35MoEDefaults, describeQwen35MoE},
	"gemma3_text":      {"gemma3", gemma3Defaults, describeGemma3},
	"deepseek_v2":      {"deepseek2", deepSeekV2Defaults, describeDeepSeekV2},
	"deepseek_v3":      {"deepseek2", deepSeekV3Defaults, describeDeepSeekV3},
	"kimi_k2":          {"deepseek2", deepSeekV3Defaults, describeDeepSeekV3},
	"glm4_moe":         {"glm4moe", glmMoEDefaults, describeGLMMoE},
	"glm4_moe_lite":    {"deepseek2", glmMoELiteDefaults, describeGLMMoELite},
	"gpt_oss":          {"gpt-oss", gptOSSDefaults, describeGPTOSS},
}

// wrapper is a multimodal model type whose text_config describes an unmodified text model.
type wrapper struct {
	// textModelType applies if text_config has no model_type.
	textModelType string
	// isTied is the default of the top-level tie_word_embeddings.
	isTied bool
}

var wrappers = map[string]wrapper{
	"gemma3":      {"gemma3_text", true},
	"kimi_k25":    {"deepseek_v3", true},
	"kimi_vl":     {"deepseek_v3", false},
	"llava":       {"llama", false},
	"mistral3":    {"mistral", true},
	"qwen3_5":     {"qwen3_5_text", false},
	"qwen3_5_moe": {"qwen3_5_moe_text", false},
}

// visionModules are the parts of a wrapper other than its text model.
var visionModules = []string{"vision_tower", "visual", "multi_modal_projector", "mm_projector"}

// ListModelTypes returns the model types that have a GGUF form, sorted.
func ListModelTypes() []string {
	modelTypes := slices.AppendSeq(slices.Collect(maps.Keys(families)), maps.Keys(wrappers))
	slices.Sort(modelTypes)
	return modelTypes
}

// newBuilder finds the text model's config and its family.
func newBuilder(source *checkpoint.Checkpoint) (*builder, family, error) {
	index := slices.IndexFunc(source.Configs, func(document *checkpoint.Document) bool { return document.Name == filenames.Config })
	if index < 0 {
		return nil, family{}, fmt.Errorf("a GGUF file needs %s; use the model's release for transformers", filenames.Config)
	}
	root := config{firstError: &firstError{}, object: gjson.ParseBytes(source.Configs[index].Text)}
	b := &builder{
		Model:       &Model{source: source, rootConfig: root.object, modelType: root.get("model_type").Str},
		config:      root,
		usedModules: make([]bool, len(source.Modules)),
		usedTensors: map[*checkpoint.Tensor]bool{},
	}
	outerType := b.modelType
	if outer, ok := wrappers[outerType]; ok {
		b.config = root.getObject("text_config")
		b.modelType = cmp.Or(b.get("model_type").Str, outer.textModelType)
		b.isTied = root.getBool("tie_word_embeddings") || outer.isTied && !root.has("tie_word_embeddings")
		for _, name := range visionModules {
			b.omit("only the text model is written, without the vision encoder", name+".", "model."+name+".")
		}
	}
	textFamily, ok := families[b.modelType]
	if !ok {
		b.reject("model_type", "GGUF views support %s", strings.Join(ListModelTypes(), ", "))
	}
	b.Architecture, b.defaults = textFamily.architecture, gjson.Parse(textFamily.defaults)
	if outerType == "mistral3" && b.modelType == "mistral" {
		b.Architecture = "mistral3"
	}
	b.isTied = b.isTied || b.getBool("tie_word_embeddings")
	return b, textFamily, b.err
}
