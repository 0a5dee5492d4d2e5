package format

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"qfs/internal/family"
	"qfs/internal/jsonedit"
	"qfs/quant"
)

// modelOptDialect is NVIDIA ModelOpt's config, in config.json or hf_quant_config.json.
type modelOptDialect struct{ baseDialect }

var _ = registerDialect(modelOptDialect{})

const (
	modelOptMethod = "modelopt"
	// modelOptFileKey is the key of the settings in hf_quant_config.json.
	modelOptFileKey = "quantization"
	// modelOptMixed is the quant_algo of a config that names an algorithm per module.
	modelOptMixed    = "MIXED_PRECISION"
	modelOptBlockFP8 = "FP8_BLOCK128"
)

// modelOptEncodings is keyed by quant_algo. Each scheme's file adds its own.
var modelOptEncodings = map[string][]Encoding{}

func registerModelOptEncodings(encodings []Encoding, algorithms ...string) []Encoding {
	for _, algorithm := range algorithms {
		modelOptEncodings[algorithm] = encodings
	}
	return encodings
}

var modelOptDialectSpec = DialectSpec{omitsTensorLayout: true}

func (modelOptDialect) Spec() *DialectSpec { return &modelOptDialectSpec }

// defersToModelOptFile reports whether hf_quant_config.json overrides the settings of config.json.
func defersToModelOptFile(method string, settings gjson.Result) bool {
	return method == "" || strings.HasPrefix(method, modelOptMethod) && !settings.Get("quant_algo").Exists()
}

func (modelOptDialect) MatchesConfig(method string, settings gjson.Result) bool {
	return strings.HasPrefix(method, modelOptMethod) || method == "" && settings.Get("quant_algo").Exists() && !settings.Get("qformat_weight").Exists()
}

// getAlgorithm returns quant_algo in upper case, as vLLM compares it.
func getAlgorithm(settings gjson.Result) string {
	return strings.ToUpper(settings.Get("quant_algo").String())
}

func (modelOptDialect) ParseConfig(config *Config) (encodings []Encoding, err error) {
	if scaleEncoding := config.Settings.Get("weight_scale_encoding"); scaleEncoding.Type != gjson.Null {
		return nil, fmt.Errorf("qfs cannot decode weight_scale_encoding %s", scaleEncoding.Raw)
	}
	algorithms := []string{getAlgorithm(config.Settings)}
	if algorithms[0] == modelOptMixed {
		algorithms = nil
		for _, layer := range config.Settings.Get("quantized_layers").ForEach {
			algorithms = append(algorithms, getAlgorithm(layer))
		}
		slices.Sort(algorithms)
	}
	for _, algorithm := range slices.Compact(algorithms) {
		known, ok := modelOptEncodings[algorithm]
		// An empty algorithm means that only the KV cache is quantized.
		if !ok && algorithm != "" {
			return nil, fmt.Errorf("qfs cannot decode the ModelOpt quant_algo %q", algorithm)
		}
		encodings = append(encodings, known...)
	}
	return encodings, nil
}

func (modelOptDialect) SelectEncodings(config *Config, _ string, _ family.Role) []Encoding {
	return config.Encodings
}

func (d modelOptDialect) AmendConfig(base *Config, model *Model) (Output, error) {
	settings := jsonedit.ToDocument(base.Settings)
	if !settings.Get("quant_method").Exists() {
		settings = settings.Set(modelOptMethod, "quant_method")
	}
	if isNeeded, err := base.checkAmendment(model); !isNeeded {
		return Output{Settings: settings}, err
	}
	return d.amendSettings(settings, base, model)
}

func (d modelOptDialect) AmendSideConfig(file jsonedit.Document, base *Config, model *Model, patch jsonedit.Object) jsonedit.Document {
	if !file.Get(modelOptFileKey).IsObject() {
		return file
	}
	output := Output{Settings: jsonedit.ToDocument(file.Get(modelOptFileKey))}
	if slices.ContainsFunc(model.Modules, differsFromBase) {
		output, _ = d.amendSettings(output.Settings, base, model) // AmendConfig reports the same error
	}
	return file.SetRaw(string(output.Settings.ApplyPatch(patch)), modelOptFileKey)
}

func (d modelOptDialect) amendSettings(settings jsonedit.Document, base *Config, model *Model) (output Output, err error) {
	skipListKey := "ignore"
	if settings.Get("exclude_modules").Exists() || settings.Get("quant_method").Str == "" {
		skipListKey = "exclude_modules"
	}
	settings = settings.Set(model.amendSkipList(d, settings.Get(), nil), skipListKey)

	algorithm := getAlgorithm(base.Settings)
	layers := map[string]string{}
	for _, module := range model.Modules {
		switch target := module.Target; {
		case !module.DiffersFromBase:
		case target == nil:
			layers[module.Name], layers[module.Experts] = "", ""
		case algorithm == modelOptMixed && target.Code == quant.E4M3 && target.Block == fp8SquareBlock && target.Method == quant.FullRange:
			layers[module.Name], layers[module.Experts] = `{"quant_algo":"`+modelOptBlockFP8+`"}`, ""
			output.Notes = []string{"the quant_algo " + modelOptBlockFP8 + " needs a patched vLLM"}
		case err == nil:
			err = fmt.Errorf("a ModelOpt %s config cannot describe %s for %s", algorithm, target, module.Name)
		}
	}
	if algorithm == modelOptMixed {
		settings = settings.SetRaw(string(jsonedit.Document(settings.Get("quantized_layers").Raw).SetMembers(layers)), "quantized_layers")
	}
	output.Settings = settings
	return output, err
}
