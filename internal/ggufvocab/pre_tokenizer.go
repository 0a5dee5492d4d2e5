package ggufvocab

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

const (
	contractions = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
	wordPrefix   = `[^\r\n\p{L}\p{N}]?`
	whitespace   = `|\s*[\r\n]+|\s+(?!\S)|\s+`
	upperCase    = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	lowerCase    = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	lowerWord    = wordPrefix + upperCase + `*` + lowerCase + `+`
	upperWord    = wordPrefix + upperCase + `+` + lowerCase + `*`

	// These stand for steps other than Split.
	digitsStep = "Digits"
	gpt2Step   = "ByteLevel with use_regex"
	// A pattern that ends in an ellipsis matches by its prefix.
	ellipsis = "…"
)

// preTokenizers maps llama.cpp's names to the splits that they implement.
var preTokenizers = map[string][]string{
	"gpt-2":     {gpt2Step},
	"smollm":    {digitsStep, gpt2Step},
	"llama-bpe": {contractions + `|` + wordPrefix + `\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*` + whitespace},
	"qwen2":     {contractions + `|` + wordPrefix + `\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*` + whitespace},
	"qwen35":    {contractions + `|` + wordPrefix + `[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*` + whitespace},
	"tekken":    {lowerWord + `|` + upperWord + `|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*` + whitespace},
	"gpt-4o":    {lowerWord + contractions + `?|` + upperWord + contractions + `?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*` + whitespace},
	"deepseek-v3": {
		`\p{N}{1,3}`, "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
		`[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_` + "`" + `{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*` + whitespace,
	},
	"deepseek-llm": {
		`[\r\n]`, "\\s?[A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6" + ellipsis, "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+",
		`\s+$`, "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+", digitsStep,
	},
	"deepseek-coder": {`[\r\n]`, `\s?\p{L}+`, `\s?\p{P}+`, "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+", digitsStep},
}

// listSteps flattens a normalizer, a pre-tokenizer or a post-processor.
func listSteps(step gjson.Result) (steps []gjson.Result) {
	if step.Type == gjson.Null {
		return nil
	}
	if step.Get("type").Str != "Sequence" {
		return []gjson.Result{step}
	}
	for _, key := range []string{"normalizers", "pretokenizers", "processors"} {
		for _, child := range step.Get(key).Array() {
			steps = append(steps, listSteps(child)...)
		}
	}
	return steps
}

func hasStep(step gjson.Result, typeName string) bool {
	return slices.ContainsFunc(listSteps(step), func(step gjson.Result) bool { return step.Get("type").Str == typeName })
}

var lineBreakEscaper = strings.NewReplacer("\r", `\r`, "\n", `\n`)

// listSplits describes each step that splits the text. An unknown one is its own JSON.
func listSplits(preTokenizer gjson.Result) (splits []string) {
	for _, step := range listSteps(preTokenizer) {
		typeName, behavior, isInverted := step.Get("type").Str, step.Get("behavior").Str, step.Get("invert").Bool()
		switch pattern := step.Get("pattern.Regex"); {
		// The known patterns cover all text, so removing what does not match removes nothing.
		case typeName == "Split" && pattern.Exists() && (behavior == "Isolated" || behavior == "Removed" && isInverted && strings.HasSuffix(pattern.Str, whitespace)):
			splits = append(splits, lineBreakEscaper.Replace(pattern.Str))
		case typeName == "Digits" && step.Get("individual_digits").Bool():
			splits = append(splits, digitsStep)
		case typeName != "ByteLevel" || step.Get("add_prefix_space").Bool():
			splits = append(splits, step.Get("@ugly").Raw)
		case step.Get("use_regex").Type != gjson.False:
			splits = append(splits, gpt2Step)
		}
	}
	return splits
}

func matchSplit(known, split string) bool {
	prefix, isPrefix := strings.CutSuffix(known, ellipsis)
	return known == split || isPrefix && strings.HasPrefix(split, prefix)
}

// identifyPreTokenizer returns the value of tokenizer.ggml.pre.
func identifyPreTokenizer(preTokenizer gjson.Result, isGLM, ignoresMerges bool) (string, error) {
	splits := listSplits(preTokenizer)
	for name, knownSplits := range preTokenizers {
		switch {
		case !slices.EqualFunc(knownSplits, splits, matchSplit):
		case name == "llama-bpe" && isGLM:
			return "glm4", nil
		case name == "llama-bpe" && !ignoresMerges:
			return "smaug-bpe", nil // The same splits, without the lookup of whole words.
		default:
			return name, nil
		}
	}
	return "", fmt.Errorf("unknown pre-tokenizer, whose steps are: %.600s; qfs does not guess which of llama.cpp's pre-tokenizers is equivalent", strings.Join(splits, ", then "))
}
