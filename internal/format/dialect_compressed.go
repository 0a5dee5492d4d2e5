package format

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"

	"qfs/internal/family"
	"qfs/internal/jsonedit"
	"qfs/quant"
	"qfs/tensorcodec"
)

// compressedDialect is quant_method compressed-tensors.
type compressedDialect struct{ baseDialect }

var _ = registerDialect(compressedDialect{})

const (
	compressedMethod     = "compressed-tensors"
	compressedScalesName = "weight_scale"
	packedWeightName     = "weight_packed"
	packedIntFormat      = "pack-quantized"
	mixedFormat          = "mixed-precision"
	e8m0DTypeName        = "torch.uint8"
)

var compressedDialectSpec = DialectSpec{
	ScalesName: compressedScalesName, QuantizesEachLinear: true,
	mixesSchemes: true, declaresEveryEncoding: true, matchesWholeNames: true, renamesPackedCodes: true, usesModelDType: true,
}

func (compressedDialect) Spec() *DialectSpec { return &compressedDialectSpec }

// compressedGroup is a scheme's entry in config_groups.
type compressedGroup struct {
	name, format, strategy string
	// activationStrategy is how inputs are quantized at run time, or "" if they are not.
	activationStrategy string
	scaleDType         string
}

func newCompressedLayout(codesName string, codesDType tensorcodec.DType) TensorLayout {
	return TensorLayout{CodesName: codesName, CodesDType: codesDType, ScalesName: compressedScalesName, ScaleRank: 2}
}

// findCompressedFormat reports whether qfs reads a format, and whether its scales are E8M0.
func findCompressedFormat(name string) (hasE8M0Scales, ok bool) {
	for _, scheme := range schemes {
		if spec := scheme.Spec(); spec.compressed != nil && spec.compressed.format == name {
			return spec.Encoder.Scale == quant.E8M0, true
		}
	}
	return false, name == "naive-quantized" || name == mixedFormat
}

func (compressedDialect) MatchesConfig(method string, _ gjson.Result) bool {
	return method == compressedMethod
}

func (d compressedDialect) ParseConfig(config *Config) (encodings []Encoding, err error) {
	settings := config.Settings
	if len(settings.Get("transform_config").Map()) > 0 {
		return nil, errors.New("qfs cannot undo the rotations of a transform_config")
	}
	if sparsity := settings.Get("sparsity_config.format").Str; sparsity != "" && sparsity != "dense" {
		return nil, fmt.Errorf("qfs cannot decode the sparsity_config format %q", sparsity)
	}
	if config.IsDecompressed() && settings.Get("format").Str == "dense" {
		return nil, nil
	}
	for name, group := range settings.Get("config_groups").ForEach {
		weights := group.Get("weights")
		if !weights.IsObject() {
			continue
		}
		encoding, err := parseCompressedWeights(weights, cmp.Or(group.Get("format").Str, settings.Get("format").Str))
		if err != nil {
			return nil, fmt.Errorf("config_groups.%s: %w", name.Str, err)
		}
		encoding.Targets = CompileModuleList(d, jsonedit.ToStrings(group.Get("targets"))...)
		encodings = append(encodings, encoding)
	}
	return encodings, nil
}

func parseCompressedWeights(weights gjson.Result, formatName string) (encoding Encoding, err error) {
	hasE8M0Scales, ok := findCompressedFormat(formatName)
	if !ok {
		return encoding, fmt.Errorf("qfs cannot decode the format %q", formatName)
	}
	isFloat, bitCount := weights.Get("type").Str == "float", weights.Get("num_bits").Int()
	encoding.Packed = !isFloat && (formatName == packedIntFormat || formatName == mixedFormat && bitCount == 4)
	encoding.Asymmetric = weights.Get("symmetric").Type == gjson.False
	encoding.HasActivationOrder = slices.Contains([]string{"group", "dynamic", "true"}, weights.Get("actorder").String())
	switch {
	case isFloat && bitCount == 8:
		encoding.Code = quant.E4M3
	case isFloat && bitCount == 4:
		encoding.Code = quant.E2M1
	case encoding.Packed && bitCount == 4:
		encoding.Code = quant.Int4
	case !isFloat && (bitCount == 8 || bitCount < 8 && !encoding.Packed):
		encoding.Code = quant.Int8
	default:
		return encoding, fmt.Errorf("qfs cannot decode %d-bit %s weights", bitCount, weights.Get("type").Str)
	}
	if hasE8M0Scales || weights.Get("scale_dtype").Str == e8m0DTypeName {
		encoding.Scale = quant.E8M0
	}
	switch strategy := weights.Get("strategy").Str; strategy {
	case "tensor":
		encoding.Block = perTensor
	case "channel":
		encoding.Block = perRow
	case "block":
		encoding.Block, err = parseBlockSize(weights.Get("block_structure"))
	case "tensor_group":
		encoding.Global = quant.GlobalDivides
		fallthrough
	case "group":
		encoding.Block, err = parseGroupSize(weights.Get("group_size"))
	default:
		err = fmt.Errorf("qfs cannot decode the strategy %q", strategy)
	}
	return encoding, err
}

func (compressedDialect) SelectEncodings(config *Config, module string, _ family.Role) []Encoding {
	return slices.DeleteFunc(slices.Clone(filterByTarget(config.Encodings, module)), func(encoding Encoding) bool {
		return !encoding.Targets.Contains(module) && !encoding.Targets.containsLinearClass()
	})
}

// filterByTarget returns the encoding that compressed-tensors assigns a module,
// by name first and by class second. If none targets it, it returns them all.
func filterByTarget(encodings []Encoding, module string) []Encoding {
	index := slices.IndexFunc(encodings, func(e Encoding) bool { return e.Targets != nil && e.Targets.Contains(module) })
	if index < 0 {
		index = slices.IndexFunc(encodings, func(e Encoding) bool { return e.Targets != nil && e.Targets.containsLinearClass() })
	}
	if index < 0 {
		return encodings
	}
	return encodings[index : index+1]
}
