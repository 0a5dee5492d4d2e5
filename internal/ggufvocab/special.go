package ggufvocab

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"

	"qfs/gguf"
	"qfs/internal/filenames"
)

// specialRoles has transformers' and llama.cpp's name of each role.
var specialRoles = []struct{ name, key string }{
	{"bos", "bos"}, {"eos", "eos"}, {"eot", "eot"}, {"eom", "eom"}, {"unk", "unknown"},
	{"sep", "seperator"}, //nolint:misspell // llama.cpp's spelling
	{"pad", "padding"}, {"mask", "mask"},
}

// glmTokens has the roles that GLM's files leave undeclared.
var glmTokens = map[string]string{"bos": "[gMASK]", "eot": "<|user|>", "eom": "<|observation|>", "unk": "<|endoftext|>"}

// findToken returns the id of a token, or -1. The search starts with the added tokens, which are last.
func (v *vocabulary) findToken(text string) int {
	for id, token := range slices.Backward(v.tokens) {
		if token == text {
			return id
		}
	}
	return -1
}

// findRole returns the id of a special token, or -1.
func (v *vocabulary) findRole(role string) int {
	declared := v.settings[role+"_token"]
	if id := v.findToken(cmp.Or(declared.Str, declared.Get("content").Str)); id >= 0 {
		return id
	}
	for _, prefix := range []string{"", "text_config."} {
		if id, ok := v.parseID(v.Config.Get(prefix + role + "_token_id")); ok {
			return id
		}
	}
	if v.isGLM() {
		return v.findToken(glmTokens[role])
	}
	return -1
}

func (v *vocabulary) describeSpecialTokens() (metadata []gguf.KeyValue, err error) {
	ids := map[string]int{}
	for _, role := range specialRoles {
		ids[role.name] = v.findRole(role.name)
	}
	// Without any setting, only SentencePiece starts with a token.
	isAdded := map[string]bool{"bos": v.tokenizer == nil && v.scores != nil}
	for _, role := range []string{"bos", "eos"} {
		if setting := v.settings["add_"+role+"_token"]; setting.IsBool() {
			isAdded[role] = setting.Bool()
		}
	}
	// As in transformers, a post-processor overrides those settings.
	steps := listSteps(v.tokenizer["post_processor"])
	if len(steps) > 0 {
		clear(isAdded)
	}
	for _, step := range steps {
		if err := v.applyPostProcessor(step, ids, isAdded); err != nil {
			return nil, filenames.AddToError(tokenizerFile, err)
		}
	}
	for _, role := range specialRoles {
		if id := ids[role.name]; id >= 0 {
			metadata = append(metadata, gguf.KeyValue{Key: "tokenizer.ggml." + role.key + "_token_id", Value: uint32(id)})
		}
	}
	for _, role := range []string{"bos", "eos", "sep"} {
		metadata = append(metadata, gguf.KeyValue{Key: "tokenizer.ggml.add_" + role + "_token", Value: isAdded[role]})
	}
	return metadata, nil
}

// applyPostProcessor finds the tokens that step puts around one text.
func (v *vocabulary) applyPostProcessor(step gjson.Result, ids map[string]int, isAdded map[string]bool) error {
	switch name := step.Get("type").Str; name {
	case "ByteLevel":
		return nil
	case "TemplateProcessing":
	default:
		return fmt.Errorf("GGUF views do not support the post-processor %q", name)
	}
	role := "bos"
	for _, item := range step.Get("single").Array() {
		if item.Get("Sequence").Exists() {
			role = "eos"
			continue
		}
		token := item.Get("SpecialToken.id").Str
		id := v.findToken(token)
		if id < 0 || isAdded[role] {
			return fmt.Errorf("the post-processor adds %.40q, but llama.cpp adds at most one token of the vocabulary at each end", token)
		}
		if role == "eos" && id != ids[role] && ids["eot"] < 0 {
			ids["eot"] = ids[role] // It must still end a generation.
		}
		ids[role], isAdded[role] = id, true
	}
	return nil
}
