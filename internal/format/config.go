package format

import (
	"fmt"
	"slices"

	"github.com/tidwall/gjson"

	"qfs/internal/family"
	"qfs/internal/filenames"
	"qfs/internal/jsonedit"
	"qfs/quant"
)

// ConfigKey is the key of the quantization settings in config.json.
const ConfigKey = "quantization_config"

// ConfigKeys are all keys under which a config stores quantization settings, by priority.
var ConfigKeys = []string{ConfigKey, "compression_config", "quantization"}

// Config is what a checkpoint's config files say about its encodings.
type Config struct {
	Dialect Dialect
	// Settings is the quantization_config object, from whichever file has it.
	Settings gjson.Result
	// Encodings are those that Settings allow. Each module's tensors select one.
	Encodings []Encoding
	// Pow2 means that every scale is declared to be a power of two.
	Pow2 bool
	// Err is the reason that qfs can decode no weight under this config, or nil.
	Err error

	method, fileName           string
	sideConfigs                []SideConfig
	expertDType                string
	isDeclared, isDecompressed bool
}

// ParseConfig interprets the quantization settings of config.json. modelOptFile is
// the content of hf_quant_config.json, or nil. expertDType is DeepSeek V4's key.
// sideConfigs are those of a checkpoint with qweight tensors, by priority.
func ParseConfig(settings gjson.Result, modelOptFile []byte, expertDType string, sideConfigs []SideConfig) *Config {
	config := &Config{Dialect: baseDialect{}, Settings: settings, method: settings.Get("quant_method").String(), expertDType: expertDType}
	fileName := filenames.Config
	if modelOptFile != nil && defersToModelOptFile(config.method, settings) {
		config.Settings, config.method, fileName = gjson.GetBytes(modelOptFile, modelOptFileKey), modelOptMethod, filenames.ModelOptConfig
	}
	if len(sideConfigs) > 0 && len(config.Settings.Map()) == 0 {
		config.Settings, config.method, fileName = sideConfigs[0].Settings, inferQWeightMethod(sideConfigs[0].Settings), sideConfigs[0].Name
	}
	config.fileName, config.sideConfigs = fileName, sideConfigs
	config.Pow2 = config.Settings.Get("scale_fmt").Str == pow2ScaleFormat
	config.isDecompressed = config.Settings.Get("quantization_status").Str == "decompressed"
	config.isDeclared = config.method != "" || len(config.Settings.Map()) > 0
	// The dialects match disjoint configs, so their order does not matter.
	for _, dialect := range dialects {
		if dialect.MatchesConfig(config.method, config.Settings) {
			config.Dialect = dialect
		}
	}
	var err error
	if config.Encodings, err = config.Dialect.ParseConfig(config); err != nil {
		config.Encodings, config.Err = nil, fmt.Errorf("%s: %w", fileName, err)
	}
	return config
}

// IsDeclared reports whether the checkpoint has quantization settings.
func (c *Config) IsDeclared() bool { return c.isDeclared }

// IsDecompressed reports whether float weights contain values although their scales remain.
func (c *Config) IsDecompressed() bool { return c.isDecompressed }

// IsAttentionScale reports whether a tensor outside any weight, whose name ends in
// leaf, is a static scale of the KV cache or of activations.
func (c *Config) IsAttentionScale(leaf string, elementCount int64) bool {
	return slices.Contains(attentionScaleNames, leaf) && (elementCount == 1 || c.Settings.Get("kv_cache_scheme").IsObject())
}

var attentionScaleNames = []string{"q_scale", "k_scale", "v_scale", "kv_scale", "q_zero_point", "k_zero_point", "v_zero_point", "input_scale"}

// CompileSkipList returns the modules that the config declares unquantized.
func (c *Config) CompileSkipList() *ModuleList {
	return CompileModuleList(c.Dialect, listSkipEntries(c.Settings)...)
}

// HasFP4Experts reports whether the config declares DeepSeek V4's FP4 routed experts.
func (c *Config) HasFP4Experts() bool { return c.expertDType == "fp4" }

func listSkipEntries(settings gjson.Result) (entries []string) {
	for _, key := range []string{"ignored_layers", "modules_to_not_convert", "ignore", "exclude_modules"} {
		entries = append(entries, jsonedit.ToStrings(settings.Get(key))...)
	}
	return entries
}

// checkAmendment reports whether the config must change to describe model. It
// returns false and an error if it must, but its skip list cannot be interpreted.
func (c *Config) checkAmendment(model *Model) (isNeeded bool, err error) {
	if !slices.ContainsFunc(model.Modules, differsFromBase) {
		// A skip list that Go cannot compile is its author's own, and stays as it is.
		skipList := c.CompileSkipList()
		return model.FollowsReference && skipList.Err == nil && c.omitsSkippedName(model, skipList), nil
	}
	err = c.CompileSkipList().Err
	return err == nil, err
}

// omitsSkippedName reports whether a loader would build an unquantized layer quantized
// under this config, because it knows the layer by another name or ties it.
func (c *Config) omitsSkippedName(model *Model, skipList *ModuleList) bool {
	spec := c.Dialect.Spec()
	if !spec.ReplacesLayers && !spec.QuantizesEachLinear {
		return false
	}
	isOmitted := func(name string) bool {
		return !skipList.Contains(name) && len(c.Dialect.SelectEncodings(c, name, family.Unknown)) > 0
	}
	for module := range model.iterateUnits() {
		isLinear := module.Role != family.Embedding && module.Role != family.Router && !module.Traits.Has(family.TransformersUnquantized)
		if !module.IsQuantized && module.IsListed && isLinear && slices.ContainsFunc(model.listLoaderNames(module), isOmitted) {
			return true
		}
	}
	// Every loader of the fp8 dialect skips a head named lm_head by itself.
	return slices.ContainsFunc(model.Architecture.TiedNames, func(name string) bool {
		return isOmitted(name) && (name != "lm_head" || !spec.ReplacesLayers) &&
			!slices.ContainsFunc(model.Modules, func(module Module) bool { return module.Name == name })
	})
}

func parseBlockSize(size gjson.Result) (quant.Block, error) {
	if lengths := size.Array(); len(lengths) == 2 {
		height, heightErr := parseGroupSize(lengths[0])
		width, widthErr := parseGroupSize(lengths[1])
		if heightErr == nil && widthErr == nil {
			return quant.Block{Rows: height.Cols, Cols: width.Cols}, nil
		}
	}
	return quant.Block{}, fmt.Errorf("%.100s is not a pair of block lengths", size.Get("@ugly").Raw)
}

func parseGroupSize(size gjson.Result) (quant.Block, error) {
	if size.Num < 1 || size.Num > MaxRowLength || size.Num != float64(size.Int()) {
		return quant.Block{}, fmt.Errorf("%.100q is not a block length", size.Raw)
	}
	return quant.Block{Rows: 1, Cols: int(size.Int())}, nil
}
