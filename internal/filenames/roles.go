package filenames

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"qfs/internal/lazyregexp"
)

// compileAlternatives returns a case-insensitive expression that matches a whole name.
func compileAlternatives(alternatives ...string) func() *regexp.Regexp {
	return lazyregexp.New(`(?is)^(?:` + strings.Join(alternatives, "|") + `)$`)
}

const modelCodeNames = `(modeling|modelling|modular|configuration|tokenization|(image_|video_|audio_)?processing|feature_extraction|generation)(_.*)?\.py`

var (
	trainingFilePattern = compileAlternatives(
		`(optimizer|optim|rng_state|random_states|scaler|sampler|dataloader|trainer|training|train|wandb|deepspeed|ds|accelerate|sweep)([-_.\d].*)?`,
		`(scheduler|lr_scheduler|checkpoint|ckpt|epoch|step|iter|best|last|latest)([-_.\d].*)?\.(bin|pt|pth|safetensors)`,
		`.*_(optim|model)_states\.pt`, `.*_results\.json`, `zero_to_fp32\.py`, `events\.out\..*`,
		`.*\.(jsonl|parquet|arrow|log|distcp|ckpt)`,
	)
	secretFilePattern = compileAlternatives(
		`(.*[-_.])?(secrets?|credentials?|passwords?|(api|access|auth|hf|hub)[-_]?(key|token)s?)([-_.].*)?`, `(token|key)(\.txt)?`, `.*\.(env|pem|key)`,
	)
	backupFilePattern = compileAlternatives(`.*\.(bak|backup|old|orig|tmp|swp|part|incomplete|lock)`, `.*~`, `.*:Zone\.Identifier`)

	trainingDirectoryPattern = compileAlternatives(
		`(tmp-)?(checkpoint|ckpt|global_step|step|epoch|iter)s?[-_=]?\d.*`,
		`wandb|mlruns|runs|logs|lightning_logs|tensorboard|__pycache__|node_modules|venv|lost\+found`,
	)
	otherFormatDirectoryPattern = compileAlternatives(`original|onnx|openvino|coreml|gguf|metal|mlx|tflite`)
	modelDirectoryPattern       = compileAlternatives(
		`code|inference|encoding|custom_generate|(additional_)?chat_templates|(.*[-_])?(tokenizer|processor)([-_].*)?`,
	)
	// The processors of Bark and Wav2Vec2 read files of any name from their directories.
	resourceDirectoryPattern = compileAlternatives(`licen[sc]es?|speaker_embeddings|language_model`)
	// modelPartPattern matches a name with a word for a part of a model. A trainer's state
	// and data have the same formats, but too many names to list.
	modelPartPattern = compileAlternatives(`(.*[^a-z])?(` +
		`adapters?|lora|heads?|linear|dense|pool(er|ing)|norm|classifier|proj(ector|ection)?|connector|resampler|embed(s|dings?)?|` +
		`(auto)?encoder|decoder|vocoder|codec|codebooks?|vae|vq\w*|unet|transformer|scheduler|tower|vision|visual|image|clip|siglip|` +
		`audio|speech|voices?|speakers?|spk\w*|whisper|talker|flow|hift|mtp|draft|eagle|medusa|mean|std|stats` +
		`)([^a-z].*)?`)
	weightFilePattern = compileAlternatives(`.*\.(bin|pt|pth|pkl|npy|npz)`)
	// entryPointPattern matches the files from which libraries load a model, and its card.
	entryPointPattern = compileAlternatives(
		`((generation|adapter|router|scheduler|sentence_bert|.*tokenizer|.*processor)_)?config\.json`, `(modules|model_index|params)\.json`,
		modelCodeNames, `(readme|model_?card)([-_.].*)?`,
	)

	configPattern = compileAlternatives(`(.*[-_.])?config(uration)?([-_.].*)?\.json`, `(modules|model_index|params)\.json`)
	// modelFilePattern has one line each for tokenizers, templates, processors, code, auxiliary weights and publishing.
	modelFilePattern = compileAlternatives(
		`(.*[-_.])?(tokenizer|vocab|vocabulary|merges|tekken|spiece|sentencepiece)([-_.\d].*)?`, `.*\.(model|tiktoken|spm|bpe|vocab)`,
		`(added_tokens|special_tokens_map|normalizer|emoji|byte_maps|word_shape|word_pronunciation|alphabet)\.json`, `bpe\.codes`, `dict([-_.].*)?\.txt`,
		`.*\.(jinja2?|j2)`, `chat_template.*`, `.*system_prompt\.txt`,
		`.*(processor|_stats|_statistics|id2label|label2id|speaker_embeddings_path)\.json`,
		`(.*[-_])?(label|class|token|language|speaker)s?_map(ping)?\.json`, `(class_)?labels\.(json|txt)`,
		modelCodeNames, `(__init__|handler|pipeline|.*_parser(_.*)?)\.py`, `requirements\.txt`,
		`.*\.safetensors`, `.*\.index(\.\w+)?\.json`,
		`(.*[-_. ])?(licen[sc]es?|notices?|copying|copyright|eula|agreement)([-_. ].*)?`, `(readme|model_?card)([-_.].*)?`, `citation\.(cff|bib)`,
		`((.*[-_. ])?(use_policy|usage_policy|acceptable_use|terms_of_use)|terms|authors|patents)([-_].*)?(\.(md|txt|pdf))?`,
	)
	codeFilePattern = compileAlternatives(`.*\.(py|pyi|c|cc|cpp|cu|cuh|h|hpp)`)

	// mainWeightsPattern matches the names that libraries give to a whole model, in any format.
	mainWeightsPattern = compileAlternatives(
		`((diffusion_)?(pytorch|flax)_|tf_|rust_|openvino_|open_clip_(pytorch_)?)?model([-_]\d+-of-\d+|\.\w+|-\d+)*`+
			`\.(safetensors|bin|pt|pth|h5|msgpack|ot)(\.index(\.\w+)?\.json)?`,
		`pytorch_model_fsdp.*`, `consolidated.*`, `ggml-.*`, `.*\.gguf`,
	)
	variantPattern = regexp.MustCompile(`\.(b?fp?(8|16|32)|b?float(16|32)|non_ema|ema)([-.])`)
)

