package ggufvocab

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

func (v *vocabulary) readByteLevelBPE() (err error) {
	model := v.tokenizer["model"].Map()
	// llama.cpp does not apply NFC, which leaves most text unchanged.
	for _, step := range listSteps(v.tokenizer["normalizer"]) {
		if name := step.Get("type").Str; name != "NFC" {
			return fmt.Errorf("llama.cpp does not implement the normalizer %q", name)
		}
	}
	if v.preTokenizer, err = identifyPreTokenizer(v.tokenizer["pre_tokenizer"], v.isGLM(), model["ignore_merges"].Bool()); err != nil {
		return err
	}
	if err := v.readBaseTokens(model); err != nil {
		return err
	}
	v.merges = make([]string, 0, v.TokenCount)
	err = forEachMerge(model, func(left, right string) {
		// llama.cpp splits a merge at its space, so one within a token has its byte-level form.
		v.merges = append(v.merges, strings.ReplaceAll(left, " ", "Ġ")+" "+strings.ReplaceAll(right, " ", "Ġ"))
	})
	v.forEachAddedToken(v.setAddedToken)
	v.addDeclaredTokens()
	return err
}

// addDeclaredTokens adds the tokens that only tokenizer_config.json has, as transformers does.
func (v *vocabulary) addDeclaredTokens() {
	ids := map[string]int{}
	v.forEachDeclaredToken(func(id int, entry gjson.Result) { ids[entry.Get("content").Str] = id })
	for _, token := range v.tokens {
		delete(ids, token) // llama.cpp aborts on a duplicate.
	}
	v.forEachDeclaredToken(func(id int, entry gjson.Result) {
		if declaredID, isNew := ids[entry.Get("content").Str]; isNew && declaredID == id && v.tokens[id] == "" {
			v.setAddedToken(id, entry)
		}
	})
}

func (v *vocabulary) isGLM() bool { return strings.HasPrefix(v.ModelType, "glm") }

func (v *vocabulary) readBaseTokens(model map[string]gjson.Result) error {
	if name := model["type"]; name.Exists() && name.Str != "BPE" {
		return fmt.Errorf("model.type is %.40s; GGUF views support only BPE", name.Raw)
	}
	for _, key := range []string{"continuing_subword_prefix", "end_of_word_suffix"} {
		if affix := model[key].Str; affix != "" {
			return fmt.Errorf("model.%s is %.40q, which llama.cpp does not implement", key, affix)
		}
	}
	if !model["vocab"].IsObject() {
		return errors.New("model.vocab is not an object")
	}
	for token, value := range model["vocab"].ForEach {
		id, ok := v.parseID(value)
		if !ok {
			return fmt.Errorf("token %.40q has id %.40s, but vocab_size is %d; use the tokenizer of this model", token.Str, value.Raw, v.TokenCount)
		}
		v.tokens[id], v.types[id] = token.Str, normalToken
	}
	return nil
}

// forEachMerge visits the merges in order of priority. Each is a pair, or in old files a string.
func forEachMerge(model map[string]gjson.Result, visit func(left, right string)) error {
	if !model["merges"].IsArray() {
		return errors.New("model.merges is not an array")
	}
	for _, merge := range model["merges"].ForEach {
		left, right, _ := strings.Cut(merge.Str, " ")
		if merge.IsArray() {
			left, right = splitPair(merge)
		}
		if left == "" || right == "" {
			return fmt.Errorf("merge %.40s is not a pair of tokens", merge.Raw)
		}
		visit(left, right)
	}
	return nil
}

// splitPair returns empty strings unless array has two elements. Result.Array would allocate.
func splitPair(array gjson.Result) (left, right string) {
	count := 0
	for _, element := range array.ForEach {
		left, right, count = right, element.Str, count+1
	}
	if count != 2 {
		return "", ""
	}
	return left, right
}

// forEachAddedToken skips tokens without an embedding, such as the image token of a text-only model.
func (v *vocabulary) forEachAddedToken(visit func(id int, entry gjson.Result)) {
	for _, entry := range v.tokenizer["added_tokens"].Array() {
		if id, ok := v.parseID(entry.Get("id")); ok {
			visit(id, entry)
		}
	}
}

// forEachDeclaredToken is forEachAddedToken for tokenizer_config.json.
func (v *vocabulary) forEachDeclaredToken(visit func(id int, entry gjson.Result)) {
	for key, entry := range v.settings["added_tokens_decoder"].ForEach {
		if id, ok := v.parseID(key); ok {
			visit(id, entry)
		}
	}
}
