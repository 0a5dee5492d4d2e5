package format

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"

	"qfs/internal/family"
	"qfs/internal/jsonedit"
	"qfs/quant"
)

// Dialect is one syntax of quantization_config.
type Dialect interface {
	// Spec returns the dialect's constant properties.
	Spec() *DialectSpec
	// MatchesConfig reports whether settings, whose quant_method is method, use this dialect.
	MatchesConfig(method string, settings gjson.Result) bool
	// ParseConfig returns the encodings that config.Settings allow.
	ParseConfig(config *Config) ([]Encoding, error)
	// SelectEncodings returns the encodings that config assigns a module, best first.
	SelectEncodings(config *Config, module string, role family.Role) []Encoding

	// WriteConfig returns new settings for model. With an error, it still returns
	// settings that a recipe can complete.
	WriteConfig(model *Model) (Output, error)
	// AmendConfig is WriteConfig for a model that differs from base in some modules.
	AmendConfig(base *Config, model *Model) (Output, error)
	// AmendSideConfig applies the same changes, and then patch, to hf_quant_config.json.
	AmendSideConfig(file jsonedit.Document, base *Config, model *Model, patch jsonedit.Object) jsonedit.Document
	// ChooseExpertDType returns the value of the config's expert_dtype key, or "".
	ChooseExpertDType(model *Model, declared string) (string, error)
}

// DialectSpec is the declarative part of a [Dialect].
type DialectSpec struct {
	// ScalesName overrides the name of every scheme's scales, unless it is empty.
	ScalesName string
	// QuantizesEachLinear means that transformers quantizes linear layers in place.
	QuantizesEachLinear bool
	// ReplacesLayers means that transformers replaces linear layers and expert stacks
	// with its own FP8 modules on a GPU, and decodes the weights at load on a CPU.
	ReplacesLayers bool
	// DescribesOnlyStacks means that loaders have special code for the family's expert stacks.
	DescribesOnlyStacks bool
	// StoresQWeights means that every encoding has a [Packing].
	StoresQWeights bool

	// mixesSchemes means that one config can describe any number of schemes.
	mixesSchemes bool
	// declaresEveryEncoding disables the fallback to one FP8 scale per tensor.
	declaresEveryEncoding bool
	// matchesWholeNames means that a list entry is a module's whole name, not a part of it.
	matchesWholeNames bool
	// renamesPackedCodes means that 4-bit codes are stored as weight_packed.
	renamesPackedCodes bool
	// usesModelDType means that scales have the model's dtype by default, not F32.
	usesModelDType bool
	// omitsTensorLayout means that the config does not determine tensor names and shapes.
	omitsTensorLayout bool
}

// Output is a generated quantization_config, with notes for the user.
type Output struct {
	Settings jsonedit.Document
	Notes    []string
	// TransformersDefect is how transformers would misread the settings, or "".
	TransformersDefect string
}

var dialects []Dialect

func registerDialect(dialect Dialect) Dialect {
	dialects = append(dialects, dialect)
	return dialect
}

// Requirements constrain the dialect of a new config.
type Requirements struct {
	// Targets has one element per scheme and block size in use.
	Targets []*Target
	// HasBlockStacks means that experts are quantized in the form family.MXFP4Blocks.
	HasBlockStacks bool
	// NeedsInPlaceQuantization means that transformers cannot replace some quantized layers.
	NeedsInPlaceQuantization bool
	// IsCustom means that the recipe supplies the config.
	IsCustom bool
}

// ChooseDialect returns the dialect of a new config.
func ChooseDialect(requirements Requirements) Dialect {
	if requirements.HasBlockStacks {
		return gptOSSDialect
	}
	for _, target := range requirements.Targets {
		if dialect := target.Scheme.Spec().Dialect; dialect.Spec().mixesSchemes {
			return dialect
		}
	}
	lacksGroup := func(target *Target) bool { return target.Scheme.Spec().compressed == nil }
	if (len(requirements.Targets) > 1 || requirements.NeedsInPlaceQuantization) && !requirements.IsCustom && !slices.ContainsFunc(requirements.Targets, lacksGroup) {
		return compressedDialect{}
	}
	return fp8Dialect{}
}

// baseDialect has the default methods. On its own, it stands for a config that
// is absent or that qfs cannot parse.
type baseDialect struct{}

var defaultDialectSpec = DialectSpec{}

func (baseDialect) Spec() *DialectSpec { return &defaultDialectSpec }

func (baseDialect) MatchesConfig(string, gjson.Result) bool { return false }

func (baseDialect) ParseConfig(config *Config) ([]Encoding, error) {
	switch {
	case config.method != "":
		return nil, fmt.Errorf("qfs cannot decode the quantization method %q", config.method)
	case config.IsDeclared():
		return nil, fmt.Errorf("the quantization settings have no quant_method: %.200s", config.Settings.Get("@ugly").Raw)
	}
	// Without a config, only unambiguous scale shapes are read.
	return newFP8Encodings(perTensor, perRow), nil
}

// SelectEncodings reserves FP4 for routed experts, as DeepSeek V4 and gpt-oss do.
func (baseDialect) SelectEncodings(config *Config, _ string, role family.Role) []Encoding {
	isFP4 := func(encoding Encoding) bool { return encoding.Code == quant.E2M1 }
	selectsFP4 := role == family.RoutedExpert && slices.ContainsFunc(config.Encodings, isFP4)
	return slices.DeleteFunc(slices.Clone(config.Encodings), func(encoding Encoding) bool { return isFP4(encoding) != selectsFP4 })
}

func (baseDialect) WriteConfig(*Model) (Output, error) {
	return Output{}, errors.New("qfs cannot write a new config with this quant_method")
}

func (baseDialect) AmendConfig(base *Config, model *Model) (Output, error) {
	output := Output{Settings: jsonedit.ToDocument(base.Settings)}
	if isNeeded, err := base.checkAmendment(model); !isNeeded {
		return output, err
	}
	if !base.IsDeclared() {
		return output, errors.New("the source has quantized weights but no config that describes them")
	}
	return output, fmt.Errorf("a config with quant_method %q cannot describe this change", base.method)
}

func (baseDialect) AmendSideConfig(file jsonedit.Document, _ *Config, _ *Model, _ jsonedit.Object) jsonedit.Document {
	return file
}

func (baseDialect) ChooseExpertDType(_ *Model, declared string) (string, error) { return declared, nil }

// singleEncodingDialect is a quant_method that implies one encoding.
type singleEncodingDialect struct {
	baseDialect
	method string
	format quant.Format
}

func (d singleEncodingDialect) MatchesConfig(method string, _ gjson.Result) bool {
	return method == d.method
}

func (d singleEncodingDialect) ParseConfig(*Config) ([]Encoding, error) {
	return []Encoding{{Format: d.format}}, nil
}