// IsSecretFile reports whether a base name is that of a dotfile or of credentials.
func IsSecretFile(baseName string) bool {
	return strings.HasPrefix(baseName, ".") && baseName != ".gitattributes" || secretFilePattern().MatchString(baseName)
}

// IsPrivateFile reports whether a base name is that of a secret, a backup, or a
// trainer's script, state, data or log.
func IsPrivateFile(baseName string) bool {
	return IsSecretFile(baseName) || trainingFilePattern().MatchString(baseName) || backupFilePattern().MatchString(baseName)
}

// IsPrivateDirectory reports whether a base name is that of a hidden directory, or
// of a trainer's checkpoints or logs.
func IsPrivateDirectory(baseName string) bool {
	return strings.HasPrefix(baseName, ".") || trainingDirectoryPattern().MatchString(baseName)
}

// IsOtherFormatDirectory reports whether a base name is that of a directory with the model in another format.
func IsOtherFormatDirectory(baseName string) bool {
	return otherFormatDirectoryPattern().MatchString(baseName)
}

// IsModelDirectory reports whether a base name is conventional for a directory of
// a model's code, tokenizer, templates or resources.
func IsModelDirectory(baseName string) bool {
	return modelDirectoryPattern().MatchString(baseName) || IsResourceDirectory(baseName)
}

// IsConfig reports whether a base name is that of a JSON config.
func IsConfig(baseName string) bool { return configPattern().MatchString(baseName) }

// IsModelFile reports whether a base name is conventional for a file that loaders or publishers need.
func IsModelFile(baseName string) bool {
	return baseName == ".gitattributes" || IsConfig(baseName) || modelFilePattern().MatchString(baseName) ||
		weightFilePattern().MatchString(baseName) && (IsMainWeights(baseName) || IsModelPart(baseName))
}

// IsModelPart reports whether the base name of a weight file or directory has a word such as "head" or "vae".
func IsModelPart(baseName string) bool { return modelPartPattern().MatchString(baseName) }

// IsEntryPoint reports whether a library or the Hub opens a file with this base name unasked.
func IsEntryPoint(baseName string) bool { return entryPointPattern().MatchString(baseName) }

// IsResourceDirectory reports whether a base name is that of a directory whose files a model needs under any name.
func IsResourceDirectory(baseName string) bool {
	return resourceDirectoryPattern().MatchString(baseName)
}

// IsCode reports whether a base name is that of Python code or of a kernel's source.
func IsCode(baseName string) bool { return codeFilePattern().MatchString(baseName) }

// IsMainWeights reports whether a base name is that of a whole model's weights or their index.
func IsMainWeights(baseName string) bool { return mainWeightsPattern().MatchString(baseName) }

// IsDocument reports whether name has the extension of a page or an image that a model card can link to.
func IsDocument(name string) bool {
	return slices.Contains([]string{".md", ".pdf", ".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp", ".avif"}, strings.ToLower(path.Ext(name)))
}

// IsIndex reports whether name is that of a safetensors index, with or without a variant.
func IsIndex(name string) bool {
	plainName, _ := SplitVariant(name)
	return strings.HasSuffix(plainName, IndexSuffix)
}

// IsAdapter reports whether a base name is that of a PEFT adapter's weights or their index.
func IsAdapter(baseName string) bool { return strings.HasPrefix(baseName, "adapter_model") }

// SplitVariant returns "model.safetensors" and "fp16" for "model.fp16.safetensors".
// variant is "" for a name without one.
func SplitVariant(name string) (plainName, variant string) {
	match := variantPattern.FindStringSubmatchIndex(name)
	if match == nil {
		return name, ""
	}
	return name[:match[0]] + name[match[3]:], name[match[2]:match[3]]
}
