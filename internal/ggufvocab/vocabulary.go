// Package ggufvocab converts the tokenizer files of a checkpoint to GGUF metadata.
//
// It runs no tokenizer. Settings that llama.cpp cannot reproduce are errors, because
// a wrong tokenizer has no other symptom than worse text.
package ggufvocab

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"qfs/gguf"
	"qfs/internal/filenames"
	"qfs/internal/jsonedit"
	"qfs/internal/lazyregexp"
)

const (
	tokenizerFile     = "tokenizer.json"
	settingsFile      = "tokenizer_config.json"
	sentencePieceFile = "tokenizer.model"
	tiktokenFile      = "tiktoken.model"
	maxTokenCount     = 1 << 22
	// spaceMarker is how SentencePiece writes a space.
	spaceMarker = "▁"
)

// Source is what the conversion needs of a checkpoint.
type Source struct {
	// ReadFile returns [fs.ErrNotExist] for an absent file.
	ReadFile func(name string) ([]byte, error)
	// FileNames are the names that ReadFile accepts.
	FileNames []string
	// Config is the content of config.json.
	Config gjson.Result
	// ModelType is that of the text model.
	ModelType string
	// TokenCount is the number of rows of the embedding.
	TokenCount int
}

// These token types have the same numbers in GGUF and SentencePiece.
const (
	normalToken int32 = iota + 1
	unknownToken
	controlToken
	userDefinedToken
	unusedToken
	byteToken
)

// vocabulary accumulates the metadata.
type vocabulary struct {
	Source
	// tokenizer and settings are the members of the two JSON files, or nil.
	tokenizer, settings map[string]gjson.Result

	preTokenizer string
	tokens       []string
	types        []int32
	// scores is nil for byte-level BPE, which has merges instead.
	scores         []float32
	merges         []string
	addsSpaceFirst bool
}

// ReadMetadata returns the keys that start with "tokenizer.".
func ReadMetadata(source Source) ([]gguf.KeyValue, error) {
	if source.TokenCount > maxTokenCount {
		return nil, fmt.Errorf("vocab_size %d exceeds the limit of %d tokens", source.TokenCount, maxTokenCount)
	}
	v := &vocabulary{Source: source, tokens: make([]string, source.TokenCount), types: make([]int32, source.TokenCount)}
	if err := v.readTokens(); err != nil {
		return nil, err
	}
	for id, token := range v.tokens {
		if token == "" {
			v.tokens[id], v.types[id] = "[PAD"+strconv.Itoa(id)+"]", unusedToken
		}
	}
	model, ranking := "gpt2", gguf.KeyValue{Key: "tokenizer.ggml.merges", Value: v.merges}
	if v.scores != nil {
		model, ranking = "llama", gguf.KeyValue{Key: "tokenizer.ggml.scores", Value: v.scores}
	}
	metadata := []gguf.KeyValue{
		{Key: "tokenizer.ggml.model", Value: model}, {Key: "tokenizer.ggml.pre", Value: v.preTokenizer},
		{Key: "tokenizer.ggml.tokens", Value: v.tokens}, {Key: "tokenizer.ggml.token_type", Value: v.types}, ranking,
		{Key: "tokenizer.ggml.add_space_prefix", Value: v.addsSpaceFirst},
	}
	special, err := v.describeSpecialTokens()
	if err != nil {
		return nil, err
	}
	templates, err := v.readChatTemplates()
	if err != nil {
		return nil, err
	}
	return append(append(metadata, special...), templates...), nil
}

func (v *vocabulary) readTokens() (err error) {
	if v.settings, err = v.readObject(settingsFile); err != nil {
		return err
	}
	if v.tokenizer, err = v.readObject(tokenizerFile); err != nil {
		return err
	}
	// A tokenizer.model beside byte-level BPE is not SentencePiece's, as in Llama 3.
	if hasStep(v.tokenizer["pre_tokenizer"], "ByteLevel") {
		return filenames.AddToError(tokenizerFile, v.readByteLevelBPE())
	}
	if content, err := v.ReadFile(sentencePieceFile); !errors.Is(err, fs.ErrNotExist) {
		if err != nil {
			return err
		}
		return v.readSentencePiece(content)
	}
	if v.tokenizer != nil {
		return filenames.AddToError(tokenizerFile, v.readConvertedSentencePiece())
	}
	if content, err := v.ReadFile(tiktokenFile); !errors.Is(err, fs.ErrNotExist) {
		if err != nil {
			return err
		}
		return filenames.AddToError(tiktokenFile, v.readTiktoken(content))
	}
	return fmt.Errorf("a GGUF file needs %s, %s or %s; write the first with the tokenizer's save_pretrained", tokenizerFile, sentencePieceFile, tiktokenFile)
}

// readObject returns the members of a JSON file, or nil if there is no such file.
func (v *vocabulary) readObject(name string) (map[string]gjson.Result, error) {
	text, err := v.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if text, err = jsonedit.ParseLenient(text); err != nil {
		return nil, filenames.AddToError(name, err)
	}
	return gjson.ParseBytes(text).Map(), nil
}

// parseID returns false unless value is the index of a row of the embedding.
func (v *vocabulary) parseID(value gjson.Result) (id int, ok bool) {
	id, err := strconv.Atoi(value.String())
	return id, err == nil && 0 <= id && id < v.TokenCount
}

// controlPattern matches added tokens that llama.cpp treats as special, whatever their flag.
var controlPattern = lazyregexp.New(`(?s)^(<\|.*\|>|<｜.*｜>|<unused.*>|<pad>|<mask>|<2mass>|\[@BOS@\])$`)

// setAddedToken defines a token that is matched before the text is split.
func (v *vocabulary) setAddedToken(id int, entry gjson.Result) {
	v.tokens[id], v.types[id] = entry.Get("content").Str, controlToken
	if !entry.Get("special").Bool() && !controlPattern().MatchString(v.tokens[id]) {
		v.tokens[id], v.types[id] = strings.ReplaceAll(v.tokens[id], spaceMarker, " "), userDefinedToken
	}
}
