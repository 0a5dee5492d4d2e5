package ggufvocab

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

const (
	// kimiTokenizerClass is the only class whose pattern qfs knows. The file has none.
	kimiTokenizerClass = "TikTokenTokenizer"
	kimiReservedCount  = 256
	// maxTokenBytes bounds the quadratic search for a token's merge.
	maxTokenBytes = 1024
)

// readTiktoken reads Kimi's vocabulary, which has one base64 token and its rank per line.
func (v *vocabulary) readTiktoken(content []byte) error {
	if class := v.settings["tokenizer_class"].Str; class != kimiTokenizerClass || v.ModelType != "kimi_k2" && v.ModelType != "deepseek_v3" {
		return fmt.Errorf("the pre-tokenizer of tokenizer_class %q for model type %s is unknown; add a %s", class, v.ModelType, tokenizerFile)
	}
	v.preTokenizer = "kimi-k2"
	var tokens []string
	ranks := map[string]int{}
	for line := range strings.Lines(strings.TrimSpace(string(content))) {
		encoded, rank, _ := strings.Cut(strings.TrimSpace(line), " ")
		token, err := base64.StdEncoding.DecodeString(encoded)
		if err != nil || len(token) == 0 || len(token) > maxTokenBytes || rank != strconv.Itoa(len(tokens)) || len(tokens) == v.TokenCount {
			return fmt.Errorf("line %d is %.40q; expected a base64 token of at most %d bytes and its index, below vocab_size", len(tokens)+1, line, maxTokenBytes)
		}
		ranks[string(token)] = len(tokens)
		tokens = append(tokens, string(token))
	}
	for id, token := range tokens {
		v.tokens[id], v.types[id] = encodeBytes(token), normalToken
		if offset := findLastMerge(token, id, ranks); offset > 0 {
			v.merges = append(v.merges, encodeBytes(token[:offset])+" "+encodeBytes(token[offset:]))
		}
	}
	for id := len(tokens); id < min(len(tokens)+kimiReservedCount, v.TokenCount); id++ {
		v.tokens[id], v.types[id] = fmt.Sprintf("<|reserved_token_%d|>", id), controlToken
	}
	v.forEachDeclaredToken(func(id int, entry gjson.Result) { v.tokens[id], v.types[id] = entry.Get("content").Str, controlToken })
	return nil
}

// findLastMerge returns the offset at which merges below maxRank leave token in two parts, or 0.
func findLastMerge(token string, maxRank int, ranks map[string]int) int {
	boundaries := make([]int, len(token)+1)
	for offset := range boundaries {
		boundaries[offset] = offset
	}
	for len(boundaries) > 3 {
		bestIndex, bestRank := 0, maxRank
		for index := 1; index < len(boundaries)-1; index++ {
			if rank, ok := ranks[token[boundaries[index-1]:boundaries[index+1]]]; ok && rank < bestRank {
				bestIndex, bestRank = index, rank
			}
		}
		if bestIndex == 0 {
			return 0
		}
		boundaries = slices.Delete(boundaries, bestIndex, bestIndex+1)
	}
	return boundaries[1] % len(token)
}

// byteRunes is the alphabet of byte-level BPE: a printable byte stands for itself,
// and the others follow Latin-1 in order.
var byteRunes = func() (runes [256]rune) {
	next := rune(len(runes))
	for value := range runes {
		if runes[value] = rune(value); value <= ' ' || 0x7f <= value && value <= 0xa0 || value == 0xad {
			runes[value] = next
			next++
		}
	}
	return runes
}()

func encodeBytes(token string) string {
	var text strings.Builder
	for index := range len(token) {
		text.WriteRune(byteRunes[token[index]])
	}
	return text.String()
}
