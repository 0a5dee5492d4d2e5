package lora

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"qfs/internal/jsonedit"
)

// maxRank is well above that of any real adapter.
const maxRank = 1 << 14

// config is the part of adapter_config.json that affects a merge.
type config struct {
	rank, alpha                           patternTable
	isRankStabilized, isDoRA, hasLoRABias bool
	isFanInFanOut, ensuresTying           bool
	savedModules, targetParameters        []string
	// tokenIndexes is a list of rows of the embedding, or an object with a list per module.
	tokenIndexes gjson.Result
	peftVersion  string
}

// ignoredKeys affect only training, or which tensors the adapter has.
var ignoredKeys = strings.Fields(`auto_mapping base_model_name_or_path bias corda_config astra_config eva_config exclude_modules
	inference_mode layers_pattern layers_to_transform loftq_config lora_dropout lora_ga_config megatron_core merge_weights
	qalora_group_size revision runtime_config target_modules task_type velora_config`)

// unsupportedKeys explains each key that must be unset.
var unsupportedKeys = map[string]string{
	"alora_invocation_tokens": "an activated LoRA applies only after those tokens, so it cannot be merged; load it on a view of the base model",
	"arrow_config":            "Arrow chooses adapters per token, so it cannot be merged; load it on a view of the base model",
	"use_qalora":              "QALoRA pools its inputs, so it cannot be merged; load it on the base model",
	"layer_replication":       "qfs does not replicate layers; " + mergeWithPEFT,
}

const mergeWithPEFT = "merge this adapter with PEFT's merge_and_unload, and use the result as the source"

// harmlessInitializations leave the base model's weights unchanged.
var harmlessInitializations = []string{"gaussian", "eva", "orthogonal", "mica", "nora"}

// configParser records which keys have been read, and the errors in their values.
type configParser struct {
	root     jsonedit.Document
	readKeys []string
	errs     []error
}

func (p *configParser) get(key string) gjson.Result {
	p.readKeys = append(p.readKeys, key)
	return p.root.Get(key)
}

func (p *configParser) reject(key, reason string) {
	p.errs = append(p.errs, fmt.Errorf("%.80s is %.80s: %s", key, p.root.Get(key).Get("@ugly").Raw, reason))
}

func (p *configParser) getBool(key string) bool {
	value := p.get(key)
	if !value.IsBool() && value.Type != gjson.Null {
		p.reject(key, "expected true or false")
	}
	return value.Type == gjson.True
}

func (p *configParser) getStrings(key string) []string {
	value := p.get(key)
	isNotString := func(item gjson.Result) bool { return item.Type != gjson.String }
	if value.Type != gjson.Null && (!value.IsArray() || slices.ContainsFunc(value.Array(), isNotString)) {
		p.reject(key, "expected a list of names")
	}
	return jsonedit.ToStrings(value)
}

// getTable reads a number, and the object that overrides it for some modules.
func (p *configParser) getTable(key, patternKey, expected string, isValid func(float64) bool) patternTable {
	table := patternTable{defaultValue: 8} // PEFT's default for both
	if value := p.get(key); value.Exists() {
		if table.defaultValue = value.Num; value.Type != gjson.Number || !isValid(value.Num) {
			p.reject(key, "expected "+expected)
		}
	}
	patterns := p.get(patternKey)
	if !patterns.IsObject() {
		if patterns.Type != gjson.Null {
			p.reject(patternKey, "expected an object")
		}
		return table
	}
	for pattern, value := range patterns.ForEach {
		err := table.addPattern(pattern.Str, value.Num)
		if value.Type != gjson.Number || !isValid(value.Num) {
			err = fmt.Errorf("is %.80s; expected %s", value.Raw, expected)
		}
		if err != nil {
			p.errs = append(p.errs, fmt.Errorf("%s: %.200q: %w", patternKey, pattern.Str, err))
			break
		}
	}
	return table
}

// parseConfig parses strict JSON. Its error names every key that prevents a merge.
func parseConfig(text []byte) (*config, error) {
	p := &configParser{root: text}
	if kind := p.get("peft_type"); !kind.Exists() {
		return nil, errors.New(`peft_type is missing; qfs merges adapters that PEFT saved with "peft_type": "LORA"`)
	} else if kind.Str != "LORA" {
		return nil, fmt.Errorf(`peft_type is %.80s, and qfs merges only "LORA"; %s`, kind.Raw, mergeWithPEFT)
	}
	c := &config{
		rank: p.getTable("r", "rank_pattern", fmt.Sprintf("an integer from 1 to %d", maxRank), func(rank float64) bool {
			return 1 <= rank && rank <= maxRank && rank == math.Trunc(rank)
		}),
		alpha:            p.getTable("lora_alpha", "alpha_pattern", "a finite number", func(alpha float64) bool { return math.Abs(alpha) <= math.MaxFloat32 }),
		isRankStabilized: p.getBool("use_rslora"), isDoRA: p.getBool("use_dora"), hasLoRABias: p.getBool("lora_bias"),
		isFanInFanOut: p.getBool("fan_in_fan_out"), ensuresTying: p.getBool("ensure_weight_tying"),
		savedModules: p.getStrings("modules_to_save"), targetParameters: p.getStrings("target_parameters"),
		tokenIndexes: p.get("trainable_token_indices"), peftVersion: p.get("peft_version").Str,
	}
	const initializationKey = "init_lora_weights"
	if value := p.get(initializationKey); !value.IsBool() && value.Type != gjson.Null && !slices.Contains(harmlessInitializations, strings.ToLower(value.Str)) {
		p.reject(initializationKey, "such an adapter belongs to a changed base model; save it with path_initial_model_for_weight_conversion, "+
			"or set this key to true if the source is that changed model")
	}
	for key, value := range p.root.Get().ForEach {
		switch reason, isKnown := unsupportedKeys[key.Str]; {
		case isUnset(value) || slices.Contains(p.readKeys, key.Str) || slices.Contains(ignoredKeys, key.Str) || len(p.errs) >= maxReportedErrors:
		case isKnown:
			p.reject(key.Str, reason)
		default:
			p.reject(key.Str, "qfs does not implement this setting; remove it if it does not affect the weights, or "+mergeWithPEFT)
		}
	}
	return c, errors.Join(p.errs...)
}

// isUnset reports whether a value is false in Python.
func isUnset(value gjson.Result) bool {
	if value.Type == gjson.JSON {
		return strings.TrimSpace(value.Raw[1:len(value.Raw)-1]) == ""
	}
	return value.Type != gjson.True && value.Num == 0 && value.Str == ""
}

// getScaling returns the rank of a target, and the factor of its product.
func (c *config) getScaling(target string) (rank int, scale float64) {
	divisor := c.rank.lookUp(target)
	if rank = int(divisor); c.isRankStabilized {
		divisor = math.Sqrt(divisor)
	}
	return rank, c.alpha.lookUp(target) / divisor
}

// isTargetParameter reports whether target_parameters selects a parameter.
func (c *config) isTargetParameter(name string) bool {
	return slices.ContainsFunc(c.targetParameters, func(target string) bool { return hasDottedSuffix(name, target) })
}

func hasDottedSuffix(name, suffix string) bool { return strings.HasSuffix("."+name, "."+suffix) }
