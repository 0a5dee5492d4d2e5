package lora

import (
	"regexp"
	"slices"

	"qfs/internal/checkpoint"
	"qfs/internal/filenames"
	"qfs/internal/jsonedit"
)

const (
	tokenizerConfig    = "tokenizer_config.json"
	rawChatTemplate    = "chat_template.jinja"
	legacyChatTemplate = "chat_template.json"
)

var tokenizerFilePattern = regexp.MustCompile(
	`^((tokenizer|tokenizer_config|vocab|added_tokens|special_tokens_map|chat_template|generation_config|tekken)\.json|` +
		`(vocab|merges)\.txt|(tokenizer|spiece|sentencepiece\.bpe|tiktoken)\.model|(chat_template|additional_chat_templates/[^./][^/]*)\.jinja)$`)

// isTokenizerFile reports whether a file of an adapter takes precedence over the base model's.
func isTokenizerFile(name string) bool { return tokenizerFilePattern.MatchString(name) }

// replaceTokenizer takes the adapter's tokenizer, and removes the files of the base
// model that loaders would apply on top of it.
func (m *merger) replaceTokenizer() {
	// transformers would apply an adapter that is next to the model a second time.
	staleNames := []string{filenames.AdapterConfig, filenames.AdapterWeights}
	files := m.files.SideFiles
	findFile := func(name string) int {
		return slices.IndexFunc(files, func(file *checkpoint.File) bool { return file.Name == name })
	}
	if findFile(rawChatTemplate) >= 0 {
		// A processor prefers the legacy file, so the base model's would override the adapter's template.
		staleNames = append(staleNames, legacyChatTemplate)
	}
	if index := findFile(tokenizerConfig); index >= 0 {
		staleNames = append(staleNames, "added_tokens.json", "special_tokens_map.json")
		document, err := files[index].ReadDocument()
		if m.addError(err); err == nil && !isUnset(jsonedit.Document(document.Text).Get("chat_template")) {
			staleNames = append(staleNames, rawChatTemplate, legacyChatTemplate)
		}
	} else if m.resizedBy != nil {
		m.addNote("the adapter resizes the vocabulary but has no tokenizer, so the view has the source's")
	}
	for _, name := range staleNames {
		m.derivation.SetSideFile(name, nil)
	}
	for _, file := range files {
		m.derivation.SetSideFile(file.Name, file)
	}
}
