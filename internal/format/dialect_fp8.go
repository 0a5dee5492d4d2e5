package format

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"qfs/internal/family"
	"qfs/internal/jsonedit"
	"qfs/quant"
	"qfs/tensorcodec"
)

// fp8Dialect is quant_method fp8, and the variants of fbgemm and Mistral.
type fp8Dialect struct{ baseDialect }

var _ = registerDialect(fp8Dialect{})

const (
	fp8Method       = "fp8"
	fbgemmMethod    = "fbgemm_fp8"
	pow2ScaleFormat = "ue8m0"
	// tpuExpertDType is the moe_weight_dtype of FP4 routed experts on TPUs.
	tpuExpertDType = "fp4_packed_uint8"
)

var fp8DialectSpec = DialectSpec{ReplacesLayers: true}

func (fp8Dialect) Spec() *DialectSpec { return &fp8DialectSpec }

func newScaleInvLayout(codesDType tensorcodec.DType, scaleRank int) TensorLayout {
	return TensorLayout{CodesName: weightName, CodesDType: codesDType, ScalesName: "weight_scale_inv", ScaleRank: scaleRank}
}

func (fp8Dialect) MatchesConfig(method string, settings gjson.Result) bool {
	return method == fp8Method || method == fbgemmMethod || method == "" && settings.Get("qformat_weight").Str == "fp8_e4m3"
}

func (fp8Dialect) ParseConfig(config *Config) ([]Encoding, error) {
	settings, encodings := config.Settings, newFP8Encodings(perTensor, perRow)
	blockSize := settings.Get("weight_block_size")
	if settings.Get("qscheme_weight").Str == "BLOCK" {
		blockSize = settings.Get("[block_size_out,block_size_in]")
	}
	if blockSize.Type != gjson.Null {
		block, err := parseBlockSize(blockSize)
		if err != nil {
			return nil, fmt.Errorf("weight_block_size: %w", err)
		}
		encodings = newFP8Encodings(block)
	}
	if config.method == fbgemmMethod {
		encodings = newFP8Encodings(perRow)
	}
	if settings.Get("moe_quant_algo").Str == "NVFP4" {
		encodings = append(encodings, modelOptNVFP4...)
	}
	if config.HasFP4Experts() {
		encodings = append(encodings, Encoding{Format: quant.Format{Code: quant.E2M1, Block: mxfp4Format.Block}})
	}
	mxfp4Experts, err := parseMXFP4Experts(settings)
	if err != nil {
		return nil, err
	}
	encodings = append(encodings, mxfp4Experts...)
	if dtype := settings.Get("moe_weight_dtype"); dtype.Exists() {
		groupSize := settings.Get("moe_fp4_block_size")
		block, err := parseGroupSize(groupSize)
		if err != nil || dtype.Str != tpuExpertDType {
			return nil, fmt.Errorf("qfs cannot decode moe_weight_dtype %s with moe_fp4_block_size %s", dtype.Raw, groupSize.Raw)
		}
		encodings = append(encodings, Encoding{Format: quant.Format{Code: quant.E2M1, Block: block}})
	}
	return encodings, nil
}

func (fp8Dialect) WriteConfig(model *Model) (_ Output, err error) {
	skipList, defect := buildFP8SkipList(model)
	settings := jsonedit.Object{
		"quant_method": fp8Method, "activation_scheme": "dynamic", "fmt": "e4m3",
		"weight_block_size": formatBlockSize(tpuBlock),
		"ignored_layers":    addEmptyName(model, skipList), "modules_to_not_convert": skipList,
	}
	if model.hasOnlyPow2Scales() {
		settings["scale_fmt"] = pow2ScaleFormat
	}
	targetsByCode := map[quant.Elem]*Target{}
	for _, group := range model.groupModulesByScheme(isAnyModule) {
		if other := targetsByCode[group.Code]; other != nil {
			err = fmt.Errorf("no config can describe both %s and %s", other, group.Target)
		}
		targetsByCode[group.Code] = group.Target
		if group.Code != quant.E2M1 {
			settings["weight_block_size"] = formatBlockSize(group.Block)
			continue
		}
		settings["moe_weight_dtype"], settings["moe_fp4_block_size"] = tpuExpertDType, group.Block.Cols
		if index := slices.IndexFunc(group.modules, func(module *Module) bool { return module.Role != family.RoutedExpert }); index >= 0 {
			err = fmt.Errorf("a config can describe %s only for routed experts, not for %s", group.Target, group.modules[index].Name)
		}
	}
	return Output{Settings: jsonedit.Marshal(settings), TransformersDefect: defect}, err
}

// formatBlockSize returns nil for one scale per tensor.
func formatBlockSize(block quant.Block) []int {
	if block.Cols == 0 {
		return nil
	}
	return []int{block.Rows, block.Cols}
}

func (d fp8Dialect) AmendConfig(base *Config, model *Model) (Output, error) {
	settings, err := amendMXFP4Experts(jsonedit.ToDocument(base.Settings), model)
	if err != nil {
		return Output{Settings: settings}, err
	}
	if base.Pow2 != model.hasOnlyPow2Scales() && (base.Pow2 || model.RequestsPow2) {
		if settings = settings.Delete("scale_fmt"); !base.Pow2 {
			settings = settings.Set(pow2ScaleFormat, "scale_fmt")
		}
	}
	if isNeeded, err := base.checkAmendment(model); !isNeeded {
		return Output{Settings: settings}, err
	}
	additions, defect := buildFP8SkipList(model)
	skipList := model.amendSkipList(d, base.Settings, additions)
	output := Output{TransformersDefect: defect, Settings: settings.Set(addEmptyName(model, skipList), "ignored_layers").Set(skipList, "modules_to_not_convert")}
	for _, group := range model.groupModulesByScheme(differsFromBase) {
		isDeclared := slices.ContainsFunc(base.Encodings, func(e Encoding) bool { return e.Code == group.Code && e.Block == group.Block })
		if !isDeclared || group.Scheme.Spec().Dialect != Dialect(d) || base.method != fp8Method || base.Settings.Get("activation_scheme").Str == "static" {
			return output, fmt.Errorf("the FP8 config of the other modules cannot describe %s for %s", group.Target, group.modules[0].Name)
		}
	}
	return output, nil
}

// ChooseExpertDType returns "fp8" for DeepSeek V4 without FP4 experts, because
// vLLM defaults expert_dtype to "fp4".
func (fp8Dialect) ChooseExpertDType(model *Model, declared string) (string, error) {
	if declared == "" && !strings.HasPrefix(model.Architecture.Type, "deepseek_v4") {
		return "", nil
	}
	hasCodeBits := map[int]bool{}
	for _, module := range model.Modules {
		if module.Role == family.RoutedExpert && module.IsQuantized {
			hasCodeBits[module.Format.Code.Bits()] = true
		}
	}
	switch {
	case hasCodeBits[4] && hasCodeBits[8]:
		return declared, errors.New("expert_dtype cannot describe FP8 experts in some layers and FP4 in others")
	case hasCodeBits[4]:
		return declared, nil
	case slices.ContainsFunc(model.Modules, isQuantized):
		return "fp8", nil
	}
	return "", nil
}

// RequiresPow2Scales reports whether a target that is added to this config must
// round its scales to powers of two. With FP4 experts, vLLM stores the scales of
// block FP8 as E8M0, and would round any other value.
func (c *Config) RequiresPow2Scales(target *Target) bool {
	return c.Pow2 && c.HasFP4Experts() && target.Code == quant.E4M3 && target.Block.Rows > 1
}
