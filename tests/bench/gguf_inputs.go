//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"qfs/internal/synth"
)

// newTokenizedGenerator writes checkpoint with a BPE tokenizer that fills its vocabulary,
// which a GGUF view needs.
func newTokenizedGenerator(checkpoint synth.Checkpoint) func(directory string) error {
	return func(directory string) error {
		tokenizer, err := json.Marshal(newBPETokenizer(int(checkpoint.Config["vocab_size"].(int64))))
		if err := errors.Join(err, checkpoint.Write(directory)); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(directory, "tokenizer.json"), tokenizer, 0o644)
	}
}

// newBPETokenizer returns a tokenizer.json with SmolLM's pre-tokenizer. Its tokens are
// the shortest strings of lower-case letters.
func newBPETokenizer(tokenCount int) map[string]any {
	const letterCount = 26
	tokens, vocabulary, merges := make([]string, tokenCount), map[string]int{}, []string{}
	for id := range tokens {
		letter, prefix := string(rune('a'+id%letterCount)), ""
		if id >= letterCount {
			prefix = tokens[id/letterCount-1]
			merges = append(merges, prefix+" "+letter)
		}
		tokens[id] = prefix + letter
		vocabulary[tokens[id]] = id
	}
	byteLevel := map[string]any{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true}
	digits := map[string]any{"type": "Digits", "individual_digits": true}
	return map[string]any{
		"model":         map[string]any{"type": "BPE", "vocab": vocabulary, "merges": merges},
		"pre_tokenizer": map[string]any{"type": "Sequence", "pretokenizers": []any{digits, byteLevel}},
		"decoder":       byteLevel,
	}
}
