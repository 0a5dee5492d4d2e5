package ggufvocab

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protowire"

	"qfs/internal/filenames"
	"qfs/internal/lazyregexp"
)

// These scores are the ones that llama.cpp's converter gives.
const (
	addedScore   = -1000
	paddingScore = -10000
)

const addedTokensFile = "added_tokens.json"

// These are field numbers and a value of sentencepiece_model.proto.
const (
	modelPieces, modelTrainer, modelNormalizer = 1, 2, 3
	pieceText, pieceScore, pieceType           = 1, 2, 3
	trainerModelType, bpeModelType             = 3, 2
	normalizerAddsDummyPrefix                  = 3
)

var errNotSentencePiece = errors.New("not a SentencePiece model")

// field is one field of a protocol buffer, with either data or an integer.
type field struct {
	number  protowire.Number
	data    []byte
	integer uint64
}

func forEachField(message []byte, visit func(field) error) error {
	for len(message) > 0 {
		number, wireType, length := protowire.ConsumeField(message)
		if length < 0 {
			return errNotSentencePiece
		}
		_, _, tagLength := protowire.ConsumeTag(message)
		value, current := message[tagLength:length], field{number: number}
		switch wireType {
		case protowire.BytesType:
			current.data, _ = protowire.ConsumeBytes(value)
		case protowire.VarintType:
			current.integer, _ = protowire.ConsumeVarint(value)
		case protowire.Fixed32Type:
			bits, _ := protowire.ConsumeFixed32(value)
			current.integer = uint64(bits)
		}
		if err := visit(current); err != nil {
			return err
		}
		message = message[length:]
	}
	return nil
}

// readInteger assigns a field of message to dst, if it is present.
func readInteger(message []byte, number protowire.Number, dst *uint64) error {
	return forEachField(message, func(f field) error {
		if f.number == number {
			*dst = f.integer
		}
		return nil
	})
}

func (v *vocabulary) startSentencePiece() {
	v.preTokenizer, v.scores = "default", slices.Repeat([]float32{paddingScore}, v.TokenCount)
}

func (v *vocabulary) readSentencePiece(model []byte) error {
	v.startSentencePiece()
	pieceCount, modelType, addsDummyPrefix := 0, uint64(0), uint64(1)
	err := forEachField(model, func(f field) error {
		switch f.number {
		case modelPieces:
			pieceCount++
			return v.readPiece(pieceCount-1, f.data)
		case modelTrainer:
			return readInteger(f.data, trainerModelType, &modelType)
		case modelNormalizer:
			return readInteger(f.data, normalizerAddsDummyPrefix, &addsDummyPrefix)
		}
		return nil
	})
	if err == nil && modelType != bpeModelType {
		err = errors.New("not a SentencePiece model of type BPE, the only one that GGUF views support")
	}
	if err != nil {
		return filenames.AddToError(sentencePieceFile, err)
	}
	v.addsSpaceFirst = addsDummyPrefix != 0
	return v.finishSentencePiece()
}

func (v *vocabulary) readPiece(id int, piece []byte) error {
	if id >= v.TokenCount {
		return fmt.Errorf("has more tokens than vocab_size, %d; use the tokenizer of this model", v.TokenCount)
	}
	v.scores[id], v.types[id] = 0, normalToken
	return forEachField(piece, func(f field) error {
		switch {
		case f.number == pieceText:
			v.tokens[id] = string(f.data)
		case f.number == pieceScore:
			v.scores[id] = math.Float32frombits(uint32(f.integer))
		case f.number != pieceType:
		case f.integer < uint64(normalToken) || f.integer > uint64(byteToken):
			return errNotSentencePiece
		case f.integer != uint64(userDefinedToken): // transformers matches only added tokens literally.
			v.types[id] = int32(f.integer)
		}
		return nil
	})
}

var byteTokenPattern = lazyregexp.New(`^<0x[0-9A-F]{2}>$`)

// readConvertedSentencePiece reads a tokenizer.json that has lost its tokenizer.model.
// llama.cpp merges by score, so a token scores by the rank of its first merge.
func (v *vocabulary) readConvertedSentencePiece() error {
	model := v.tokenizer["model"].Map()
	if err := v.readBaseTokens(model); err != nil {
		return err
	}
	if !model["byte_fallback"].Bool() {
		return errors.New("has neither a ByteLevel pre-tokenizer nor byte_fallback; GGUF views need one of them")
	}
	for _, step := range append(listSteps(v.tokenizer["normalizer"]), listSteps(v.tokenizer["pre_tokenizer"])...) {
		name := step.Get("type").Str
		if name != "Prepend" && name != "Metaspace" && (name != "Replace" && name != "Split" || step.Get("pattern.String").Str != " ") {
			return fmt.Errorf("llama.cpp does not implement the step %.200s for SentencePiece", step.Get("@ugly").Raw)
		}
	}
	v.startSentencePiece()
	ranks := map[string]int{}
	err := forEachMerge(model, func(left, right string) {
		if merged := left + right; ranks[merged] == 0 {
			ranks[merged] = len(ranks) + 1
		}
	})
	if err != nil {
		return err
	}
	for id, token := range v.tokens {
		if v.scores[id] = -float32(len(ranks) + 1); ranks[token] > 0 {
			v.scores[id] = -float32(ranks[token])
		} else if byteTokenPattern().MatchString(token) {
			v.types[id] = byteToken
		}
	}
	return v.finishSentencePiece()
}

// finishSentencePiece applies the JSON files, which override the model as in transformers.
func (v *vocabulary) finishSentencePiece() error {
	addedTokens, err := v.readObject(addedTokensFile)
	if err != nil {
		return err
	}
	for token, value := range addedTokens {
		// Of two tokens with one id, the choice must not depend on the map's order.
		if id, ok := v.parseID(value); ok && (v.types[id] != userDefinedToken || token < v.tokens[id]) {
			v.tokens[id], v.types[id], v.scores[id] = token, userDefinedToken, addedScore
		}
	}
	setToken := func(id int, entry gjson.Result) {
		v.setAddedToken(id, entry)
		v.scores[id] = addedScore
	}
	v.forEachAddedToken(func(id int, entry gjson.Result) {
		if v.types[id] != controlToken && v.types[id] != unknownToken {
			setToken(id, entry)
		}
	})
	v.forEachDeclaredToken(setToken)

	if v.tokenizer != nil {
		v.addsSpaceFirst = hasStep(v.tokenizer["normalizer"], "Prepend") || slices.ContainsFunc(listSteps(v.tokenizer["pre_tokenizer"]), func(step gjson.Result) bool {
			return step.Get("type").Str == "Metaspace" && step.Get("prepend_scheme").Str != "never" && step.Get("add_prefix_space").Type != gjson.False
		})
	}
	if setting := v.settings["add_prefix_space"]; setting.IsBool() {
		v.addsSpaceFirst = setting.Bool()
	}
	return nil
}
